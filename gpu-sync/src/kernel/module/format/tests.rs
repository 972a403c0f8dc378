use proptest::prelude::*;

use super::*;

/// A little-endian number in a header: its offset, its value and its length.
type Field = (usize, u64, usize);

// Where the parts of `cubin()` start. The first five are section headers.
const STRINGS: usize = 128;
const SYMBOLS: usize = 192;
const REL: usize = 256;
const RELA: usize = 320;
const VARIABLES: usize = 384;
const SEGMENT: usize = 448;
const SYMBOL: usize = 504;
const RELOCATION: usize = 528;
const NAMES: usize = 552;
const CUBIN_LEN: usize = 560;

// The fields of a section header.
const TYPE: usize = 4;
const OFFSET: usize = 24;
const SIZE: usize = 32;
const LINK: usize = 40;

fn with_fields(mut bytes: Vec<u8>, fields: &[Field]) -> Vec<u8> {
    for &(start, value, len) in fields {
        bytes[start..][..len].copy_from_slice(&value.to_le_bytes()[..len]);
    }
    bytes
}

fn section(header: usize, kind: u64, offset: usize, size: u64, link: u64) -> [Field; 4] {
    [
        (header + TYPE, kind, 4),
        (header + OFFSET, offset as u64, 8),
        (header + SIZE, size, 8),
        (header + LINK, link, 4),
    ]
}

fn cubin() -> Vec<u8> {
    let fields = [
        [(0, 0x01_0102_464c_457f, 7)].as_slice(),
        &[(32, SEGMENT as u64, 8), (54, 56, 2), (56, 1, 2)],
        &[(40, 64, 8), (58, 64, 2), (60, 6, 2), (62, 1, 2)],
        &section(STRINGS, 3, NAMES, 8, 0),
        &section(SYMBOLS, 2, SYMBOL, 24, 1),
        &section(REL, 9, RELOCATION, 16, 2),
        &section(RELA, 4, RELOCATION, 24, 2),
        &section(VARIABLES, 8, 0, 1 << 20, 0),
    ];
    with_fields(vec![0; CUBIN_LEN], &fields.concat())
}

fn fatbin() -> Vec<u8> {
    let len = CUBIN_LEN as u64;
    let headers = [(0, 0xBA55_ED50, 4), (6, 16, 2), (8, 64 + len, 8), (20, 64, 4), (24, len, 8)];
    [with_fields(vec![0; 80], &headers), cubin()].concat()
}

#[test]
fn every_truncation_of_a_binary_is_refused() {
    for image in [cubin(), fatbin()] {
        assert!(CheckedImage::new(&image).unwrap().bytes().starts_with(&image));
        assert!((0..image.len()).all(|len| CheckedImage::new(&image[..len]).is_err()));
    }
}

#[test]
fn a_fatbins_entry_stays_within_its_bounds() {
    let name_offset = (16 + 32, 9999, 4);
    let size_of_last_section = (80 + STRINGS + SIZE, 9, 8);
    for field in [name_offset, size_of_last_section] {
        let image = with_fields([fatbin(), vec![0; 64]].concat(), &[field]);
        let refusal = CheckedImage::new(&image).unwrap_err();
        assert_eq!(refusal, "it is a fatbin that is cut short or corrupt");
    }
}

#[test]
fn each_corruption_of_a_cubin_is_refused() {
    let corruptions: &[(&str, &[Field])] = &[
        ("big-endian", &[(5, 2, 1)]),
        ("segments at offset 0", &[(32, 0, 8)]),
        ("no segments, outside", &[(32, 9999, 8), (56, 0, 2)]),
        ("an empty segment outside", &[(SEGMENT + 8, 9999, 8)]),
        ("an extended section count", &[(60, 0, 2), (64 + SIZE, 6, 8)]),
        ("an extended index of the names", &[(62, 0xffff, 2), (64 + LINK, 1, 4)]),
        ("an empty section outside", &[(64 + OFFSET, 9999, 8)]),
        ("a link outside", &[(VARIABLES + LINK, 6, 4)]),
        ("a section's name outside", &[(VARIABLES, 8, 4)]),
        ("a symbol's name outside", &[(SYMBOL, 8, 4)]),
        ("names with no end", &[(CUBIN_LEN - 1, 1, 1)]),
        ("names in no string table", &[(STRINGS + TYPE, 1, 4)]),
        ("part of a symbol", &[(SYMBOLS + SIZE, 25, 8)]),
        ("a REL with no symbol", &[(RELOCATION + 12, 1, 4), (RELA + SIZE, 0, 8)]),
        ("a RELA with no symbol", &[(RELOCATION + 12, 1, 4), (REL + SIZE, 0, 8)]),
        ("symbols in no symbol table", &[(SYMBOLS + TYPE, 1, 4)]),
    ];
    for (corruption, fields) in corruptions {
        assert!(CheckedImage::new(&with_fields(cubin(), fields)).is_err(), "{corruption}");
    }
}

#[test]
fn only_sections_of_variables_may_be_larger_than_the_file() {
    let is_accepted =
        |kind| CheckedImage::new(&with_fields(cubin(), &[(VARIABLES + TYPE, kind, 4)])).is_ok();
    assert_eq!([8, 0x7000_0007, 0x7000_0009, 0x7000_000a].map(is_accepted), [true; 4]);
    assert_eq!([1, 0x7000_0008].map(is_accepted), [false; 2]);
}

#[test]
fn tables_that_together_exceed_the_file_are_refused() {
    let table = |header| section(header, 4, CUBIN_LEN, 24 * 50, 2);
    let padded = [cubin(), vec![0; 24 * 50]].concat();
    assert!(Cubin::parse(&with_fields(padded.clone(), &table(RELA))).is_some());
    assert!(Cubin::parse(&with_fields(padded, &[table(REL), table(RELA)].concat())).is_none());
}

#[test]
fn symbols_that_share_one_long_name_are_not_all_read() {
    let with_symbols = |count: u64| {
        let bytes = [cubin(), vec![b'x'; 999], vec![0; 1 + 24 * 10]].concat();
        let strings = section(STRINGS, 3, CUBIN_LEN, 1000, 0);
        let symbols = section(SYMBOLS, 2, CUBIN_LEN + 1000, 24 * count, 1);
        let bytes = with_fields(bytes, &[strings, symbols].concat());
        Cubin::parse(&bytes).unwrap().symbol_names().map(|names| names.len())
    };
    assert_eq!([with_symbols(1), with_symbols(10)], [Some(1), None]);
}

#[test]
fn ptx_ends_in_a_nul_however_it_came() {
    for text in [".version", "\u{feff}.version", ".version\0\0"] {
        assert_eq!(CheckedImage::new(text.as_bytes()).unwrap().bytes()[..9], *b".version\0");
    }
    for text in ["", "hello", "ELF .version", ".version\0 8.0"] {
        assert!(CheckedImage::new(text.as_bytes()).is_err(), "{text:?}");
    }
}

proptest! {
    #[test]
    fn no_corruption_panics(
        changes in prop::collection::vec((0..80 + CUBIN_LEN, any::<u8>()), 1..9),
    ) {
        let mut image = fatbin();
        changes.into_iter().for_each(|(offset, byte)| image[offset] = byte);
        if let Ok(checked) = CheckedImage::new(&image) {
            prop_assert!(checked.bytes().len() > image.len());
        }
    }
}

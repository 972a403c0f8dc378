//! The check of an image's headers, against another reader that follows every offset in them.

use gpu_sync::fuzzing;
use object::LittleEndian as Le;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};

const FATBIN_MAGIC: [u8; 4] = 0xBA55_ED50u32.to_le_bytes();

/// Whatever is accepted can be read within its bounds, and ends in a NUL.
pub fn image(bytes: &[u8]) {
    let Some(accepted) = fuzzing::image(bytes) else { return };
    assert_eq!(accepted.last(), Some(&0));
    if bytes.starts_with(&FATBIN_MAGIC) {
        read_fatbin(bytes);
    } else if bytes.starts_with(&elf::ELFMAG) {
        read_cubin(bytes);
    }
}

fn number(bytes: &[u8], start: usize, len: usize) -> usize {
    let mut all = [0; 8];
    all[..len].copy_from_slice(&bytes[start..][..len]);
    usize::from_le_bytes(all)
}

/// Trusts each offset and size, as the driver does, and so panics where the driver would read out
/// of bounds.
fn read_fatbin(bytes: &[u8]) {
    let mut rest = &bytes[number(bytes, 6, 2)..][..number(bytes, 8, 8)];
    while !rest.is_empty() {
        let _name = &rest[number(rest, 32, 4)..][..number(rest, 36, 4)];
        let (code, later) = rest[number(rest, 4, 4)..].split_at(number(rest, 8, 8));
        if code[..number(rest, 16, 4)].is_empty() && code.starts_with(&elf::ELFMAG) {
            read_cubin(code);
        }
        rest = later;
    }
}

fn read_cubin(bytes: &[u8]) {
    let (header, _) = object::from_bytes::<FileHeader64<Le>>(bytes).expect("a header");
    let segments = table::<elf::ProgramHeader64<Le>>(bytes, header.e_phoff(Le), header.e_phnum(Le));
    segments.iter().for_each(|segment| assert!(segment.data(Le, bytes).is_ok()));

    let sections = table::<elf::SectionHeader64<Le>>(bytes, header.e_shoff(Le), header.e_shnum(Le));
    let contents = |index: usize| sections[index].data(Le, bytes).expect("a whole section");
    let assert_named =
        |strings, start: u32| assert!(contents(strings)[start as usize..].contains(&0));
    for (index, section) in sections.iter().enumerate() {
        assert_named(header.e_shstrndx.get(Le).0.into(), section.sh_name(Le));
        let link = section.sh_link(Le) as usize;
        let assert_symbol =
            |symbol: u32| assert!((symbol as usize) < all::<elf::Sym64<Le>>(contents(link)).len());
        match section.sh_type(Le) {
            elf::SHT_PROGBITS => drop(contents(index)),
            elf::SHT_SYMTAB => all::<elf::Sym64<Le>>(contents(index))
                .iter()
                .for_each(|symbol| assert_named(link, symbol.st_name.get(Le))),
            elf::SHT_REL => all::<elf::Rel64<Le>>(contents(index))
                .iter()
                .for_each(|relocation| assert_symbol(relocation.r_sym(Le))),
            elf::SHT_RELA => all::<elf::Rela64<Le>>(contents(index))
                .iter()
                .for_each(|relocation| assert_symbol(relocation.r_sym(Le, false))),
            _ => {}
        }
    }
}

fn table<T: object::Pod>(bytes: &[u8], start: u64, count: u16) -> &[T] {
    object::slice_from_bytes(&bytes[start as usize..], count.into()).expect("a whole table").0
}

fn all<T: object::Pod>(bytes: &[u8]) -> &[T] {
    object::slice_from_all_bytes(bytes).expect("whole entries")
}

//! The formats of images. Their bytes are checked, since the driver is given no length, and trusts
//! the sizes and offsets that it finds in them.

use std::ffi::CStr;

use crate::occupancy::Violation;

const FATBIN_MAGIC: [u8; 4] = 0xBA55_ED50u32.to_le_bytes();
const ELF_MAGIC: [u8; 4] = *b"\x7fELF";
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// A copy that the driver can read: aligned, and ending in the NUL that PTX needs.
#[derive(Debug)]
pub(super) struct CheckedImage(Vec<u64>);

impl CheckedImage {
    pub(super) fn new(bytes: &[u8]) -> Result<Self, Violation> {
        let image = if bytes.starts_with(&FATBIN_MAGIC) {
            check_fatbin(bytes).ok_or("it is a fatbin that is cut short or corrupt")?
        } else if bytes.starts_with(&ELF_MAGIC) {
            check_cubin(bytes).ok_or("it is a cubin that is cut short or corrupt")?
        } else {
            check_ptx(bytes).ok_or(if bytes.is_empty() {
                "it is empty"
            } else {
                "it is not a fatbin, a cubin, or PTX in UTF-8"
            })?
        };
        let mut words = vec![0; image.len() / 8 + 1];
        bytemuck::cast_slice_mut(&mut words)[..image.len()].copy_from_slice(image);
        Ok(Self(words))
    }

    pub(super) fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

fn part(bytes: &[u8], start: u64, len: u64) -> Option<&[u8]> {
    bytes.get(usize::try_from(start).ok()?..)?.get(..usize::try_from(len).ok()?)
}

/// The little-endian number of `len` bytes at `start`.
fn number(bytes: &[u8], start: u64, len: u64) -> Option<u64> {
    Some(part(bytes, start, len)?.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte)))
}

/// An image's code for one architecture.
#[derive(Clone, Copy, Debug)]
pub(super) enum Code<'a> {
    Cubin(&'a [u8]),
    Ptx(&'a [u8]),
    Compressed,
}

impl<'a> Code<'a> {
    fn of(bytes: &'a [u8]) -> Self {
        if bytes.starts_with(&ELF_MAGIC) { Self::Cubin(bytes) } else { Self::Ptx(bytes) }
    }
}

/// All the code in an image. A fatbin's has the number of its architecture, such as 90.
///
/// A fatbin is a header of 16 bytes, and then entries. Each has a header of at least 64, and then
/// its code.
pub(super) fn code_in(bytes: &[u8]) -> Option<Vec<(Option<u64>, Code<'_>)>> {
    if !bytes.starts_with(&FATBIN_MAGIC) {
        return Some(vec![(None, Code::of(bytes))]);
    }
    let header = number(bytes, 6, 2).filter(|&it| it >= 16)?;
    let mut rest = part(bytes, header, number(bytes, 8, 8)?)?;
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let header = number(rest, 4, 4).filter(|&it| it >= 64)?;
        let code = part(rest, header, number(rest, 8, 8)?)?;
        let compressed = part(code, 0, number(rest, 16, 4)?)?;
        let [options, name, name_len] = [20, 32, 36].map(|at| number(rest, at, 4));
        part(rest, options?, 0).and(part(rest, name?, name_len?))?;
        let architecture = number(rest, 28, 4);
        entries.push((
            architecture,
            if compressed.is_empty() { Code::of(code) } else { Code::Compressed },
        ));
        rest = &rest[header as usize + code.len()..];
    }
    Some(entries)
}

fn check_fatbin(bytes: &[u8]) -> Option<&[u8]> {
    for (_, code) in code_in(bytes)? {
        if let Code::Cubin(cubin) = code {
            check_cubin(cubin)?;
        }
    }
    Some(bytes)
}

fn check_cubin(bytes: &[u8]) -> Option<&[u8]> {
    sections_in(bytes).map(|_| bytes)
}

/// The contents of a cubin's section.
pub(super) fn section_in<'a>(cubin: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let (sections, names) = sections_in(cubin)?;
    let is_named = |section: &&Section<'_>| sections[names].name_at(section.name) == Some(name);
    sections.iter().find(is_named).map(|section| section.contents)
}

/// The names of a cubin's symbols, by their numbers.
pub(super) fn symbols_in(cubin: &[u8]) -> Option<Vec<&[u8]>> {
    let (sections, _) = sections_in(cubin)?;
    let table = sections.iter().find(|section| section.kind == Section::SYMBOLS[0])?;
    let name = |symbol| sections[table.link].name_at(number(symbol, 0, 4)?);
    table.contents.chunks_exact(Section::SYMBOL_BYTES).map(name).collect()
}

/// The checked sections of a cubin, and the number of the one that holds their names. A cubin is
/// 64-bit, little-endian ELF.
fn sections_in(bytes: &[u8]) -> Option<(Vec<Section<'_>>, usize)> {
    let header = part(bytes, 0, 64).filter(|it| it[4..6] == [2, 1])?;
    let table = |offset_at, size_at, entry: u64| {
        let count = number(header, size_at + 2, 2)?;
        let entries = part(bytes, number(header, offset_at, 8)?, count * entry)?;
        (count == 0 || number(header, size_at, 2)? == entry).then(|| entries.chunks(entry as usize))
    };
    for segment in table(32, 54, 56)? {
        part(bytes, number(segment, 8, 8)?, number(segment, 32, 8)?)?;
    }
    let sections = table(40, 58, 64)?.map(|entry| Section::new(bytes, entry));
    let sections = sections.collect::<Option<Vec<_>>>()?;
    let names_at = number(header, 62, 2)? as usize;
    let names = sections.get(names_at)?;
    sections
        .iter()
        .try_for_each(|it| names.check_name(it.name).and(it.check_entries(&sections)))?;
    Some((sections, names_at))
}

struct Section<'a> {
    name: u64,
    kind: u64,
    link: usize,
    contents: &'a [u8],
}

impl<'a> Section<'a> {
    /// Static and dynamic.
    const SYMBOLS: [u64; 2] = [2, 11];
    const STRINGS: u64 = 3;
    const RELOCATIONS_WITH_ADDENDS: u64 = 4;
    const RELOCATIONS: u64 = 9;
    const SYMBOL_BYTES: usize = 24;
    /// `SHT_NOBITS`, and NVIDIA's kinds for global, local and shared variables.
    const TAKE_NO_SPACE: [u64; 4] = [8, 0x7000_0007, 0x7000_0009, 0x7000_000a];

    fn new(image: &'a [u8], entry: &[u8]) -> Option<Self> {
        let kind = number(entry, 4, 4)?;
        let contents = match Self::TAKE_NO_SPACE.contains(&kind) {
            true => &[],
            false => part(image, number(entry, 24, 8)?, number(entry, 32, 8)?)?,
        };
        let link = number(entry, 40, 4)? as usize;
        Some(Self { name: number(entry, 0, 4)?, kind, link, contents })
    }

    /// Checks that a string starts there, and ends within this section.
    fn check_name(&self, start: u64) -> Option<()> {
        let is_whole = self.kind == Self::STRINGS && self.contents.last() == Some(&0);
        (is_whole && start < self.contents.len() as u64).then_some(())
    }

    fn name_at(&self, start: u64) -> Option<&'a [u8]> {
        let rest = self.contents.get(usize::try_from(start).ok()?..)?;
        CStr::from_bytes_until_nul(rest).ok().map(CStr::to_bytes)
    }

    /// Checks that each symbol has a name, and each relocation a symbol.
    fn check_entries(&self, sections: &[Self]) -> Option<()> {
        let linked = sections.get(self.link)?;
        let entries =
            |len| self.contents.len().is_multiple_of(len).then(|| self.contents.chunks_exact(len));
        let has_symbol = |relocation| {
            let count = (linked.contents.len() / Self::SYMBOL_BYTES) as u64;
            (Self::SYMBOLS.contains(&linked.kind) && number(relocation, 12, 4)? < count)
                .then_some(())
        };
        match self.kind {
            kind if Self::SYMBOLS.contains(&kind) => {
                entries(Self::SYMBOL_BYTES)?.try_for_each(|it| linked.check_name(number(it, 0, 4)?))
            }
            Self::RELOCATIONS_WITH_ADDENDS => entries(24)?.try_for_each(has_symbol),
            Self::RELOCATIONS => entries(16)?.try_for_each(has_symbol),
            _ => Some(()),
        }
    }
}

fn check_ptx(bytes: &[u8]) -> Option<&[u8]> {
    let text = str::from_utf8(bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes)).ok()?;
    let text = text.trim_end_matches('\0');
    // The driver would take anything that starts as another format does for that format.
    let starts_as_ptx = text.trim_start().starts_with(['.', '/', '#']);
    (starts_as_ptx && text.contains(".version") && !text.contains('\0')).then_some(text.as_bytes())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn with_numbers(len: usize, numbers: &[(usize, u64, usize)]) -> Vec<u8> {
        let mut bytes = vec![0; len];
        for &(start, value, len) in numbers {
            bytes[start..][..len].copy_from_slice(&value.to_le_bytes()[..len]);
        }
        bytes
    }

    /// The header, one section's entry, and then that section.
    fn cubin() -> Vec<u8> {
        let header = [(0, 0x0102_464c_457f, 6), (40, 64, 8), (58, 64, 2), (60, 1, 2)];
        with_numbers(144, &[header.as_slice(), &[(68, 3, 4), (88, 128, 8), (96, 16, 8)]].concat())
    }

    fn fatbin() -> Vec<u8> {
        let headers =
            [(0, 0xBA55_ED50, 4), (6, 16, 2), (8, 64 + 144, 8), (20, 64, 4), (24, 144, 8)];
        [with_numbers(80, &headers), cubin()].concat()
    }

    #[test]
    fn every_truncation_of_a_binary_is_refused() {
        for image in [cubin(), fatbin()] {
            assert!(CheckedImage::new(&image).is_ok_and(|it| it.bytes().starts_with(&image)));
            assert!((0..image.len()).all(|len| CheckedImage::new(&image[..len]).is_err()));
        }
    }

    #[test]
    fn a_cubin_within_a_fatbin_stays_within_its_entry() {
        let mut image = [fatbin(), vec![0; 64]].concat();
        image[80 + 96] += 1;
        assert_eq!(
            CheckedImage::new(&image).unwrap_err(),
            "it is a fatbin that is cut short or corrupt"
        );
    }

    #[test]
    fn a_name_or_a_link_that_leads_outside_is_refused() {
        const NAME: usize = 64;
        const LINK: usize = 64 + 40;
        const LAST_NUL: usize = 143;
        for (at, byte) in [(NAME, 16), (LINK, 1), (LAST_NUL, b'x')] {
            let mut image = cubin();
            image[at] = byte;
            assert!(CheckedImage::new(&image).is_err(), "{at}");
        }
        let mut image = fatbin();
        image[16 + 32] = 255;
        assert!(CheckedImage::new(&image).is_err());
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
        fn no_corruption_panics(changes in prop::collection::vec((0..224usize, any::<u8>()), 1..9)) {
            let mut image = fatbin();
            changes.into_iter().for_each(|(at, byte)| image[at] = byte);
            prop_assert!(CheckedImage::new(&image).ok().is_none_or(|it| it.bytes().len() > image.len()));
        }
    }
}

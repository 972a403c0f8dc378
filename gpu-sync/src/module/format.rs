//! Checking bytes that claim to be an image. The driver is given no length, and trusts the sizes and
//! offsets that it finds in them.

use crate::admission::Violation;

const FATBIN_MAGIC: [u8; 4] = 0xBA55_ED50u32.to_le_bytes();
const ELF_MAGIC: [u8; 4] = *b"\x7fELF";
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// A copy that the driver can read: aligned, and ending in the NUL that PTX needs.
#[derive(Debug)]
pub(super) struct Whole(Vec<u64>);

impl Whole {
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

/// A header of 16 bytes, and then entries. Each has a header of at least 64, and then its code.
fn check_fatbin(bytes: &[u8]) -> Option<&[u8]> {
    let header = number(bytes, 6, 2).filter(|&it| it >= 16)?;
    let mut rest = part(bytes, header, number(bytes, 8, 8)?)?;
    while !rest.is_empty() {
        let header = number(rest, 4, 4).filter(|&it| it >= 64)?;
        let code = part(rest, header, number(rest, 8, 8)?)?;
        let compressed = part(code, 0, number(rest, 16, 4)?)?;
        if compressed.is_empty() && code.starts_with(&ELF_MAGIC) {
            check_cubin(code)?;
        }
        rest = &rest[header as usize + code.len()..];
    }
    Some(bytes)
}

/// 64-bit, little-endian ELF.
fn check_cubin(bytes: &[u8]) -> Option<&[u8]> {
    /// `SHT_NOBITS`, and NVIDIA's kinds for global, local and shared variables.
    const TAKE_NO_SPACE: [u64; 4] = [8, 0x7000_0007, 0x7000_0009, 0x7000_000a];

    let header = part(bytes, 0, 64).filter(|it| it[4..6] == [2, 1])?;
    let table = |offset_at, size_at, entry: u64| {
        let count = number(header, size_at + 2, 2)?;
        let entries = part(bytes, number(header, offset_at, 8)?, count * entry)?;
        (count == 0 || number(header, size_at, 2)? == entry).then(|| entries.chunks(entry as usize))
    };
    for segment in table(32, 54, 56)? {
        part(bytes, number(segment, 8, 8)?, number(segment, 32, 8)?)?;
    }
    let sections = table(40, 58, 64)?;
    let has_names = number(header, 62, 2)? < sections.len() as u64;
    for section in sections {
        if !TAKE_NO_SPACE.contains(&number(section, 4, 4)?) {
            part(bytes, number(section, 24, 8)?, number(section, 32, 8)?)?;
        }
    }
    has_names.then_some(bytes)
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
            assert!(Whole::new(&image).is_ok_and(|it| it.bytes().starts_with(&image)));
            assert!((0..image.len()).all(|len| Whole::new(&image[..len]).is_err()));
        }
    }

    #[test]
    fn a_cubin_within_a_fatbin_stays_within_its_entry() {
        let mut image = [fatbin(), vec![0; 64]].concat();
        image[80 + 96] += 1;
        assert_eq!(Whole::new(&image).unwrap_err(), "it is a fatbin that is cut short or corrupt");
    }

    #[test]
    fn ptx_ends_in_a_nul_however_it_came() {
        for text in [".version", "\u{feff}.version", ".version\0\0"] {
            assert_eq!(Whole::new(text.as_bytes()).unwrap().bytes()[..9], *b".version\0");
        }
        for text in ["", "hello", "ELF .version", ".version\0 8.0"] {
            assert!(Whole::new(text.as_bytes()).is_err(), "{text:?}");
        }
    }

    proptest! {
        #[test]
        fn no_corruption_panics(changes in prop::collection::vec((0..224usize, any::<u8>()), 1..9)) {
            let mut image = fatbin();
            changes.into_iter().for_each(|(at, byte)| image[at] = byte);
            prop_assert!(Whole::new(&image).ok().is_none_or(|it| it.bytes().len() > image.len()));
        }
    }
}

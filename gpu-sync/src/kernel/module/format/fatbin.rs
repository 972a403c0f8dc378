//! Fatbins: a header of 16 bytes, and then an entry for each cubin or piece of PTX. An entry is a
//! header of at least 64 bytes, and then its code.

use super::{Code, Compression, Cubin, subslice};

pub const MAGIC: [u8; 4] = 0xBA55_ED50u32.to_le_bytes();

const PTX_KIND: u64 = 1;
const ZSTD_FLAG: u64 = 0x8000;

/// Checks the headers, and each cubin that is not compressed.
pub(super) fn check(fatbin: &[u8]) -> Option<()> {
    for (_, code) in entries(fatbin)? {
        if let Code::Cubin(cubin) = code {
            Cubin::parse(cubin)?;
        }
    }
    Some(())
}

/// Each entry's architecture and code, or `None` if a header points outside the fatbin.
pub fn entries(fatbin: &[u8]) -> Option<Vec<(u64, Code<'_>)>> {
    let header_len = field(fatbin, 6, 2).filter(|&len| len >= 16)?;
    let mut rest = subslice(fatbin, header_len, field(fatbin, 8, 8)?)?;
    let mut entries = Vec::new();
    while !rest.is_empty() {
        let header_len = field(rest, 4, 4).filter(|&len| len >= 64)?;
        let payload = subslice(rest, header_len, field(rest, 8, 8)?)?;
        let compressed = subslice(payload, 0, field(rest, 16, 4)?)?;
        let _options = subslice(rest, field(rest, 20, 4)?, 0)?;
        let architecture = field(rest, 28, 4)?;
        let _name = subslice(rest, field(rest, 32, 4)?, field(rest, 36, 4)?)?;
        let code = if compressed.is_empty() {
            Code::of(payload)
        } else {
            let is_zstd = field(rest, 40, 8)? & ZSTD_FLAG != 0;
            Code::Compressed {
                is_ptx: field(rest, 0, 2)? == PTX_KIND,
                compression: if is_zstd { Compression::Zstd } else { Compression::Lz4 },
                bytes: compressed,
                length: field(rest, 56, 8)?,
            }
        };
        entries.push((architecture, code));
        rest = &rest[header_len as usize + payload.len()..];
    }
    Some(entries)
}

/// The little-endian number of `len` bytes at `start`.
fn field(header: &[u8], start: u64, len: u64) -> Option<u64> {
    Some(subslice(header, start, len)?.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte)))
}

//! The *archive* that `gpu-sync-build` makes: [`MAGIC`], the length of the rest, and then parts,
//! each after its own length. Lengths are little-endian and have 8 bytes. A part is one source
//! file's PTX for the simulator, or the fatbin for real GPUs.

pub const MAGIC: [u8; 8] = *b"GPUSYNC1";

/// The parts, or `None` if the archive is cut short or corrupt.
pub fn parts(archive: &[u8]) -> Option<Vec<&[u8]>> {
    let (mut rest, _padding) = split_sized(archive.strip_prefix(&MAGIC)?)?;
    let mut parts = Vec::new();
    while !rest.is_empty() {
        let (part, tail) = split_sized(rest)?;
        parts.push(part);
        rest = tail;
    }
    Some(parts)
}

fn split_sized(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)
}

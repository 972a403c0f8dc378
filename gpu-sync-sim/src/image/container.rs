//! Finds the PTX and the cubin in an image.

use std::borrow::Cow;
use std::ffi::CStr;
use std::io::Read;
use std::slice;

use gpu_sync::__private::{
    ARCHIVE_MAGIC, Code, Compression, FATBIN_MAGIC, archive_parts, fatbin_entries,
};
use object::elf::ELFMAG;

use super::LoadError;

/// An archive and a fatbin both have a header of this size, which ends in the length of the rest.
const HEADER_BYTES: usize = 16;

pub(super) struct Contents<'a> {
    pub(super) modules: Vec<Cow<'a, [u8]>>,
    /// It tells what the kernels take of a real GPU.
    pub(super) cubin: Option<Cow<'a, [u8]>>,
    /// The PTX was compiled for the simulator, so every profile runs it.
    pub(super) is_archive: bool,
}

/// The whole image, or `None` if it is a cubin.
///
/// # Safety
///
/// `start` points to a string or to a whole binary file, which lasts for `'a`.
pub(super) unsafe fn bytes_at<'a>(start: *const u8) -> Option<&'a [u8]> {
    // SAFETY: no magic number has a NUL, so a comparison stops at the latest at a string's end. A
    // binary's header is longer than any of them.
    let byte_at = |index| unsafe { *start.add(index) };
    let starts_with =
        |magic: &[u8]| magic.iter().zip(0..).all(|(&byte, index)| byte_at(index) == byte);
    if starts_with(&ARCHIVE_MAGIC) || starts_with(&FATBIN_MAGIC) {
        // SAFETY: the magic number matched, so the file has that header, and is as long as it says.
        return Some(unsafe {
            let rest = u64::from_le_bytes(start.add(8).cast::<[u8; 8]>().read());
            slice::from_raw_parts(start, HEADER_BYTES + rest as usize)
        });
    }
    // SAFETY: what is no binary file is a string.
    (!starts_with(&ELFMAG)).then(|| unsafe { CStr::from_ptr(start.cast()) }.to_bytes())
}

/// Opens an image for a device of that compute capability.
pub(super) fn open(image: &[u8], architecture: u32) -> Result<Contents<'_>, LoadError> {
    if image.starts_with(&FATBIN_MAGIC) {
        let ptx = best_entry(image, architecture, true)?.ok_or(LoadError::NoPtx(architecture))?;
        return Ok(Contents {
            modules: vec![ptx],
            cubin: best_entry(image, architecture, false)?,
            is_archive: false,
        });
    }
    if !image.starts_with(&ARCHIVE_MAGIC) {
        return Ok(Contents { modules: vec![image.into()], cubin: None, is_archive: false });
    }
    let mut contents = Contents { modules: Vec::new(), cubin: None, is_archive: true };
    for part in archive_parts(image).ok_or(LoadError::Malformed)? {
        match part.starts_with(&FATBIN_MAGIC) {
            true => contents.cubin = best_entry(part, architecture, false)?,
            false => contents.modules.push(part.into()),
        }
    }
    Ok(contents)
}

/// The newest PTX, or else the newest cubin, that the device could run.
fn best_entry(
    fatbin: &[u8],
    architecture: u32,
    wants_ptx: bool,
) -> Result<Option<Cow<'_, [u8]>>, LoadError> {
    let architecture = u64::from(architecture);
    let oldest = if wants_ptx { 0 } else { architecture / 10 * 10 };
    let entries = fatbin_entries(fatbin).ok_or(LoadError::Malformed)?.into_iter();
    let usable = entries.filter(|(target, code)| {
        code.is_ptx() == wants_ptx && (oldest..=architecture).contains(target)
    });
    let best = usable.max_by_key(|&(target, _)| target);
    best.map(|(_, code)| unpack(code).ok_or(LoadError::Malformed)).transpose()
}

fn unpack(code: Code<'_>) -> Option<Cow<'_, [u8]>> {
    let (compression, bytes, length) = match code {
        Code::Cubin(bytes) | Code::Ptx(bytes) => return Some(bytes.into()),
        Code::Compressed { compression, bytes, length, .. } => (compression, bytes, length),
    };
    let length =
        usize::try_from(length).ok().filter(|&length| length <= gpu_sync_ptx::MAX_BYTES)?;
    let mut unpacked = vec![0; length];
    match compression {
        Compression::Lz4 => _ = lz4_flex::block::decompress_into(bytes, &mut unpacked).ok()?,
        Compression::Zstd => {
            ruzstd::decoding::StreamingDecoder::new(bytes).ok()?.read_exact(&mut unpacked).ok()?
        }
    }
    Some(unpacked.into())
}

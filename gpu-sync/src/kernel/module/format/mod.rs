//! The formats of images. An image is checked before it is loaded, since the driver is given no
//! length and trusts the sizes and offsets that it finds in the bytes.

#![allow(missing_docs, reason = "what is public here is so only for the simulator")]

mod archive;
mod cubin;
mod fatbin;
mod ptx;
#[cfg(test)]
mod tests;

use object::elf::ELFMAG;

pub use self::archive::{MAGIC as ARCHIVE_MAGIC, parts as archive_parts};
pub use self::cubin::Cubin;
pub use self::fatbin::{MAGIC as FATBIN_MAGIC, entries as fatbin_entries};
use crate::occupancy::Violation;

/// A copy of an image that the driver can read: aligned, and ending in the NUL that PTX needs.
#[derive(Debug)]
pub(super) struct CheckedImage(Vec<u64>);

impl CheckedImage {
    pub(super) fn new(mut image: &[u8]) -> Result<Self, Violation> {
        if image.is_empty() {
            return Err("it is empty".into());
        } else if image.starts_with(&fatbin::MAGIC) {
            fatbin::check(image).ok_or("it is a fatbin that is cut short or corrupt")?;
        } else if image.starts_with(&ELFMAG) {
            Cubin::parse(image).ok_or("it is a cubin that is cut short or corrupt")?;
        } else {
            image = ptx::text(image).ok_or("it is not a fatbin, a cubin, or PTX in UTF-8")?;
        }
        Ok(Self::copy_of(image))
    }

    /// Takes from an archive what the device runs. Also gives the archive's fatbin, if it has one.
    pub(super) fn of_archive(
        archive: &[u8],
        is_simulated: bool,
    ) -> Result<(Self, Option<&[u8]>), Violation> {
        let parts = archive::parts(archive).ok_or("it is cut short or corrupt")?;
        let (fatbins, simulated): (Vec<_>, Vec<_>) =
            parts.into_iter().partition(|part| part.starts_with(&fatbin::MAGIC));
        let fatbin = fatbins.first().copied();
        let for_gpus = fatbin.map(Self::new).transpose()?;
        let image = match is_simulated {
            true if simulated.is_empty() => Err(
                "it has no code for the simulator. Build it with `gpu-sync compile --simulator`, or \
                 with `SIMULATOR` in CMake",
            ),
            true => Ok(Self::copy_of(archive)),
            false => for_gpus.ok_or("it was built for the architecture `none`, and so for no GPU"),
        };
        Ok((image?, fatbin))
    }

    fn copy_of(image: &[u8]) -> Self {
        let mut words = vec![0; image.len() / 8 + 1];
        bytemuck::cast_slice_mut(&mut words)[..image.len()].copy_from_slice(image);
        Self(words)
    }

    pub(super) fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

/// The text of an image that is PTX.
pub(super) fn ptx_in(image: &[u8]) -> Option<&str> {
    let is_binary = image.starts_with(&fatbin::MAGIC) || image.starts_with(&ELFMAG);
    str::from_utf8(ptx::text(image).filter(|_| !is_binary)?).ok()
}

/// An image's code for one architecture.
#[derive(Clone, Copy, Debug)]
pub enum Code<'a> {
    Cubin(&'a [u8]),
    Ptx(&'a [u8]),
    /// `length` is that of the code, once it is unpacked.
    Compressed {
        is_ptx: bool,
        compression: Compression,
        bytes: &'a [u8],
        length: u64,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Compression {
    Lz4,
    Zstd,
}

impl<'a> Code<'a> {
    pub fn is_ptx(self) -> bool {
        matches!(self, Self::Ptx(_) | Self::Compressed { is_ptx: true, .. })
    }

    fn of(bytes: &'a [u8]) -> Self {
        if bytes.starts_with(&ELFMAG) { Self::Cubin(bytes) } else { Self::Ptx(bytes) }
    }
}

/// All the code in an image, each with its architecture, such as 90. That is 0 outside a fatbin.
pub(super) fn code_in(image: &[u8]) -> Option<Vec<(u64, Code<'_>)>> {
    match image.starts_with(&fatbin::MAGIC) {
        true => fatbin::entries(image),
        false => Some(vec![(0, Code::of(image))]),
    }
}

/// The `len` bytes at `start`. Unlike `object`, this refuses an empty range that starts outside.
fn subslice(bytes: &[u8], start: u64, len: u64) -> Option<&[u8]> {
    bytes.get(usize::try_from(start).ok()?..)?.get(..usize::try_from(len).ok()?)
}

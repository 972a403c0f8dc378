//! Packs an image's parts into one file. gpu-sync's `format/archive.rs` describes the format.

use std::fs;
use std::path::PathBuf;

use crate::Error;

const MAGIC: &[u8] = b"GPUSYNC1";

/// The files that an image consists of.
#[derive(Debug, Default)]
pub(crate) struct Parts {
    pub(crate) fatbin: Option<PathBuf>,
    /// The PTX for the simulator.
    pub(crate) simulated: Vec<PathBuf>,
}

impl Parts {
    pub(crate) fn archive(&self) -> Result<Vec<u8>, Error> {
        let mut contents = Vec::new();
        for part in self.simulated.iter().chain(&self.fatbin) {
            contents.extend(with_length(&fs::read(part).map_err(Error::io("read", part))?));
        }
        Ok([MAGIC, &with_length(&contents)].concat())
    }
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u64).to_le_bytes(), bytes].concat()
}

//! The program of an image, apart from how any one compiler is told about it.

use std::path::PathBuf;

/// Source files and what the preprocessor needs to read them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Source {
    pub(crate) files: Vec<PathBuf>,
    /// Those of `files` that the simulator cannot run.
    pub(crate) gpu_only: Vec<PathBuf>,
    pub(crate) includes: Vec<PathBuf>,
    /// Each is `NAME` or `NAME=VALUE`.
    pub(crate) defines: Vec<String>,
}

impl Source {
    pub(crate) fn simulated_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().filter(|file| !self.gpu_only.contains(file))
    }
}

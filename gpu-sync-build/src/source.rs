//! The program of an image, apart from how any one compiler is told about it.

use std::path::{Path, PathBuf};

/// Source files and what the preprocessor needs to read them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Source {
    pub(crate) files: Vec<File>,
    pub(crate) includes: Vec<PathBuf>,
    /// Each is `NAME` or `NAME=VALUE`.
    pub(crate) defines: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct File {
    pub(crate) path: PathBuf,
    /// The simulator cannot run it.
    pub(crate) is_gpu_only: bool,
    /// The C++ names of the `__global__` functions that the build script asks for.
    pub(crate) foreign_kernels: Vec<String>,
}

impl Source {
    /// The file at `path`, which is added unless it is there: a second copy would not link.
    pub(crate) fn file(&mut self, path: &Path) -> &mut File {
        let index = self.files.iter().position(|file| file.path == path).unwrap_or_else(|| {
            let path = path.to_owned();
            self.files.push(File { path, is_gpu_only: false, foreign_kernels: Vec::new() });
            self.files.len() - 1
        });
        &mut self.files[index]
    }

    pub(crate) fn simulated_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().filter(|file| !file.is_gpu_only).map(|file| &file.path)
    }
}

//! Building an image outside a build script.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::{Error, Kernels, cargo};

/// An image that [`Kernels::compile_standalone`] has built.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Image {
    /// What `gpu_sync::Module::from_bytes` loads.
    pub bytes: Vec<u8>,
    /// The simulator's PTX of each source file, if it was built.
    pub ptx: Vec<String>,
    /// Each file that it was built from, the compilers too.
    pub inputs: Vec<PathBuf>,
    /// What nvcc has warned of.
    pub warnings: String,
}

impl Kernels {
    /// Builds the image for another build system, as the command `gpu-sync compile` does. Relative
    /// paths start at the current folder.
    ///
    /// `headers` is the folder of `gpu_sync.cuh`. If `is_simulated`, the image has code for the
    /// simulator too.
    ///
    /// # Errors
    ///
    /// As for [`try_compile`](Self::try_compile).
    pub fn compile_standalone(&self, headers: &Path, is_simulated: bool) -> Result<Image, Error> {
        let root = env::current_dir().map_err(Error::io("read", Path::new(".")))?;
        let folder = tempfile::tempdir().map_err(Error::io("write to", &env::temp_dir()))?;
        let folder = folder.path();
        let (parts, directives) =
            cargo::collect(|| self.build_parts(&root, folder, headers.into(), is_simulated));
        let parts = parts?;
        let read = |path: &PathBuf| fs::read_to_string(path).map_err(Error::io("read", path));
        let inputs = directives.inputs.into_iter().filter(|input| !input.starts_with(folder));
        Ok(Image {
            bytes: parts.archive()?,
            ptx: parts.simulated.iter().map(read).collect::<Result<_, _>>()?,
            inputs: inputs.collect(),
            warnings: directives.warnings,
        })
    }
}

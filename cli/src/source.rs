//! The options that say how CUDA source is compiled.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use gpu_sync_build::{Image, Kernels};
use include_dir::{Dir, include_dir};

use crate::Failure;

/// An installed command has no other copy of them.
static HEADERS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/../gpu-sync/include");

#[derive(Debug, Args)]
pub(crate) struct SourceOptions {
    /// Search this folder for headers
    #[arg(short = 'I', long = "include", value_name = "FOLDER")]
    includes: Vec<PathBuf>,
    /// Define a macro
    #[arg(short = 'D', long = "define", value_name = "NAME[=VALUE]")]
    defines: Vec<String>,
    /// Compile an instance of a template in the first file, such as 'ops::scale<float>'
    #[arg(long, value_name = "KERNEL")]
    instantiate: Vec<String>,
    /// The GPUs to compile for, such as sm_80,sm_90a, compute_90, native, all or none. CMake's names,
    /// such as 80 and 90-virtual, do too
    #[arg(long = "arch", value_name = "LIST", value_delimiter = ',')]
    pub(crate) architectures: Vec<String>,
    /// Link with the device runtime, for kernels that launch kernels
    #[arg(long)]
    device_link: bool,
    /// Further arguments for nvcc
    #[arg(last = true, value_name = "NVCC ARGUMENTS")]
    flags: Vec<String>,
}

impl SourceOptions {
    pub(crate) fn kernels(&self, files: &[PathBuf]) -> Kernels {
        let mut kernels = Kernels::new("image");
        kernels.files(files).device_link(self.device_link);
        if let Some(first) = files.first() {
            kernels.foreign_file(first, &self.instantiate);
        }
        for folder in &self.includes {
            kernels.include(folder);
        }
        for definition in &self.defines {
            match definition.split_once('=') {
                Some((name, value)) => kernels.define(name, value),
                None => kernels.define(definition, None),
            };
        }
        for flag in &self.flags {
            kernels.flag(flag);
        }
        if !self.architectures.is_empty() {
            kernels.architectures(self.architectures.iter().map(|name| nvcc_name(name)));
        }
        kernels
    }
}

/// Translates a name from CMake's `CUDA_ARCHITECTURES`, and leaves any other as it is.
fn nvcc_name(name: &str) -> String {
    match name.strip_suffix("-virtual") {
        _ if name == "all-major" => "all".into(),
        _ if !name.starts_with(|first: char| first.is_ascii_digit()) => name.into(),
        Some(number) => format!("compute_{number}"),
        None => format!("sm_{}", name.strip_suffix("-real").unwrap_or(name)),
    }
}

/// Builds the image, and prints nvcc's warnings.
pub(crate) fn build(kernels: &Kernels, is_simulated: bool) -> Result<Image, Failure> {
    let headers = tempfile::tempdir()?;
    HEADERS.extract(&headers)?;
    let mut image = kernels.compile_standalone(headers.path(), is_simulated)?;
    image.inputs.retain(|input| !input.starts_with(&headers));
    write!(io::stderr(), "{}", image.warnings)?;
    Ok(image)
}

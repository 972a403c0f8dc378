//! `gpu-sync compile`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;

use crate::Failure;
use crate::source::{self, SourceOptions};

/// Compiles CUDA files into one image, in which their spin loops have deadlines.
///
/// They can include <gpu_sync.cuh>. nvcc is found through NVCC, CUDA_PATH, CUDA_HOME or PATH. With
/// no --arch, the image is for GPU_SYNC_ARCHITECTURES, or else for every GPU from Turing on.
#[derive(Debug, Args)]
pub struct Compile {
    /// The source files. Several are device-linked
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Where to write the image
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Add code for the simulator, so that the image also runs with no GPU
    #[arg(long)]
    simulator: bool,
    /// Leave the kernels' own spin loops without deadlines
    #[arg(long)]
    no_bound_waits: bool,
    /// Also write a Makefile rule that lists all that the image was built from
    #[arg(long, value_name = "FILE")]
    depfile: Option<PathBuf>,
    #[command(flatten)]
    source: SourceOptions,
}

impl Compile {
    /// Runs it, and returns the exit status.
    pub fn run(&self) -> ExitCode {
        crate::run(|_| self.compile())
    }

    fn compile(&self) -> Result<(), Failure> {
        if !self.simulator && self.source.architectures == ["none"] {
            return Err("`--arch none` without `--simulator` would make an empty image".into());
        }
        let mut kernels = self.source.kernels(&self.files);
        let image = source::build(kernels.bound_waits(!self.no_bound_waits), self.simulator)?;
        for output in [&self.output].into_iter().chain(&self.depfile) {
            let target = fs::canonicalize(output).ok();
            if target.is_some()
                && image.inputs.iter().any(|input| fs::canonicalize(input).ok() == target)
            {
                return Err(format!(
                    "`{}` is an input, so it is not overwritten",
                    output.display()
                )
                .into());
            }
        }
        if let Some(depfile) = &self.depfile {
            let inputs = image.inputs.iter().map(|input| format!(" \\\n  {}", for_make(input)));
            let rule = format!("{}:{}\n", for_make(&self.output), String::from_iter(inputs));
            write(depfile, rule.as_bytes())?;
        }
        write(&self.output, &image.bytes)
    }
}

fn for_make(path: &Path) -> String {
    path.to_string_lossy().replace(' ', "\\ ").replace('#', "\\#").replace('$', "$$")
}

fn write(path: &Path, bytes: &[u8]) -> Result<(), Failure> {
    Ok(fs::write(path, bytes)
        .map_err(|error| format!("cannot write `{}`: {error}", path.display()))?)
}

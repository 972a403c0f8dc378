//! Builds what the simulator runs: an archive of each file's PTX, and of the fatbin for real GPUs.
//!
//! The simulator's `image/container.rs` describes the format. From the fatbin it takes only each
//! kernel's registers and stack size.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::compile::Compiler;
use crate::rewrite::Rewriter;
use crate::step::BuildStep;
use crate::{Error, cargo, escape, program};

const MAGIC: &[u8] = b"GPUSYNC1";

/// The prefixes of the user's flags that choose the code for real GPUs.
const GPU_FLAGS: [&str; 6] =
    ["-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code"];

/// How to build an archive.
#[derive(Debug)]
pub(crate) struct Archive<'a> {
    pub(crate) compiler: Compiler<'a>,
    /// The virtual architecture, such as `compute_90`.
    pub(crate) target: &'a str,
    pub(crate) fatbin: Option<&'a Path>,
}

impl Archive<'_> {
    /// Builds in `folder`, with relative paths starting at `root`, and returns the archive's path.
    pub(crate) fn build(&self, root: &Path, folder: &Path) -> Result<PathBuf, Error> {
        let mut parts = Vec::new();
        for (index, file) in self.compiler.source.simulated_files().enumerate() {
            parts.push(self.compile(root, file, folder.join(format!("simulated{index}.ptx")))?);
        }
        let mut contents = Vec::new();
        for part in parts.iter().map(PathBuf::as_path).chain(self.fatbin) {
            contents.extend(with_length(fs::read(part).map_err(Error::io("read", part))?));
        }
        let archive = folder.join("simulated.bin");
        fs::write(&archive, [MAGIC, &with_length(contents)].concat())
            .map_err(Error::io("write", &archive))?;
        Ok(archive)
    }

    fn compile(&self, root: &Path, file: &Path, artifact: PathBuf) -> Result<PathBuf, Error> {
        cargo::watch_source(&root.join(file))?;
        let flags = without_gpu_flags(self.compiler.flags);
        let compiler = Compiler { flags: &flags, ..self.compiler };
        let dependency_file = artifact.with_extension("d");
        let mut command = compiler.command([format!("-arch={}", self.target)]);
        compiler.add_source(&mut command, file, &dependency_file)?;
        command.args(["-DGPU_SYNC_SIMULATOR", "-lineinfo", "-ptx", "-o", escape::path(&artifact)?]);
        command.args(compiler.device_link.then_some("-rdc=true"));
        // The build for real GPUs has shown the same warnings.
        command.args(self.fatbin.map(|_| "-w"));
        let mut step = BuildStep {
            root: root.to_owned(),
            commands: vec![command],
            inner_compiler: compiler.ccbin.path.clone(),
            settings: format!("bounds waits: {}", compiler.bounds_waits),
            dependency_files: vec![dependency_file],
            artifact: artifact.clone(),
        };
        let execute = |command: &mut Command| {
            if !compiler.bounds_waits {
                return program::output(command);
            }
            let compile =
                |command: &mut Command| Ok((program::output(command)?, vec![artifact.clone()]));
            Rewriter::default().compile_and_bound(command, compile).map(|(warnings, _)| warnings)
        };
        step.run(execute).map_err(|error| match compiler.ccbin.explain(error) {
            error @ Error::Compiler { .. } => Error::NotSimulated { cause: Box::new(error) },
            other => other,
        })?;
        Ok(artifact)
    }
}

fn with_length(bytes: Vec<u8>) -> Vec<u8> {
    [&(bytes.len() as u64).to_le_bytes(), &bytes[..]].concat()
}

fn without_gpu_flags(flags: &[String]) -> Vec<String> {
    let mut kept = Vec::new();
    let mut flags = flags.iter();
    while let Some(flag) = flags.next() {
        match flag.split_once('=') {
            // Its value is the next argument.
            None if GPU_FLAGS.contains(&flag.as_str()) => _ = flags.next(),
            Some((name, _)) if GPU_FLAGS.contains(&name) => {}
            _ => kept.push(flag.clone()),
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_that_choose_real_gpus_are_left_out() {
        let flags = ["-gencode", "arch=compute_80,code=sm_80", "-O2", "-arch=sm_90", "-std=c++20"];
        assert_eq!(without_gpu_flags(&flags.map(String::from)), ["-O2", "-std=c++20"]);
    }
}

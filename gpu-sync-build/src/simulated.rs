//! Builds what the simulator runs: each file's PTX. From an image's fatbin, the simulator takes
//! only each kernel's registers and stack size.

use std::path::{Path, PathBuf};
use std::process::Command;

use gpu_sync_ptx::rewrite::REVISION;

use crate::compile::Compiler;
use crate::rewrite::Rewriter;
use crate::step::BuildStep;
use crate::{Error, cargo, escape, program};

/// The prefixes of the user's flags that choose the code for real GPUs.
const GPU_FLAGS: [&str; 6] =
    ["-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code"];

/// How to build the simulator's PTX.
#[derive(Debug)]
pub(crate) struct Simulated<'a> {
    pub(crate) compiler: Compiler<'a>,
    /// The virtual architecture, such as `compute_90`.
    pub(crate) target: &'a str,
    pub(crate) has_fatbin: bool,
}

impl Simulated<'_> {
    /// Builds in `folder`, with relative paths starting at `root`, and returns each file's PTX.
    pub(crate) fn build(&self, root: &Path, folder: &Path) -> Result<Vec<PathBuf>, Error> {
        let artifact = |index| folder.join(format!("simulated{index}.ptx"));
        let files = self.compiler.source.simulated_files().enumerate();
        files.map(|(index, file)| self.compile(root, file, artifact(index))).collect()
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
        command.args(self.has_fatbin.then_some("-w"));
        let mut step = BuildStep {
            root: root.to_owned(),
            commands: vec![command],
            inner_compiler: compiler.ccbin.path.clone(),
            settings: format!("bounds waits: {}, by {REVISION}", compiler.bounds_waits),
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

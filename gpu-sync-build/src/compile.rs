//! The nvcc commands that turn an image's source into a fatbin.

use std::path::{Path, PathBuf};
use std::process::Command;

use gpu_sync_ptx::rewrite::REVISION;

use crate::architecture::Architectures;
use crate::ccbin::Ccbin;
use crate::nvcc::{self, Nvcc};
use crate::rewrite::{self, Rewriter};
use crate::slots::JobSlot;
use crate::source::{File, Source};
use crate::step::BuildStep;
use crate::{Error, cargo, escape, program};

/// Each default flag, with the prefixes of the flags that replace it. nvcc warns if it gets both.
const DEFAULT_FLAGS: [(&str, [&str; 2]); 2] =
    [("-std=c++17", ["-std", "--std"]), ("-O3", ["-O", "--optimize"])];

const OBJECT_EXTENSION: &str = if cfg!(windows) { "obj" } else { "o" };

/// nvcc, with an image's source and options.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Compiler<'a> {
    pub(crate) nvcc: &'a Nvcc,
    pub(crate) ccbin: &'a Ccbin,
    pub(crate) source: &'a Source,
    pub(crate) flags: &'a [String],
    /// Must be set if there are several files.
    pub(crate) device_link: bool,
    pub(crate) bounds_waits: bool,
}

impl Compiler<'_> {
    /// A command with the options that compiling and linking share. `targets` choose the code.
    pub(crate) fn command(&self, targets: impl IntoIterator<Item = String>) -> Command {
        let mut command = self.nvcc.command();
        command.args(default_flags(self.flags)).args(targets);
        command.args(&self.ccbin.arguments).args(self.flags);
        command
    }

    /// Has `command` compile `file`, and list all that it reads in `dependency_file`.
    pub(crate) fn add_source(
        &self,
        command: &mut Command,
        file: &Path,
        dependency_file: &Path,
    ) -> Result<(), Error> {
        for folder in &self.source.includes {
            command.arg(escape::include(folder)?);
        }
        command.args(self.source.defines.iter().map(|definition| escape::define(definition)));
        command.args(["-MD", "-MT", "image", "-MF", escape::path(dependency_file)?]);
        command.args(["-x", "cu", escape::path(file)?]);
        Ok(())
    }
}

/// How to build a fatbin.
#[derive(Debug)]
pub(crate) struct Fatbin<'a> {
    pub(crate) compiler: Compiler<'a>,
    pub(crate) architectures: &'a Architectures,
}

impl Fatbin<'_> {
    /// Builds in `folder`, with relative paths starting at `root`, and returns the fatbin's path.
    pub(crate) fn build(&self, root: &Path, folder: &Path) -> Result<PathBuf, Error> {
        let artifact = folder.join("image.fatbin");
        let mut commands = Vec::new();
        let mut dependency_files = Vec::new();
        let mut objects = Vec::new();
        for (index, File { path: file, .. }) in self.compiler.source.files.iter().enumerate() {
            cargo::watch_source(&root.join(file))?;

            // Numbered, since files in different folders may share a name.
            let dependency_file = folder.join(format!("{index}.d"));
            let mut command = self.compiler.command(self.architectures.gencodes());
            self.compiler.add_source(&mut command, file, &dependency_file)?;
            if self.compiler.bounds_waits {
                rewrite::keep_intermediates(&mut command, self.compiler.flags);
            }
            if self.compiler.device_link {
                let object = folder.join(format!("{index}.{OBJECT_EXTENSION}"));
                command.args(["-rdc=true", "-c", "-o", escape::path(&object)?]);
                objects.push(object);
            } else {
                command.args(["-fatbin", "-o", escape::path(&artifact)?]);
            }
            commands.push(command);
            dependency_files.push(dependency_file);
        }
        if self.compiler.device_link {
            commands.push(self.link_command(self.architectures, &objects, &artifact)?);
        }

        let inner_compiler = self.compiler.ccbin.path.clone();
        let mut step = BuildStep {
            root: root.to_owned(),
            commands,
            inner_compiler,
            settings: format!("{:?} {REVISION}", self.architectures),
            dependency_files,
            artifact: artifact.clone(),
        };
        let mut rewriter = Rewriter::default();
        let execute = |command: &mut Command| {
            if command.get_args().any(|argument| argument == "-dlink") {
                return self.link(root, &objects, &artifact);
            }
            let _slots = self.add_threads(command);
            match self.compiler.bounds_waits {
                true => rewriter.compile_and_assemble(command),
                false => program::output(command),
            }
        };
        step.run(execute).map_err(|error| self.compiler.ccbin.explain(error))?;
        Ok(artifact)
    }

    /// Gives nvcc a thread for each architecture, as far as Cargo has idle job slots.
    fn add_threads(&self, command: &mut Command) -> Vec<JobSlot> {
        if nvcc::origin_of_option(self.compiler.flags, ["-t", "--threads"]).is_some() {
            return Vec::new();
        }
        if cargo::is_absent() {
            command.arg("--threads=0");
            return Vec::new();
        }
        // The first thread runs in the slot that the whole image holds.
        let extra_slots = JobSlot::acquire_idle(self.architectures.compilations() - 1);
        command.arg(format!("--threads={}", 1 + extra_slots.len()));
        extra_slots
    }

    /// Links, and returns the warnings. nvcc compiles for Tegra chips, but only a Tegra toolkit has
    /// their device runtime. An image that calls that runtime is linked again without those chips.
    fn link(&self, root: &Path, objects: &[PathBuf], artifact: &Path) -> Result<String, Error> {
        let mut architectures = self.architectures.clone();
        let mut warnings = String::new();
        loop {
            let mut command = self.link_command(&architectures, objects, artifact)?;
            let error = match program::output(command.current_dir(root)) {
                Ok(output) => return Ok(warnings + &output),
                Err(error) => error,
            };
            let dropped =
                gpu_without_runtime(&error).filter(|&gpu| architectures.drop_optional(gpu));
            let Some(gpu) = dropped else { return Err(error) };
            warnings += &format!(
                "this toolkit has no device runtime for the Tegra chip sm_{gpu}, so an image that \
                 calls it cannot run there\n"
            );
        }
    }

    fn link_command(
        &self,
        architectures: &Architectures,
        objects: &[PathBuf],
        artifact: &Path,
    ) -> Result<Command, Error> {
        let mut command = self.compiler.command(architectures.gencodes());
        command.args(["-dlink", "-fatbin", "-o", escape::path(artifact)?]);
        // Once host code refers to any kernel, nvlink would drop all those that it does not.
        command.args(["-Xnvlink", "--ignore-host-info"]);
        for object in objects {
            command.arg(escape::path(object)?);
        }
        match self.compiler.nvcc.misplaced_device_runtime() {
            Some(archive) => command.arg(escape::path(&archive)?),
            None => command.arg("-lcudadevrt"),
        };
        Ok(command)
    }
}

/// The GPU named in a linker error such as
/// `Undefined reference to '__cudaCDP2LaunchDeviceV2' in '0.o' (target: sm_87)`.
fn gpu_without_runtime(error: &Error) -> Option<u16> {
    let Error::Compiler { output, .. } = error else { return None };
    output.lines().find_map(|line| {
        let (_, symbol) = line.split_once("Undefined reference to '")?;
        let (_, target) =
            symbol.trim_start_matches('_').strip_prefix("cuda")?.rsplit_once("sm_")?;
        target.trim_end().strip_suffix(')')?.parse().ok()
    })
}

/// The default flags that none of `flags` replaces.
fn default_flags(flags: &[String]) -> impl Iterator<Item = &'static str> {
    let is_given = |prefix: &&str| flags.iter().any(|flag| flag.starts_with(prefix));
    DEFAULT_FLAGS
        .into_iter()
        .filter_map(move |(default, prefixes)| (!prefixes.iter().any(is_given)).then_some(default))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_given_flag_replaces_its_default() {
        let defaults = |flag: &str| default_flags(&[flag.to_owned()]).collect::<Vec<_>>();
        assert_eq!(defaults("-lineinfo"), ["-std=c++17", "-O3"]);
        assert_eq!(defaults("--std=c++20"), ["-O3"]);
        assert_eq!(defaults("-O0"), ["-std=c++17"]);
    }
}

//! Gives an image's spin loops deadlines, by rewriting the PTX that nvcc has made.
//!
//! nvcc has no hook between its compiler and its assembler. So it runs as usual, and keeps its
//! intermediate files. If a kernel in them waits, the steps that follow the compiler run again, as
//! nvcc lists them. Any other image is exactly what nvcc made. A `GPU_SYNC_KERNEL` that waits is
//! first compiled again, with the marks that rewriting needs.

use std::collections::HashSet;
use std::env;
use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use gpu_sync_ptx::Module;
use gpu_sync_ptx::rewrite::{MARKS_MACRO, Rewritten, bound_waits_except};

use crate::{Error, escape, nvcc, program};

/// Rewrites the files of one image.
#[derive(Debug, Default)]
pub(crate) struct Rewriter {
    /// The target and the symbol of each kernel that an earlier file has given a manifest.
    done: HashSet<(Vec<String>, String)>,
}

impl Rewriter {
    /// Runs `command`, which [keeps its files](keep_intermediates), and then makes its output again if
    /// a kernel waits. Returns the warnings.
    pub(crate) fn compile_and_assemble(&mut self, command: &mut Command) -> Result<String, Error> {
        // Not in the target folder, whose path may have a comma: fatbinary would split it there.
        let folder = tempfile::tempdir().map_err(Error::io("write to", &env::temp_dir()))?;
        command.args(["--keep-dir", escape::path(folder.path())?]);
        let (warnings, has_changed) = self.compile_and_bound(command, |command| {
            let mut warnings = program::output(command)?;
            let files = ptx_files(folder.path())?;
            warnings.extend(files.is_empty().then(|| no_deadlines("nvcc makes no PTX of it")));
            Ok((warnings, files))
        })?;
        if has_changed && let Err(error) = assemble_again(command) {
            return Ok(program::output(command)? + &no_deadlines(error));
        }
        Ok(warnings)
    }

    /// Runs `compile` on `command`, and adds bounded copies of their kernels to the PTX files that it
    /// returns. Gives the warnings, and whether any file has changed.
    pub(crate) fn compile_and_bound(
        &mut self,
        command: &mut Command,
        mut compile: impl FnMut(&mut Command) -> Result<(String, Vec<PathBuf>), Error>,
    ) -> Result<(String, bool), Error> {
        let mut attempt = |command: &mut Command| {
            let (mut warnings, paths) = compile(command)?;
            let mut files = Vec::new();
            for path in paths {
                match fs::read_to_string(&path).map_err(Error::io("read", &path))?.parse() {
                    Ok(module) => files.push((self.rewrite(&module), module.target, path)),
                    Err(error) => {
                        warnings += &no_deadlines(format_args!("its PTX cannot be parsed: {error}"))
                    }
                }
            }
            Ok::<_, Error>((warnings, files))
        };
        let (mut warnings, mut files) = attempt(command)?;
        if files.iter().any(|(rewritten, ..)| rewritten.needs_marks) {
            (warnings, files) = attempt(command.arg(format!("-D{MARKS_MACRO}")))?;
        }
        files.retain(|(rewritten, ..)| !rewritten.appendix.is_empty());
        for (Rewritten { appendix, manifests, .. }, target, path) in &files {
            let file = File::options().append(true).open(path);
            file.and_then(|mut file| file.write_all(appendix.as_bytes()))
                .map_err(Error::io("write", path))?;
            self.done.extend(manifests.iter().map(|(symbol, _)| (target.clone(), symbol.clone())));
        }
        Ok((warnings, !files.is_empty()))
    }

    fn rewrite(&self, module: &Module) -> Rewritten {
        bound_waits_except(module, |symbol| {
            self.done.contains(&(module.target.clone(), symbol.into()))
        })
    }
}

/// A file that cannot be rewritten still builds, as nvcc made it.
fn no_deadlines(reason: impl Display) -> String {
    format!(
        "the spin loops of a file get no deadlines, since {reason}. `bound_waits(false)` silences this\n"
    )
}

/// Has `command` keep its intermediate files, with source lines. `flags` are the user's.
pub(crate) fn keep_intermediates(command: &mut Command, flags: &[String]) {
    command.arg("--keep");
    let is_given = |names| nvcc::origin_of_option(flags, names).is_some();
    if !is_given(["-lineinfo", "--generate-line-info"]) && !is_given(["-G", "--device-debug"]) {
        // In the machine code, the lines would only take up room.
        command.args(["-lineinfo", "-Xptxas", "-suppress-debug-info"]);
    }
}

fn ptx_files(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let paths =
        fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = paths.map_err(Error::io("read", folder))?;
    paths.retain(|path| path.extension() == Some(OsStr::new("ptx")));
    Ok(paths)
}

fn assemble_again(nvcc: &Command) -> Result<(), Error> {
    let folder = nvcc.get_current_dir().unwrap_or(Path::new("."));
    let mut dry_run = Command::new(nvcc.get_program());
    dry_run.envs(nvcc.get_envs().filter_map(|(name, value)| Some((name, value?))));
    // With more threads, each step would send its messages to a file.
    dry_run.args(nvcc.get_args()).args(["--dryrun", "--threads=1"]);
    let listing = program::output(dry_run.current_dir(folder))?;
    let Steps { variables, commands } = Steps::after_compiling(&listing);
    for line in commands {
        program::output(shell(line).envs(variables.iter().copied()).current_dir(folder))?;
    }
    Ok(())
}

/// nvcc gives its steps to the shell too.
fn shell(line: &str) -> Command {
    let mut command = Command::new(if cfg!(windows) { "cmd" } else { "sh" });
    // cmd does not understand the usual escapes.
    #[cfg(windows)]
    std::os::windows::process::CommandExt::raw_arg(&mut command, format!("/S /C \"{line}\""));
    #[cfg(not(windows))]
    command.args(["-c", line]);
    command
}

#[derive(Debug, Default, PartialEq, Eq)]
struct Steps<'a> {
    variables: Vec<(&'a str, &'a str)>,
    commands: Vec<&'a str>,
}

impl<'a> Steps<'a> {
    /// Takes from the output of `--dryrun` each run of ptxas, and all from fatbinary on.
    fn after_compiling(listing: &'a str) -> Self {
        let mut steps = Self::default();
        let mut is_packing = false;
        for line in listing.lines().filter_map(|line| line.strip_prefix("#$ ")) {
            match line.split_once([' ', '=']) {
                Some((name, value)) if line[name.len()..].starts_with('=') => {
                    steps.variables.push((name, value))
                }
                // nvcc does these two itself.
                Some(("rm" | "erase" | "--", _)) | None => {}
                Some((program, _)) => {
                    is_packing |= program == "fatbinary";
                    steps.commands.extend((is_packing || program == "ptxas").then_some(line));
                }
            }
        }
        steps
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_steps_that_follow_the_compiler_are_taken() {
        let listing = "#$ PATH=/cuda/bin:/a b\n#$ gcc -E -DA=1 a.cu\n#$ \"$CICC_PATH/cicc\" -arch compute_80\n\
            #$ ptxas -arch=sm_80 a.ptx\n#$ \"$CICC_PATH/cicc\" -arch compute_90\n#$ ptxas -arch=sm_90 b.ptx\n\
            nvcc warning : old\n#$ fatbinary --create=a.fatbin\n#$ rm a.fatbin\n#$ gcc -c a.cpp\n";
        let commands = vec![
            "ptxas -arch=sm_80 a.ptx",
            "ptxas -arch=sm_90 b.ptx",
            "fatbinary --create=a.fatbin",
            "gcc -c a.cpp",
        ];
        assert_eq!(
            Steps::after_compiling(listing),
            Steps { variables: vec![("PATH", "/cuda/bin:/a b")], commands }
        );
    }
}

//! The host compiler's commands that turn an image's source into a shared object for the simulator.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::cxx::Cxx;
use crate::source::Source;
use crate::step::BuildStep;
use crate::{Error, cargo};

const COMPILE_FLAGS: [&str; 14] = [
    "-DGPU_SYNC_SIMULATOR",
    "-w", // Only nvcc's warnings are shown.
    "-Wno-psabi",
    "-fvisibility=hidden",
    "-fno-exceptions",
    "-fno-threadsafe-statics",
    // Kernels reinterpret memory and let integers wrap, and get away with it on a GPU.
    "-fno-strict-aliasing",
    "-fwrapv",
    // The same bits on every host.
    "-ffp-contract=off",
    "-fno-math-errno",
    // The simulator follows relocations to learn what each kernel uses.
    "-ffunction-sections",
    "-fdata-sections",
    "-fno-builtin-printf",
    "-U_FORTIFY_SOURCE",
];

/// Prefixes of the flags, from `CXXFLAGS` or the target, that would break the simulator.
const DROPPED_FLAGS: [&str; 9] = [
    // These hide the symbols by which the simulator finds kernels.
    "-flto",
    "-Wl,--strip-all",
    // Fast math changes the bits, and its library makes the whole process flush subnormals.
    "-Ofast",
    "-ffast-math",
    "-funsafe-math-optimizations",
    "-ffinite-math-only",
    // `cc` passes on rustc's sanitizer, whose runtime cannot share a process with this compiler's.
    "-fsanitize=",
    // Distributions define it in this form, which `-U` does not undo.
    "-Wp,-D_FORTIFY_SOURCE",
    // conda sets it. nvcc does not get it, so only the simulator would lose its assertions.
    "-DNDEBUG",
];

/// Makes every basic block call the simulator's runtime, which can then preempt any loop.
const COUNT_STEPS: &str = "-fsanitize-coverage=trace-pc";

/// One host object serves every profile, so its `__CUDA_ARCH__` is that of the newest one.
const NEWEST_PROFILE: u16 = 90;

/// With `-z defs`, a call of a function that the simulator lacks fails the build, not the load.
const LINK_FLAGS: [&str; 3] = ["-shared", "-Wl,--emit-relocs", "-Wl,-z,defs"];

/// How to build a host object.
#[derive(Debug)]
pub(crate) struct HostObject<'a> {
    pub(crate) source: &'a Source,
    /// The simulator's folder among the device headers.
    pub(crate) support: PathBuf,
    /// nvcc's flags. Only the choice of a C++ standard carries over.
    pub(crate) flags: &'a [String],
    /// The newest architecture that the build script names, if it names any.
    pub(crate) architecture: Option<u16>,
}

impl HostObject<'_> {
    /// Builds in `folder`, with relative paths starting at `root`, and returns the object's path.
    pub(crate) fn build(&self, root: &Path, folder: &Path) -> Result<PathBuf, Error> {
        let compiler = Cxx::find()?;
        let artifact = folder.join("host.so");
        let mut runtime = compiler.command();
        self.add_compile_flags(&mut runtime, &compiler);
        runtime.arg(self.support.join("runtime.cpp"));
        let mut commands = vec![runtime];
        for file in self.source.simulated_files() {
            cargo::watch_source(&root.join(file))?;
            commands.push(self.kernel_command(&compiler, file));
        }

        let mut link = compiler.command();
        link.args(inherited_flags(&compiler));
        let mut dependency_files = Vec::new();
        for (index, command) in commands.iter_mut().enumerate() {
            let [object, rule] = ["o", "d"].map(|kind| folder.join(format!("host{index}.{kind}")));
            command.args(["-MD", "-MT", "image", "-MF"]).arg(&rule).arg("-o").arg(&object);
            link.arg(object);
            dependency_files.push(rule);
        }
        link.args(LINK_FLAGS).arg("-o").arg(&artifact);
        commands.push(link);

        let inner_compiler = Some(compiler.path);
        let mut step = BuildStep {
            root: root.to_owned(),
            commands,
            inner_compiler,
            settings: String::new(),
            dependency_files,
            artifact,
        };
        step.run().map_err(|error| match error {
            Error::Compiler { .. } => Error::NotSimulated { cause: Box::new(error) },
            other => other,
        })?;
        Ok(step.artifact)
    }

    fn kernel_command(&self, compiler: &Cxx, file: &Path) -> Command {
        let mut command = compiler.command();
        // The stand-ins come first, to hide a toolkit's headers even if `CXXFLAGS` names them.
        for folder in [&self.support.join("cuda")].into_iter().chain(&self.source.includes) {
            command.arg("-I").arg(folder);
        }
        self.add_compile_flags(&mut command, compiler);
        command.arg(COUNT_STEPS).arg("-include").arg(self.support.join("prelude.hpp"));
        let architecture = self.architecture.unwrap_or(NEWEST_PROFILE).min(NEWEST_PROFILE);
        command.arg(format!("-D__CUDA_ARCH__={architecture}0"));
        command.args(self.source.defines.iter().map(|definition| format!("-D{definition}")));
        command.args(["-x", "c++"]).arg(file);
        command
    }

    fn add_compile_flags(&self, command: &mut Command, compiler: &Cxx) {
        command.args(inherited_flags(compiler));
        command.arg("-c").arg(format!("-std={}", standard(self.flags))).args(COMPILE_FLAGS);
    }
}

/// The flags that the target and the user ask for, without those that would break the simulator.
fn inherited_flags(compiler: &Cxx) -> impl Iterator<Item = &OsString> {
    compiler.flags.iter().filter(|flag| {
        let flag = flag.to_string_lossy();
        let is_strip = flag == "-s" || flag == "-Wl,-s";
        !is_strip && !DROPPED_FLAGS.iter().any(|start| flag.starts_with(start))
    })
}

/// The C++ standard that nvcc's `flags` choose.
fn standard(flags: &[String]) -> &str {
    let words = flags.iter().flat_map(|flag| flag.split('='));
    words.skip_while(|word| !matches!(*word, "-std" | "--std")).nth(1).unwrap_or("c++17")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standard_follows_nvccs() {
        let owned = |flags: &[&str]| flags.iter().map(|&flag| flag.into()).collect::<Vec<_>>();
        assert_eq!(standard(&owned(&["-lineinfo"])), "c++17");
        assert_eq!(standard(&owned(&["-O1", "-std=c++20"])), "c++20");
        assert_eq!(standard(&owned(&["--std", "c++20"])), "c++20");
    }
}

//! What can go wrong, worded for someone who reads a failed build's output.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use crate::nvcc;

/// Why an image could not be built. The message is complete: it includes any underlying cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The image's name could not be that of a Rust module.
    #[error("the image name `{name}` is not an ASCII Rust identifier")]
    #[non_exhaustive]
    InvalidName {
        /// The name as given.
        name: String,
    },

    /// The build script has already built an image of this name.
    #[error("two images are named `{name}`; rename one")]
    #[non_exhaustive]
    DuplicateName {
        /// The name that they share.
        name: String,
    },

    /// No source file was added.
    #[error("the image has no source file; add one with `file`")]
    NoFiles,

    /// An architecture's name is malformed.
    #[error(
        "`{name}` in {origin} is not a GPU architecture; write `sm_90` or `sm_90a` for machine \
         code, `compute_90` for PTX, `native`, `all` or `none`"
    )]
    #[non_exhaustive]
    InvalidArchitecture {
        /// The name as given.
        name: String,
        /// The call or environment variable that gave it.
        origin: &'static str,
    },

    /// The list of architectures is empty.
    #[error("{origin} names no GPU architecture; give at least one, such as `sm_90`")]
    #[non_exhaustive]
    NoArchitectures {
        /// The call or environment variable that gave the list.
        origin: &'static str,
    },

    /// The list of architectures holds `native`, but nvcc sees no GPU.
    #[error(
        "{origin} asks for `native`, but nvcc finds no GPU on this machine; name the \
         architectures instead, such as `sm_90`"
    )]
    #[non_exhaustive]
    NoNativeGpu {
        /// The call or environment variable that gave the list.
        origin: &'static str,
    },

    /// A device-linked image was asked for PTX alone.
    #[error(
        "a device-linked image cannot hold PTX; add an architecture with machine code, such as \
         `sm_90`"
    )]
    LinkedWithoutMachineCode,

    /// The caller is not a build script.
    #[error("`{variable}` is not set; kernels can only be compiled from a Cargo build script")]
    #[non_exhaustive]
    NotInBuildScript {
        /// A variable that Cargo sets for build scripts.
        variable: &'static str,
    },

    /// The package does not depend on `gpu-sync` directly.
    #[error(
        "cannot find gpu-sync's device headers (`DEP_GPU_SYNC_INCLUDE` is not set); add \
         `gpu-sync` to this package's own [dependencies]"
    )]
    HeadersNotFound,

    /// A variable that selects the toolkit is set, but does not lead to nvcc.
    #[error(
        "`{variable}` is set, but there is no nvcc at `{}`; correct the variable or unset it",
        expected.display()
    )]
    #[non_exhaustive]
    WrongToolkitVariable {
        /// The variable's name.
        variable: &'static str,
        /// Where its value says that nvcc is.
        expected: PathBuf,
    },

    /// No variable selects a toolkit, and the search found none.
    #[error(
        "cannot find nvcc; install it with `python3 -m pip install 'cuda-toolkit[nvcc,cccl]'`, or \
         set `NVCC` to its path"
    )]
    #[non_exhaustive]
    NvccNotFound {
        /// The folders searched after `PATH`.
        searched: Vec<PathBuf>,
    },

    /// nvcc is older than release 12.0.
    #[error(
        "gpu-sync needs nvcc {} or later, but `{}` is {release}; install a newer CUDA toolkit, or \
         set `NVCC` to one",
        nvcc::OLDEST,
        path.display()
    )]
    #[non_exhaustive]
    NvccTooOld {
        /// The compiler's path.
        path: PathBuf,
        /// Its release, such as `11.8`.
        release: String,
    },

    /// nvcc does not support the version of the C++ compiler.
    #[error(
        "nvcc refuses the C++ compiler: {refusal}\nInstall a version that it supports, and set \
         {setting} to that, as in `g++-12`. Or use a newer CUDA toolkit."
    )]
    #[non_exhaustive]
    UnsupportedHostCompiler {
        /// nvcc's words, which name the versions that it supports.
        refusal: String,
        /// The variable or flag that chooses the compiler.
        setting: String,
    },

    /// A path holds a character that nvcc cannot pass on to its tools.
    #[error("nvcc cannot handle the character {character:?} in the path `{}`", path.display())]
    #[non_exhaustive]
    UnsupportedPath {
        /// The path.
        path: PathBuf,
        /// The first such character, or U+FFFD if the path is not Unicode.
        character: char,
    },

    /// The compiler ran and failed.
    #[error("`{}` failed ({status}):\n\n{output}\nThe command was: {command}", program.display())]
    #[non_exhaustive]
    Compiler {
        /// The compiler's path.
        program: PathBuf,
        /// The whole command line.
        command: String,
        /// How it exited.
        status: ExitStatus,
        /// All that it printed, verbatim.
        output: String,
    },

    /// The C++ compiler that a variable names is missing.
    #[error("kernels need a C++ compiler, but {message}; install g++, or set `CXX`")]
    #[non_exhaustive]
    HostCompilerNotFound {
        /// What the search found.
        message: String,
    },

    /// The source does not compile for the simulator.
    #[error(
        "{cause}\n\nThat build was for the simulator, with `GPU_SYNC_SIMULATOR` defined. To leave \
         the file out of it, add the file with `gpu_only_file` or `gpu_only_foreign_file`."
    )]
    #[non_exhaustive]
    NotSimulated {
        /// nvcc's failure.
        cause: Box<Error>,
    },

    /// The C compiler could not turn the image into a library.
    #[error("cannot embed the image: {message}")]
    #[non_exhaustive]
    Embed {
        /// The `cc` crate's account.
        message: String,
    },

    /// A file could not be read, written or run.
    #[error("cannot {action} `{}`: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// What was tried, as a verb.
        action: &'static str,
        /// The file.
        path: PathBuf,
        /// The operating system's account.
        cause: io::Error,
    },
}

impl Error {
    /// Makes the argument of `map_err` for an attempt to `action` the file at `path`.
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.to_owned(), cause }
    }
}

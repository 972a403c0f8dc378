//! The target's C++ compiler, as the `cc` crate chooses it.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Error, cargo, program};

/// The parts of `CXX="ccache g++ -m64"`, and the flags that go with it.
#[derive(Debug)]
pub(crate) struct Cxx {
    wrapper: Option<PathBuf>,
    pub(crate) path: PathBuf,
    /// The words after the compiler's name.
    pub(crate) arguments: Vec<OsString>,
    /// The flags that the target needs, and `CXXFLAGS`.
    pub(crate) flags: Vec<OsString>,
}

impl Cxx {
    pub(crate) fn find() -> Result<Self, Error> {
        // Optimised in every profile: unoptimised kernels are too slow to test with.
        let tool = cc::Build::new()
            .cpp(true)
            .opt_level(2)
            .debug(false)
            .pic(true)
            .warnings(false)
            .try_get_compiler()
            .map_err(|error| Error::HostCompilerNotFound { message: error.to_string() })?;

        // `cc` shows the wrapper and the arguments only as part of a whole command.
        let command = tool.to_command();
        let mut arguments: Vec<_> = command.get_args().map(OsStr::to_owned).collect();
        let flags = arguments.split_off(arguments.len() - tool.args().len());
        let mut wrapper = None;
        if !tool.cc_env().is_empty() {
            wrapper = Some(locate(command.get_program().as_ref())?);
            arguments.remove(0);
        }
        Ok(Self { wrapper, path: locate(tool.path())?, arguments, flags })
    }

    /// The variable that names the compiler, if one does.
    pub(crate) fn variable() -> Option<String> {
        let target = env::var("TARGET").unwrap_or_default();
        let is_native = env::var("HOST").is_ok_and(|host| host == target);
        let names = [
            format!("CXX_{target}"),
            format!("CXX_{}", target.replace(['-', '.'], "_")),
            if is_native { "HOST_CXX" } else { "TARGET_CXX" }.to_owned(),
            "CXX".to_owned(),
        ];
        // As in `cc`, an empty variable hides the later ones.
        let first_set = names.into_iter().find(|name| {
            cargo::watch_variable(name);
            env::var_os(name).is_some()
        });
        first_set.filter(|name| cargo::variable(name).is_some())
    }

    /// Runs the compiler through its wrapper, with its arguments but without the flags.
    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(self.wrapper.as_ref().unwrap_or(&self.path));
        if self.wrapper.is_some() {
            command.arg(&self.path);
        }
        command.args(&self.arguments);
        command
    }
}

fn locate(name: &Path) -> Result<PathBuf, Error> {
    program::find(name, || env::var_os("PATH")).ok_or_else(|| {
        let origin = Cxx::variable().map(|variable| format!(" (`{variable}` is set)"));
        let message = format!("there is no `{}`{}", name.display(), origin.unwrap_or_default());
        Error::HostCompilerNotFound { message }
    })
}

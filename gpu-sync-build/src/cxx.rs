//! The target's C++ compiler, as the `cc` crate chooses it.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::{Error, cargo, program};

/// The compiler in `CXX="ccache g++ -m64"`, and the words after it.
#[derive(Debug)]
pub(crate) struct Cxx {
    pub(crate) path: PathBuf,
    pub(crate) arguments: Vec<OsString>,
}

impl Cxx {
    pub(crate) fn find() -> Result<Self, Error> {
        let mut build = cc::Build::new();
        if cargo::is_absent() {
            // These settings only keep `cc` from asking Cargo. Its flags are not used.
            let host = format!("{}-unknown-linux-gnu", env::consts::ARCH);
            build.host(&host).target(&host).opt_level(0).debug(false);
            build.cargo_metadata(false).cargo_warnings(false);
        }
        let tool = build
            .cpp(true)
            .try_get_compiler()
            .map_err(|error| Error::HostCompilerNotFound { message: error.to_string() })?;

        // `cc` shows the arguments only as part of a whole command, between any wrapped compiler
        // and the flags that it adds itself.
        let command = tool.to_command();
        let words = command.get_args().take(command.get_args().len() - tool.args().len());
        let arguments =
            words.skip(usize::from(!tool.cc_env().is_empty())).map(OsStr::to_owned).collect();
        Ok(Self { path: locate(tool.path())?, arguments })
    }

    /// The variable that names the compiler, if one does.
    pub(crate) fn variable() -> Option<String> {
        if cargo::is_absent() {
            return cargo::variable("CXX").map(|_| "CXX".to_owned());
        }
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
}

fn locate(name: &Path) -> Result<PathBuf, Error> {
    program::find(name, || env::var_os("PATH")).ok_or_else(|| {
        let origin = Cxx::variable().map(|variable| format!(" (`{variable}` is set)"));
        let message = format!("there is no `{}`{}", name.display(), origin.unwrap_or_default());
        Error::HostCompilerNotFound { message }
    })
}

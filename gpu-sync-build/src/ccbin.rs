//! Choosing the C++ compiler that nvcc runs.

use std::env;
use std::path::{Path, PathBuf};

use crate::cxx::Cxx;
use crate::{Error, cargo, escape, nvcc, program};

const VARIABLE: &str = "NVCC_CCBIN";

/// nvcc's host compiler.
#[derive(Debug)]
pub(crate) struct Ccbin {
    /// The nvcc arguments that select it. Empty for nvcc's own choice.
    pub(crate) arguments: Vec<String>,
    /// Its file, if known.
    pub(crate) path: Option<PathBuf>,
    /// What a user must change to get another one.
    setting: String,
}

impl Ccbin {
    /// `flags` are those that the build script gives nvcc.
    pub(crate) fn choose(flags: &[String]) -> Result<Self, Error> {
        if let Some(origin) = nvcc::origin_of_option(flags, ["-ccbin", "--compiler-bindir"]) {
            return Ok(Self::left_to_nvcc(format!("`-ccbin` in {origin}")));
        }
        // The variable is passed as a flag, since older releases of nvcc do not read it.
        if let Some(name) = cargo::watch_variable(VARIABLE) {
            return Self::named(name.as_ref(), VARIABLE);
        }
        // On Windows nvcc takes only `cl.exe`, which is on `PATH` only in a developer prompt.
        if cfg!(windows) {
            return match cc::windows_registry::find_tool(env::consts::ARCH, "cl.exe") {
                Some(cl) => Self::named(cl.path(), VARIABLE),
                None => Ok(Self::left_to_nvcc(format!("`{VARIABLE}`"))),
            };
        }
        // A distribution's nvcc may know a better default than the system's compiler.
        let Some(variable) = Cxx::variable() else {
            return Ok(Self::left_to_nvcc("`CXX`".to_owned()));
        };
        // A wrapper such as ccache is left out: nvcc cannot take one, and none of nvcc's calls
        // could be cached.
        let cxx = Cxx::find()?;
        let mut ccbin = Self::named(&cxx.path, &variable)?;
        for argument in &cxx.arguments {
            ccbin.arguments.push(escape::host_argument(argument.as_ref())?);
        }
        Ok(ccbin)
    }

    /// Adds the remedy to nvcc's refusal of this compiler. Other errors stay as they are.
    pub(crate) fn explain(&self, error: Error) -> Error {
        let Error::Compiler { output, .. } = &error else { return error };
        match refusal_in(output) {
            Some(refusal) => Error::UnsupportedHostCompiler {
                refusal: refusal.to_owned(),
                setting: self.setting.clone(),
            },
            None => error,
        }
    }

    fn named(name: &Path, variable: &str) -> Result<Self, Error> {
        Ok(Self {
            arguments: vec![format!("-ccbin={}", escape::path(name)?)],
            path: program::find(name, || env::var_os("PATH")),
            setting: format!("`{variable}`"),
        })
    }

    fn left_to_nvcc(setting: String) -> Self {
        Self { arguments: Vec::new(), path: None, setting }
    }
}

/// The words of the toolkit's `#error`, up to its advice to turn the check off.
fn refusal_in(output: &str) -> Option<&str> {
    output.lines().find_map(|line| {
        let (refusal, _) = line.split_once("The nvcc flag '-allow-unsupported-compiler'")?;
        Some(refusal[refusal.find("unsupported ")?..].trim_end())
    })
}

//! Finding and running a program as a shell would.

use std::env::{self, consts::EXE_EXTENSION};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Error;

/// The absolute path of `name`, which is a path, or a bare name to look up in `search_path`.
pub(crate) fn find(name: &Path, search_path: impl Fn() -> Option<OsString>) -> Option<PathBuf> {
    if name.parent() == Some(Path::new("")) {
        env::split_paths(&search_path()?).find_map(|folder| at(&folder.join(name)))
    } else {
        at(name)
    }
}

/// The absolute path of the program at `path`, whose `.exe` may be left out.
pub(crate) fn at(path: &Path) -> Option<PathBuf> {
    let with_extension = cfg!(windows).then(|| path.with_extension(EXE_EXTENSION));
    let found = with_extension.into_iter().chain([path.to_owned()]).find(|path| path.is_file())?;
    std::path::absolute(found).ok()
}

/// Runs `command`, which must succeed, and returns all that it printed.
pub(crate) fn output(command: &mut Command) -> Result<String, Error> {
    let program = PathBuf::from(command.get_program());
    let finished = command.output().map_err(Error::io("run", &program))?;
    let output = String::from_utf8_lossy(&[finished.stdout, finished.stderr].concat()).into_owned();
    if finished.status.success() {
        return Ok(output);
    }
    let command = format!("{command:?}");
    Err(Error::Compiler { program, command, status: finished.status, output })
}

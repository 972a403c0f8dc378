//! Finding a program as a shell would.

use std::env::{self, consts::EXE_EXTENSION};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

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

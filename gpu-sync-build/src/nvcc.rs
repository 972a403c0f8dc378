//! Finding nvcc.

use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::query::{self, Release};
use crate::{Error, cargo, program};

pub(crate) const OLDEST: Release = Release(12, 0);

/// The variables that nvcc and its preprocessor read for themselves.
const OWN_VARIABLES: [&str; 5] =
    ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CPATH", "CPLUS_INCLUDE_PATH"];

/// The nvcc that [`Kernels`](crate::Kernels) would use. It can be called outside a build script.
///
/// # Errors
///
/// [`Error::WrongToolkitVariable`] or [`Error::NvccNotFound`].
pub fn find_nvcc() -> Result<PathBuf, Error> {
    search(cargo::variable, likely_folders).map(follow_link)
}

/// An installed CUDA compiler.
#[derive(Debug)]
pub(crate) struct Nvcc {
    path: PathBuf,
}

impl Nvcc {
    pub(crate) fn find() -> Result<Self, Error> {
        let nvcc = Self { path: follow_link(search(cargo::watch_variable, likely_folders)?) };
        match query::release(&nvcc)? {
            Some(release) if release < OLDEST => {
                Err(Error::NvccTooOld { path: nvcc.path, release: release.to_string() })
            }
            _ => Ok(nvcc),
        }
    }

    /// A command with no arguments yet, which spells out all of the environment that affects it.
    pub(crate) fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        for name in OWN_VARIABLES {
            if let Some(value) = cargo::watch_variable(name) {
                command.env(name, value);
            }
        }
        command
    }

    /// The device runtime, if nvcc would miss it: NVIDIA's Python wheels put it in `lib`, and
    /// nvcc looks in `lib64`.
    pub(crate) fn misplaced_device_runtime(&self) -> Option<PathBuf> {
        let toolkit = self.path.parent()?.parent()?;
        Some(toolkit.join("lib/libcudadevrt.a")).filter(|archive| archive.is_file())
    }
}

/// Where the user gives nvcc the option with one of `names`, if anywhere. nvcc warns if it gets an
/// option twice. `flags` are the build script's.
pub(crate) fn origin_of_option(flags: &[String], names: [&str; 2]) -> Option<String> {
    // A number may follow a one-letter name directly, as in `-t4`.
    let is_option = |word: &str| {
        let mut rests = names.iter().filter_map(|name| word.strip_prefix(name));
        rests.any(|rest| rest.starts_with('=') || rest.bytes().all(|byte| byte.is_ascii_digit()))
    };
    if flags.iter().any(|flag| is_option(flag)) {
        return Some("the build script's flags".to_owned());
    }
    let variable = ["NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS"].into_iter().find(|name| {
        let value = cargo::watch_variable(name).unwrap_or_default();
        value.to_string_lossy().split_whitespace().any(is_option)
    })?;
    Some(format!("`{variable}`"))
}

/// Reads each variable only if those before it are unset, so that a build which names its
/// toolkit does not depend on `PATH`.
fn search(
    variable: impl Fn(&str) -> Option<OsString>,
    likely_folders: impl FnOnce() -> Vec<PathBuf>,
) -> Result<PathBuf, Error> {
    let find = |name: &Path| program::find(name, || variable("PATH"));

    if let Some(expected) = variable("NVCC").map(PathBuf::from) {
        return find(&expected).ok_or(Error::WrongToolkitVariable { variable: "NVCC", expected });
    }
    for name in ["CUDA_PATH", "CUDA_HOME"] {
        if let Some(toolkit) = variable(name) {
            let expected = Path::new(&toolkit).join("bin").join("nvcc");
            return program::at(&expected)
                .ok_or(Error::WrongToolkitVariable { variable: name, expected });
        }
    }
    find(Path::new("nvcc")).map_or_else(
        || {
            let searched = likely_folders();
            let found = searched.iter().find_map(|folder| program::at(&folder.join("nvcc")));
            found.ok_or(Error::NvccNotFound { searched })
        },
        Ok,
    )
}

/// nvcc looks for its toolkit beside the path it was started by, so a link to it does not work.
/// A link to another program, such as ccache, works only as the link.
fn follow_link(path: PathBuf) -> PathBuf {
    match fs::canonicalize(&path) {
        Ok(target) if path.is_symlink() && target.file_stem() == Some("nvcc".as_ref()) => target,
        _ => path,
    }
}

/// Where installers put nvcc, best first.
fn likely_folders() -> Vec<PathBuf> {
    let mut toolkits = if cfg!(windows) {
        let programs = env::var_os("ProgramFiles").unwrap_or_else(|| r"C:\Program Files".into());
        let parent = Path::new(&programs).join(r"NVIDIA GPU Computing Toolkit\CUDA");
        [versions_in(&parent, "v"), vec![parent]].concat()
    } else {
        let defaults = ["/usr/local/cuda", "/opt/cuda", "/usr/lib/cuda"].map(PathBuf::from);
        [defaults.into(), versions_in(Path::new("/usr/local"), "cuda-")].concat()
    };
    let conda = cargo::variable("CONDA_PREFIX").map(PathBuf::from);
    toolkits
        .extend(conda.map(|prefix| if cfg!(windows) { prefix.join("Library") } else { prefix }));
    toolkits.extend(wheel_toolkits());
    toolkits.iter().map(|toolkit| toolkit.join("bin")).collect()
}

/// The toolkits that NVIDIA's wheels have put where the Python on `PATH` finds them.
fn wheel_toolkits() -> Vec<PathBuf> {
    let mut python = Command::new(if cfg!(windows) { "python" } else { "python3" });
    python.args(["-c", r"import nvidia; print(*nvidia.__path__, sep='\n')"]);
    let folders = program::output(&mut python).unwrap_or_default();
    folders.lines().flat_map(|folder| versions_in(Path::new(folder), "cu")).collect()
}

/// The entries of `parent` named `prefix` and a dotted version, newest first.
fn versions_in(parent: &Path, prefix: &str) -> Vec<PathBuf> {
    let version = |name: OsString| -> Option<Vec<u32>> {
        name.to_str()?.strip_prefix(prefix)?.split('.').map(|part| part.parse().ok()).collect()
    };
    let entries = fs::read_dir(parent).into_iter().flatten().flatten();
    let mut found: Vec<_> =
        entries.filter_map(|entry| Some((version(entry.file_name())?, entry.path()))).collect();
    found.sort();
    found.into_iter().rev().map(|(_, path)| path).collect()
}

#[cfg(test)]
mod tests {
    use std::env::consts::EXE_EXTENSION;

    use tempfile::tempdir;

    use super::*;

    /// Makes a toolkit at `root` whose nvcc is an empty file, and returns that file.
    fn install(root: &Path) -> PathBuf {
        let nvcc = root.join("bin").join("nvcc").with_extension(EXE_EXTENSION);
        fs::create_dir_all(root.join("bin")).unwrap();
        fs::write(&nvcc, "").unwrap();
        nvcc
    }

    fn search_with(variables: &[(&str, PathBuf)], usual: &Path) -> Result<PathBuf, Error> {
        let value = |name: &str| Some(variables.iter().find(|(key, _)| *key == name)?.1.clone());
        search(|name| value(name).map(OsString::from), || vec![usual.to_owned()])
    }

    #[test]
    fn each_place_wins_over_the_later_ones() {
        let root = tempdir().unwrap();
        let toolkits = ["a", "b", "c", "d", "e"].map(|name| root.path().join(name));
        let compilers = toolkits.each_ref().map(|toolkit| install(toolkit));
        let variables = [
            ("NVCC", compilers[0].clone()),
            ("CUDA_PATH", toolkits[1].clone()),
            ("CUDA_HOME", toolkits[2].clone()),
            ("PATH", toolkits[3].join("bin")),
        ];
        for (unset, expected) in compilers.iter().enumerate() {
            let found = search_with(&variables[unset..], &toolkits[4].join("bin"));
            assert_eq!(&found.unwrap(), expected);
        }
    }

    #[test]
    fn a_bare_name_is_looked_up_on_path() {
        let root = tempdir().unwrap();
        let nvcc = install(root.path());
        let variables = [("NVCC", "nvcc".into()), ("PATH", root.path().join("bin"))];
        assert_eq!(search_with(&variables, root.path()).unwrap(), nvcc);
    }

    #[test]
    fn a_wrong_variable_is_named_though_another_nvcc_exists() {
        let root = tempdir().unwrap();
        install(root.path());
        for name in ["NVCC", "CUDA_PATH", "CUDA_HOME"] {
            let found = search_with(&[(name, root.path().join("typo"))], &root.path().join("bin"));
            let message = found.unwrap_err().to_string();
            assert!(message.starts_with(&format!("`{name}` is set")), "{message}");
            assert!(message.contains("typo"), "{message}");
        }
    }

    #[test]
    fn finding_nothing_gives_one_line_with_the_command_to_install_it() {
        let message = search_with(&[], Path::new("usual-folder")).unwrap_err().to_string();
        assert!(message.contains("pip install") && !message.contains('\n'), "{message}");
    }

    #[test]
    fn versions_are_ordered_by_number() {
        let root = tempdir().unwrap();
        for name in ["v9.2", "v12.10", "v12.9", "vendor"] {
            fs::create_dir(root.path().join(name)).unwrap();
        }
        let expected = ["v12.10", "v12.9", "v9.2"].map(|name| root.path().join(name));
        assert_eq!(versions_in(root.path(), "v"), expected);
    }

    #[cfg(unix)]
    #[test]
    fn links_are_followed_to_nvcc_but_not_to_a_wrapper() {
        let root = tempdir().unwrap();
        let nvcc = install(root.path()).canonicalize().unwrap();
        let [wrapper, direct, wrapped] = ["ccache", "a", "b"].map(|name| root.path().join(name));
        fs::write(&wrapper, "").unwrap();
        std::os::unix::fs::symlink(&nvcc, &direct).unwrap();
        std::os::unix::fs::symlink(&wrapper, &wrapped).unwrap();
        assert_eq!(follow_link(direct), nvcc);
        assert_eq!(follow_link(wrapped.clone()), wrapped);
    }
}

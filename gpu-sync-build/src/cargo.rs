//! The build-script protocol: Cargo's variables come in, and its directives go out. Outside a build
//! script, the directives are collected instead.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::{env, fmt, fs};

use crate::Error;

thread_local! {
    static COLLECTED: RefCell<Option<Directives>> = const { RefCell::new(None) };
}

/// What a build script would have told Cargo.
#[derive(Debug, Default)]
pub(crate) struct Directives {
    pub(crate) inputs: BTreeSet<PathBuf>,
    pub(crate) warnings: String,
}

/// Runs `build` with no Cargo behind it, and so prints nothing.
pub(crate) fn collect<T>(build: impl FnOnce() -> T) -> (T, Directives) {
    COLLECTED.set(Some(Directives::default()));
    (build(), COLLECTED.take().unwrap_or_default())
}

pub(crate) fn is_absent() -> bool {
    COLLECTED.with_borrow(Option::is_some)
}

fn tell(directive: fmt::Arguments<'_>, collect: impl FnOnce(&mut Directives)) {
    COLLECTED.with_borrow_mut(|collected| match collected {
        Some(directives) => collect(directives),
        None => println!("cargo::{directive}"),
    });
}

/// The package whose build script is running.
#[derive(Debug)]
pub(crate) struct Package {
    pub(crate) name: String,
    pub(crate) version: String,
    /// The folder of its manifest, where relative paths start.
    pub(crate) root: PathBuf,
    /// Our own folder under `OUT_DIR`.
    pub(crate) output: PathBuf,
}

impl Package {
    pub(crate) fn current() -> Result<Self, Error> {
        let require = |variable| env::var_os(variable).ok_or(Error::NotInBuildScript { variable });
        Ok(Self {
            output: Path::new(&require("OUT_DIR")?).join("gpu_sync"),
            root: require("CARGO_MANIFEST_DIR")?.into(),
            name: require("CARGO_PKG_NAME")?.to_string_lossy().into_owned(),
            version: require("CARGO_PKG_VERSION")?.to_string_lossy().into_owned(),
        })
    }
}

/// The folder of gpu-sync's device headers, which Cargo tells only its direct dependants.
pub(crate) fn device_headers() -> Result<PathBuf, Error> {
    env::var_os("DEP_GPU_SYNC_INCLUDE").map(PathBuf::from).ok_or(Error::HeadersNotFound)
}

/// Whether the simulator is in the build.
pub(crate) fn simulator_is_used() -> bool {
    env::var_os("DEP_GPU_SYNC_SIMULATOR").is_some()
}

/// Whether the target's object files are ELF.
pub(crate) fn target_is_elf() -> bool {
    env::var_os("CARGO_CFG_UNIX").is_some()
        && env::var_os("CARGO_CFG_TARGET_VENDOR").is_none_or(|vendor| vendor != "apple")
}

/// Whether the target's processor is a 64-bit Arm.
pub(crate) fn target_is_arm() -> bool {
    env::var_os("CARGO_CFG_TARGET_ARCH").unwrap_or(env::consts::ARCH.into()) == "aarch64"
}

/// Whether only documentation is being built.
pub(crate) fn is_docs_build() -> bool {
    !is_absent() && watch_variable("DOCS_RS").is_some()
}

/// Empty counts as unset.
pub(crate) fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

/// Reads a variable, and has the script run again when it changes.
pub(crate) fn watch_variable(name: &str) -> Option<OsString> {
    tell(format_args!("rerun-if-env-changed={name}"), |_| ());
    variable(name)
}

/// Whether the file lies in `OUT_DIR`, however its path is spelt.
pub(crate) fn is_generated(path: &Path) -> bool {
    static OUT_DIR: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| fs::canonicalize(env::var_os("OUT_DIR")?).ok());
    let Some(out_dir) = &*OUT_DIR else { return false };
    fs::canonicalize(path).is_ok_and(|path| path.starts_with(out_dir))
}

/// Has the script run again when the file changes. What the script has generated is left out: it
/// is newer than the start of this run, so Cargo would take it for changed.
pub(crate) fn watch_file(path: &Path) {
    if is_absent() || !is_generated(path) {
        tell(format_args!("rerun-if-changed={}", path.display()), |directives| {
            directives.inputs.insert(path.into());
        });
    }
}

/// Watches a source file before it is compiled, for a script that carries on after a failure.
/// Fails if it is missing: a compiler's message would not say which folder it looked in.
pub(crate) fn watch_source(path: &Path) -> Result<(), Error> {
    watch_file(path);
    fs::metadata(path).map(drop).map_err(Error::io("read", path))
}

/// Lets `#[link]` attributes find libraries in `folder`.
pub(crate) fn link_search(folder: &Path) {
    println!("cargo::rustc-link-search=native={}", folder.display());
}

/// Shows each line of `text` as a warning.
pub(crate) fn warn(text: &str) {
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        tell(format_args!("warning={line}"), |directives| directives.warnings.extend([line, "\n"]));
    }
}

//! The compilers that a build needs.

use std::env;
use std::process::Command;

use gpu_sync_build::Error;
use serde_json::json;

use super::driver::Version;
use super::report::{Entry, Log};

const OLDEST: Version = Version(12, 0);

pub(crate) fn examine(log: &Log, driver: Option<Version>) {
    log.begin("asking the compilers for their versions");
    let nvcc = gpu_sync_build::find_nvcc();
    let version =
        nvcc.as_ref().ok().and_then(|nvcc| release_in(&banner_of(&mut Command::new(nvcc))?));
    let host_compiler =
        env::var("CXX").ok().filter(|name| !name.is_empty()).unwrap_or("c++".into());
    let mut words = host_compiler.split_whitespace();
    let host_banner = words.next().and_then(|first| banner_of(Command::new(first).args(words)));
    let facts = json!({
        "nvcc": nvcc.as_ref().ok().map(|path| path.display().to_string()),
        "cuda_version": version.map(|version| version.to_string()),
        "host_compiler": host_banner.as_ref().and_then(|banner| banner.lines().next()),
    });
    log.add(Entry::Section("toolkit".into(), facts));

    match (nvcc, version) {
        (Err(Error::NvccNotFound { .. }), _) => log.warning(
            "nvcc was not found, so kernels can be built here only for the simulator",
            "Install the CUDA toolkit, or set NVCC. Running a program needs neither",
        ),
        (Err(error), _) => log.problem(error.to_string(), "See docs/building-kernels.md"),
        (Ok(nvcc), None) => log.problem(
            format!("`{} --version` gives no CUDA release", nvcc.display()),
            "Install the CUDA toolkit again, or set NVCC to one that works",
        ),
        (Ok(_), Some(version)) => compare(log, version, driver),
    }
    if host_banner.is_none() {
        log.warning(
            format!("`{host_compiler}` does not run, and a build needs a C++ compiler"),
            "Install g++, or set CXX",
        );
    }
}

fn compare(log: &Log, nvcc: Version, driver: Option<Version>) {
    if nvcc < OLDEST {
        log.warning(
            format!("kernels cannot be built with CUDA {nvcc}"),
            format!("Install CUDA {OLDEST} or later"),
        );
    }
    let Some(driver) = driver.filter(|driver| *driver < nvcc) else { return };
    let cause = format!("the driver offers CUDA {driver}, and so cannot load");
    let remedy = format!("Upgrade the driver, or build with CUDA {driver}");
    match driver.0 < nvcc.0 {
        true => log.problem(format!("{cause} what nvcc {nvcc} builds"), remedy),
        false => log.warning(
            format!("{cause} the PTX of nvcc {nvcc}"),
            format!("{remedy}, or name each GPU in GPU_SYNC_ARCHITECTURES"),
        ),
    }
}

#[allow(unsafe_code)]
fn banner_of(compiler: &mut Command) -> Option<String> {
    // SAFETY: the closure makes one system call, which is allowed after a fork.
    #[cfg(unix)]
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(compiler, || {
            crate::doctor::supervisor::end_with_parent();
            Ok(())
        })
    };
    let output = compiler.arg("--version").output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into())
}

/// As in `Cuda compilation tools, release 13.0, V13.0.88`.
fn release_in(banner: &str) -> Option<Version> {
    let (major, minor) = banner.split_once("release ")?.1.split_once(',')?.0.split_once('.')?;
    Some(Version(major.parse().ok()?, minor.parse().ok()?))
}

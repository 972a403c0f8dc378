//! What nvcc says of itself and of this machine.

use std::fmt;

use crate::ccbin::Ccbin;
use crate::nvcc::Nvcc;
use crate::{Error, cargo, program};

/// A CUDA release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Release(pub(crate) u16, pub(crate) u16);

impl fmt::Display for Release {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.0, self.1)
    }
}

/// nvcc's release, unless it words that in an unknown way.
pub(crate) fn release(nvcc: &Nvcc) -> Result<Option<Release>, Error> {
    Ok(release_in(&program::output(nvcc.command().arg("--version"))?))
}

/// The compute capabilities that nvcc can compile for, without their dots.
pub(crate) fn known_gpus(nvcc: &Nvcc) -> Result<Vec<u16>, Error> {
    let list = program::output(nvcc.command().arg("--list-gpu-code"))?;
    Ok(list.lines().filter_map(|line| line.trim().strip_prefix("sm_")?.parse().ok()).collect())
}

/// The compute capabilities of this machine's GPUs, without their dots.
pub(crate) fn native_gpus(nvcc: &Nvcc, ccbin: &Ccbin) -> Result<Vec<u16>, Error> {
    cargo::watch_variable("CUDA_VISIBLE_DEVICES");
    let mut command = nvcc.command();
    // A dry run prints nvcc's steps, and does not look for the file.
    command.args(&ccbin.arguments).args(["-arch=native", "--dryrun", "-fatbin", "native.cu"]);
    let steps = program::output(&mut command)?;
    // Without a GPU, nvcc only warns, and compiles for its default.
    if steps.contains("Cannot find valid GPU") {
        return Ok(Vec::new());
    }
    Ok(gpus_in(&steps))
}

/// As in `Cuda compilation tools, release 13.0, V13.0.88`.
fn release_in(banner: &str) -> Option<Release> {
    let (major, minor) = banner.split_once("release ")?.1.split_once(',')?.0.split_once('.')?;
    Some(Release(major.parse().ok()?, minor.parse().ok()?))
}

/// As in `-D__CUDA_ARCH__=860`, which the preprocessor gets once for each GPU.
fn gpus_in(steps: &str) -> Vec<u16> {
    let values = steps.split("__CUDA_ARCH__=").skip(1).filter_map(|rest| {
        rest.split(|character: char| !character.is_ascii_digit()).next()?.parse::<u16>().ok()
    });
    values.map(|value| value / 10).collect()
}

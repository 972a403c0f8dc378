//! For this workspace's build scripts, so that plain `cargo test` works with no toolkit installed.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

/// Falls back on the nvcc that `./dev` fetches. Call it before starting any thread.
#[allow(unsafe_code)]
pub(crate) fn provide() {
    if !matches!(gpu_sync_build::find_nvcc(), Err(gpu_sync_build::Error::NvccNotFound { .. })) {
        return;
    }
    let folders = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    let script = folders.map(|folder| folder.join("dev")).find(|script| script.is_file());
    let run = |script| Command::new(script).arg("nvcc").stderr(Stdio::inherit()).output().ok();
    // If this fails, building an image says how to install nvcc.
    if let Some(output) = script.and_then(run).filter(|output| output.status.success()) {
        // SAFETY: the build script has no other thread yet.
        unsafe { env::set_var("NVCC", String::from_utf8_lossy(&output.stdout).trim_end()) };
    }
}

//! Runs the example programs as a user does.

mod bench;
mod doctor;
mod embed;
mod exchanging;
mod long_running;
mod ordering;
mod solve;
mod usage;
mod waiting;

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A command for the program that Cargo built at `built`, or for a bundle's copy of it. If it
/// hangs it is ended, and its test fails.
fn program(built: &str) -> Command {
    program_through(&[], built)
}

/// `starter` is a command that runs its last argument.
fn program_through(starter: &[&str], built: &str) -> Command {
    let name = Path::new(built).file_name().unwrap();
    let bundled = env::var_os("GPU_SYNC_EXAMPLES").map(|folder| PathBuf::from(folder).join(name));
    let mut command = Command::new("timeout");
    command.args(["--foreground", "--verbose", "--kill-after=10", "240"]);
    command.args(starter).arg(bundled.unwrap_or(built.into()));
    command
}

#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn json_of(command: &mut Command) -> serde_json::Map<String, serde_json::Value> {
    serde_json::from_str(&output_of(command.arg("--json"))).unwrap()
}

/// The program must end with status 1 and one line that holds `cause`.
#[track_caller]
fn assert_refuses(command: &mut Command, cause: &str) {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(message.starts_with("error: ") && message.contains(cause), "{message}");
    assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
}

/// Makes the driver, if there is one, find no device.
fn without_a_gpu(command: &mut Command) -> &mut Command {
    command.env("CUDA_VISIBLE_DEVICES", "").env_remove("GPU_SYNC_DEVICE")
}

//! `gpu-sync doctor`, as a program of its own.

use std::process::ExitCode;

use clap::Parser;
use gpu_sync_cli::doctor::Doctor;

fn main() -> ExitCode {
    Doctor::parse().run()
}

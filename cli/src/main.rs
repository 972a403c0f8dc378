//! The command `gpu-sync`.

use std::process::ExitCode;

use clap::Parser;
use gpu_sync_cli::compile::Compile;
use gpu_sync_cli::doctor::Doctor;
use gpu_sync_cli::waits::Waits;

/// Tools for CUDA kernels that wait on each other or on the host.
#[derive(Parser)]
#[command(name = "gpu-sync", version)]
enum Command {
    Doctor(Doctor),
    Compile(Compile),
    Waits(Waits),
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::Doctor(doctor) => doctor.run(),
        Command::Compile(compile) => compile.run(),
        Command::Waits(waits) => waits.run(),
    }
}

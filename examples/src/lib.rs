//! What the example programs share.

mod latencies;
pub mod pipeline;
pub mod solver;
pub mod sparse;

use std::io::{self, Write};
use std::process::ExitCode;

use gpu_sync::Gpu;

pub use self::latencies::Latencies;

/// Any error, to be shown to the user.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Runs a program that writes to standard output. A failure becomes one line and exit status 1.
pub fn run(program: impl FnOnce(&mut dyn Write) -> Result<(), Failure>) -> ExitCode {
    match program(&mut io::stdout().lock()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // If that fails too, there is nobody left to tell.
            let _ = writeln!(io::stderr(), "error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Prints a note that the times above mean nothing, if `gpu` is the simulator.
pub fn disclaim_times(gpu: Gpu, out: &mut dyn Write) -> Result<(), Failure> {
    if gpu.is_simulated() {
        writeln!(out, "          a simulator's times mean nothing")?;
    }
    Ok(())
}

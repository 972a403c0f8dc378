//! The subcommands of `gpu-sync`.

pub mod compile;
pub mod doctor;
mod source;
pub mod waits;

use std::io::{self, Write};
use std::process::ExitCode;

/// Any error, to be shown to the user.
type Failure = Box<dyn std::error::Error>;

/// Runs a subcommand that writes to standard output. A failure becomes a message and exit status 1.
fn run(command: impl FnOnce(&mut dyn Write) -> Result<(), Failure>) -> ExitCode {
    let Err(error) = command(&mut io::stdout().lock()) else { return ExitCode::SUCCESS };
    // If that fails too, there is nobody left to tell.
    let _ = writeln!(io::stderr(), "error: {error}");
    ExitCode::FAILURE
}

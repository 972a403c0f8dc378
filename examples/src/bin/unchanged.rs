//! Runs a plain cooperative-groups kernel that has a bug, prints the report, and runs it again.
//!
//! The kernel includes nothing of gpu-sync. Launched in any other way, it would hang.

#![allow(unsafe_code)]

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use gpu_sync::{Cooperative, Error};
use gpu_sync_examples::Failure;
use gpu_sync_kernels::unchanged;

const COUNT: u8 = 96;

/// Hangs an unchanged kernel in `grid.sync()`, prints the report, and runs it again correctly.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// How long the barrier waits for the missing block
    #[arg(long, value_name = "COUNT", default_value_t = 200, value_parser = clap::value_parser!(u64).range(1..=60_000))]
    milliseconds: u64,
}

fn main() -> ExitCode {
    gpu_sync_examples::run(|out| rotate(&Options::parse(), out))
}

fn rotate(options: &Options, out: &mut dyn Write) -> Result<(), Failure> {
    let gpu = gpu_sync_sim::open()?;
    writeln!(out, "device    {}", gpu.name())?;
    let rotate = unchanged::load(gpu)?.rotate;
    writeln!(out, "found     {}", rotate.spin_loops())?;
    let stream = gpu.stream()?;
    let mut values = stream.upload(&Vec::from_iter((0..COUNT).map(f32::from)))?;

    // The fourth block has no work, and returns.
    let deadline = Duration::from_millis(options.milliseconds);
    let plan = rotate.plan(&stream, Cooperative::blocks(4).threads(32).deadline(deadline))?;
    // SAFETY: there are that many values.
    match unsafe { plan.launch(&mut values, COUNT.into()) }?.wait() {
        Err(report @ Error::Stalled(_)) => writeln!(out, "caught    {report}")?,
        Err(other) => return Err(other.into()),
        Ok(()) => return Err("the kernel did not stall".into()),
    }

    // A failed stream runs nothing more until the failure is acknowledged.
    stream.acknowledge()?;
    let plan = rotate.plan(&stream, Cooperative::blocks(3).threads(32))?;
    // SAFETY: there are that many values.
    unsafe { plan.launch(&mut values, COUNT.into()) }?;
    let first = stream.download(values.slice(..4)?)?;
    Ok(writeln!(out, "then      with 3 blocks, the same stream rotated 0, 1, 2, … to {first:?}")?)
}

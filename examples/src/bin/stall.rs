//! Makes one block skip a grid-wide sum, prints the report, and uses the same stream again.
//!
//! With `grid.sync()` in the kernel, the other blocks would wait for that one forever.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use gpu_sync::{Cooperative, Error};
use gpu_sync_examples::Failure;
use gpu_sync_kernels::normalize;

const NO_BLOCK: u32 = u32::MAX;

/// Stalls a cooperative kernel on purpose, prints the report, and shows that the device still
/// works.
#[derive(Parser)]
#[command(version)]
pub(crate) struct Options {
    /// How long the other blocks wait for the missing one
    #[arg(long, value_name = "COUNT", default_value_t = 200, value_parser = clap::value_parser!(u64).range(1..=60_000))]
    milliseconds: u64,
}

fn main() -> ExitCode {
    gpu_sync_examples::run(|out| stall(&Options::parse(), out))
}

pub(crate) fn stall(options: &Options, out: &mut dyn Write) -> Result<(), Failure> {
    let gpu = gpu_sync_sim::open()?;
    writeln!(out, "device    {}", gpu.name())?;
    let kernels = normalize::load(gpu)?;
    let stream = gpu.stream()?;
    let config = Cooperative::blocks(4).threads(32);
    let mut x = stream.upload(&[3.0, 4.0])?;

    let deadline = Duration::from_millis(options.milliseconds);
    let plan = kernels.normalize.plan(&stream, config.deadline(deadline))?;
    let mut absent_block = stream.upload(&[2])?;
    match plan.launch(&absent_block, &mut x)?.wait() {
        Err(report @ Error::Stalled(_)) => writeln!(out, "caught    {report}")?,
        Err(other) => return Err(other.into()),
        Ok(()) => return Err("the kernel did not stall".into()),
    }

    // A failed stream runs nothing more until the failure is acknowledged.
    stream.acknowledge()?;
    stream.fill(&mut absent_block, NO_BLOCK)?;
    kernels.normalize.plan(&stream, config)?.launch(&absent_block, &mut x)?;
    let unit = stream.download(&x)?;
    Ok(writeln!(out, "then      with every block, the same stream scaled [3, 4] to {unit:?}")?)
}

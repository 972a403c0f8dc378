//! Feeds a compute kernel from a transfer kernel, each on SMs of its own, through a channel.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use gpu_sync_examples::Failure;
use gpu_sync_examples::pipeline::Pipeline;

/// Pulls tiles from host memory on a few SMs while the rest compute on them, and compares that with
/// running the two stages in turn.
#[derive(Parser)]
#[command(version)]
pub(crate) struct Options {
    /// The 64 KiB tiles to make for each SM [default: 56, or 2 in the simulator]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=1024))]
    tiles_per_sm: Option<u32>,
}

fn main() -> ExitCode {
    gpu_sync_examples::run(|out| overlap(&Options::parse(), out))
}

pub(crate) fn overlap(options: &Options, out: &mut dyn Write) -> Result<(), Failure> {
    let gpu = gpu_sync_sim::open()?;
    writeln!(out, "device    {}", gpu.name())?;
    let (tiles_per_sm, runs) = if gpu.is_simulated() { (2, 1) } else { (56, 15) };
    let mut pipeline = Pipeline::new(gpu, options.tiles_per_sm.unwrap_or(tiles_per_sm))?;
    let run = |_| {
        if !gpu.is_simulated() {
            pipeline.balance()?;
        }
        Ok((pipeline.run_in_turn()?, pipeline.run_together()?))
    };
    let gain = |([transfer, compute], together): ([Duration; 2], _)| {
        (transfer + compute).div_duration_f64(together)
    };
    let mut times = (0..runs).map(run).collect::<Result<Vec<_>, Failure>>()?;
    times.sort_by(|left, right| gain(*left).total_cmp(&gain(*right)));
    let median @ ([transfer, compute], together) = times[runs / 2];

    let [pulling, computing] = pipeline.sms()?;
    let last = pulling.iter().chain(&computing).max().copied().unwrap_or(0);
    let mark = |sm| match (pulling.contains(&sm), computing.contains(&sm)) {
        (true, _) => 'T',
        (_, true) => 'c',
        _ => '.',
    };
    writeln!(out, "SMs       {} transfer (T), {} compute (c)", pulling.len(), computing.len())?;
    writeln!(out, "          {}", (0..=last).map(mark).collect::<String>())?;
    writeln!(out, "input     {} KiB, with every tile's sum checked", pipeline.bytes() >> 10)?;
    writeln!(
        out,
        "in turn   {:.2?}: transfer {transfer:.2?}, compute {compute:.2?}",
        transfer + compute
    )?;
    writeln!(out, "together  {together:.2?}, {:.2} times as fast", gain(median))?;
    gpu_sync_examples::disclaim_times(gpu, out)
}

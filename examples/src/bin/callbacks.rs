//! Keeps one stream going while another waits at a slow host step, and awaits both on tokio.
//!
//! With `cudaLaunchHostFunc` this would hang: one slow host function holds up every stream's.

use std::io::Write;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Instant;

use clap::Parser;
use cpu_time::ProcessTime;
use gpu_sync::{Blocks, Deadline};
use gpu_sync_examples::Failure;
use gpu_sync_kernels::delay;

/// Holds one stream at a host step until another has run a chain of kernels and host steps.
#[derive(Parser)]
#[command(version)]
pub(crate) struct Options {
    /// The kernels in the chain, and its host steps
    #[arg(long, value_name = "COUNT", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..=20_000))]
    steps: u32,
    /// The length of the kernel that is awaited at the end
    #[arg(long, value_name = "COUNT", default_value_t = 300, value_parser = clap::value_parser!(u32).range(0..=60_000))]
    milliseconds: u32,
}

fn main() -> ExitCode {
    gpu_sync_examples::run(|out| {
        tokio::runtime::Builder::new_current_thread()
            .build()?
            .block_on(callbacks(Options::parse(), out))
    })
}

pub(crate) async fn callbacks(
    Options { steps, milliseconds }: Options,
    out: &mut dyn Write,
) -> Result<(), Failure> {
    let gpu = gpu_sync_sim::open()?;
    writeln!(out, "device    {}", gpu.name())?;
    let kernels = delay::load(gpu)?;
    let slow = gpu.stream()?;
    let quick = gpu.stream()?;
    let plan = |stream| kernels.double_slowly.plan(stream, Blocks::new(1).threads(1));
    let on_slow = plan(&slow)?;
    let on_quick = plan(&quick)?;
    let mut held = gpu.pinned(1)?;
    let mut chained = gpu.pinned(1)?;

    // This step lasts until it is sent a number.
    let (sender, receiver) = mpsc::channel();
    slow.host_step(&mut held, Deadline::CancelOnly, move |words| {
        words[0] = receiver.recv().unwrap_or(0)
    })?;
    let behind_the_step = on_slow.launch(0, &mut held)?;

    let start = Instant::now();
    for _ in 0..steps {
        on_quick.launch(0, &mut chained)?;
        quick.host_step(&mut chained, Deadline::default(), |words| words[0] = words[0] / 2 + 1)?;
    }
    let callback = quick.completion().then(move |outcome| outcome.map(|()| sender.send(21)))?;
    callback.await???;
    let each = start.elapsed() / steps;
    behind_the_step.await?;
    if (held.to_vec()?, chained.to_vec()?) != (vec![42], vec![steps]) {
        return Err("the steps and the kernels did not run in order".into());
    }
    writeln!(
        out,
        "chain     {steps} kernels and {steps} host steps ran while the other stream was held"
    )?;
    writeln!(out, "          {each:.1?} for each pair")?;

    let start = Instant::now();
    let cpu_start = ProcessTime::now();
    on_slow.launch(milliseconds, &mut held)?.await?;
    let took = start.elapsed();
    let share = 100.0 * cpu_start.elapsed().div_duration_f64(start.elapsed());
    writeln!(out, "awaiting  a kernel of {took:.0?} took {share:.1}% of a core")?;
    gpu_sync_examples::disclaim_times(gpu, out)
}

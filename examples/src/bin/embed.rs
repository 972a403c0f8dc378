//! A cudarc program that captures a cooperative kernel of ours into its own graph, and replays it.
//!
//! One replay is made to stall. With `grid.sync()` in the kernel, that one would hang.

#![allow(unsafe_code)]

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, DevicePtr};
use gpu_sync::{Cooperative, Error, Gpu, Stream};
use gpu_sync_examples::Failure;
use gpu_sync_kernels::normalize;

/// A perfect square, so that each element of the unit vector is exact.
const LEN: usize = 1 << 16;
const NO_BLOCK: u32 = u32::MAX;

/// Replays a cudarc graph that holds a gpu-sync kernel, and catches a stall in it. Needs a GPU.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// The replays before the stall, and again after it
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    replays: u32,
}

fn main() -> ExitCode {
    gpu_sync_examples::run(|out| embed(&Options::parse(), out))
}

fn embed(options: &Options, out: &mut dyn Write) -> Result<(), Failure> {
    // First, since cudarc panics if there is no driver.
    let gpu = Gpu::open(0)?;
    writeln!(out, "device    {}", gpu.name())?;
    let context = CudaContext::new(0)?;
    // cudarc cannot capture a graph while it tracks events.
    // SAFETY: the events only order uses on different streams, and this program has one stream.
    unsafe { context.disable_event_tracking() };
    let theirs = context.new_stream()?;
    let input = theirs.clone_htod(&vec![3.0f32; LEN])?;
    let mut x = theirs.alloc_zeros::<f32>(LEN)?;

    let stream = Stream::from_cudarc(&theirs)?;
    let config = Cooperative::one_block_per_sm().threads(256).deadline(Duration::from_millis(200));
    let plan = normalize::load(gpu)?.normalize.plan(&stream, config)?;
    let mut absent = stream.upload(&[NO_BLOCK])?;
    // SAFETY: `x` outlives all the work, which is on its own stream.
    let mut our_x = unsafe { gpu.adopt(x.device_ptr(&theirs).0, LEN, ()) }?;

    theirs.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    theirs.memcpy_dtod(&input, &mut x)?;
    // SAFETY: the graph is replayed on the plan's stream, where all other uses of the buffers are
    // too.
    unsafe { plan.call(&absent, &mut our_x).record(stream.as_raw()) }?;
    let graph = theirs.end_capture(CUgraphInstantiate_flags(0))?.ok_or("nothing was captured")?;
    drop((plan, our_x)); // The graph owns what it needs.

    let replay_and_check = |out: &mut dyn Write| -> Result<(), Failure> {
        (0..options.replays).try_for_each(|_| graph.launch())?;
        let values = theirs.clone_dtoh(&x)?;
        theirs.synchronize()?;
        stream.status()?;
        if values.iter().any(|&value| value != 1.0 / 256.0) {
            return Err("the vector does not have unit length".into());
        }
        Ok(writeln!(out, "replayed  {} times", options.replays)?)
    };
    replay_and_check(out)?;

    stream.fill(&mut absent, 1)?;
    graph.launch()?;
    theirs.synchronize()?;
    match stream.status() {
        Err(stall @ Error::Stalled(_)) => writeln!(out, "caught    {stall}")?,
        other => return Err(format!("expected a stall, but got {other:?}").into()),
    }

    stream.acknowledge()?;
    stream.fill(&mut absent, NO_BLOCK)?;
    replay_and_check(out)
}

//! Interrupts a long render with urgent kernels, and compares that with stream priority alone.

use std::io::Write;
use std::process::ExitCode;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use clap::Parser;
use gpu_sync::{Blocks, Completion, Deadline, Footprint, Items, Priority};
use gpu_sync_examples::{Failure, Latencies};
use gpu_sync_kernels::mandelbrot;
use indicatif::ProgressBar;

const TILE: u32 = 16;
const URGENT_THREADS: u32 = 1024;
const GAP: Duration = Duration::from_millis(2);

/// Renders the Mandelbrot set twice, with an urgent kernel every 2 ms: as a job that makes room for
/// those, and as an ordinary grid on a stream of lower priority.
#[derive(Parser)]
#[command(version)]
pub(crate) struct Options {
    /// The 16-pixel tiles along each side [default: 512, or 4 in the simulator]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=2048))]
    tiles: Option<u32>,
    /// The most iterations for a pixel [default: 50000, or 600 in the simulator]
    #[arg(long, value_name = "COUNT")]
    iterations: Option<u32>,
}

fn main() -> ExitCode {
    gpu_sync_examples::run(|out| preempt(&Options::parse(), out))
}

pub(crate) fn preempt(options: &Options, out: &mut dyn Write) -> Result<(), Failure> {
    let gpu = gpu_sync_sim::open()?;
    writeln!(out, "device    {}", gpu.name())?;
    let (default_tiles, default_iterations) =
        if gpu.is_simulated() { (4, 600) } else { (512, 50_000) };
    let tiles = options.tiles.unwrap_or(default_tiles);
    let iterations = options.iterations.unwrap_or(default_iterations);
    let side = tiles * TILE;
    let kernels = mandelbrot::load(gpu)?;
    let stream = gpu.stream()?;
    let urgent = gpu.stream_with_priority(Priority::HIGHEST)?;
    let pixels = (side as usize).pow(2);
    let mut image = stream.zeroed(pixels)?;
    let mut plain_image = stream.zeroed(pixels)?;

    // The urgent kernel increments a counter as it starts, which the host polls.
    let mark_start = kernels.mark_start.plan(&urgent, Blocks::new(1).threads(URGENT_THREADS))?;
    let started = gpu.device_word(0)?;
    let time_urgent_launch =
        |start: Instant, times: &mut Vec<Duration>| -> gpu_sync::Result<Completion> {
            let before = started.load(Ordering::Relaxed);
            let launched = mark_start.launch(&started)?;
            started.wait_until(|now| now != before, Deadline::CancelOnly)?;
            times.push(start.elapsed());
            Ok(launched)
        };

    let render = kernels.render.plan(&stream, Items::grid([tiles.into(); 2]).threads([TILE; 2]))?;
    let began = Instant::now();
    let mut times = Vec::new();
    let job = render.launch(side, iterations, &mut image)?;
    let bar = ProgressBar::new(job.items());
    while times.is_empty() || !job.is_done()? {
        thread::sleep(GAP);
        bar.set_position(job.items_done());
        let start = Instant::now();
        job.interrupt(Footprint::Sms(stream.sms() - 1), || time_urgent_launch(start, &mut times))?;
    }
    bar.finish_and_clear();
    let preempted = (began.elapsed(), Latencies::from_iter(times));

    let render =
        kernels.render_as_grid.plan(&stream, Blocks::new([tiles; 2]).threads([TILE; 2]))?;
    let began = Instant::now();
    let mut times = Vec::new();
    let grid = render.launch(side, iterations, &mut plain_image)?;
    while times.is_empty() || !grid.is_done()? {
        thread::sleep(GAP);
        time_urgent_launch(Instant::now(), &mut times)?.wait()?;
    }
    let prioritised = (began.elapsed(), Latencies::from_iter(times));

    if stream.download(&image)? != stream.download(&plain_image)? {
        return Err("the two images differ".into());
    }
    writeln!(out, "image     {side}×{side}, identical both ways")?;
    for (name, (took, waits)) in [("job", preempted), ("priority", prioritised)] {
        writeln!(
            out,
            "{name:9} rendered in {took:.0?}; {} urgent kernels started in {waits}",
            waits.count()
        )?;
    }
    gpu_sync_examples::disclaim_times(gpu, out)
}

//! Spreads heat through a plate, in one kernel whose blocks pass their edge rows by an exchange.

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use gpu_sync::Cooperative;
use gpu_sync_examples::{Failure, disclaim_times};
use gpu_sync_kernels::{STRIP_ROWS, STRIP_WIDTH, heat};

const WIDTH: usize = STRIP_WIDTH as usize;
/// The device may fuse a multiplication with an addition, which the host does not.
const TOLERANCE: f32 = 1e-3;

/// Runs a 2-D heat stencil in one kernel, with no grid barrier, and checks it against the CPU.
#[derive(Parser)]
#[command(version)]
pub(crate) struct Options {
    /// The strips of 256×8 points, each of which has a block [default: one for each SM]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    strips: Option<u32>,
    /// The steps to take [default: 2000, or 20 in the simulator]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    steps: Option<u32>,
}

fn main() -> ExitCode {
    gpu_sync_examples::run(|out| heat(&Options::parse(), out))
}

pub(crate) fn heat(options: &Options, out: &mut dyn Write) -> Result<(), Failure> {
    let gpu = gpu_sync_sim::open()?;
    writeln!(out, "device    {}", gpu.name())?;
    let strips = options.strips.unwrap_or(gpu.limits().sms());
    let steps = options.steps.unwrap_or(if gpu.is_simulated() { 20 } else { 2000 });
    let stream = gpu.stream()?;

    // Neighbours wait for each other, so all the blocks must be resident.
    let config = Cooperative::blocks(strips).threads(STRIP_WIDTH);
    let spread = heat::load(gpu)?.spread.plan(&stream, config)?;
    let edges = stream.exchange(2 * strips as usize * WIDTH)?;
    let rows = (strips * STRIP_ROWS) as usize;
    let mut random = fastrand::Rng::with_seed(1);
    let initial = Vec::from_iter((0..rows * WIDTH).map(|_| 100.0 * random.f32()));
    let mut plate = stream.upload(&initial)?;

    let start = stream.record_event()?;
    spread.launch(&edges, steps, &mut plate)?;
    let time = stream.record_event()?.elapsed_since(&start)?;

    let plate = stream.download(&plate)?;
    let expected = (0..steps).fold(initial, |plate, _| step_on_host(&plate));
    let is_close = |(got, wanted): (&f32, &f32)| (got - wanted).abs() <= TOLERANCE;
    if !plate.iter().zip(&expected).all(is_close) {
        return Err("the plate differs from the CPU's".into());
    }
    writeln!(out, "spread    {WIDTH}×{rows} points for {steps} steps, as the CPU does")?;
    writeln!(out, "time      {:.2} µs a step", time.as_secs_f64() * 1e6 / f64::from(steps))?;
    disclaim_times(gpu, out)
}

fn step_on_host(plate: &[f32]) -> Vec<f32> {
    let at = |index: usize| plate.get(index).copied().unwrap_or(0.0);
    let mean_around = |index: usize| {
        let column = index % WIDTH;
        let left = if column == 0 { 0.0 } else { at(index - 1) };
        let right = if column == WIDTH - 1 { 0.0 } else { at(index + 1) };
        0.25 * ((at(index.wrapping_sub(WIDTH)) + at(index + WIDTH)) + (left + right))
    };
    (0..plate.len()).map(mean_around).collect()
}

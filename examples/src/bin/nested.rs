//! Sorts with kernels that launch kernels (dynamic parallelism), in a graph that is replayed on
//! new keys.

use std::io::Write;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use gpu_sync::Blocks;
use gpu_sync_examples::Failure;
use gpu_sync_kernels::quicksort;

/// Replays a graph that uploads keys, sorts them by a recursive quicksort, and downloads them.
#[derive(Parser)]
#[command(version)]
pub(crate) struct Options {
    /// The keys to sort [default: 1000000, or 2000 in the simulator]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    keys: Option<u32>,
    /// The replays, each with new keys
    #[arg(long, value_name = "COUNT", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    replays: u32,
    /// Print the graph for Graphviz, and do not run it
    #[arg(long)]
    dot: bool,
}

fn main() -> ExitCode {
    gpu_sync_examples::run(|out| nested(&Options::parse(), out))
}

pub(crate) fn nested(options: &Options, out: &mut dyn Write) -> Result<(), Failure> {
    let gpu = gpu_sync_sim::open()?;
    let count = options.keys.unwrap_or(if gpu.is_simulated() { 2000 } else { 1_000_000 });
    let kernels = quicksort::load(gpu)?;
    let stream = gpu.stream()?;
    let len = count as usize;
    let mut on_host = gpu.pinned(len)?;
    let mut misplaced = stream.zeroed(1)?;
    let mut keys = stream.zeroed(len)?;
    let mut spare = stream.zeroed(len)?;
    // Sorting takes about one launch for every 75 random keys, and a launch counts as pending until
    // its children are done.
    let config = Blocks::new(1).threads(256).pending_launches(count / 50 + 64);
    let sort = kernels.sort.plan(&stream, config)?;

    let mut graph = stream.graph()?;
    graph.copy(&on_host, &mut keys)?;
    graph.launch(sort.call(&mut keys, &mut spare, &mut misplaced))?;
    graph.copy(&keys, &mut on_host)?;
    let graph = graph.finish()?;
    if options.dot {
        return Ok(write!(out, "{}", graph.to_dot())?);
    }

    let mut random = fastrand::Rng::with_seed(1);
    let mut took = Duration::ZERO;
    for _ in 0..options.replays {
        let mut expected: Vec<_> = (0..count).map(|_| random.u32(..)).collect();
        on_host.write_at(0, &expected)?;
        let start = Instant::now();
        graph.replay()?.wait()?;
        took += start.elapsed();
        expected.sort_unstable();
        if on_host.to_vec()? != expected || stream.download(&misplaced)? != [0] {
            return Err("the keys are not as the host sorts them".into());
        }
    }
    writeln!(out, "device    {}", gpu.name())?;
    writeln!(out, "sorted    {count} keys, {} times, as the host does", options.replays)?;
    writeln!(out, "replay    {:.1?} each", took / options.replays)?;
    gpu_sync_examples::disclaim_times(gpu, out)
}

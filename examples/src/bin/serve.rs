//! Answers queries from a persistent kernel, and compares that with a launch for each.

use std::io::Write;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use gpu_sync::{Blocks, Deadline, Resident};
use gpu_sync_examples::{Failure, Latencies};
use gpu_sync_kernels::lookup;

const ENTRIES: u32 = 256;

/// Finds the nearest of 256 points to each of many others, through a service and through launches.
#[derive(Parser)]
#[command(version)]
pub(crate) struct Options {
    /// The queries to make in each way [default: 50000, or 50 in the simulator]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    queries: Option<u32>,
}

fn main() -> ExitCode {
    gpu_sync_examples::run(|out| serve(&Options::parse(), out))
}

pub(crate) fn serve(options: &Options, out: &mut dyn Write) -> Result<(), Failure> {
    let gpu = gpu_sync_sim::open()?;
    writeln!(out, "device    {}", gpu.name())?;
    let queries = options.queries.unwrap_or(if gpu.is_simulated() { 50 } else { 50_000 });
    let kernels = lookup::load(gpu)?;
    let stream = gpu.stream()?;
    let points: Vec<_> = (0..ENTRIES).map(point).collect();
    let table = stream.upload(&points)?;

    let time = |ask: &mut dyn FnMut([i32; 4]) -> gpu_sync::Result<u64>| {
        let timed = (ENTRIES..ENTRIES + queries).map(point).map(|query| {
            let start = Instant::now();
            let answer = ask(query)?;
            let took = start.elapsed();
            match answer == nearest(&points, query) {
                true => Ok(took),
                false => Err(Failure::from(format!("the answer for {query:?} is wrong"))),
            }
        });
        timed.collect::<Result<Latencies, _>>()
    };

    let plan = kernels.nearest.plan(&stream, Resident::one_block().threads(ENTRIES))?;
    let service = plan.launch(&table)?;
    let served = time(&mut |query| service.request(&query, Deadline::default()))?;
    drop(service);

    let plan = kernels.nearest_once.plan(&stream, Blocks::new(1).threads(ENTRIES))?;
    let mut pinned = gpu.pinned(1)?;
    let mut answer = [0];
    let launched = time(&mut |query| {
        plan.launch(query, &table, &mut pinned)?.wait()?;
        pinned.read_at(0, &mut answer).map(|()| answer[0])
    })?;

    writeln!(out, "queries   {queries} each way, with every answer checked")?;
    writeln!(out, "service   {served}")?;
    writeln!(out, "launches  {launched}")?;
    gpu_sync_examples::disclaim_times(gpu, out)
}

/// Coordinates from 0 to 1023 that look random.
fn point(seed: u32) -> [i32; 4] {
    let bits = (u64::from(seed) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    [24, 34, 44, 54].map(|shift| (bits >> shift) as i32 & 1023)
}

/// The expected answer, in the format of `Match` in `lookup.cu`.
fn nearest(points: &[[i32; 4]], query: [i32; 4]) -> u64 {
    let distance = |point: &[i32; 4]| -> u32 {
        point.iter().zip(query).map(|(own, wanted)| own.abs_diff(wanted).pow(2)).sum()
    };
    (0..)
        .zip(points)
        .map(|(index, point)| u64::from(!distance(point)) << 32 | index)
        .fold(0, u64::max)
}

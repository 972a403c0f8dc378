//! Searches a graph breadth first in one kernel: level by level with a scan, and with a work queue.

use std::collections::VecDeque;
use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use gpu_sync::{Buffer, Completion, Cooperative};
use gpu_sync_examples::{Failure, disclaim_times};
use gpu_sync_kernels::bfs;

const UNREACHED: u32 = u32::MAX;

/// Finds each vertex's distance in a random graph in two ways, and checks both against the CPU.
#[derive(Parser)]
#[command(version)]
pub(crate) struct Options {
    /// The graph's vertices [default: a million, or 500 in the simulator]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=1 << 24))]
    vertices: Option<u32>,
    /// The mean number of edges that leave a vertex
    #[arg(long, value_name = "COUNT", default_value_t = 8, value_parser = clap::value_parser!(u32).range(0..=32))]
    degree: u32,
}

/// A directed graph in CSR form.
struct Graph {
    starts: Vec<u32>,
    targets: Vec<u32>,
}

fn main() -> ExitCode {
    gpu_sync_examples::run(|out| bfs(&Options::parse(), out))
}

pub(crate) fn bfs(options: &Options, out: &mut dyn Write) -> Result<(), Failure> {
    let gpu = gpu_sync_sim::open()?;
    writeln!(out, "device    {}", gpu.name())?;
    let (default_vertices, threads) = if gpu.is_simulated() { (500, 32) } else { (1_000_000, 512) };
    let graph = Graph::random(options.vertices.unwrap_or(default_vertices), options.degree);
    let expected = graph.distances();
    let vertices = expected.len();
    let edges = graph.targets.len();
    let reached = expected.iter().filter(|&&distance| distance != UNREACHED).count();
    writeln!(out, "graph     {vertices} vertices and {edges} edges; vertex 0 reaches {reached}")?;

    let kernels = bfs::load(gpu)?;
    let stream = gpu.stream()?;
    let config = Cooperative::one_block_per_sm().threads(threads);
    let by_levels = kernels.by_levels.plan(&stream, config)?;
    let by_queue = kernels.by_queue.plan(&stream, config)?;
    let starts = stream.upload(&graph.starts)?;
    let targets = stream.upload(&graph.targets)?;
    let mut frontiers = stream.zeroed(2 * vertices)?;
    let mut is_first = stream.zeroed(edges)?;
    // A vertex can be waiting once for each edge that has shortened the way to it.
    let queue = stream.work_queue(vertices + edges)?;

    type Search<'a> = &'a mut dyn FnMut(&mut Buffer<u32>) -> gpu_sync::Result<Completion>;
    let mut run = |name: &str, search: Search<'_>| -> Result<(), Failure> {
        let mut distances = stream.upload(&vec![UNREACHED; vertices])?;
        let start = stream.record_event()?;
        search(&mut distances)?;
        let time = stream.record_event()?.elapsed_since(&start)?;
        if stream.download(&distances)? != expected {
            return Err(format!("the search by {name} differs from the CPU's").into());
        }
        writeln!(out, "{name:10}found the same distances as the CPU")?;
        Ok(writeln!(out, "          in {time:.0?}")?)
    };
    run("levels", &mut |distances| {
        by_levels.launch(&starts, &targets, &mut frontiers, &mut is_first, distances)
    })?;
    run("queue", &mut |distances| by_queue.launch(&queue, &starts, &targets, distances))?;
    disclaim_times(gpu, out)
}

impl Graph {
    fn random(vertices: u32, degree: u32) -> Self {
        let mut random = fastrand::Rng::with_seed(1);
        let mut starts = vec![0];
        let mut targets = Vec::new();
        for _ in 0..vertices {
            let edges = random.u32(degree / 2..=degree + degree.div_ceil(2));
            targets.extend((0..edges).map(|_| random.u32(..vertices)));
            starts.push(targets.len() as u32);
        }
        Self { starts, targets }
    }

    fn distances(&self) -> Vec<u32> {
        let mut distances = vec![UNREACHED; self.starts.len() - 1];
        distances[0] = 0;
        let mut waiting = VecDeque::from([0]);
        while let Some(vertex) = waiting.pop_front() {
            for edge in self.starts[vertex]..self.starts[vertex + 1] {
                let target = self.targets[edge as usize] as usize;
                if distances[target] == UNREACHED {
                    distances[target] = distances[vertex] + 1;
                    waiting.push_back(target);
                }
            }
        }
        distances
    }
}

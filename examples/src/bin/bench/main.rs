//! Measures the library beside the stock CUDA mechanism for each job.

mod grid;
mod launch;
mod measure;
mod stock;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use gpu_sync::{Gpu, Stream};
use gpu_sync_examples::Failure;
use gpu_sync_kernels::speed;

use crate::measure::Comparison;
use crate::stock::Stock;

/// What every row is measured with.
struct Bench {
    gpu: Gpu,
    stream: Stream,
    kernels: speed::Kernels,
    stock: Stock,
}

struct Row {
    name: &'static str,
    baseline: &'static str,
    measure: fn(&Bench) -> Result<Comparison, Failure>,
}

const ROWS: &[Row] = &[
    Row { name: "launch", baseline: "cuLaunchKernelEx", measure: launch::enqueue },
    Row { name: "barrier", baseline: "grid.sync()", measure: grid::barrier },
    Row {
        name: "all_reduce_relaxed_f64",
        baseline: "block reduce, atomicAdd, grid.sync(), read",
        measure: grid::relaxed_sum_f64,
    },
];

/// Measures gpu-sync beside the stock CUDA mechanism for each job. A ratio above 1 is a gain.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// The rows to measure [default: all]
    #[arg(value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.name)))]
    rows: Vec<String>,
    /// Print only a JSON object
    #[arg(long)]
    json: bool,
}

fn main() -> ExitCode {
    gpu_sync_examples::run(|out| bench(&Options::parse(), out))
}

fn bench(options: &Options, out: &mut dyn Write) -> Result<(), Failure> {
    if std::env::var_os("GPU_SYNC_DEVICE").is_some_and(|device| device == "sim") {
        return Err("the simulator says nothing about speed; unset GPU_SYNC_DEVICE".into());
    }
    let gpu = Gpu::open(0)?;
    let (kernels, stock) = (speed::load(gpu)?, Stock::load(gpu)?);
    let bench = Bench { gpu, stream: gpu.stream()?, kernels, stock };
    let is_chosen =
        |row: &&Row| options.rows.is_empty() || options.rows.iter().any(|it| it == row.name);
    let results = ROWS.iter().filter(is_chosen).map(|row| match (row.measure)(&bench) {
        Ok(comparison) => Ok((row, comparison)),
        Err(error) => Err(Failure::from(format!("{}: {error}", row.name))),
    });
    if options.json { print_json(gpu, results, out) } else { print_table(gpu, results, out) }
}

type Measured = Result<(&'static Row, Comparison), Failure>;

fn print_table(
    gpu: Gpu,
    results: impl Iterator<Item = Measured>,
    out: &mut dyn Write,
) -> Result<(), Failure> {
    writeln!(out, "{}; medians in µs", gpu.name())?;
    writeln!(
        out,
        "{:24} {:>8} {:>8} {:>8} {:>6}  baseline",
        "row", "ours", "p99", "stock", "ratio"
    )?;
    for result in results {
        let (Row { name, baseline, .. }, times) = result?;
        let Comparison { ours, ours_p99, stock } = times;
        let ratio = times.ratio();
        writeln!(out, "{name:24} {ours:8.3} {ours_p99:8.3} {stock:8.3} {ratio:6.2}  {baseline}")?;
    }
    Ok(())
}

fn print_json(
    gpu: Gpu,
    results: impl Iterator<Item = Measured>,
    out: &mut dyn Write,
) -> Result<(), Failure> {
    let describe = |(row, times): (&Row, Comparison)| {
        serde_json::json!({
            "name": row.name,
            "ours_us": times.ours,
            "baseline_us": times.stock,
            "baseline": row.baseline,
            "ratio": times.ratio(),
            "ours_p99_us": times.ours_p99,
        })
    };
    let rows = results.map(|result| result.map(describe)).collect::<Result<Vec<_>, _>>()?;
    Ok(writeln!(out, "{}", serde_json::json!({ "device": gpu.name(), "rows": rows }))?)
}

//! Measures the library beside the stock CUDA mechanism for each job.

mod bounded;
mod channel;
mod dependent;
mod exchange;
mod grid;
mod host;
mod launch;
mod measure;
#[cfg(feature = "peers")]
mod peers;
mod preempt;
mod rig;
mod rounds;
mod rows;
mod service;
mod solve;
mod stock;
mod survey;
mod together;
mod wavefront;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use gpu_sync_examples::Failure;
use serde_json::{Value, json};

use crate::rig::Rig;
use crate::rows::{ROWS, Row};
use crate::survey::{SURVEYS, Table};

/// Measures gpu-sync beside the stock CUDA mechanism for each job. A ratio above 1 is a gain.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// The rows to measure [default: all]
    #[arg(value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.name)))]
    rows: Vec<String>,
    /// Other figures to measure, with commas between them
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(SURVEYS.iter().map(|(name, _)| name)))]
    survey: Vec<String>,
    /// Print only a JSON object
    #[arg(long)]
    json: bool,
}

fn main() -> ExitCode {
    gpu_sync_examples::run(|out| bench(&Options::parse(), out))
}

fn bench(Options { rows, survey, json }: &Options, out: &mut dyn Write) -> Result<(), Failure> {
    let rig = Rig::open()?;
    let contains = |list: &[String], name| list.iter().any(|listed| listed == name);
    let rows = ROWS.iter().filter(|row| rows.is_empty() || contains(rows, row.name));
    let mut tables =
        vec![("rows", rows.map(|row| measure(&rig, row)).collect::<Result<Table, _>>()?)];
    for &(name, measure) in SURVEYS.iter().filter(|(name, _)| contains(survey, name)) {
        tables.push((name, measure(&rig).map_err(|error| format!("{name}: {error}"))?));
    }

    if *json {
        let mut report = json!({ "device": rig.gpu.name() });
        tables.into_iter().for_each(|(name, table)| report[name] = table.into());
        return Ok(writeln!(out, "{report}")?);
    }
    writeln!(out, "{}", rig.gpu.name())?;
    tables.iter().try_for_each(|(_, table)| print(table, out))
}

fn measure(rig: &Rig, row: &Row) -> Result<Value, Failure> {
    let times = (row.measure)(rig).map_err(|error| format!("{}: {error}", row.name))?;
    Ok(json!({
        "name": row.name,
        "ours_us": times.ours,
        "baseline_us": times.stock,
        "baseline": row.baseline,
        "ratio": times.ratio(),
        "ours_p99_us": times.ours_p99,
    }))
}

/// Text goes to the left of its column, and numbers to the right.
fn print(table: &Table, out: &mut dyn Write) -> Result<(), Failure> {
    let Some(first) = table.first().and_then(Value::as_object) else { return Ok(()) };
    let mut lines = vec![String::new(); table.len() + 1];
    for (key, example) in first {
        let text = |row: &Value| match &row[key] {
            Value::String(text) => text.clone(),
            number if number.is_f64() => format!("{:.4}", number.as_f64().unwrap_or(f64::NAN)),
            other => other.to_string(),
        };
        let cells: Vec<_> = [key.clone()].into_iter().chain(table.iter().map(text)).collect();
        let width = cells.iter().map(String::len).max().unwrap_or(0);
        for (line, cell) in lines.iter_mut().zip(cells) {
            *line += &if example.is_string() {
                format!("{cell:width$}  ")
            } else {
                format!("{cell:>width$}  ")
            };
        }
    }
    writeln!(out)?;
    Ok(lines.iter().try_for_each(|line| writeln!(out, "{}", line.trim_end()))?)
}

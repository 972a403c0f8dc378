//! Right-hand sides.

use std::path::Path;

use super::assemble::sum_repeats;
use super::error::{Cause, Error};
use super::header::Header;
use super::lines::Lines;
use super::market::read_entries;
use super::number::Values;

/// Reads a vector of `rows` values: a Matrix Market file of one column or one row, in array or
/// coordinate format, or plain numbers, one a line.
///
/// # Errors
///
/// If the file is unreadable or malformed, has another length, or holds a value that is not finite.
pub fn read_vector(path: &Path, rows: usize) -> Result<Vec<f64>, Error> {
    Lines::open(path)
        .and_then(|lines| {
            if lines.is_banner() { read_market(lines, rows) } else { read_plain(lines, rows) }
        })
        .map_err(|error| error.in_file(path))
}

fn read_market(mut lines: Lines, expected: usize) -> Result<Vec<f64>, Error> {
    let header = Header::read(&mut lines)?;
    let rows = header.rows as usize;
    let columns = header.columns as usize;
    if ![(expected, 1), (1, expected)].contains(&(rows, columns)) {
        return Err(lines.error(Cause::VectorShape { expected, rows, columns }));
    }
    let mut entries = read_entries(&mut lines, header)?;
    entries.sort_by_key(|entry| (entry.row, entry.column));
    sum_repeats(&mut entries)?;
    let mut vector = vec![0.0; expected];
    for entry in entries {
        vector[entry.row.max(entry.column) as usize] = entry.value;
    }
    Ok(vector)
}

fn read_plain(mut lines: Lines, expected: usize) -> Result<Vec<f64>, Error> {
    let mut values = Values::default();
    let mut vector = Vec::new();
    loop {
        let value = lines.fields("one number a line").and_then(|[text]| values.parse(text, &lines));
        let value = value.map_err(|cause| lines.error(cause))?;
        if vector.len() == expected {
            return Err(lines.error(Cause::Surplus { expected, found: lines.text().into() }));
        }
        vector.push(value);
        if !lines.advance()? {
            break;
        }
    }
    if vector.len() < expected {
        return Err(Cause::VectorShape { expected, rows: vector.len(), columns: 1 }.into());
    }
    Ok(vector)
}

//! The entries of a Matrix Market file.

use super::Entry;
use super::error::{Cause, Error};
use super::header::{Format, Header, Storage};
use super::lines::Lines;
use super::number::{self, Values};

/// Reads the rest of the file, which must hold exactly the entries that `header` announces.
pub(super) fn read_entries(lines: &mut Lines, header: Header) -> Result<Vec<Entry>, Error> {
    let mut parser = Parser { header, array_position: (0, 0), values: Values::default() };
    let mut entries = Vec::new();
    let expected = header.entries as usize;
    for found in 0..expected {
        if !lines.advance()? {
            return Err(Cause::Truncated { found, expected }.into());
        }
        if found + 1 < expected && !lines.has_line_break() {
            // This line may itself be cut, so parsing it could blame the wrong thing.
            return Err(lines.error(Cause::Truncated { found: found + 1, expected }));
        }
        let entry = parser.parse(lines).map_err(|cause| lines.error(cause))?;
        // An array lists all its zeros, which a sparse matrix has no use for.
        if entry.value != 0.0 || entry.row == entry.column {
            entries.try_reserve(1).map_err(|_| Cause::OutOfMemory(expected))?;
            entries.push(entry);
        }
    }
    if lines.advance()? {
        return Err(lines.error(Cause::Surplus { expected, found: lines.text().into() }));
    }
    Ok(entries)
}

struct Parser {
    header: Header,
    /// The row and column of an array's next value.
    array_position: (u32, u32),
    values: Values,
}

impl Parser {
    fn parse(&mut self, line: &Lines) -> Result<Entry, Cause> {
        let (row, column, value) = match self.header.format {
            Format::Coordinate => {
                let [row, column, value] = line.fields("an entry `ROW COLUMN VALUE`")?;
                let row = number::index(row, "row", self.header.rows)?;
                (row, number::index(column, "column", self.header.columns)?, value)
            }
            Format::Array => {
                let [value] = line.fields("one number a line")?;
                let (row, column) = self.next_array_position();
                (row, column, value)
            }
        };
        Ok(Entry { row, column, value: self.values.parse(value, line)? })
    }

    fn next_array_position(&mut self) -> (u32, u32) {
        let (row, column) = self.array_position;
        self.array_position = match self.header.storage {
            _ if row + 1 < self.header.rows => (row + 1, column),
            Storage::General => (0, column + 1),
            Storage::Symmetric => (column + 1, column + 1),
        };
        (row, column)
    }
}

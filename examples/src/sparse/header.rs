//! The banner and the size line of a Matrix Market file.

use super::error::{Cause, Error};
use super::lines::Lines;
use super::number;

/// How entries are listed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    /// Each value follows its row and column.
    Coordinate,
    /// Values alone, column by column.
    Array,
}

/// Which entries are listed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Storage {
    /// Both triangles.
    General,
    /// One entry stands for its mirror image too.
    Symmetric,
}

/// What a file claims to hold. Nothing may be allocated on its word.
#[derive(Clone, Copy)]
pub(super) struct Header {
    pub(super) format: Format,
    pub(super) storage: Storage,
    pub(super) rows: u32,
    pub(super) columns: u32,
    pub(super) entries: u32,
}

impl Header {
    /// Reads from the banner, where `lines` stands, to the size line.
    pub(super) fn read(lines: &mut Lines) -> Result<Self, Error> {
        let (format, storage) = parse_banner(lines).map_err(|cause| lines.error(cause))?;
        if !lines.advance()? {
            return Err(Cause::NoSize.into());
        }
        Self::parse_size(lines, format, storage).map_err(|cause| lines.error(cause))
    }

    fn parse_size(line: &Lines, format: Format, storage: Storage) -> Result<Self, Cause> {
        let (rows, columns, entries) = match format {
            Format::Coordinate => {
                let [rows, columns, entries] = line.fields("the size `ROWS COLUMNS ENTRIES`")?;
                (number::count(rows)?, number::count(columns)?, number::count(entries)?)
            }
            Format::Array => {
                let [rows, columns] = line.fields("the size `ROWS COLUMNS`")?;
                let rows = number::count(rows)?;
                let columns = number::count(columns)?;
                (rows, columns, array_entries(rows, columns, storage)?)
            }
        };
        if storage == Storage::Symmetric && rows != columns {
            return Err(Cause::NotSquare { rows, columns });
        }
        Ok(Self { format, storage, rows, columns, entries })
    }
}

fn array_entries(rows: u32, columns: u32, storage: Storage) -> Result<u32, Cause> {
    let entries = match storage {
        Storage::General => u64::from(rows) * u64::from(columns),
        Storage::Symmetric => u64::from(rows) * (u64::from(rows) + 1) / 2,
    };
    entries.try_into().map_err(|_| Cause::TooLarge(format!("a {rows} x {columns} array")))
}

fn parse_banner(line: &Lines) -> Result<(Format, Storage), Cause> {
    const EXPECTED: &str = "a banner such as `%%MatrixMarket matrix coordinate real symmetric`";
    if !line.is_banner() {
        return Err(Cause::unexpected(EXPECTED, line.text()));
    }
    let [_, object, format, field, storage] = line.fields(EXPECTED)?.map(str::to_ascii_lowercase);
    if object != "matrix" {
        return Err(Cause::unexpected("the object `matrix`", &object));
    }
    let format = match format.as_str() {
        "coordinate" => Format::Coordinate,
        "array" => Format::Array,
        other => return Err(Cause::unexpected("`coordinate` or `array` format", other)),
    };
    if !matches!(field.as_str(), "real" | "double" | "integer") {
        return Err(Cause::unexpected("`real`, `double` or `integer` values", &field));
    }
    let storage = match storage.as_str() {
        "general" => Storage::General,
        "symmetric" => Storage::Symmetric,
        other => return Err(Cause::unexpected("`symmetric` or `general` storage", other)),
    };
    Ok((format, storage))
}

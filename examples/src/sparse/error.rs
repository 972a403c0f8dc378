//! Why an input was refused, and where.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

use super::Entry;

/// A refused input. It displays as one line, `FILE:LINE: cause`, less the parts that do not apply.
#[derive(Debug, thiserror::Error)]
pub struct Error {
    path: Option<PathBuf>,
    line: Option<u64>,
    cause: Cause,
}

impl Error {
    pub(super) fn in_file(self, path: &Path) -> Self {
        Self { path: Some(path.to_owned()), ..self }
    }
}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self { path: None, line: None, cause }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.path, self.line) {
            (Some(path), Some(line)) => write!(f, "{}:{line}: ", path.display())?,
            (Some(path), None) => write!(f, "{}: ", path.display())?,
            (None, _) => {}
        }
        self.cause.fmt(f)
    }
}

/// What is wrong with an input.
#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error("cannot read: {0}")]
    Io(io::Error),
    #[error("the file is empty, or holds only comments")]
    Empty,
    #[error("the file is compressed with gzip; unpack it first")]
    Gzip,
    #[error("the file is binary, not text")]
    Binary,
    #[error("the line is longer than {0} bytes")]
    LongLine(usize),

    #[error("expected {expected}, found {found}")]
    Unexpected { expected: &'static str, found: Excerpt },
    #[error("{0} is not finite in double precision")]
    NotFinite(Excerpt),
    #[error("{axis} index {found} is out of range: indices run from 1 to {size}")]
    OutOfRange { axis: &'static str, found: Excerpt, size: u32 },
    #[error("truncated: the file ends before its size line")]
    NoSize,
    #[error("truncated: the file ends after {found} of {expected} entries")]
    Truncated { found: usize, expected: usize },
    #[error("truncated: the last value, {0}, looks cut short; if it is whole, add a line break")]
    CutShort(Excerpt),
    #[error("more entries than the {expected} expected: {found}")]
    Surplus { expected: usize, found: Excerpt },

    #[error("too large: {0} exceeds the limit of {max} rows, columns or entries", max = u32::MAX)]
    TooLarge(String),
    #[error("too large: not enough memory for {0} entries")]
    OutOfMemory(usize),
    #[error("the matrix has no rows")]
    NoRows,
    #[error("the matrix is not square: it is {rows} x {columns}")]
    NotSquare { rows: u32, columns: u32 },
    #[error("expected a vector of {expected} values, one a matrix row, found {rows} x {columns}")]
    VectorShape { expected: usize, rows: usize, columns: usize },
    #[error("the sum of repeated entries is not finite: {0}")]
    SumNotFinite(Entry),
    #[error("the matrix is not symmetric: {0} but {1}")]
    NotSymmetric(Entry, Entry),
    #[error("the matrix is not positive definite: row {0} has no diagonal entry")]
    MissingDiagonal(usize),
    #[error("the matrix is not positive definite: diagonal entry {0} is not positive")]
    NonPositiveDiagonal(Entry),
    #[error("the matrix is not positive definite: {0} outweighs the diagonal entries {1} and {2}")]
    NegativeMinor(Entry, Entry, Entry),
}

impl Cause {
    pub(super) fn unexpected(expected: &'static str, found: &str) -> Self {
        Self::Unexpected { expected, found: found.into() }
    }

    pub(super) fn on_line(self, line: u64) -> Error {
        Error { line: Some(line), ..self.into() }
    }
}

/// A piece of the input, shortened and escaped so that a message stays on one line.
#[derive(Debug, thiserror::Error)]
#[error("{0:?}")]
pub(super) struct Excerpt(String);

impl From<&str> for Excerpt {
    fn from(text: &str) -> Self {
        const MAX_CHARS: usize = 60;
        match text.char_indices().nth(MAX_CHARS) {
            Some((end, _)) => Self(format!("{}...", &text[..end])),
            None => Self(text.to_owned()),
        }
    }
}

impl fmt::Display for Entry {
    /// Counts from one, as files do.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({}, {}) = {:?}", self.row + 1, self.column + 1, self.value)
    }
}

//! The solver's input: sparse symmetric matrices and right-hand sides, generated or read from
//! [Matrix Market](https://math.nist.gov/MatrixMarket/formats.html) files.
//!
//! The reader is our own because `sprs` 0.11 and `matrix-market-rs` 0.1 allocate whatever the
//! header claims, `nalgebra-sparse` 0.12 holds the whole text in memory, and none of the three
//! reads a byte order mark or a Fortran exponent.

mod assemble;
mod error;
mod header;
mod lines;
mod market;
mod matrix;
mod number;
#[cfg(test)]
mod tests;
mod vector;

pub use error::Error;
pub use matrix::Matrix;
pub use vector::read_vector;

/// One value of a matrix, at a position counted from zero.
#[derive(Clone, Copy, Debug)]
struct Entry {
    row: u32,
    column: u32,
    value: f64,
}

//! The host's side of the conjugate-gradient solver.

mod parts;

use std::time::Duration;

use gpu_sync::{Buffer, Cooperative, Exchange, Gpu, Stream};
use gpu_sync_kernels::{Outcome, Part, solver};

use crate::sparse::Matrix;

const THREADS_IN_MEMORY: u32 = 512;

/// Why a system has no solution from this solver.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Conjugate gradient needs a positive definite matrix.
    #[error("the matrix is not positive definite: it is indefinite or singular")]
    Indefinite,
    /// The numbers are beyond `f64`.
    #[error("the system's values are so large, or so far apart, that they overflow")]
    Overflow,
    /// The residual is still above the tolerance.
    #[error("the residual is still {residual:.1e} after {iterations} iterations")]
    NotConverged {
        /// The steps taken.
        iterations: u32,
        /// The true relative residual.
        residual: f64,
    },
    /// The device failed.
    #[error(transparent)]
    Device(#[from] gpu_sync::Error),
}

/// When to stop.
#[derive(Clone, Copy, Debug)]
pub struct Goal {
    /// The largest relative residual to accept.
    pub tolerance: f64,
    /// The most steps to take.
    pub max_iterations: u32,
}

/// An x within the tolerance.
#[derive(Clone, Debug)]
pub struct Solution {
    /// One value for each row.
    pub x: Vec<f64>,
    /// The steps taken.
    pub iterations: u32,
    /// ‖b − A·x‖ / ‖b‖, worked out on the host.
    pub residual: f64,
    /// The kernel's time on the device.
    pub time: Duration,
}

/// A kernel, with the matrix in the form that it takes.
#[derive(Debug)]
enum Plan {
    OnChip { plan: solver::on_chip, cells: Exchange<f64>, parts: Buffer<Part> },
    InMemory { plan: solver::in_memory, indices: [Buffer<u32>; 2], values: Buffer<f64> },
}

impl Plan {
    fn new(stream: &Stream, matrix: &Matrix, scale: f64) -> gpu_sync::Result<Self> {
        let kernels = solver::load(stream.gpu())?;
        if let Some(parts) = parts::cut(matrix, scale, stream.sms() as usize) {
            let config = Cooperative::blocks(parts.len() as u32).threads(Part::THREADS);
            return Ok(Self::OnChip {
                plan: kernels.on_chip.plan(stream, config)?,
                cells: stream.exchange(matrix.rows())?,
                parts: stream.upload(&parts)?,
            });
        }
        let blocks = (matrix.rows() as u32).div_ceil(THREADS_IN_MEMORY).min(stream.sms());
        let config = Cooperative::blocks(blocks).threads(THREADS_IN_MEMORY);
        Ok(Self::InMemory {
            plan: kernels.in_memory.plan(stream, config)?,
            indices: [stream.upload(matrix.row_starts())?, stream.upload(matrix.columns())?],
            values: stream.upload(&divided(matrix.values(), scale))?,
        })
    }
}

/// A matrix on a device, ready for any right-hand side.
#[derive(Debug)]
pub struct Solver<'a> {
    matrix: &'a Matrix,
    scale: f64,
    stream: Stream,
    plan: Plan,
    diagonal: Buffer<f64>,
    least_diagonal: f64,
}

impl<'a> Solver<'a> {
    /// Copies the matrix to the device, and plans to keep its rows in registers if they fit.
    pub fn new(gpu: Gpu, matrix: &'a Matrix) -> Result<Self, Error> {
        let stream = gpu.stream()?;
        let diagonal = matrix.diagonal();
        let scale = scale_of(&diagonal);
        let solver = Self {
            plan: Plan::new(&stream, matrix, scale)?,
            diagonal: stream.upload(&divided(&diagonal, scale))?,
            least_diagonal: matrix.least_diagonal() / scale,
            matrix,
            scale,
            stream,
        };
        // The first launch starts one of the library's threads, which no solve's time should include.
        solver.run(&vec![0.0; matrix.rows()], Goal { tolerance: 1.0, max_iterations: 0 })?;
        Ok(solver)
    }

    /// Solves A·x = b, where `b` has one value for each row.
    pub fn solve(&self, b: &[f64], goal: Goal) -> Result<Solution, Error> {
        let (Outcome { status, iterations }, x, time) = self.run(b, goal)?;
        let residual = self.matrix.relative_residual(&x, b);
        match status {
            Outcome::INDEFINITE => Err(Error::Indefinite),
            _ if status == Outcome::OVERFLOWED || !residual.is_finite() => Err(Error::Overflow),
            _ if residual > goal.tolerance => Err(Error::NotConverged { iterations, residual }),
            _ => Ok(Solution { x, iterations, residual, time }),
        }
    }

    /// Looks for negative curvature, which a particular right-hand side may never meet.
    ///
    /// A right-hand side with a part along every eigenvector does meet it: while the curvature
    /// stays positive, no part along a negative eigenvalue can shrink.
    pub fn check_definite(&self, max_iterations: u32) -> Result<(), Error> {
        if self.matrix.is_diagonally_dominant() {
            return Ok(());
        }
        let noise = |(row, diagonal): (usize, f64)| {
            diagonal.sqrt() * (((row + 1) as f64).powf(1.5).sin() + 0.125)
        };
        let b: Vec<_> = self.matrix.diagonal().into_iter().enumerate().map(noise).collect();
        match self.run(&b, Goal { tolerance: 1e-6, max_iterations })?.0.status {
            Outcome::INDEFINITE => Err(Error::Indefinite),
            _ => Ok(()),
        }
    }

    fn run(&self, b: &[f64], goal: Goal) -> gpu_sync::Result<(Outcome, Vec<f64>, Duration)> {
        let Self { stream, diagonal, least_diagonal: least, .. } = self;
        let b_scale = scale_of(b);
        let b = stream.upload(&divided(b, b_scale))?;
        let mut x = stream.zeroed(b.len())?;
        let mut work = stream.zeroed(3 * b.len())?;
        let mut outcome = stream.zeroed(1)?;
        // The host rounds the residual differently, and must find it within the tolerance too.
        let tolerance = 0.99 * goal.tolerance;
        let most = goal.max_iterations;

        let start = stream.record_event()?;
        match &self.plan {
            Plan::OnChip { plan, cells, parts } => plan.launch(
                cells,
                parts,
                diagonal,
                *least,
                &b,
                tolerance,
                most,
                &mut x,
                &mut outcome,
            ),
            Plan::InMemory { plan, indices: [row_starts, columns], values } => plan.launch(
                row_starts,
                columns,
                values,
                diagonal,
                *least,
                &b,
                tolerance,
                most,
                &mut x,
                &mut work,
                &mut outcome,
            ),
        }?;
        let time = stream.record_event()?.elapsed_since(&start)?;
        let x = divided(&stream.download(&x)?, self.scale / b_scale);
        Ok((stream.download(&outcome)?[0], x, time))
    }
}

/// A power of two near the largest value. Dividing by it is exact, and keeps the solver's sums of
/// squares far from overflow.
fn scale_of(values: &[f64]) -> f64 {
    const EXPONENT: u64 = f64::INFINITY.to_bits();
    let largest = values.iter().fold(0.0, |largest: f64, value| largest.max(value.abs()));
    if largest == 0.0 {
        1.0
    } else {
        f64::from_bits(largest.to_bits() & EXPONENT).max(f64::MIN_POSITIVE)
    }
}

fn divided(values: &[f64], scale: f64) -> Vec<f64> {
    values.iter().map(|value| value / scale).collect()
}

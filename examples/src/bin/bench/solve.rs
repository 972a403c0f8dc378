//! An iteration of the solver, on a Poisson problem.

#![allow(unsafe_code)]

use gpu_sync::{Buffer, Stream};
use gpu_sync_examples::Failure;
use gpu_sync_examples::solver::{Goal, Solver};
use gpu_sync_examples::sparse::Matrix;
use gpu_sync_kernels::Outcome;

use crate::measure::{Comparison, Samples, Side, compare};
use crate::rig::Rig;
use crate::stock::argument;

const SIDE: u32 = 256;
const ROWS: u32 = SIDE * SIDE;
const GOAL: Goal = Goal { tolerance: 1e-8, max_iterations: 1000 };
const TURNS: usize = 60;

/// The system, with the memory that the baselines need.
struct Problem {
    matrix: Matrix,
    b: Vec<f64>,
    /// `System` in `conjugate_gradient.cuh`.
    raw: [u64; 11],
    x: Buffer<f64>,
    _indices: [Buffer<u32>; 2],
    _vectors: Vec<Buffer<f64>>,
}

impl Problem {
    fn new(stream: &Stream) -> Result<Self, Failure> {
        let matrix = Matrix::poisson(SIDE)?;
        let b = matrix.multiply(&vec![1.0; matrix.rows()]);
        let indices = [stream.upload(matrix.row_starts())?, stream.upload(matrix.columns())?];
        let vectors = [matrix.values(), &matrix.diagonal(), &b, &b, &b, &b]
            .map(|vector| stream.upload(vector));
        let vectors = vectors.into_iter().collect::<Result<Vec<_>, _>>()?;
        let x = stream.zeroed(b.len())?;
        let [row_starts, columns] = indices.each_ref().map(Buffer::as_raw);
        let [values, diagonal, raw_b, r, p, ap] = std::array::from_fn(|i| vectors[i].as_raw());
        let rows = ROWS.into();
        let least = matrix.least_diagonal().to_bits();
        let raw = [rows, least, row_starts, columns, values, diagonal, raw_b, x.as_raw(), r, p, ap];
        Ok(Self { matrix, b, raw, x, _indices: indices, _vectors: vectors })
    }

    /// Compares our solver with `baseline`, which adds a sample and leaves `x`.
    fn compare(
        &self,
        rig: &Rig,
        mut baseline: impl FnMut(&mut Samples) -> Result<(), Failure>,
    ) -> Result<Comparison, Failure> {
        let solver = Solver::new(rig.gpu, &self.matrix)?;
        compare(TURNS, |side, samples| {
            if side == Side::Ours {
                let solution = solver.solve(&self.b, GOAL)?;
                samples.add(solution.time, solution.iterations);
                return Ok(());
            }
            baseline(samples)?;
            // Its sums round differently from run to run.
            match self.matrix.relative_residual(&rig.stream.download(&self.x)?, &self.b) {
                residual if residual <= 2.0 * GOAL.tolerance => Ok(()),
                residual => Err(format!("the baseline left a residual of {residual:e}").into()),
            }
        })
    }
}

pub(crate) fn against_one_kernel(
    rig @ Rig { stream, stock, .. }: &Rig,
) -> Result<Comparison, Failure> {
    const THREADS: u32 = 256;
    const ROWS_PER_THREAD: u32 = 2;
    let problem = Problem::new(stream)?;
    let kernel = stock.kernel(c"on_chip", stream, [ROWS / THREADS / ROWS_PER_THREAD, THREADS])?;
    let mut cells = stream.zeroed::<f64>(12)?;
    let outcome = stream.zeroed::<Outcome>(1)?;
    let addresses = [cells.as_raw(), outcome.as_raw()];
    let [raw_cells, raw_outcome] = addresses.each_ref().map(argument);
    let Goal { tolerance, max_iterations } = &GOAL;
    let mut arguments = [
        argument(&problem.raw),
        argument(tolerance),
        argument(max_iterations),
        raw_cells,
        raw_outcome,
    ];

    problem.compare(rig, |samples| {
        let start = stream.fill(&mut cells, 0.0).and_then(|_| stream.record_event())?;
        // SAFETY: those are the kernel's arguments, each row has a thread and five entries at
        // most, and the timing waits for the kernel.
        unsafe { kernel.launch_cooperative(&mut arguments) }?;
        let time = stream.record_event()?.elapsed_since(&start)?;
        samples.add(time, stream.download(&outcome)?[0].iterations);
        Ok(())
    })
}

/// The baseline is told how many iterations it needs, and so has no test for convergence.
pub(crate) fn against_a_graph(
    rig @ Rig { stream, stock, .. }: &Rig,
) -> Result<Comparison, Failure> {
    const THREADS: u32 = 512;
    const SUMS_PER_ITERATION: u32 = 2;
    let problem = Problem::new(stream)?;
    let iterations = Solver::new(rig.gpu, &problem.matrix)?.solve(&problem.b, GOAL)?.iterations;
    let mut sums = stream.zeroed::<f64>((SUMS_PER_ITERATION * iterations + 1) as usize)?;
    let kernel = |name| stock.kernel(name, stream, [ROWS / THREADS, THREADS]);
    let begin = kernel(c"begin")?;
    let steps = [kernel(c"multiply")?, kernel(c"advance")?, kernel(c"update_direction")?];
    let iterating =
        (0..iterations).flat_map(|iteration| steps.iter().map(move |step| (step, iteration)));
    let graph = stock.capture(stream, || {
        [(&begin, 0)].into_iter().chain(iterating).try_for_each(|(kernel, iteration)| {
            let own_sums = sums.as_raw() + u64::from(SUMS_PER_ITERATION * iteration) * 8;
            // SAFETY: those are the kernel's arguments, and there is exactly a thread for each row.
            unsafe { kernel.launch(&mut [argument(&problem.raw), argument(&own_sums)]) }
        })
    })?;

    problem.compare(rig, |samples| {
        stream.fill(&mut sums, 0.0)?;
        // SAFETY: the timing waits for the graph, so `problem` and `sums` outlast it.
        samples.time_on_device(iterations, stream, || unsafe { graph.launch() })
    })
}

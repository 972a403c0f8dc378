//! The kernels of the examples and the benchmark, built as any dependant's would be.

#[cfg(feature = "bench")]
pub mod bench;

use bytemuck::{Pod, Zeroable};

/// How a solve ended. It mirrors `Outcome` in `conjugate_gradient.cuh`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Outcome {
    /// One of the constants below.
    pub status: u32,
    /// The steps taken.
    pub iterations: u32,
}

impl Outcome {
    /// The true residual is within the tolerance.
    pub const CONVERGED: u32 = 1;
    /// The iterations ran out first.
    pub const EXHAUSTED: u32 = 2;
    /// The search found a direction p in which pᵀAp is not positive.
    pub const INDEFINITE: u32 = 3;
    /// A sum became infinite or NaN.
    pub const OVERFLOWED: u32 = 4;
}

/// Some of a row's entries. It mirrors `Piece` in `rows_on_chip.cuh`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Piece {
    /// The entries, padded with zeros.
    pub values: [f64; Piece::ENTRIES],
    /// Their columns: rows of the part, or else [`Part::PIECES`] plus an index into its halo.
    pub columns: [u32; Piece::ENTRIES],
}

impl Piece {
    /// The most entries in one.
    pub const ENTRIES: usize = 8;
}

/// One block's part of a matrix. It mirrors `Part` in `rows_on_chip.cuh`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Part {
    /// The pieces of its rows, in order, and then zeros.
    pub pieces: [Piece; Part::PIECES],
    /// For each row, one past its last piece.
    pub piece_ends: [u32; Part::PIECES],
    /// The rows of other parts that its entries name.
    pub halo: [u32; Part::HALO],
    /// How many of those there are.
    pub halo_rows: u32,
    /// Its first row in the matrix.
    pub first_row: u32,
    /// How many rows it has.
    pub rows: u32,
    padding: u32,
}

impl Part {
    /// The threads of a block that holds one.
    pub const THREADS: u32 = 256;
    /// The most pieces in one.
    pub const PIECES: usize = 512;
    /// The most rows in its halo.
    pub const HALO: usize = 2048;
}

/// The columns of a plate of the heat example, as in `strip.cuh`.
pub const STRIP_WIDTH: u32 = 256;
/// The rows that each block holds.
pub const STRIP_ROWS: u32 = 8;

/// The words in a [`Tile`].
pub const TILE_WORDS: usize = 16 << 10;

/// One message of the overlap example. It mirrors `Tile` in `overlap.cu`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Tile {
    words: [u32; TILE_WORDS],
    index: [u32; 4],
}

#[cfg(feature = "examples")]
gpu_sync::kernels! {
    /// Kernels that are parked on a flag, and one that releases them.
    // SAFETY: each touches only its arguments, and every index is checked.
    pub unsafe mod parking {
        /// Waits for `flag`, and then adds `number` to the value left for it.
        fn park(flag: Listener, results: Mapped<u32>, number: u32);
        /// Leaves `value` for everyone, and sets `flag`.
        fn release(flag: Notifier, results: Mapped<u32>, value: u32);
    }

    /// A plain CUDA kernel that can hang.
    // SAFETY: it touches only the first `count` values.
    pub unsafe mod unchanged {
        /// Moves each value one place to the left.
        ///
        /// # Safety
        ///
        /// There are `count` values.
        #[foreign(cooperative)]
        unsafe fn rotate(values: *mut f32, count: i32);
    }

    /// Two stages: pulling tiles from the host, and summing each after `rounds` of arithmetic.
    // SAFETY: with that many threads, each touches only its arguments.
    pub unsafe mod overlap {
        /// The first stage, into a channel that it then closes. Each block notes its SM.
        #[requires(threads = 1024)]
        fn pull(grid: Grid, input: &[[u32; 4]], tiles: Sender<Tile>, sms: &mut [u32]);
        /// The second stage, from a channel. Each block notes its SM.
        #[requires(threads = 1024)]
        fn compute(tiles: Receiver<Tile>, factor: u32, rounds: u32, sums: &mut [u32], sms: &mut [u32]);
        /// The first stage by itself.
        #[requires(threads = 1024)]
        fn pull_all(input: &[[u32; 4]], copy: &mut [[u32; 4]]);
        /// The second stage by itself.
        #[requires(threads = 1024)]
        fn compute_all(copy: &[[u32; 4]], factor: u32, rounds: u32, sums: &mut [u32]);
    }

    /// The Mandelbrot set, as the iterations of each pixel of a square image, and an urgent kernel.
    // SAFETY: each touches only its arguments, and every index is checked.
    pub unsafe mod mandelbrot {
        /// Renders a tile for each item, with yield points.
        fn render(tile: Item, side: u32, most_iterations: u32, image: &mut [u32]);
        /// Renders a tile for each block.
        fn render_as_grid(side: u32, most_iterations: u32, image: &mut [u32]);
        /// Adds 1 for each block, as it starts.
        fn mark_start(started: DeviceWord<u32>);
    }

    /// The nearest of a table's points. An answer has the complement of the squared distance in
    /// its high 32 bits, and the index in its low 32.
    // SAFETY: with whole warps, each touches only its arguments.
    pub unsafe mod lookup {
        /// Answers each request.
        #[requires(threads = 256)]
        fn nearest(request: Request<[i32; 4], u64>, table: &[[i32; 4]]);
        /// Answers one query, with one block.
        #[requires(threads = 256)]
        fn nearest_once(query: [i32; 4], table: &[[i32; 4]], answer: &mut [u64]);
    }

    /// Work that takes a given time.
    // SAFETY: it touches only its span, and every index is checked.
    pub unsafe mod delay {
        /// Keeps busy, and then doubles each number.
        fn double_slowly(milliseconds: u32, numbers: &mut [u32]);
    }

    /// A recursive sort, by kernels that launch kernels.
    // SAFETY: with that many threads, it touches only its spans, and every index is checked.
    pub unsafe mod quicksort {
        /// Sorts `keys`, with one block, and then counts the neighbours that are out of order.
        #[requires(threads = 256)]
        fn sort(launcher: Launcher, keys: &mut [u32], spare: &mut [u32], misplaced: &mut [u32]);
    }

    /// Sparse linear systems.
    // SAFETY: with that many threads, each touches only its arguments, and every index is checked.
    pub unsafe mod solver {
        /// Solves A·x = b from x = 0, for a matrix in CSR form. `work` has three values a row.
        fn in_memory(
            grid: Grid,
            row_starts: &[u32],
            columns: &[u32],
            values: &[f64],
            diagonal: &[f64],
            least_diagonal: f64,
            b: &[f64],
            tolerance: f64,
            max_iterations: u32,
            x: &mut [f64],
            work: &mut [f64],
            outcome: &mut [Outcome],
        );
        /// The same with the matrix in registers. It has a block for each part, and a cell for each
        /// row.
        #[requires(threads = 256)]
        fn on_chip(
            grid: Grid,
            cells: &Exchange<f64>,
            parts: &[Part],
            diagonal: &[f64],
            least_diagonal: f64,
            b: &[f64],
            tolerance: f64,
            max_iterations: u32,
            x: &mut [f64],
            outcome: &mut [Outcome],
        );
    }

    /// A stencil on an exchange.
    // SAFETY: with that many threads, it stays within the length that it has checked.
    pub unsafe mod heat {
        /// Takes `steps` steps, with a strip of `plate` and two rows of `edges` for each block.
        #[requires(threads = 256)]
        fn spread(edges: &Exchange<f32>, steps: u32, plate: &mut [f32]);
    }

    /// Breadth-first searches from vertex 0 of a graph in CSR form. Every distance must start as
    /// `u32::MAX`, and stays so if the vertex cannot be reached.
    // SAFETY: each touches only its arguments, and every index is checked.
    pub unsafe mod bfs {
        /// Level by level, with a scan. `frontiers` has two words a vertex, and `is_first` a byte
        /// an edge.
        fn by_levels(
            grid: Grid,
            starts: &[u32],
            targets: &[u32],
            frontiers: &mut [u32],
            is_first: &mut [u8],
            distances: &mut [u32],
        );
        /// In no fixed order, with a work queue.
        fn by_queue(
            grid: Grid,
            queue: &WorkQueue<[u32; 2]>,
            starts: &[u32],
            targets: &[u32],
            distances: &mut [u32],
        );
    }

    /// The cooperative kernel of the `stall` and `embed` examples.
    // SAFETY: it touches only its spans, and every index is checked.
    pub unsafe mod normalize {
        /// Scales `x` to unit length. Block `absent[0]`, if there is one, stalls the rest.
        fn normalize(grid: Grid, absent: &[u32], x: &mut [f32]);
    }
}

#[cfg(feature = "assorted")]
gpu_sync::kernels! {
    /// A small kernel of every kind, for `doctor`, `soak`, the fuzzer and the suite.
    // SAFETY: each touches only its arguments, and every index is checked.
    pub unsafe mod assorted {
        /// Adds `amount` to each word.
        fn add(amount: u32, words: &mut [u32]);
        /// The same, after an all-reduce.
        fn add_after_sum(grid: Grid, amount: u32, words: &mut [u32]);
        /// The same, after its group's barrier.
        fn add_after_group_sync(group: Group, amount: u32, words: &mut [u32]);
        /// The same, once the first signal is at least `count`.
        fn add_after_signal(signals: Listener, count: u64, amount: u32, words: &mut [u32]);
        /// The same, once its own spin loop has seen `flag` set.
        fn add_after_spin(flag: HostWord<u32>, amount: u32, words: &mut [u32]);
        /// The same, through a cell and a signal for each block, and an item for each word.
        fn add_after_exchange(
            grid: Grid, cells: &Exchange<u32>, turns: &LaunchSignals, queue: &WorkQueue<u32>,
            amount: u32, words: &mut [u32]
        );
        /// Raises the first signal by 1 for each block.
        fn notify(signals: Notifier);
        /// Sends `message` once for each thread.
        fn send(channel: Sender<u32>, message: u32);
        /// Takes a message for each thread.
        fn receive(channel: Receiver<u32>);
        /// Adds `amount` to each item's word, with that many yield points.
        fn add_in_steps(item: Item, amount: u32, words: &mut [u32]);
        /// Answers with the message plus the first word, times its blocks.
        fn answer(request: Request<u32, u32>, words: &[u32]);
        /// Adds 1 to `launches`, and stalls, because its last block skips the barrier.
        fn skip_barrier(grid: Grid, launches: DeviceWord<u32>, words: &mut [u32]);
    }
}

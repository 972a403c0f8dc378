//! The benchmark's kernels.

use bytemuck::{Pod, Zeroable};
use gpu_sync::Slice;

/// One item's work. It mirrors `Workload` in `workload.cuh`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Workload {
    /// The steps, with a yield point between each two.
    pub steps: u32,
    /// How often a step multiplies by `factor` and adds 1, in multiples of 16.
    pub length: u32,
    /// Unknown to the compiler, which would otherwise fold the steps.
    pub factor: u32,
}

/// A message of 64 KiB. It mirrors `LargeMessage` in `speed.cu`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct LargeMessage([u32; 16 << 10]);

gpu_sync::kernels! {
    /// The library's side of each row.
    // SAFETY: with that many threads, each touches only its arguments. Every index is checked, or
    // is within the lengths that `# Safety` demands.
    pub unsafe mod speed {
        /// Adds `a` and `b` to `sum`.
        fn accumulate(a: &[f32], b: &[f32], sum: &mut [f32]);
        /// Adds 1 to the first word.
        fn increment(word: &mut [u32]);
        /// Sets `y` to `matrix` times `x`, plus 1.
        ///
        /// # Safety
        ///
        /// The vectors have 2,048 floats, and the matrix as many rows of them. Each is aligned to
        /// 16 bytes, and there is a warp for each row. The previous kernel does not write `matrix`.
        #[requires(threads = 256)]
        unsafe fn layer(predecessor: Predecessor, matrix: &[f32], x: &[f32], y: &mut [f32]);
        /// Passes `rounds` barriers, and has each block count them.
        fn barriers(grid: Grid, rounds: u32, passed: &mut [u32]);
        /// Sums `rank + round` over all threads in each round, and gives each block's total.
        fn sums_f64(grid: Grid, rounds: u32, totals: &mut [f64]);
        /// The same, ordering no other memory.
        fn relaxed_sums_f64(grid: Grid, rounds: u32, totals: &mut [f64]);
        /// The same for integers, which wrap.
        fn relaxed_sums_u32(grid: Grid, rounds: u32, totals: &mut [u32]);
        /// Answers each signal with one, `rounds` times, and counts them. A `lead` of 1 goes first.
        fn ping_pong(incoming: Listener, outgoing: Notifier, lead: u32, rounds: u32, completed: &mut [u32]);
        /// Waits for the whole group, and then has each block note `round`.
        fn sync_group(group: Group, round: u32, passed: &mut [u32]);
        /// Sums each word times the number of each block, from 1.
        fn weighted_sum(request: Request<[u32; 4], [u32; 4]>);
        /// Has each thread work on four numbers from its rank on, and sums each item's results.
        fn run_workload(item: Item, work: Workload, sums: &mut [u32]);
        /// Stores `value` as it starts, so that the host can time that.
        fn mark_start(started: DeviceWord<u32>, value: u32);
        /// Has each thread send the numbers below `count`, each in every word of a message.
        fn send_quads(outgoing: Sender<[u32; 4]>, count: u32);
        /// Has each thread add the words of `count` messages to the sum.
        fn receive_quads(incoming: Receiver<[u32; 4]>, count: u32, sum: &mut [u32]);
        /// Adds all the messages to the sum.
        fn receive_words(incoming: Receiver<u64>, sum: &mut [u64]);
        /// As `send_quads`, for each block.
        #[requires(threads = 1024)]
        fn send_large(outgoing: Sender<LargeMessage>, count: u32);
        /// As `receive_quads`, for each block.
        #[requires(threads = 1024)]
        fn receive_large(incoming: Receiver<LargeMessage>, count: u32, sum: &mut [u32]);
    }

    /// The library's side of the rows that move data between blocks.
    // SAFETY: with that many threads, each touches only its arguments and its shared memory. Every
    // index is checked, or is within the lengths that `# Safety` demands.
    pub unsafe mod exchanges {
        /// Gathers twelve words from each block in each round. Each thread adds up one of them.
        ///
        /// # Safety
        ///
        /// There are four cells for each block, and at most 192 blocks.
        #[requires(threads = 256)]
        unsafe fn all_gather(cells: &Exchange<[u32; 3]>, rounds: u32, results: &mut [u32]);
        /// Scans a number of each block in each round, and gives each thread a checksum.
        #[requires(threads = 256)]
        fn scans(grid: Grid, rounds: u32, results: &mut [u32]);
        /// Takes `steps` steps of a recurrent layer.
        ///
        /// # Safety
        ///
        /// There are 1,024 cells and 128 blocks. `matrix` is 1,024 square, and aligned to 16 bytes.
        #[requires(threads = 256)]
        unsafe fn recurrent(cells: &Exchange<f32>, matrix: &[f32], steps: u32, state: &mut [f32]);
        /// Runs the tasks of a wavefront, and gives the words of the last.
        #[requires(threads = 256)]
        fn wavefront(cells: &Exchange<u32>, order: &[u32], last: &mut [u32]);
        /// As members 0 and 1 of a group, passes a count there and back `rounds` times.
        fn send_and_reply(cells: &Exchange<u32>, member: u32, rounds: u32, completed: &mut [u32]);
    }

    /// One small kernel, alone and with each primitive. Only their registers are of interest.
    // SAFETY: each touches only its arguments, and every index is checked.
    #[allow(missing_docs)]
    pub unsafe mod register_use {
        fn alone(x: &mut [u32]);
        fn wait_until(watch: Watch, x: &mut [u32]);
        fn barrier(grid: Grid, x: &mut [u32]);
        fn all_reduce_u32(grid: Grid, x: &mut [u32]);
        fn all_reduce_f64(grid: Grid, x: &mut [f64]);
        fn scan_u32(grid: Grid, x: &mut [u32]);
        fn team_all_reduce_u32(grid: Grid, x: &mut [u32]);
        fn exchange(cells: &Exchange<u32>, x: &mut [u32]);
        fn work_queue(grid: Grid, queue: &WorkQueue<u32>, x: &mut [u32]);
        fn group_barrier(group: Group, x: &mut [u32]);
        fn signals(incoming: Listener, outgoing: Notifier, x: &mut [u32]);
        fn channels(incoming: Receiver<u32>, outgoing: Sender<u32>, x: &mut [u32]);
        fn yield_point(item: Item, x: &mut [u32]);
        fn service(request: Request<u32, u32>, x: &mut [u32]);
    }

    /// Plain CUDA kernels with spin loops.
    // SAFETY: with that many threads, each touches only one result for each block.
    pub unsafe mod bounded {
        /// `grid_syncs` and `block_barriers`.
        ///
        /// # Safety
        ///
        /// There is a result for each block.
        #[foreign(variants = ["grid_syncs", "block_barriers"], cooperative)]
        #[requires(threads = 256)]
        unsafe fn rounds(rounds: u32, results: *mut u32);
    }

    /// A baseline's kernel, as the library launches it.
    // SAFETY: the kernel touches only its arguments, within the lengths that `# Safety` demands.
    pub unsafe mod stock {
        /// Adds forty buffers to `sum`, with one block.
        ///
        /// # Safety
        ///
        /// Each buffer has a float for each thread.
        #[foreign]
        unsafe fn accumulate_forty<'a>(#[bound] terms: [Slice<'a, f32>; 40], sum: *mut f32);
    }
}

/// The fatbins of `stock.cu`, `stock_solver.cu` and `stock_exchanges.cu`, which use nothing of the
/// library. They are missing from a build with no nvcc.
pub fn stock_fatbins() -> Option<[&'static [u8]; 3]> {
    let stock = include!(concat!(env!("OUT_DIR"), "/gpu_sync/stock.rs"));
    let solver = include!(concat!(env!("OUT_DIR"), "/gpu_sync/stock_solver.rs"));
    let exchanges = include!(concat!(env!("OUT_DIR"), "/gpu_sync/stock_exchanges.rs"));
    Some([stock.0?, solver.0?, exchanges.0?])
}

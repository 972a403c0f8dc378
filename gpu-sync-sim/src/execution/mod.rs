//! Runs the blocks that are resident on SMs. This module knows nothing of streams or of the driver
//! API.
//!
//! One OS thread runs a whole device, and each CUDA thread is a [`fiber`]. In each *round*, the
//! [`scheduler`] gives every resident [`block`] one *time slice*, which is measured in *steps*:
//! basic blocks of the kernel's code. A fiber suspends itself with a request when it polls, reaches
//! a barrier or warp operation ([`sync`]), launches a [`child`], or runs out of steps.

mod block;
mod child;
mod clock;
mod condition;
#[cfg(target_os = "linux")]
mod crash;
mod fiber;
mod scheduler;
mod stack;
mod sync;

use std::sync::Arc;

use gpu_sync_sys::driver::CUresult;

pub(crate) use self::child::ChildGrid;
pub(crate) use self::condition::ConditionValues;
pub(crate) use self::scheduler::{BlockProgress, Scheduler};
use crate::base::Latch;
use crate::base::RawBytes;
use crate::hardware::profile::{MAX_BLOCK_SIZE, MAX_GRID_SIZE};
use crate::image::Kernel;

/// The sizes of a launch, each in x, y and z.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    /// In blocks.
    pub(crate) grid: [u32; 3],
    /// In blocks. It divides `grid`.
    pub(crate) cluster: [u32; 3],
    /// In threads.
    pub(crate) block: [u32; 3],
    pub(crate) dynamic_shared_bytes: u32,
}

impl Shape {
    pub(crate) fn blocks(&self) -> u64 {
        self.grid.into_iter().map(u64::from).product()
    }

    pub(crate) fn cluster_blocks(&self) -> u32 {
        self.cluster.into_iter().fold(1, u32::saturating_mul)
    }

    pub(crate) fn threads(&self) -> u32 {
        self.block.into_iter().fold(1, u32::saturating_mul)
    }

    /// Whether every dimension of the grid and of the block is at least 1 and within its limit.
    pub(crate) fn has_valid_dimensions(&self) -> bool {
        let fits = |size: [u32; 3], max: [u32; 3]| {
            (0..3).all(|axis| (1..=max[axis]).contains(&size[axis]))
        };
        fits(self.grid, MAX_GRID_SIZE) && fits(self.block, MAX_BLOCK_SIZE)
    }

    /// The `blockIdx` of the `rank`th block to be placed. The blocks of a cluster have consecutive
    /// ranks.
    fn block_index(&self, rank: u64) -> [u32; 3] {
        let clusters = [0, 1, 2].map(|axis| self.grid[axis] / self.cluster[axis]);
        let cluster = coordinates(rank / u64::from(self.cluster_blocks()), clusters);
        let within = coordinates(rank % u64::from(self.cluster_blocks()), self.cluster);
        [0, 1, 2].map(|axis| cluster[axis] * self.cluster[axis] + within[axis])
    }
}

/// Converts a linear index to coordinates within `size`, with x varying fastest.
fn coordinates(rank: u64, size: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = size.map(u64::from);
    [rank % x, rank / x % y, rank / x / y].map(|coordinate| coordinate as u32)
}

/// What the blocks of one grid need in order to run.
#[derive(Debug)]
pub(crate) struct GridInputs {
    pub(crate) kernel: Arc<Kernel>,
    pub(crate) shape: Shape,
    pub(crate) parameters: Arc<RawBytes>,
    /// Fires when the previous work in the stream ends. A programmatic dependent launch can start
    /// before that.
    pub(crate) predecessor: Latch,
    /// The conditional handles of the graph that launched the grid, if one did.
    pub(crate) conditions: Option<Arc<ConditionValues>>,
    pub(crate) has_host_atomics: bool,
}

/// An error in a kernel or other queued work, which kills the context.
#[derive(Debug)]
pub(crate) struct Fault {
    pub(crate) code: CUresult,
    pub(crate) message: String,
}

impl Fault {
    pub(crate) fn new(code: CUresult, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    fn out_of_host_memory() -> Self {
        Self::new(CUresult::CUDA_ERROR_OUT_OF_MEMORY, "the host has no memory to run it")
    }
}

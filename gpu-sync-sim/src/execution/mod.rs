//! Runs the blocks that are resident on SMs. This module knows nothing of streams or of the driver
//! API.
//!
//! One OS thread runs a whole device. In each *round*, the [`scheduler`] gives every resident
//! [`block`] one *time slice*, which is measured in *steps*: operations that one [`warp`] runs. The
//! [`executor`] interprets them, and each kind that does more than compute has a file of its own.
//! A thread that polls in vain sleeps until its block's next slice.

mod barrier;
mod block;
mod builtin;
mod call;
mod child;
mod clock;
mod cluster;
mod collective;
mod condition;
mod copy;
mod executor;
mod heap;
mod machine;
mod mbarrier;
mod memory;
mod parameters;
mod printf;
mod scheduler;
mod segment;
mod stack;
mod tensor_map;
mod warp;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

pub(crate) use self::child::{ChildGrid, ChildStream};
pub(crate) use self::condition::ConditionValues;
pub(crate) use self::heap::Heap;
pub(crate) use self::machine::Machine;
pub(crate) use self::parameters::Parameters;
pub(crate) use self::scheduler::{BlockProgress, Scheduler};
pub(crate) use self::tensor_map::{TensorMap, Tiling};
use crate::address_space::{MemoryKind, OwnedRegion};
use crate::base::Latch;
use crate::causality::Clock;
use crate::hardware::profile::{MAX_BLOCK_SIZE, MAX_GRID_SIZE};
use crate::image::Kernel;
use crate::race::{Checker, LaunchTrace};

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

    /// Whether clusters divide the grid, and have at most so many blocks.
    pub(crate) fn has_whole_clusters(&self, max_blocks: u32) -> bool {
        (0..3).all(|axis| self.grid[axis].is_multiple_of(self.cluster[axis]))
            && self.cluster_blocks() <= max_blocks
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
    pub(crate) kernel: Kernel,
    pub(crate) shape: Shape,
    pub(crate) parameters: Arc<Parameters>,
    /// Varies from launch to launch.
    pub(crate) number: u64,
    pub(crate) is_cooperative: bool,
    /// It is a programmatic dependent launch, and so can start before `predecessor` fires.
    pub(crate) is_dependent: bool,
    /// Fires when the previous work in the stream ends.
    pub(crate) predecessor: Latch,
    /// The conditional handles of the graph that launched the grid, if one did.
    pub(crate) conditions: Option<Arc<ConditionValues>>,
    pub(crate) run: GridRun,
}

/// What is settled only as a grid runs.
#[derive(Debug, Default)]
pub(crate) struct GridRun {
    /// What happens before it starts, and its trace if it is being checked for races.
    start: OnceLock<(Clock, Option<Arc<LaunchTrace>>)>,
    /// One of its threads has waited for the predecessor.
    has_waited: AtomicBool,
    workspace: OnceLock<Option<OwnedRegion>>,
}

impl GridInputs {
    /// Called before each block is placed. `order` is what the grid comes after.
    pub(crate) fn start(&self, order: &Clock, checker: &mut Checker) {
        self.run.start.get_or_init(|| {
            (order.clone(), checker.begin_kernel(order, &self.kernel.program, self.is_dependent))
        });
    }

    /// What happens before a dependent launch that this grid has triggered.
    pub(crate) fn clock_at_trigger(&self) -> Clock {
        let mut clock = self.order();
        if self.run.has_waited.load(Ordering::Relaxed) {
            self.predecessor.acquire(&mut clock);
        }
        clock
    }

    /// Called when all its blocks have ended. Returns what happens before that.
    pub(crate) fn end(&self, checker: &mut Checker) -> Clock {
        self.trace().map_or_else(|| self.clock_at_trigger(), |trace| checker.end(trace))
    }

    fn order(&self) -> Clock {
        self.run.start.get().map(|(order, _)| order.clone()).unwrap_or_default()
    }

    fn trace(&self) -> Option<&Arc<LaunchTrace>> {
        self.run.start.get()?.1.as_ref()
    }

    /// The address of the words on which cooperative groups synchronise the grid. It is 0 unless
    /// the launch is cooperative, and `grid.sync()` then traps.
    fn workspace(&self, device: u32) -> u64 {
        let allocate =
            || OwnedRegion::zeroed(8, 8, MemoryKind::Heap, device).filter(|_| self.is_cooperative);
        self.run.workspace.get_or_init(allocate).as_ref().map_or(0, |region| region.start as u64)
    }
}

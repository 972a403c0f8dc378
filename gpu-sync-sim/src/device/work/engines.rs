//! What queued work runs on: the SMs, and the engines for copies and memory operations.

use super::grid::Grid;
use super::grid_table::GridTable;
use crate::base::Latch;
use crate::device::memory::{Allocator, MemOpBatch, MemOpOperands, Transfer};
use crate::execution::Fault;

/// A wait that the worker must keep checking, because nothing wakes it when the wait is over.
#[derive(Debug)]
pub(super) enum Poll {
    Word(MemOpOperands),
    NextRound,
}

/// The parts of the device that a command uses while it advances.
pub(super) struct Engines<'a> {
    pub(super) memory: &'a mut Allocator,
    pub(super) grids: &'a mut GridTable,
    pub(super) polls: &'a mut Vec<Poll>,
    pub(super) sequence: u64,
}

impl Engines<'_> {
    /// Hands a grid to the SMs. The returned latch fires when the grid and all its descendants are
    /// complete.
    pub(super) fn launch(&mut self, grid: Grid) -> Result<Latch, Fault> {
        grid.launch.check_pointers(self.memory.ordinal)?;
        Ok(self.grids.add_root(grid, self.sequence))
    }

    pub(super) fn transfer(&self, transfer: &Transfer) -> Result<(), Fault> {
        transfer.run(self.memory.ordinal)
    }

    /// Returns whether the batch has ended.
    pub(super) fn run_batch(&mut self, batch: &mut MemOpBatch) -> Result<bool, Fault> {
        let awaited = batch.run(self.memory.ordinal)?;
        self.polls.extend(awaited.map(Poll::Word));
        Ok(awaited.is_none())
    }

    /// Asks the worker to advance the command again after the next round.
    pub(super) fn poll_next_round(&mut self) {
        self.polls.push(Poll::NextRound);
    }
}

//! What queued work runs on: the SMs, and the engines for copies and memory operations.

use super::grid::Grid;
use super::grid_table::GridTable;
use crate::base::{Fault, Latch};
use crate::causality::Clock;
use crate::device::memory::{Allocator, MemOpBatch, MemOpOperands, Transfer};
use crate::race::Checker;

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
    pub(super) checker: &'a mut Checker,
    pub(super) sequence: u64,
}

/// Each method takes the clock of what its work comes after, and advances it past work that ends.
impl Engines<'_> {
    /// Hands a grid to the SMs. The returned latch fires when the grid and all its descendants are
    /// complete.
    pub(super) fn launch(&mut self, grid: Grid, order: &Clock) -> Latch {
        self.grids.add_root(Grid { order: order.clone(), ..grid }, self.sequence)
    }

    pub(super) fn transfer(&mut self, transfer: &Transfer, order: &mut Clock) -> Result<(), Fault> {
        transfer.run(self.memory.ordinal, self.checker, order)
    }

    /// Returns whether the batch has ended.
    pub(super) fn run_batch(
        &mut self,
        batch: &mut MemOpBatch,
        order: &mut Clock,
    ) -> Result<bool, Fault> {
        let awaited = batch.run(self.memory.ordinal, self.checker, order)?;
        self.polls.extend(awaited.map(Poll::Word));
        Ok(awaited.is_none())
    }

    /// Asks the worker to advance the command again after the next round.
    pub(super) fn poll_next_round(&mut self) {
        self.polls.push(Poll::NextRound);
    }
}

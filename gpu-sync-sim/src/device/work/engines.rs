//! What queued work runs on: the SMs, and the engines for copies and memory operations.

use super::grid::Grid;
use super::grid_table::Roster;
use crate::base::Signal;
use crate::device::memory::{Batch, Memory, Transfer, WordValue};
use crate::execution::Fault;

/// Something that work waits for, and that nothing will announce.
#[derive(Debug)]
pub(super) enum Poll {
    Word(WordValue),
    NextRound,
}

/// The parts of the device that one piece of work uses.
pub(super) struct Engines<'a> {
    pub(super) memory: &'a mut Memory,
    pub(super) roster: &'a mut Roster,
    pub(super) polls: &'a mut Vec<Poll>,
    pub(super) ticket: u64,
}

impl Engines<'_> {
    /// Returns the signal that the grid and all its descendants are complete.
    pub(super) fn launch(&mut self, grid: Grid) -> Result<Signal, Fault> {
        grid.launch.check_pointers(self.memory.ordinal)?;
        Ok(self.roster.add_root(grid, self.ticket))
    }

    pub(super) fn transfer(&self, transfer: &Transfer) -> Result<(), Fault> {
        transfer.run(self.memory.ordinal)
    }

    /// Tells whether the batch is over.
    pub(super) fn run_batch(&mut self, batch: &mut Batch) -> Result<bool, Fault> {
        let awaited = batch.run(self.memory.ordinal)?;
        self.polls.extend(awaited.map(Poll::Word));
        Ok(awaited.is_none())
    }

    /// Asks for the work to be advanced again after the next round.
    pub(super) fn come_back(&mut self) {
        self.polls.push(Poll::NextRound);
    }
}

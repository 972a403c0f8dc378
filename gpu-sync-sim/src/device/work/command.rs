//! The kinds of work that a stream can hold.

use super::engines::Engines;
use super::grid::Grid;
use super::replay::Replay;
use crate::base::Latch;
use crate::device::memory::{MemOpBatch, Transfer};
use crate::execution::Fault;

#[derive(Debug)]
pub(crate) enum Command {
    /// The grid is here until it goes to the device.
    Launch(Option<Grid>),
    Graph(Replay),
    Transfer(Transfer),
    Free(usize),
    MemOps(MemOpBatch),
    /// Ends when the signal has fired.
    Await(Latch),
    /// Does nothing, but its end can be awaited.
    Marker,
}

impl Command {
    /// Does whatever needs no SM, and tells whether the work is over.
    pub(super) fn advance(&mut self, engines: &mut Engines) -> Result<bool, Fault> {
        match self {
            Self::Launch(grid) => {
                if let Some(grid) = grid.take() {
                    *self = Self::Await(engines.launch(grid)?);
                }
                return Ok(false);
            }
            Self::Graph(replay) => return replay.advance(engines),
            Self::Await(latch) => return Ok(latch.has_fired()),
            Self::MemOps(batch) => return engines.run_batch(batch),
            Self::Transfer(transfer) => engines.transfer(transfer)?,
            Self::Free(address) => engines.memory.finish_free(*address),
            Self::Marker => {}
        }
        Ok(true)
    }
}

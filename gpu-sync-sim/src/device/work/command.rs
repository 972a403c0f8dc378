//! The kinds of work that a stream can hold.

use super::engines::Engines;
use super::grid::Grid;
use super::replay::Replay;
use crate::base::{Fault, Latch};
use crate::causality::Clock;
use crate::device::memory::{MemOpBatch, Transfer};

#[derive(Debug)]
pub(crate) enum Command {
    /// The grid is taken out when it is handed to the SMs.
    Launch(Option<Grid>),
    Graph(Replay),
    Transfer(Transfer),
    Free(usize),
    MemOps(MemOpBatch),
    /// Ends when the latch has fired.
    Await(Latch),
    /// Does nothing. An event is recorded as the end of a marker.
    Marker,
}

impl Command {
    /// Advances the command as far as possible without running a block. Returns whether it has
    /// ended. `order` is what it comes after, and once it has ended, what comes before that.
    pub(super) fn advance(
        &mut self,
        engines: &mut Engines,
        order: &mut Clock,
    ) -> Result<bool, Fault> {
        match self {
            Self::Launch(grid) => {
                if let Some(grid) = grid.take() {
                    *self = Self::Await(engines.launch(grid, order));
                }
                return Ok(false);
            }
            Self::Graph(replay) => return replay.advance(engines, order),
            Self::Await(latch) => return Ok(latch.acquire(order)),
            Self::MemOps(batch) => return engines.run_batch(batch, order),
            Self::Transfer(transfer) => engines.transfer(transfer, order)?,
            Self::Free(address) => engines.memory.finish_free(*address),
            Self::Marker => {}
        }
        Ok(true)
    }
}

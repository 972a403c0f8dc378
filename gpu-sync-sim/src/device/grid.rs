//! Launches, and how far each has come.

use std::sync::Arc;

use crate::execution::Invocation;
use crate::occupancy::Footprint;
use crate::partition::Partition;
use crate::signal::Signal;

/// A launch, and how far it has come.
#[derive(Debug)]
pub(crate) struct Grid {
    pub(crate) invocation: Arc<Invocation>,
    pub(crate) footprint: Footprint,
    pub(crate) partition: Arc<Partition>,
    pub(crate) is_cooperative: bool,
    /// Lower is more urgent.
    pub(crate) priority: i32,
    /// Its number in its stream, which varies the schedule from launch to launch.
    pub(crate) number: u64,
    pub(crate) started: Quorum,
    pub(crate) released: Quorum,
    pub(crate) ended: Quorum,
}

/// Counts a grid's blocks, and fires when all have been counted.
#[derive(Debug, Default)]
pub(crate) struct Quorum {
    pub(crate) blocks: u64,
    pub(crate) signal: Signal,
}

impl Quorum {
    pub(super) fn count(&mut self, all_blocks: u64) {
        self.blocks += 1;
        if self.blocks == all_blocks {
            self.signal.fire();
        }
    }
}

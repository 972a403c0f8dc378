//! Launches, and how far each has come.

use std::sync::Arc;

use super::{Handle, Stream};
use crate::bytes::RawBytes;
use crate::execution::{Invocation, Shape};
use crate::image::Kernel;
use crate::occupancy::Footprint;
use crate::partition::Partition;
use crate::signal::Signal;

/// A launch that has passed its checks. A stream runs it once, and a graph any number of times.
#[derive(Clone, Debug)]
pub(crate) struct Launch {
    pub(crate) function: Handle,
    pub(crate) context: Handle,
    pub(crate) partition: Arc<Partition>,
    pub(crate) shape: Shape,
    pub(crate) parameters: Arc<RawBytes>,
    pub(crate) footprint: Footprint,
    pub(crate) is_cooperative: bool,
    pub(crate) has_host_atomics: bool,
    /// Lower is more urgent.
    pub(crate) priority: i32,
}

/// One run of a launch.
#[derive(Debug)]
pub(crate) struct Grid {
    pub(crate) launch: Launch,
    pub(crate) invocation: Arc<Invocation>,
    /// Its number in its stream, which varies the schedule from launch to launch.
    pub(crate) number: u64,
    pub(crate) started: Quorum,
    pub(crate) released: Quorum,
    pub(crate) ended: Quorum,
}

impl Grid {
    pub(crate) fn new(launch: Launch, kernel: Arc<Kernel>, stream: &mut Stream) -> Self {
        stream.launches += 1;
        let invocation = Invocation {
            kernel,
            shape: launch.shape,
            parameters: Arc::clone(&launch.parameters),
            predecessor: stream.idle.clone(),
            has_host_atomics: launch.has_host_atomics,
        };
        Self {
            launch,
            invocation: Arc::new(invocation),
            number: stream.launches,
            started: Quorum::default(),
            released: Quorum::default(),
            ended: Quorum::default(),
        }
    }

    pub(super) fn is_running(&self) -> bool {
        self.started.blocks > 0 && !self.ended.signal.has_fired()
    }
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

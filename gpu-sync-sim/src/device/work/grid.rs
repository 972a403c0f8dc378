//! Launches, and how far each has come.

use std::sync::Arc;

use crate::base::Signal;
use crate::device::objects::{DEFAULT_REGISTERS, Launch};
use crate::execution::{Child, Conditions, Invocation};
use crate::hardware::occupancy::Footprint;
use crate::hardware::profile::Profile;

/// One run of a launch.
#[derive(Debug)]
pub(crate) struct Grid {
    pub(crate) launch: Launch,
    pub(crate) invocation: Arc<Invocation>,
    /// It varies the schedule from launch to launch.
    pub(crate) number: u64,
    pub(crate) started: Quorum,
    pub(crate) released: Quorum,
    pub(crate) ended: Quorum,
}

impl Grid {
    pub(crate) fn new(
        launch: Launch,
        number: u64,
        predecessor: Signal,
        conditions: Option<Arc<Conditions>>,
    ) -> Self {
        let invocation = Invocation {
            kernel: Arc::clone(&launch.kernel),
            shape: launch.shape,
            parameters: Arc::clone(&launch.parameters),
            predecessor,
            conditions,
            has_host_atomics: launch.has_host_atomics,
        };
        Self {
            launch,
            invocation: Arc::new(invocation),
            number,
            started: Quorum::default(),
            released: Quorum::default(),
            ended: Quorum::default(),
        }
    }

    /// A grid that this one has launched, with its partition and priority.
    pub(crate) fn child(&self, child: Child, profile: &Profile) -> Self {
        let Child { kernel, shape, parameters, .. } = child;
        let shared_bytes = kernel.needs.shared_bytes + shape.dynamic_shared_bytes;
        let launch = Launch {
            kernel: Arc::new(kernel),
            shape,
            parameters: Arc::new(parameters),
            footprint: Footprint::new(
                profile,
                shape.threads(),
                DEFAULT_REGISTERS,
                shared_bytes,
                None,
            ),
            is_cooperative: false,
            ..self.launch.clone()
        };
        let conditions = self.invocation.conditions.clone();
        Self::new(launch, self.number.wrapping_add(1), Signal::fired(), conditions)
    }
}

/// Counts a grid's blocks, and fires when all have been counted.
#[derive(Debug, Default)]
pub(crate) struct Quorum {
    pub(crate) blocks: u64,
    pub(crate) signal: Signal,
}

impl Quorum {
    pub(crate) fn count(&mut self, all_blocks: u64) {
        self.blocks += 1;
        if self.blocks == all_blocks {
            self.signal.fire();
        }
    }
}

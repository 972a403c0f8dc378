//! Grids, and the progress of their blocks.

use std::sync::Arc;

use crate::base::Latch;
use crate::device::objects::{DEFAULT_REGISTERS, Launch};
use crate::execution::{ChildGrid, ConditionValues, GridInputs};
use crate::hardware::occupancy::Footprint;
use crate::hardware::profile::Profile;

/// One run of a [`Launch`].
#[derive(Debug)]
pub(crate) struct Grid {
    pub(crate) launch: Launch,
    pub(crate) inputs: Arc<GridInputs>,
    /// Mixed into the scheduler's seed, so that the schedule varies from launch to launch.
    pub(crate) number: u64,
    /// The blocks that have been placed on an SM.
    pub(crate) started: BlockCounter,
    /// The blocks that have triggered programmatic dependent launch.
    pub(crate) triggered: BlockCounter,
    pub(crate) ended: BlockCounter,
}

impl Grid {
    pub(crate) fn new(
        launch: Launch,
        number: u64,
        predecessor: Latch,
        conditions: Option<Arc<ConditionValues>>,
    ) -> Self {
        let inputs = GridInputs {
            kernel: Arc::clone(&launch.kernel),
            shape: launch.shape,
            parameters: Arc::clone(&launch.parameters),
            predecessor,
            conditions,
            has_host_atomics: launch.has_host_atomics,
        };
        Self {
            launch,
            inputs: Arc::new(inputs),
            number,
            started: BlockCounter::default(),
            triggered: BlockCounter::default(),
            ended: BlockCounter::default(),
        }
    }

    /// The grid of a device-side launch by this grid, whose partition and priority it inherits.
    pub(crate) fn child(&self, child: ChildGrid, profile: &Profile) -> Self {
        let ChildGrid { kernel, shape, parameters, .. } = child;
        let shared_bytes = kernel.usage.shared_bytes + shape.dynamic_shared_bytes;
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
        let conditions = self.inputs.conditions.clone();
        Self::new(launch, self.number.wrapping_add(1), Latch::fired(), conditions)
    }
}

/// Counts the blocks of a grid that have reached some stage, and fires a latch when all have.
#[derive(Debug, Default)]
pub(crate) struct BlockCounter {
    pub(crate) blocks: u64,
    pub(crate) latch: Latch,
}

impl BlockCounter {
    pub(crate) fn count(&mut self, all_blocks: u64) {
        self.blocks += 1;
        if self.blocks == all_blocks {
            self.latch.fire();
        }
    }
}

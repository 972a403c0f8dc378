//! Grids, and the progress of their blocks.

use std::sync::Arc;

use crate::base::Latch;
use crate::causality::Clock;
use crate::device::objects::{Launch, registers_of};
use crate::execution::{ChildGrid, ConditionValues, GridInputs, GridRun};
use crate::hardware::occupancy::{self, Footprint};
use crate::hardware::profile::Profile;

/// One run of a [`Launch`].
#[derive(Debug)]
pub(crate) struct Grid {
    pub(crate) launch: Launch,
    pub(crate) inputs: Arc<GridInputs>,
    /// What happens before it starts.
    pub(crate) order: Clock,
    /// The blocks that have been placed on an SM.
    pub(crate) started: BlockCounter,
    /// The blocks that have triggered programmatic dependent launch.
    pub(crate) triggered: BlockCounter,
    pub(crate) ended: BlockCounter,
}

impl Grid {
    /// `number` is mixed into the scheduler's seed, so that the schedule varies from launch to
    /// launch.
    pub(crate) fn new(
        launch: Launch,
        number: u64,
        predecessor: Latch,
        conditions: Option<Arc<ConditionValues>>,
    ) -> Self {
        let inputs = GridInputs {
            kernel: launch.kernel.clone(),
            shape: launch.shape,
            parameters: Arc::clone(&launch.parameters),
            predecessor,
            conditions,
            number,
            is_cooperative: launch.is_cooperative,
            is_dependent: launch.is_dependent,
            run: GridRun::default(),
        };
        Self {
            launch,
            inputs: Arc::new(inputs),
            order: Clock::default(),
            started: BlockCounter::default(),
            triggered: BlockCounter::default(),
            ended: BlockCounter::default(),
        }
    }

    /// The grid of a device-side launch by this grid, whose partition and priority it inherits.
    pub(crate) fn child(&self, child: ChildGrid, profile: &Profile) -> Self {
        let ChildGrid { kernel, shape, parameters, order, .. } = child;
        let shared_bytes = kernel.program.static_shared_bytes() + shape.dynamic_shared_bytes;
        // The device runtime would refuse a block that needs more registers than an SM has.
        let registers = registers_of(&kernel).min(occupancy::max_registers(shape.threads(), 1));
        let launch = Launch {
            kernel,
            shape,
            parameters: Arc::new(parameters),
            footprint: Footprint::new(profile, shape.threads(), registers, shared_bytes, None),
            is_cooperative: false,
            is_dependent: false,
            ..self.launch.clone()
        };
        let conditions = self.inputs.conditions.clone();
        Self {
            order,
            ..Self::new(launch, self.inputs.number.wrapping_add(1), Latch::fired(), conditions)
        }
    }
}

/// Counts the blocks of a grid that have reached some stage, and fires a latch when all have.
#[derive(Debug, Default)]
pub(crate) struct BlockCounter {
    pub(crate) blocks: u64,
    pub(crate) latch: Latch,
}

impl BlockCounter {
    /// `clock` gives what happens before the last block reaches the stage.
    pub(crate) fn count(&mut self, all_blocks: u64, clock: impl FnOnce() -> Clock) {
        self.blocks += 1;
        if self.blocks == all_blocks {
            self.latch.fire(clock());
        }
    }
}

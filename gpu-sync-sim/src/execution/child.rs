//! Dynamic parallelism: the launches that kernels make.

use super::{Fault, Shape};
use crate::base::RawBytes;
use crate::hardware::profile::{DEFAULT_SHARED_BYTES, MAX_THREADS_PER_BLOCK};
use crate::image::Kernel;
use crate::image::abi::ChildLaunch;

/// A device-side launch that has passed its checks.
#[derive(Debug)]
pub(crate) struct ChildGrid {
    pub(crate) kernel: Kernel,
    pub(crate) shape: Shape,
    pub(crate) parameters: RawBytes,
    pub(crate) is_tail: bool,
}

/// The `cudaError` that a launching thread is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LaunchStatus {
    Launched = 0,
    InvalidConfiguration = 9,
    TooManyPending = 69,
}

/// Collects the device-side launches of one round.
#[derive(Debug)]
pub(super) struct ChildQueue {
    /// How many more launches the limit on pending launches allows.
    capacity: usize,
    pub(super) children: Vec<ChildGrid>,
}

impl ChildQueue {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, children: Vec::new() }
    }

    /// # Safety
    ///
    /// The launch's parameters are readable, and its entry is sound to run with a copy of them.
    pub(super) unsafe fn push(
        &mut self,
        parent: &Kernel,
        launch: &ChildLaunch,
    ) -> Result<LaunchStatus, Fault> {
        let kernel = parent.child(launch);
        let shape = Shape {
            grid: launch.blocks,
            cluster: [1; 3],
            block: launch.threads,
            dynamic_shared_bytes: launch.shared_bytes,
        };
        if !shape.has_valid_dimensions()
            || shape.threads() > MAX_THREADS_PER_BLOCK
            || launch.shared_bytes.saturating_add(kernel.usage.shared_bytes) > DEFAULT_SHARED_BYTES
        {
            return Ok(LaunchStatus::InvalidConfiguration);
        }
        let Some(capacity) = self.capacity.checked_sub(1) else {
            return Ok(LaunchStatus::TooManyPending);
        };
        // SAFETY: `launch.parameters` is readable for `launch.parameter_bytes`.
        let copy = unsafe { RawBytes::copy_of(launch.parameters, launch.parameter_bytes as usize) };
        let parameters = copy.ok_or_else(Fault::out_of_host_memory)?;
        self.children.push(ChildGrid { kernel, shape, parameters, is_tail: launch.is_tail != 0 });
        self.capacity = capacity;
        Ok(LaunchStatus::Launched)
    }
}

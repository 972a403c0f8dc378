//! The launches that kernels make.

use super::{Fault, Shape};
use crate::base::RawBytes;
use crate::hardware::profile::{DEFAULT_SHARED_BYTES, MAX_THREADS_PER_BLOCK};
use crate::image::Kernel;
use crate::image::abi::ChildLaunch;

/// A kernel's launch that has passed its checks.
#[derive(Debug)]
pub(crate) struct Child {
    pub(crate) kernel: Kernel,
    pub(crate) shape: Shape,
    pub(crate) parameters: RawBytes,
    pub(crate) is_tail: bool,
}

/// The `cudaError` that a launching thread is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Launched = 0,
    InvalidConfiguration = 9,
    TooManyPending = 69,
}

/// Collects the launches of one round.
#[derive(Debug)]
pub(super) struct Nursery {
    /// How many more may be pending.
    room: usize,
    pub(super) children: Vec<Child>,
}

impl Nursery {
    pub(super) fn new(room: usize) -> Self {
        Self { room, children: Vec::new() }
    }

    /// # Safety
    ///
    /// The launch's parameters are readable, and its entry is sound to run with a copy of them.
    pub(super) unsafe fn admit(
        &mut self,
        parent: &Kernel,
        launch: &ChildLaunch,
    ) -> Result<Verdict, Fault> {
        let kernel = parent.child(launch);
        let shape = Shape {
            grid: launch.blocks,
            cluster: [1; 3],
            block: launch.threads,
            dynamic_shared_bytes: launch.shared_bytes,
        };
        if !shape.has_valid_sides()
            || shape.threads() > MAX_THREADS_PER_BLOCK
            || launch.shared_bytes.saturating_add(kernel.needs.shared_bytes) > DEFAULT_SHARED_BYTES
        {
            return Ok(Verdict::InvalidConfiguration);
        }
        let Some(room) = self.room.checked_sub(1) else { return Ok(Verdict::TooManyPending) };
        // SAFETY: the caller's condition.
        let copy = unsafe { RawBytes::copy_of(launch.parameters, launch.parameter_bytes as usize) };
        let parameters = copy.ok_or_else(Fault::out_of_host_memory)?;
        self.children.push(Child { kernel, shape, parameters, is_tail: launch.is_tail != 0 });
        self.room = room;
        Ok(Verdict::Launched)
    }
}

//! A checked launch, and the one path by which it reaches the driver.

#![allow(unsafe_code)]

use std::fmt;
use std::mem::offset_of;

use smallvec::SmallVec;

use super::config::Settings;
use super::geometry::Geometry;
use super::{Argument, Call};
use crate::abi;
use crate::barrier::GridState;
use crate::completion::Completion;
use crate::device::Waiter;
use crate::driver::{LaunchConfig, RawAttribute};
use crate::error::Result;
use crate::memory::Allocation;
use crate::module::Function;
use crate::shape::Shape;
use crate::stream::{Access, Stream};
use crate::sync::Arc;

/// What a launch needs until it has ended, besides its arguments.
#[derive(Debug)]
struct Resources {
    function: Arc<Function>,
    grid_state: Option<GridState>,
}

/// Proof that a kernel can run in one shape on one stream. [`Kernel::plan`](crate::Kernel::plan)
/// returns it inside the kernel's own type, which adds two methods that take its arguments:
///
/// - `launch` queues the kernel and returns its [`Completion`]. It makes one enqueueing driver
///   call, and no heap allocation unless it must follow another stream.
/// - `call` returns a [`Call`], to which events can be added first.
///
/// Both fail with [`Error::WrongDevice`](crate::Error::WrongDevice) for another device's memory.
/// Launches from several threads take turns. A plan may be dropped while they are still queued.
#[doc(alias("cuLaunchKernel", "cuLaunchKernelEx"))]
pub struct Plan {
    stream: Stream,
    resources: Arc<Resources>,
    geometry: Geometry,
    /// The entry's parameter, less the sequence number and the arguments.
    template: Vec<u8>,
}

impl Plan {
    pub(super) fn new(
        stream: &Stream,
        function: Arc<Function>,
        geometry: Geometry,
        settings: &Settings,
    ) -> Result<Self> {
        // A program that only plans and launches would otherwise never release its dropped plans.
        stream.gpu().collect()?;
        let new_state = || GridState::new(stream, geometry.grid.count(), settings.counter_origin);
        let grid_state = function.layout.has_grid.then(new_state).transpose()?;
        let scale = stream.gpu().deadline_scale();
        let header = abi::Launch {
            state: stream.timeline().watch_state(),
            record: stream.timeline().watch.address(),
            grid: grid_state.as_ref().map_or(0, GridState::address),
            sequence: 0,
            deadline_ns: scale.nanoseconds(settings.deadline),
            deadline_scale: scale.factor(),
            kernel: function.name.id,
        };
        let mut template = bytemuck::bytes_of(&header).to_vec();
        template.resize(function.layout.bytes, 0);
        let resources = Arc::new(Resources { function, grid_state });
        Ok(Self { stream: stream.clone(), resources, geometry, template })
    }

    /// The stream that it launches on.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// The shape of the grid.
    pub fn grid(&self) -> Shape {
        self.geometry.grid
    }

    /// The blocks in the grid.
    pub fn blocks(&self) -> usize {
        self.geometry.grid.count() as usize
    }

    /// The shape of each block.
    pub fn threads(&self) -> Shape {
        self.geometry.threads
    }

    /// The bytes of dynamic shared memory for each block, with any padding.
    pub fn shared_memory(&self) -> u32 {
        self.geometry.dynamic_shared_memory
    }

    /// The most such blocks that one SM holds.
    pub fn blocks_per_sm(&self) -> u32 {
        self.geometry.blocks_per_sm
    }

    /// The most such blocks that the device holds.
    pub fn capacity(&self) -> u32 {
        self.geometry.capacity
    }

    /// # Safety
    ///
    /// `arguments` are the declared ones, in order, and meet the kernel's preconditions.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn launch_unchecked(&self, arguments: &[Argument<'_, '_>]) -> Result<Completion> {
        let mut parameter = SmallVec::<[u8; abi::MAX_PARAMETER_BYTES]>::new();
        parameter.extend_from_slice(&self.template);
        self.pack(arguments, &mut parameter);
        let uses = arguments.iter().filter_map(Argument::memory);
        // SAFETY: the caller's promise is the same.
        unsafe { self.submit(&mut parameter, uses, self.attributes()) }
    }

    /// # Safety
    ///
    /// As for [`launch_unchecked`](Self::launch_unchecked).
    #[doc(hidden)]
    pub unsafe fn call_unchecked<'a>(&'a self, arguments: &[Argument<'a, '_>]) -> Call<'a> {
        let mut parameter = self.template.clone();
        self.pack(arguments, &mut parameter);
        // SAFETY: the caller's promise is the same.
        unsafe {
            Call::new(self, parameter, arguments.iter().filter_map(Argument::memory).collect())
        }
    }

    #[inline]
    fn pack(&self, arguments: &[Argument<'_, '_>], parameter: &mut [u8]) {
        for (argument, &offset) in arguments.iter().zip(&self.resources.function.layout.offsets) {
            argument.write(&mut parameter[offset..]);
        }
    }

    #[inline]
    pub(super) fn attributes(&self) -> &[RawAttribute] {
        &self.geometry.attributes
    }

    /// # Safety
    ///
    /// `parameter` is the template with valid arguments packed in, and `uses` is all the memory
    /// that they name. `attributes` are the plan's, and perhaps events that are still alive.
    #[inline]
    pub(super) unsafe fn submit<'a>(
        &self,
        parameter: &mut [u8],
        uses: impl Iterator<Item = (&'a Allocation, Access)> + Clone,
        attributes: &[RawAttribute],
    ) -> Result<Completion> {
        let (gpu, function) = (self.stream.gpu(), &*self.resources.function);
        let (kernel, is_waiter) = (function.name.name, function.layout.has_watch);
        let is_announced = is_waiter || self.resources.grid_state.is_some();
        uses.clone().try_for_each(|(memory, _)| gpu.check_owns("memory", memory.gpu))?;

        let mut submission = self.stream.begin()?;
        if is_waiter {
            submission.mark_earlier_work()?;
        }
        if is_announced {
            submission.announce()?;
        }
        for (memory, access) in uses {
            memory.uses.add(&mut submission, access)?;
        }
        let sequence = submission.sequence;
        parameter[offset_of!(abi::Launch, sequence)..][..8]
            .copy_from_slice(&sequence.to_ne_bytes());

        let Geometry { grid, threads, dynamic_shared_memory, .. } = self.geometry;
        let stream = submission.stream();
        let config = LaunchConfig { grid, threads, dynamic_shared_memory, attributes, stream };
        // SAFETY: planning checked the shape against the declaration, which vouches for the kernel.
        // The arguments' uses have been added, and `drop` keeps the plan's own resources.
        let launch = || unsafe { gpu.context().launch(function.raw(), &config, parameter) };
        if is_waiter {
            let watch = Arc::clone(&submission.timeline.watch);
            gpu.gate().admit(Waiter { kernel, watch, sequence }, launch)?;
        } else {
            launch()?;
        }
        Ok(Completion::of_launch(submission.finish(), kernel, is_announced))
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        self.stream.keep_alive(Arc::clone(&self.resources));
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan")
            .field("kernel", &self.resources.function.name.name)
            .field("geometry", &self.geometry)
            .field("stream", &self.stream)
            .finish()
    }
}

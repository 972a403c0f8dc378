//! A checked launch, and the one path by which it reaches the driver.

#![allow(unsafe_code)]

use std::fmt;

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
use crate::stream::{Access, Stream, Submission};
use crate::sync::Arc;

/// What a launch needs until it has ended, besides its arguments.
#[derive(Debug)]
struct Resources {
    function: Arc<Function>,
    _grid_state: Option<GridState>,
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
    /// The start of the entry's parameter, less the sequence number.
    header: abi::Launch,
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
        let resources = Arc::new(Resources { function, _grid_state: grid_state });
        Ok(Self { stream: stream.clone(), resources, geometry, header })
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
    #[inline(always)]
    pub unsafe fn launch_unchecked(&self, arguments: &[Argument<'_, '_>]) -> Result<Completion> {
        let uses = arguments.iter().filter_map(Argument::memory);
        // SAFETY: the caller's promise is the same.
        unsafe { self.submit(|parameter| self.pack(arguments, parameter), uses, self.attributes()) }
    }

    /// # Safety
    ///
    /// As for [`launch_unchecked`](Self::launch_unchecked).
    #[doc(hidden)]
    pub unsafe fn call_unchecked<'a>(&'a self, arguments: &[Argument<'a, '_>]) -> Call<'a> {
        let mut parameter = vec![0; self.resources.function.layout.bytes];
        self.pack(arguments, &mut parameter);
        // SAFETY: the caller's promise is the same.
        unsafe {
            Call::new(self, parameter, arguments.iter().filter_map(Argument::memory).collect())
        }
    }

    #[inline(always)]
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
    /// `pack` writes valid arguments into the entry's parameter, and `uses` is all the memory that
    /// they name. `attributes` are the plan's, and perhaps events that are still alive.
    #[inline(always)] // Into each kernel's `launch`, where the loops over arguments unroll.
    pub(super) unsafe fn submit<'a>(
        &self,
        pack: impl FnOnce(&mut [u8]),
        uses: impl Iterator<Item = (&'a Allocation, Access)> + Clone,
        attributes: &[RawAttribute],
    ) -> Result<Completion> {
        let (gpu, function) = (self.stream.gpu(), &*self.resources.function);
        let is_announced = function.layout.has_watch || function.layout.has_grid;
        uses.clone().try_for_each(|(memory, _)| gpu.check_owns("memory", memory.gpu))?;

        let mut submission = self.stream.begin()?;
        if is_announced {
            self.announce(&mut submission)?;
        }
        for (memory, access) in uses {
            memory.uses.add(&mut submission, access)?;
        }
        let header = abi::Launch { sequence: submission.sequence, ..self.header };
        pack(submission.parameter());
        submission.parameter()[..size_of_val(&header)].copy_from_slice(bytemuck::bytes_of(&header));

        // SAFETY: the parameter is packed, and the arguments' uses have been added.
        unsafe {
            if function.layout.has_watch {
                self.enqueue_waiter(&mut submission, attributes)
            } else {
                self.enqueue(&mut submission, attributes)
            }
        }?;
        Ok(Completion::of_launch(submission.finish(), function.name.name, is_announced))
    }

    #[inline(never)]
    fn announce(&self, submission: &mut Submission<'_>) -> Result<()> {
        if self.resources.function.layout.has_watch {
            submission.mark_earlier_work()?;
        }
        submission.announce()
    }

    /// # Safety
    ///
    /// As for [`enqueue`](Self::enqueue).
    #[inline(never)]
    unsafe fn enqueue_waiter(
        &self,
        submission: &mut Submission<'_>,
        attributes: &[RawAttribute],
    ) -> Result<()> {
        let (kernel, watch) =
            (self.resources.function.name.name, Arc::clone(&submission.timeline.watch));
        let waiter = Waiter { kernel, watch, sequence: submission.sequence };
        // SAFETY: the caller's promise is the same.
        self.stream.gpu().gate().admit(waiter, || unsafe { self.enqueue(submission, attributes) })
    }

    /// # Safety
    ///
    /// The submission's parameter holds valid arguments, whose uses have been added.
    #[inline]
    unsafe fn enqueue(
        &self,
        submission: &mut Submission<'_>,
        attributes: &[RawAttribute],
    ) -> Result<()> {
        let Geometry { grid, threads, dynamic_shared_memory, .. } = self.geometry;
        let stream = submission.stream();
        let config = LaunchConfig { grid, threads, dynamic_shared_memory, attributes, stream };
        let (context, function) = (self.stream.gpu().context(), self.resources.function.raw());
        // SAFETY: planning checked the shape against the declaration, which vouches for the kernel,
        // and `drop` keeps the plan's own resources.
        unsafe { context.launch(function, &config, submission.parameter()) }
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

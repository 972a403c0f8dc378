//! A checked launch, and the one path by which it reaches the driver.

#![allow(unsafe_code)]

use std::fmt;

use smallvec::SmallVec;

use super::binding::Binding;
use super::{Call, LaunchSpec};
use crate::base::abi;
use crate::base::shape::Shape;
use crate::base::sync::Arc;
use crate::driver::trace;
use crate::driver::{LaunchConfig, RawAttribute};
use crate::error::Result;
use crate::kernel::Argument;
use crate::primitives::barrier::{GridState, Ready};
use crate::primitives::endpoint::EndpointArg;
use crate::runtime::admission::Demand;
use crate::runtime::completion::Completion;
use crate::runtime::memory::Allocation;
use crate::runtime::stream::{Access, Stream, Submission};

/// Proof that a kernel can run in one shape on one stream. [`Kernel::plan`](crate::Kernel::plan)
/// returns it inside the kernel's own type, which adds two methods that take its arguments:
///
/// - `launch` queues the kernel and returns its [`Completion`]. It makes one enqueueing driver
///   call, and no heap allocation unless it must follow another stream, takes an end or a
///   `Volatile`, waits, or is a `Grid` beside a waiter. With structs or tables, that holds for up
///   to 512 bytes and 16 buffers.
/// - `call` returns a [`Call`], for a [`Group`](crate::Group) or a [`Graph`](crate::Graph), or to
///   add events to.
///
/// For a kernel that takes an `Item` or a `Request` there is only `launch`, which returns a
/// [`Job`](crate::Job) or a [`Service`](crate::Service).
///
/// Both fail with [`Error::WrongDevice`](crate::Error::WrongDevice) for another device's memory.
/// Launches from several threads take turns. A plan may be dropped while they are still queued.
#[doc(alias("cuLaunchKernel", "cuLaunchKernelEx"))]
pub struct Plan {
    stream: Stream,
    spec: Arc<LaunchSpec>,
    /// The start of the entry's parameter, less the sequence number.
    header: abi::Launch,
    grid_state: Option<GridState>,
    pub(super) binding: Option<Binding>,
}

impl Plan {
    pub(super) fn new(stream: &Stream, spec: Arc<LaunchSpec>) -> Result<Self> {
        // A program that only plans and launches would otherwise never release its dropped plans.
        stream.gpu().collect()?;
        let (mut header, grid_state) = spec.header_on(stream, Ready::InStreamOrder)?;
        if spec.counts_blocks_in() {
            header.counters = header.state + abi::BLOCKS_IN;
        }
        Ok(Self { stream: stream.clone(), spec, header, grid_state, binding: None })
    }

    pub(crate) fn spec(&self) -> &Arc<LaunchSpec> {
        &self.spec
    }

    /// The stream that it launches on.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// The shape of the grid. For a [`Job`](crate::Job), that is all the blocks that fit.
    #[inline]
    pub fn grid(&self) -> Shape {
        self.spec.geometry.grid
    }

    /// The blocks in the grid.
    pub fn blocks(&self) -> usize {
        self.spec.geometry.grid.count() as usize
    }

    /// The shape of each block.
    pub fn threads(&self) -> Shape {
        self.spec.geometry.threads
    }

    /// The bytes of dynamic shared memory for each block, with any padding.
    pub fn shared_memory(&self) -> usize {
        self.spec.geometry.dynamic_shared_memory as usize
    }

    /// The most such blocks that one SM holds.
    pub fn blocks_per_sm(&self) -> u32 {
        self.spec.geometry.blocks_per_sm
    }

    /// The most such blocks that the device, or the stream's partition, holds.
    pub fn capacity(&self) -> u32 {
        self.spec.geometry.grid_demand.capacity
    }

    /// # Safety
    ///
    /// `arguments` are the declared ones that are not bound, in order, and meet the kernel's
    /// preconditions. The rest have been bound.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn launch_unchecked<'a>(
        &'a self,
        arguments: &[Argument<'a, '_>],
    ) -> Result<Completion> {
        if arguments.iter().any(Argument::is_aggregate) {
            // SAFETY: the caller's promise is the same.
            return unsafe { self.launch_as_call(arguments) };
        }
        let pack = |parameter: &mut [u8]| {
            if let Some(binding) = &self.binding {
                binding.write(parameter);
            }
            for (argument, &offset) in arguments.iter().zip(&self.spec.layout().offsets) {
                argument.write(&mut parameter[offset..]);
            }
        };
        let uses = arguments
            .iter()
            .filter_map(Argument::memory)
            .chain(self.binding.iter().map(Binding::memory));
        let endpoints = arguments.iter().filter_map(Argument::endpoint);
        // SAFETY: the caller's promise is the same, and all of the memory is borrowed.
        unsafe {
            self.submit(
                || self.stream.begin(),
                pack,
                uses,
                endpoints,
                (self.grid(), self.attributes()),
            )
        }
    }

    /// # Safety
    ///
    /// As for [`launch_unchecked`](Self::launch_unchecked).
    #[inline(never)]
    unsafe fn launch_as_call<'a>(&'a self, arguments: &[Argument<'a, '_>]) -> Result<Completion> {
        // SAFETY: the caller's promise is the same.
        unsafe { Call::new(self, arguments) }.launch()
    }

    /// # Safety
    ///
    /// As for [`launch_unchecked`](Self::launch_unchecked).
    #[doc(hidden)]
    pub unsafe fn call_unchecked<'a>(&'a self, arguments: &[Argument<'a, '_>]) -> Call<'a> {
        // SAFETY: the caller's promise is the same.
        unsafe { Call::new(self, arguments) }
    }

    #[inline]
    pub(super) fn attributes(&self) -> &[RawAttribute] {
        &self.spec.geometry.attributes
    }

    /// # Safety
    ///
    /// `begin` begins work on the plan's stream. `pack` writes valid arguments into the parameter.
    /// `uses` is all the memory that they name, and `endpoints` their ends. The kernel can run as
    /// `grid`. `attributes` are the plan's, and perhaps events still alive.
    #[inline(always)] // Into each kernel's `launch`, where the loops over arguments unroll.
    pub(super) unsafe fn submit<'a, 'stream>(
        &self,
        begin: impl FnOnce() -> Result<Submission<'stream>>,
        pack: impl FnOnce(&mut [u8]),
        uses: impl Iterator<Item = (&'a Arc<Allocation>, Access)> + Clone,
        endpoints: impl Iterator<Item = EndpointArg<'a>>,
        (grid, attributes): (Shape, &[RawAttribute]),
    ) -> Result<Completion> {
        let (gpu, layout) = (self.stream.gpu(), self.spec.layout());
        uses.clone().try_for_each(|(memory, _)| gpu.check_owns("memory", memory.gpu))?;
        let mut submission = begin()?;
        if layout.is_announced {
            submission.announce_kernels(layout.waits || layout.has_item)?;
        }
        pack(submission.parameter());
        if !layout.is_foreign {
            abi::Launch { sequence: submission.sequence, ..self.header }
                .write(submission.parameter());
        }

        // A grid that finds no room holds up its stream, and so whatever would release a waiter.
        if layout.is_party
            || ((layout.is_announced || layout.is_silent) && gpu.admission().may_have_waiter())
        {
            let (uses, endpoints): (SmallVec<[_; 8]>, SmallVec<[_; 4]>) =
                (uses.collect(), endpoints.collect());
            // SAFETY: the parameter is packed, and those are its uses.
            unsafe { self.enqueue_party(&mut submission, &uses, &endpoints, grid, attributes) }?;
        } else {
            let uses = uses.map(|(memory, access)| (&memory.uses, access));
            submission.add_uses(uses, Demand::default())?;
            // SAFETY: the parameter is packed, and its uses have been added.
            unsafe { self.enqueue(&mut submission, grid, attributes) }?;
        }
        let (point, name) = (submission.finish(), self.spec.name());
        trace::kernel_launched(name, grid, self.threads(), point.epoch.timeline.id());
        Ok(Completion::of_launch(point, name, layout.is_announced))
    }

    /// # Safety
    ///
    /// The submission's parameter holds valid arguments, and `uses` is all the memory that they
    /// name.
    #[inline(never)]
    unsafe fn enqueue_party(
        &self,
        submission: &mut Submission<'_>,
        uses: &[(&Arc<Allocation>, Access)],
        endpoints: &[EndpointArg<'_>],
        grid: Shape,
        attributes: &[RawAttribute],
    ) -> Result<()> {
        let layout = self.spec.layout();
        self.spec.check_alone().and(self.spec.check_outside_graph())?;
        let mut wait_set = self.spec.wait_set(endpoints.iter().copied())?;
        if layout.is_silent && layout.waits {
            submission.mark_earlier_work()?;
        }
        if layout.has_item {
            // A call that waits for it would keep its thread from ever making the job yield.
            wait_set.waits = true;
            wait_set.grids.iter_mut().for_each(|wave| wave.blocks = grid.count());
        }
        let uses = uses.iter().map(|&(memory, access)| (&memory.uses, access));
        submission.add_party_uses(&mut wait_set, uses, Demand::default())?;
        // SAFETY: the arguments are valid, and their uses have been added.
        let enqueue =
            |submission: &mut Submission<'_>| unsafe { self.enqueue(submission, grid, attributes) };
        if layout.is_announced {
            submission.enqueue_party(wait_set, enqueue)?;
            endpoints.iter().try_for_each(|endpoint| endpoint.note_use(submission))
        } else if layout.is_silent {
            submission.enqueue_silent_party(wait_set, enqueue)
        } else {
            self.stream.gpu().precheck_waits(&submission.timeline.status_page, &[], &wait_set)?;
            enqueue(submission)
        }
    }

    /// # Safety
    ///
    /// The submission's parameter holds valid arguments, whose uses have been added. The kernel
    /// takes no `Group` or `Condition`.
    #[inline]
    unsafe fn enqueue(
        &self,
        submission: &mut Submission<'_>,
        grid: Shape,
        attributes: &[RawAttribute],
    ) -> Result<()> {
        submission.unlock_replays();
        submission.note_printer(self.spec.function.prints);
        let (function, config) = self.spec.launch_on(submission.stream());
        let (context, config) =
            (self.stream.gpu().context(), LaunchConfig { grid, attributes, ..config });
        // SAFETY: planning checked the shape against the declaration, which vouches for the kernel,
        // and `drop` keeps the plan's own resources.
        unsafe { context.launch(function, &config, submission.parameter()) }
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        self.stream.keep_alive((Arc::clone(&self.spec), self.grid_state.take()));
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan")
            .field("kernel", &self.spec.name())
            .field("geometry", &self.spec.geometry)
            .field("stream", &self.stream)
            .finish()
    }
}

//! A checked launch, and how its arguments reach the driver.

#![allow(unsafe_code)]

use std::fmt;
use std::mem::offset_of;

use super::LaunchSpec;
use super::binding::Binding;
use super::planning::Siblings;
use crate::base::abi::{self, Flag};
use crate::base::shape::Shape;
use crate::base::sync::Arc;
use crate::driver::{RawAttribute, trace};
use crate::error::Result;
use crate::primitives::barrier::{GridState, Ready};
use crate::primitives::endpoint::EndpointArg;
use crate::primitives::parameter::Argument;
use crate::runtime::completion::Completion;
use crate::runtime::event::LaunchEvent;
use crate::runtime::memory::Allocation;
use crate::runtime::stream::{
    Access, Reporting, Setup, Stream, Submission, SyncPoint, Waits, Work, WorkKind,
};

/// A launch's attributes, and the events that they name.
type Attributes<'a> = (&'a [RawAttribute], &'a [&'a LaunchEvent]);

/// Proof that a kernel can run in one shape on one stream. [`Kernel::plan`](crate::Kernel::plan)
/// returns it inside the kernel's own type, which adds two methods that take its arguments:
///
/// - `launch` queues the kernel and returns its [`Completion`]. It makes one enqueueing driver
///   call. It makes no heap allocation unless it must follow another stream, takes an endpoint or a
///   `Volatile`, waits, or is a `Grid` beside a [waiter](crate#waiters). Unless the kernel takes
///   only values and spans, that holds for up to 512 bytes and 16 buffers.
/// - `call` returns a [`Call`](crate::Call), for a [`Group`](crate::Group) or a
///   [`Graph`](crate::Graph), or to add events to.
///
/// For a kernel that takes an `Item` or a `Request` there is only `launch`, which returns a
/// [`Job`](crate::Job) or a [`Service`](crate::Service).
///
/// Both fail with [`Error::WrongDevice`](crate::Error::WrongDevice) for another device's memory.
/// Launches from several threads are serialised. A plan may be dropped while they are queued.
///
/// ```
/// # use gpu_sync::Blocks;
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let bias = stream.upload(&[0.5, 1.5])?;
/// let mut x = stream.zeroed(2)?;
/// // `bias` is declared `#[bound]`, so it is given once.
/// let add_bias = kernels.add_bias.plan(&stream, Blocks::new(1).threads(32))?.bind(&bias)?;
/// add_bias.launch(&mut x)?;
/// add_bias.launch(&mut x)?;
/// assert_eq!(stream.download(&x)?, [1.0, 3.0]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[doc(alias("cuLaunchKernel", "cuLaunchKernelEx"))]
pub struct Plan {
    stream: Stream,
    spec: Arc<LaunchSpec>,
    /// What the kernel is told of its stream. Each launch sets its sequence number.
    header: abi::Launch,
    grid_state: Option<GridState>,
    pub(super) binding: Option<Binding>,
    pub(super) siblings: Siblings,
}

impl Plan {
    pub(super) fn new(stream: &Stream, spec: Arc<LaunchSpec>) -> Result<Self> {
        // A program that only plans and launches would otherwise never release its dropped plans.
        stream.gpu().collect()?;
        let (mut header, grid_state) = spec.header_on(stream, Ready::InStreamOrder)?;
        if spec.counts_started_blocks() {
            header.counters = header.state + offset_of!(abi::StatusState, blocks_started) as u64;
        }
        let siblings = Siblings::default();
        Ok(Self { stream: stream.clone(), spec, header, grid_state, binding: None, siblings })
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

    /// Why the kernel's own [spin loops](crate::SpinLoops) have no deadline in this plan. It is a clause,
    /// such as "its launch fits the device only without deadlines".
    pub fn why_unbounded(&self) -> Option<&str> {
        self.spec.why_unbounded()
    }

    /// If [deadlines for its spin loops](crate::Config::bound_waits) have lowered the kernel's
    /// occupancy, the blocks that one SM would hold without them.
    pub fn blocks_per_sm_without_deadlines(&self) -> Option<u32> {
        self.spec.geometry.blocks_per_sm_without_deadlines
    }

    /// The most such blocks that the device, or the stream's partition, holds.
    pub fn capacity(&self) -> u32 {
        self.spec.geometry.demand.capacity
    }

    /// Queues the kernel.
    ///
    /// # Safety
    ///
    /// `arguments` are the [bound argument](Self::bound_argument), and then the other declared
    /// ones in order. They meet the kernel's preconditions.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn launch_unchecked<'a, const N: usize>(
        &'a self,
        arguments: &[Argument<'a, '_>; N],
    ) -> Result<Completion> {
        let layout = self.spec.layout();
        if !(arguments.iter().all(Argument::is_plain) && layout.is_plain()) {
            // A copy, so that the plain path need not keep the arguments in memory.
            let arguments = *arguments;
            // SAFETY: the caller guarantees that these are the declared arguments, and valid.
            return unsafe { self.launch_as_call(&arguments) };
        }
        let pack = |parameter: &mut [u8]| {
            arguments[0].write(parameter);
            // Of a known length, so that the loop unrolls into plain stores.
            let offsets = &layout.offsets[..N - 1];
            for index in 1..N {
                arguments[index].write(&mut parameter[offsets[index - 1]..]);
            }
        };
        let memory = arguments.map(|argument| argument.memory);
        let uses = memory.iter().filter_map(|&memory| memory);
        // SAFETY: the caller guarantees that the arguments are valid, and `uses` lists all the memory
        // that they name.
        unsafe { self.launch_plain(pack, uses) }
    }

    /// Queues a kernel that takes only values and spans.
    ///
    /// # Safety
    ///
    /// As for [`submit`](Self::submit), with no endpoints.
    #[inline(always)]
    pub(crate) unsafe fn launch_plain<'a>(
        &self,
        pack: impl FnOnce(&mut [u8]),
        uses: impl Iterator<Item = (&'a Arc<Allocation>, Access)> + Clone,
    ) -> Result<Completion> {
        // SAFETY: the caller guarantees the arguments and their memory. A plain kernel needs nothing
        // more, and the rest is the plan's.
        unsafe {
            self.enqueue(pack, uses, Reporting::None, None, self.grid(), (self.attributes(), &[]))
        }
    }

    /// # Safety
    ///
    /// As for [`launch_unchecked`](Self::launch_unchecked).
    #[inline(never)]
    unsafe fn launch_as_call<'a>(&'a self, arguments: &[Argument<'a, '_>]) -> Result<Completion> {
        // SAFETY: the caller guarantees that these are the declared arguments, and valid.
        unsafe { self.call_unchecked(arguments) }.launch()
    }

    #[inline]
    pub(super) fn attributes(&self) -> &[RawAttribute] {
        &self.spec.geometry.attributes
    }

    /// Queues a kernel that may wait, or be waited for.
    ///
    /// # Safety
    ///
    /// `pack` writes valid arguments into the parameter. `uses` is all the memory that they name,
    /// and `endpoints` are their endpoints. The kernel can run as `grid`. `attributes` are the
    /// plan's, and those of their events.
    pub(super) unsafe fn submit<'a>(
        &self,
        pack: impl FnOnce(&mut [u8]),
        uses: impl Iterator<Item = (&'a Arc<Allocation>, Access)> + Clone,
        endpoints: &[EndpointArg],
        grid: Shape,
        attributes: Attributes<'_>,
    ) -> Result<Completion> {
        let layout = self.spec.layout();
        let reporting = layout.reporting;
        // A cooperative grid that does not fit beside a waiter would hold up its stream, and so
        // whatever was to release that waiter.
        let needs_admission = layout.has(Flag::NeedsAdmission)
            || (reporting != Reporting::None && self.stream.gpu().admission().may_have_waiter());
        let mut waits = needs_admission.then(|| self.waits(endpoints, grid)).transpose()?;
        // SAFETY: the caller guarantees the arguments, their memory, the grid and the attributes.
        unsafe { self.enqueue(pack, uses, reporting, waits.as_mut(), grid, attributes) }
    }

    /// Describes the launch to [`Stream::accept`], and makes its driver call.
    ///
    /// # Safety
    ///
    /// As for [`submit`](Self::submit). `reporting` and `waits` are the kernel's.
    #[inline(always)] // Into each kernel's `launch`, where the loops over arguments unroll.
    unsafe fn enqueue<'a>(
        &self,
        pack: impl FnOnce(&mut [u8]),
        uses: impl Iterator<Item = (&'a Arc<Allocation>, Access)> + Clone,
        reporting: Reporting,
        waits: Option<&mut Waits>,
        grid: Shape,
        (attributes, events): Attributes<'_>,
    ) -> Result<Completion> {
        let gpu = self.stream.gpu();
        let layout = self.spec.layout();
        uses.clone().try_for_each(|(memory, _)| gpu.check_owns("memory", memory.gpu))?;
        let setup = Setup {
            reporting,
            checks_for_failure: reporting == Reporting::Kernel,
            prints: self.spec.function.prints,
            urgency: self.spec.urgency.as_ref(),
        };
        let start_limit = (reporting == Reporting::Kernel).then(|| self.spec.start_limit());
        let uses = uses.map(|(memory, access)| (&memory.uses, access));
        let work = Work { setup, waits, start_limit, ..Work::new(WorkKind::Launch, uses) };
        let mut submission = self.stream.accept(work)?;
        pack(submission.parameter());
        let header = abi::Launch { sequence: submission.sequence, ..self.header };
        layout.write_header(&header, submission.parameter());
        let point = if submission.is_held() {
            // SAFETY: as for the launch below.
            unsafe { self.launch_later(submission, grid, attributes, events) }?
        } else {
            submission.enqueue_now(
                #[inline(always)]
                // SAFETY: the caller guarantees valid arguments and attributes. The arguments' memory
                // is kept until this work has ended, and `drop` keeps the plan's own resources.
                |submission| unsafe { self.spec.launch(submission, grid, attributes) },
            )?
        };
        let name = self.spec.name();
        trace::kernel_launched(name, grid, self.threads(), point.epoch.timeline.id());
        Ok(Completion::of_launch(point, name, reporting))
    }

    /// Keeps a copy of the submission's parameter, and launches it once the work may go.
    ///
    /// # Safety
    ///
    /// As for [`LaunchSpec::launch`]. The attributes name no events but `events`.
    #[cold]
    unsafe fn launch_later(
        &self,
        mut submission: Submission<'_>,
        grid: Shape,
        attributes: &[RawAttribute],
        events: &[&LaunchEvent],
    ) -> Result<SyncPoint> {
        let spec = Arc::clone(&self.spec);
        let parameter = submission.parameter()[..spec.layout().bytes].to_vec();
        let attributes = attributes.to_vec();
        let events = Vec::from_iter(events.iter().map(|event| event.handles()));
        submission.enqueue(move |submission| {
            let _until_submitted = events;
            submission.parameter()[..parameter.len()].copy_from_slice(&parameter);
            // SAFETY: the parameter is as the caller left it, and the events are still alive.
            unsafe { spec.launch(submission, grid, &attributes) }
        })
    }

    fn waits(&self, endpoints: &[EndpointArg], grid: Shape) -> Result<Waits> {
        self.spec.check_standalone()?;
        let mut waits = self.spec.waits(endpoints)?;
        if self.spec.layout().has(Flag::Item) {
            // A job counts as a waiter. A synchronising call would wait for it, and so keep the
            // calling thread from ever making the job yield.
            waits.set.waits = true;
            waits.set.grids.iter_mut().for_each(|demand| demand.blocks = grid.count());
        }
        Ok(waits)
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

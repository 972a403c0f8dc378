//! What planning has worked out about a launch, whichever stream or group it goes to.

#![allow(unsafe_code)]

use std::time::Duration;

use bytemuck::Zeroable;

use super::SyncDomain;
use super::config::Settings;
use super::geometry::Geometry;
use super::persistent_config::PersistentConfig;
use crate::base::abi::{self, Flag};
use crate::base::shape::Shape;
use crate::base::sync::Arc;
use crate::driver::{LaunchConfig, RawAttribute, RawFunction, RawStream, trace};
use crate::error::{Caller, Error, Result};
use crate::kernel::module::{Function, Layout};
use crate::occupancy::GridDemand;
use crate::primitives::barrier::{GridState, Ready};
use crate::primitives::endpoint::EndpointArg;
use crate::runtime::admission::{ForeignWaiter, StartLimit, Urgency, WaitSet};
use crate::runtime::deadline::Deadline;
use crate::runtime::device::LaunchReservation;
use crate::runtime::kernel_name::KernelName;
use crate::runtime::stream::{Stream, Submission, Waits};

#[derive(Debug)]
pub(crate) struct LaunchSpec {
    pub(crate) function: Arc<Function>,
    pub(super) geometry: Geometry,
    pub(super) settings: Settings,
    pub(super) planned_by: Caller,
    /// Set if jobs of a lower priority are to make room for it.
    pub(super) urgency: Option<Arc<Urgency>>,
    pub(super) _reservation: Option<LaunchReservation>,
}

impl LaunchSpec {
    #[inline]
    pub(crate) fn name(&self) -> &'static str {
        self.function.name.name
    }

    #[inline]
    pub(crate) fn layout(&self) -> &Layout {
        &self.function.layout
    }

    pub(crate) fn counter_origin(&self) -> u64 {
        self.settings.counter_origin
    }

    pub(crate) fn persistent_config(&self) -> &PersistentConfig {
        &self.settings.persistent_config
    }

    pub(crate) fn deadline(&self) -> Deadline {
        self.settings.deadline
    }

    /// Whether one of its blocks can stall while others have not started. It then counts those
    /// that have, for the report.
    pub(crate) fn counts_started_blocks(&self) -> bool {
        let layout = self.layout();
        let may_start_in_part = !layout.has(Flag::Grid) && self.geometry.grid.count() > 1;
        layout.has(Flag::Waits) && !layout.is_foreign && may_start_in_part
    }

    /// Makes the header of the kernel's parameter bytes, as a replay sends it, and the barrier
    /// state that it names. The caller keeps that state until its launches on `stream` have ended.
    pub(crate) fn header_on(
        &self,
        stream: &Stream,
        ready: Ready,
    ) -> Result<(abi::Launch, Option<GridState>)> {
        let blocks = self.geometry.grid.count();
        let new_state = || GridState::new(stream, blocks, self.settings.counter_origin, ready);
        let grid_state = self.layout().has(Flag::Grid).then(new_state).transpose()?;
        let header = abi::Launch {
            counters: grid_state.as_ref().map_or(0, GridState::address),
            capacity: self.geometry.demand.capacity,
            ..replayed_header(stream, self.function.name, self.settings.deadline)
        };
        Ok((header, grid_state))
    }

    #[inline]
    pub(crate) fn launch_on<'a>(
        &'a self,
        stream: &'a RawStream,
    ) -> (&'a RawFunction, LaunchConfig<'a>) {
        let Geometry { grid, threads, dynamic_shared_memory, ref attributes, .. } = self.geometry;
        let config = LaunchConfig { grid, threads, dynamic_shared_memory, attributes, stream };
        (&self.function.raw, config)
    }

    /// Launches it with the submission's parameter.
    ///
    /// # Safety
    ///
    /// The parameter holds valid arguments, whose memory lasts until the launch has ended. The
    /// kernel can run as `grid`, and the attributes are valid.
    #[inline(always)]
    pub(super) unsafe fn launch(
        &self,
        submission: &mut Submission<'_>,
        grid: Shape,
        attributes: &[RawAttribute],
    ) -> Result<()> {
        let (function, config) = self.launch_on(submission.stream());
        let config = LaunchConfig { grid, attributes, ..config };
        // SAFETY: planning checked the shape against the kernel's declaration, and the caller
        // guarantees the rest.
        unsafe {
            submission.timeline.gpu.context().launch(function, &config, submission.parameter())
        }
    }

    #[inline]
    pub(crate) fn start_limit(&self) -> StartLimit {
        let Self { planned_by, .. } = *self;
        StartLimit { kernel: self.name(), planned_by, deadline: self.settings.deadline }
    }

    /// Its priority level, and its grid.
    pub(crate) fn demand(&self) -> (u32, &GridDemand) {
        (self.geometry.priority_level, &self.geometry.demand)
    }

    /// Fails if it can run only in a group or only in a graph.
    pub(crate) fn check_standalone(&self) -> Result<()> {
        self.check_outside_group().and(self.check_outside_graph())
    }

    /// Fails if it can run only in a group.
    pub(crate) fn check_outside_group(&self) -> Result<()> {
        let reason = "it takes a `Group`, so it can be launched only in one";
        self.refuse_if(self.layout().has(Flag::Group), reason)
    }

    /// Fails if it can run only in a graph.
    pub(crate) fn check_outside_graph(&self) -> Result<()> {
        let reason = "it takes a `Condition`, so it can run only in a graph";
        self.refuse_if(self.layout().has(Flag::Condition), reason)
    }

    fn refuse_if(&self, is_wrong: bool, reason: &str) -> Result<()> {
        if is_wrong { self.refuse(reason) } else { Ok(()) }
    }

    /// Returns the error for a use that the plan's kernel does not allow.
    pub(crate) fn refuse<T>(&self, reason: &str) -> Result<T> {
        Err(trace::refused(Error::InvalidPlan { kernel: self.name(), reason: reason.into() }))
    }

    /// What a launch with these endpoints waits for, and what waits for it.
    pub(crate) fn waits<'a>(
        &self,
        endpoints: impl IntoIterator<Item = &'a EndpointArg>,
    ) -> Result<Waits> {
        let waits = self.layout().has(Flag::Waits);
        let is_foreign = self.layout().is_foreign;
        let planned_by = self.planned_by;
        let name = self.name();
        let deadline = self.settings.deadline;
        let foreign_waiter = (waits && is_foreign).then(|| self.foreign_waiter());
        let mut combined = Waits::from(WaitSet {
            name,
            caller: planned_by,
            waits,
            // There is no telling what a foreign kernel waits for.
            polls_host: waits && is_foreign,
            deadline: deadline.duration().filter(|_| waits && !is_foreign),
            foreign_waiter,
            grids: [self.geometry.demand.clone()].into(),
            ..WaitSet::default()
        });
        let mut has_device_scope = self.layout().has(Flag::Group);
        for endpoint in endpoints {
            has_device_scope |= !endpoint.is_system_scope;
            endpoint.add_to(&mut combined);
        }
        self.refuse_if(
            has_device_scope && self.settings.sync_domain != SyncDomain::Default,
            "a group's barrier, and signals, channels and work queues in device memory, do not order \
             memory across sync domains. Use the default domain, or `host_signals`",
        )?;
        Ok(combined)
    }

    pub(super) fn why_unbounded(&self) -> Option<&'static str> {
        let is_passed_over = self.function.bounded.is_some();
        self.function.name.spin_loops.why_unbounded().or(is_passed_over.then_some(
            match self.settings.bounds_waits {
                Some(false) => "its plan has `bound_waits(false)`",
                _ => "its launch fits the device only without deadlines",
            },
        ))
    }

    /// The host times even a kernel whose spin loops have deadlines, since one may have been missed.
    /// It then waits longer, so that the kernel's own report comes first.
    fn foreign_waiter(&self) -> ForeignWaiter {
        let is_bounded = self.layout().is_bounded;
        let with_grace =
            |deadline: Duration| deadline.saturating_mul(2).saturating_add(Duration::from_secs(1));
        let deadline = match self.settings.deadline.duration() {
            Some(deadline) if is_bounded => with_grace(deadline).into(),
            _ => self.settings.deadline,
        };
        let why_no_line = self.why_unbounded().unwrap_or(match is_bounded {
            true => "none of the spin loops that were found in it has stalled",
            false => "no spin loop was found in it, or its build has `bound_waits(false)`",
        });
        ForeignWaiter { kernel: self.name(), planned_by: self.planned_by, deadline, why_no_line }
    }
}

/// The header of a kernel that reports to `stream`, and has no sequence number or state of its own.
pub(crate) fn replayed_header(
    stream: &Stream,
    kernel: KernelName,
    deadline: Deadline,
) -> abi::Launch {
    let scale = stream.gpu().deadline_scale();
    abi::Launch {
        state: stream.timeline().status_state(),
        record: stream.timeline().status_page.address(),
        sequence: abi::REPLAYED,
        deadline_ns: scale.nanoseconds(deadline),
        deadline_scale: scale.factor(),
        kernel: kernel.id,
        ..Zeroable::zeroed()
    }
}

/// The waits of kernels that start together, each given with its endpoints.
pub(crate) fn waits_of<'a>(
    kernels: impl Iterator<Item = (&'a LaunchSpec, &'a [EndpointArg])>,
) -> Result<Waits> {
    let mut combined = Waits::default();
    let mut work_queues = Vec::new();
    for (spec, endpoints) in kernels {
        let own = endpoints.iter().filter_map(|endpoint| endpoint.work_queue);
        spec.refuse_if(
            own.clone().any(|queue| work_queues.contains(&queue)),
            "another member of its group takes the same work queue, and could push to it after \
             this one has drained it. Give each its own, or use a channel",
        )?;
        work_queues.extend(own);
        combined.absorb(spec.waits(endpoints)?);
    }
    Ok(combined)
}

//! Keeping a service's kernel on the device for as long as someone waits for it.
//!
//! The kernel leaves with no handshake. A request that it did not take stays in the ring, and the
//! ticket of the next one stays in device memory. So whoever waits for an answer need only launch
//! the kernel again on finding it gone, and nothing is lost or repeated.

#![allow(unsafe_code)]

use bytemuck::Pod;

use super::ring::Ring;
use crate::base::abi::RawService;
use crate::base::shape::Shape;
use crate::base::sync::{Arc, AtomicBool, OnceLock, Ordering};
use crate::error::{Error, Result, Unmet};
use crate::launch::{LaunchStream, PersistentLaunch, Plan, Relaunch};
use crate::primitives::parameter::Argument;
use crate::runtime::host_wait::Readiness;
use crate::runtime::threads::PollThread;

#[derive(Debug)]
pub(super) struct ServiceInner<In, Out> {
    pub(super) call: PersistentLaunch,
    pub(super) ring: Ring<In, Out>,
    raw: RawService,
    grid: Shape,
    /// The work that the service follows has been seen to succeed.
    has_sound_input: AtomicBool,
    launcher: &'static PollThread,
    /// The launcher has been asked to launch it.
    is_sent_for: AtomicBool,
}

impl<In: Pod + Send + Sync, Out: Pod + Send + Sync> ServiceInner<In, Out> {
    /// # Safety
    ///
    /// The kernel takes a `Request<In, Out>`. `arguments` are the declared ones, in order, and meet
    /// its preconditions.
    pub(super) unsafe fn new<'a>(plan: &'a Plan, arguments: &[Argument<'a, '_>]) -> Result<Self> {
        let (launcher, lane) = (PollThread::for_launches()?, LaunchStream::new(plan)?);
        let ring = Ring::new(lane.stream())?;
        let stay = plan.spec().persistent_config();
        let [idle_ns, residency_ns] = [stay.idle_time, stay.longest_residency]
            .map(|it| it.as_nanos().try_into().unwrap_or(u64::MAX));
        Ok(Self {
            // SAFETY: the caller vouches for the arguments, and the lane is the plan's.
            call: unsafe { PersistentLaunch::new(plan.call_unchecked(arguments), vec![lane]) }?,
            raw: ring.raw(idle_ns, residency_ns),
            ring,
            grid: plan.grid(),
            has_sound_input: AtomicBool::new(false),
            launcher,
            is_sent_for: AtomicBool::new(false),
        })
    }

    /// Launches the kernel, unless it is there, is quiesced or has failed.
    pub(super) fn launch(&self) -> Result<()> {
        let lane = &self.call.streams()[0];
        let control = bytemuck::bytes_of(&self.raw);
        let relaunch = Relaunch { grid: self.grid, control, memory: &[&self.ring.memory] };
        let is_wanted =
            || Ok(!self.is_quiesced() && lane.is_idle() && self.call.poll_streams().1.is_none());
        // SAFETY: the ring was laid out for these types, and the grid is the plan's.
        unsafe { self.call.launch(lane, &relaunch, is_wanted) }
    }

    pub(super) fn bring_back(&self) -> Result<()> {
        self.launch().or_else(|error| self.conclude(Err(error)))
    }

    /// The same on another thread, since a launch can block behind another library's call.
    pub(super) fn send_for(self: &Arc<Self>) {
        if !self.is_sent_for.swap(true, Ordering::Relaxed) {
            let inner = Arc::clone(self);
            self.launcher.add(move || {
                // Whoever waits finds a failure in the outcome.
                let _ = inner.bring_back();
                inner.is_sent_for.store(false, Ordering::Relaxed);
                true
            });
        }
    }

    #[inline]
    pub(super) fn poll(
        &self,
        answer: &OnceLock<Out>,
        if_away: impl FnOnce() -> Result<()>,
    ) -> Result<Readiness<Out>> {
        // Learnt first, so that every answer from before a failure or a departure is seen below.
        let outcome = self.call.outcome().cloned().or_else(|| self.call.poll_streams().1.map(Err));
        let is_off_device = self.call.is_off_device();
        self.ring.pump();
        if let Some(&answer) = answer.get() {
            return self.check_input().map(|()| Readiness::Ready(answer));
        }
        if let Some(outcome) = outcome {
            return self.conclude(outcome).and(Err(Error::Cancelled));
        }
        if !self.has_sound_input.load(Ordering::Relaxed) && self.call.has_started() {
            self.check_input()?;
        }
        let is_quiesced = self.is_quiesced();
        if is_off_device && !is_quiesced {
            if_away()?;
        }
        Ok(Readiness::Unmet(Unmet::Answer { kernel: self.call.spec().name(), is_quiesced }))
    }

    /// The kernel does not know that the work before it failed, and answers or loops all the same.
    fn check_input(&self) -> Result<()> {
        if !self.has_sound_input.load(Ordering::Relaxed) {
            self.call.inherited().or_else(|error| self.conclude(Err(error)))?;
            self.has_sound_input.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    fn is_quiesced(&self) -> bool {
        self.ring.recall().load(Ordering::SeqCst) != 0
    }

    pub(super) fn conclude(&self, outcome: Result<()>) -> Result<()> {
        if self.call.outcome().is_none() {
            self.ring.recall().fetch_add(1, Ordering::SeqCst);
        }
        self.call.conclude(outcome)
    }
}

//! Keeping a service's kernel on the device for as long as someone waits for it.
//!
//! The kernel exits with no handshake. A request that it did not take stays in the ring, and the
//! ticket of the next one stays in device memory. So a thread that waits for an answer, and finds
//! the kernel gone, need only launch it again. Nothing is lost or repeated.

#![allow(unsafe_code)]

use std::time::Duration;

use super::Quiesced;
use super::ring::{Message, Ring};
use crate::base::abi::RawService;
use crate::base::shape::Shape;
use crate::base::sync::{Arc, AtomicBool, OnceLock, Ordering};
use crate::driver::fork;
use crate::error::{Error, Result, Unmet};
use crate::launch::{LaunchStream, PersistentLaunch, Plan, Relaunch};
use crate::primitives::parameter::Argument;
use crate::runtime::deadline::Deadline;
use crate::runtime::host_wait::{self, Pending, Readiness};
use crate::runtime::threads::PollThread;

pub(crate) struct ServiceInner<In, Out> {
    pub(crate) persistent: PersistentLaunch,
    ring: Ring<In, Out>,
    raw: RawService,
    grid: Shape,
    /// The work ahead of the service has been seen to succeed.
    has_input_succeeded: AtomicBool,
    launch_thread: &'static PollThread,
    /// The launch thread has been asked to launch the kernel.
    is_relaunch_queued: AtomicBool,
}

impl<In: Message, Out: Message> ServiceInner<In, Out> {
    /// # Safety
    ///
    /// The kernel takes a `Request` whose message and answer have those `sizes`. `arguments` are the
    /// declared ones, in order, and meet its preconditions.
    pub(crate) unsafe fn new<'a>(
        plan: &'a Plan,
        arguments: &[Argument<'a, '_>],
        sizes: [usize; 2],
    ) -> Result<Self> {
        let launch_thread = PollThread::for_launches()?;
        let private = LaunchStream::new(plan)?;
        let ring = Ring::new(private.stream(), sizes)?;
        let config = plan.spec().persistent_config();
        let nanoseconds = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        Ok(Self {
            // SAFETY: the caller guarantees that the arguments are valid, and the stream was made
            // from this plan.
            persistent: unsafe {
                PersistentLaunch::new(plan.call_unchecked(arguments), vec![private])
            }?,
            raw: ring.raw(nanoseconds(config.idle_time), nanoseconds(config.longest_residency)),
            ring,
            grid: plan.grid(),
            has_input_succeeded: AtomicBool::new(false),
            launch_thread,
            is_relaunch_queued: AtomicBool::new(false),
        })
    }

    /// Launches the kernel, unless it is on the device, is quiesced or has failed.
    pub(crate) fn launch(&self) -> Result<()> {
        let stream = &self.persistent.streams()[0];
        let control = bytemuck::bytes_of(&self.raw);
        let relaunch = Relaunch { grid: self.grid, control, memory: &[&self.ring.memory] };
        let is_wanted = || {
            Ok(!self.is_quiesced()
                && stream.is_idle()
                && self.persistent.poll_streams().1.is_none())
        };
        // SAFETY: the ring was laid out for these types, and the grid is the plan's.
        unsafe { self.persistent.launch(stream, &relaunch, is_wanted) }
    }

    /// Launches on the launch thread. A launch can block behind another library's call, and a
    /// request must keep its deadline even then.
    fn relaunch(self: &Arc<Self>) {
        if !self.is_relaunch_queued.swap(true, Ordering::Relaxed) {
            let inner = Arc::clone(self);
            self.launch_thread.add(move || {
                // Whoever waits finds a failure in the outcome.
                let _ = inner.launch().or_else(|error| inner.finish(Err(error)));
                inner.is_relaunch_queued.store(false, Ordering::Relaxed);
                true
            });
        }
    }

    /// One poll of a wait for `answer`. It has the kernel launched if that is off the device.
    #[inline]
    fn poll(self: &Arc<Self>, answer: &OnceLock<Out>) -> Result<Readiness<Out>> {
        // Read before the ring, so that every answer from before a failure or an exit is seen
        // below.
        let outcome = self
            .persistent
            .outcome()
            .cloned()
            .or_else(|| self.persistent.poll_streams().1.map(Err));
        let is_off_device = self.persistent.is_off_device();
        self.ring.poll();
        if let Some(answer) = answer.get() {
            return self.check_input().map(|()| Readiness::Ready(answer.clone()));
        }
        if let Some(outcome) = outcome {
            return self.finish(outcome).and(Err(Error::Cancelled));
        }
        if !self.has_input_succeeded.load(Ordering::Relaxed) && self.persistent.has_started() {
            self.check_input()?;
        }
        let is_quiesced = self.is_quiesced();
        if is_off_device && !is_quiesced {
            self.relaunch();
        }
        Ok(Readiness::Unmet(Unmet::Answer { kernel: self.persistent.spec().name(), is_quiesced }))
    }

    /// Fails the service if the work ahead of it has failed. The kernel cannot see that failure,
    /// and would answer or loop regardless.
    fn check_input(&self) -> Result<()> {
        if !self.has_input_succeeded.load(Ordering::Relaxed) {
            self.persistent.input_outcome().or_else(|error| self.finish(Err(error)))?;
            self.has_input_succeeded.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    fn is_quiesced(&self) -> bool {
        self.ring.exit_request().load(Ordering::SeqCst) != 0
    }

    #[track_caller]
    pub(crate) fn request(self: &Arc<Self>, request: &In, deadline: Deadline) -> Result<Out> {
        fork::check()?;
        let answer = self.ring.submit(request);
        host_wait::wait(self.persistent.gpu(), deadline, || self.poll(&answer))
    }

    #[track_caller]
    pub(crate) fn request_async(
        self: &Arc<Self>,
        request: &In,
        deadline: Deadline,
    ) -> Pending<Out> {
        if let Err(forked) = fork::check() {
            return Pending::new(self.persistent.gpu(), deadline, move || Err(forked.clone()));
        }
        let inner = Arc::clone(self);
        let answer = self.ring.submit(request);
        let poll = move || inner.poll(&answer);
        // This launches the kernel if it is off the device. The next poll finds any result again.
        let _ = poll();
        Pending::new(self.persistent.gpu(), deadline, poll)
    }

    #[track_caller]
    pub(crate) fn quiesce(&self, deadline: Deadline) -> Result<Quiesced<'_>> {
        let persistent = &self.persistent;
        let exit_request = self.ring.exit_request();
        // Either a launch that is under way sees this, or `is_off_device` sees that launch.
        exit_request.fetch_add(1, Ordering::SeqCst);
        let quiesced = Quiesced(exit_request);
        host_wait::wait(persistent.gpu(), deadline, || match persistent.is_off_device() {
            true => Ok(Readiness::Ready(())),
            false => Ok(Readiness::Unmet(Unmet::End {
                kernel: persistent.spec().name(),
                why_no_line: None,
            })),
        })?;
        Ok(quiesced)
    }

    pub(crate) fn status(&self) -> Result<()> {
        fork::check()?;
        match self.persistent.outcome() {
            Some(outcome) => outcome.clone().and(Err(Error::Cancelled)),
            None => {
                self.persistent.poll_streams().1.map_or(Ok(()), |error| self.finish(Err(error)))
            }
        }
    }

    /// Ends the service. That is a failure if a request is unanswered.
    pub(crate) fn stop(&self) {
        if fork::is_child() {
            return;
        }
        let is_cut_short = self.ring.has_unanswered();
        let _ = self.finish(if is_cut_short { Err(Error::Cancelled) } else { Ok(()) });
    }

    fn finish(&self, outcome: Result<()>) -> Result<()> {
        if self.persistent.outcome().is_none() {
            self.ring.exit_request().fetch_add(1, Ordering::SeqCst);
        }
        self.persistent.finish(outcome)
    }
}

//! One run of a host step: from when its stream reaches it until the stream is released.

#![allow(unsafe_code)]

use std::fmt;
use std::time::{Duration, Instant};

use super::data::sealed::Staged;
use crate::base::sync::{Arc, AtomicBool, Mutex, Ordering, rank};
use crate::driver::fork;
use crate::error::{Caller, Result, Unmet, unwind};
use crate::runtime::deadline::Deadline;
use crate::runtime::host_wait::{Readiness, TimeoutClock};
use crate::runtime::stream::SyncPoint;
use crate::runtime::threads::Workers;

/// How often the release task checks for a failure. That takes locks, for which a short step should
/// not have to compete.
const POLL_INTERVAL: Duration = Duration::from_micros(20);

type Work = Box<dyn FnMut(&StepRun) + Send>;
type Release = Box<dyn FnOnce() + Send>;

/// A closure with its buffers.
pub(crate) struct Step {
    /// Locked while the closure runs, which may be after its stream has been released. A worker
    /// thread that holds the last reference to the step takes it, and drops it there.
    work: Mutex<rank::HostStep, Option<Work>>,
    deadline: Deadline,
    pub(crate) caller: Caller,
    workers: Workers,
}

struct StepRun {
    point: SyncPoint,
    /// Releases the stream, and is taken to do so. The step may touch its buffers only while this
    /// is `Some` and locked.
    release: Mutex<rank::HostStepRelease, Option<Release>>,
    is_over: AtomicBool,
}

/// The release task's handle to a run.
pub(crate) struct StepMonitor {
    run: Arc<StepRun>,
    clock: TimeoutClock,
    polled_at: Option<Instant>,
}

impl Step {
    #[track_caller]
    pub(crate) fn new<S: Staged>(
        mut data: S,
        deadline: Deadline,
        mut closure: impl FnMut(S::View<'_>) + Send + 'static,
    ) -> Result<Arc<Self>> {
        let work = move |run: &StepRun| {
            // SAFETY: `release` is `Some` and locked, so the stream is waiting at this step. The
            // step is among its buffers' uses, so no other work writes them.
            if run.release.lock().as_ref().map(|_| unsafe { data.load() }).is_none() {
                return;
            }
            let outcome = unwind::catch("a host step", || rank::unchecked(|| closure(data.view())));
            // SAFETY: `end` calls this under the lock, and before it releases the stream. So the
            // stream is still waiting at this step, and no other work uses the buffers.
            run.end(&mut run.release.lock(), || outcome.map(|()| unsafe { data.store() }));
        };
        let work = Mutex::new(Some(Box::new(work) as Work));
        Ok(Arc::new(Self { work, deadline, caller: Caller::get(), workers: Workers::get()? }))
    }

    /// Starts a run, once the stream has reached the step. If the stream has failed, the closure is
    /// not called.
    pub(crate) fn begin(
        self: Arc<Self>,
        point: SyncPoint,
        release: impl FnOnce() + Send + 'static,
    ) -> StepMonitor {
        let gpu = point.epoch.timeline.gpu;
        let Self { deadline, caller, workers, .. } = *self;
        let has_failed = point.epoch.outcome_so_far(point.sequence).is_err();
        let release = Mutex::new(Some(Box::new(release) as Release));
        let run = Arc::new(StepRun { point, release, is_over: AtomicBool::new(false) });
        if !has_failed {
            let run = Arc::clone(&run);
            workers.run(move || self.run_closure(&run));
        }
        let clock =
            TimeoutClock::for_stream(gpu, &run.point.timeline().status_page, deadline, caller);
        StepMonitor { run, clock, polled_at: (!has_failed).then(Instant::now) }
    }

    fn run_closure(self: Arc<Self>, run: &StepRun) {
        self.work.lock().iter_mut().for_each(|work| work(run));
        drop(Arc::into_inner(self).and_then(|mut step| step.work.get_mut().take()));
    }
}

impl StepRun {
    /// Releases the stream with the outcome of `finish`, unless it has been released already.
    fn end(&self, release: &mut Option<Release>, finish: impl FnOnce() -> Result<()>) {
        let Some(release) = release.take() else { return };
        let SyncPoint { ref epoch, sequence } = self.point;
        if let Err(error) = epoch.known_outcome(sequence).and_then(|()| finish()) {
            epoch.fail(sequence, error);
            epoch.timeline.status_page.set_host_failed();
        }
        release();
        // The next replay's release task must see all that `release` did.
        self.is_over.store(true, Ordering::Release);
    }
}

impl StepMonitor {
    /// Whether the stream has been released. This releases it if the deadline has passed, or if it
    /// has failed or been cancelled.
    pub(crate) fn is_over(&mut self) -> bool {
        if self.run.is_over.load(Ordering::Acquire) {
            return true;
        }
        if self.polled_at.is_some_and(|polled_at| polled_at.elapsed() < POLL_INTERVAL) {
            return false;
        }
        self.polled_at = Some(Instant::now());
        let SyncPoint { ref epoch, sequence } = self.run.point;
        // The release thread must never block, not even while a worker copies the buffers.
        let Some(mut release) = self.run.release.try_lock() else { return false };
        let poll =
            || epoch.known_outcome(sequence).map(|()| Readiness::<()>::Unmet(Unmet::HostStep));
        if release.is_some()
            && let Err(error) = self.clock.poll(poll)
        {
            self.run.end(&mut release, || Err(error));
        }
        release.is_none()
    }
}

/// The closure's `Drop` is user code too, so it runs on a worker thread.
impl Drop for Step {
    fn drop(&mut self) {
        if fork::is_child() {
            return;
        }
        if let Some(work) = self.work.get_mut().take() {
            self.workers.run(|| drop(work));
        }
    }
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Step").field("deadline", &self.deadline).finish_non_exhaustive()
    }
}

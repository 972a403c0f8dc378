//! Admission control: keeps the library from stalling its own waiters.
//!
//! There are two ways to stall one. Some driver calls, such as loading a module, *synchronise*:
//! they wait for running kernels, and block every launch meanwhile, so the kernel that would
//! release a waiter cannot start. And queued work can take the last hardware queue, or the SMs,
//! that such a kernel needs. [`Admission`] refuses both.

mod demand;
mod heartbeat;
mod live_waiter;
mod wait_graph;
mod wait_set;

use std::time::Duration;
use std::{env, mem};

pub(crate) use self::demand::{Demand, Direction, Queues};
pub(crate) use self::heartbeat::heartbeat_thread;
pub use self::live_waiter::LiveWaiter;
use self::wait_graph::WaitGraph;
pub(crate) use self::wait_graph::{MAX_WAITING_GRIDS, QueryStream, StreamPosition};
pub(crate) use self::wait_set::{ForeignWaiter, WaitKey, WaitSet};
use crate::base::backoff;
use crate::base::sync::{Arc, AtomicBool, Mutex, Ordering, Weak, rank};
use crate::driver::{Context, RawStream, fork, trace};
use crate::error::{Error, Hazard, Result};
use crate::occupancy::Limits;
use crate::runtime::deadline::DeadlineScale;
use crate::runtime::status_page::StatusPage;

/// How long work waits for a hazard to pass before it is refused. Waiters that are merely busy end
/// meanwhile, so a loop of launches is slowed down and not refused.
const HAZARD_TIMEOUT: Duration = Duration::from_millis(250);

/// One device's admission control. A caller that gives a [`StreamPosition`] holds that stream's
/// lock.
#[derive(Debug)]
pub(crate) struct Admission {
    context: &'static Context,
    /// A stream that never waits, whose query shows whether the context is alive.
    utility_stream: &'static RawStream,
    limits: Limits,
    deadline_scale: DeadlineScale,
    /// Held for the whole of a synchronising call, and briefly to add a waiter.
    sync_call_lock: Mutex<rank::SyncCall, ()>,
    /// Held to add a waiter, and to queue work that must not land behind one.
    enqueue_lock: Mutex<rank::Enqueue, ()>,
    wait_graph: Mutex<rank::WaitGraph, WaitGraph>,
    /// Whether a waiter was live when the wait graph was last used.
    had_waiter: AtomicBool,
    /// The value of `CUDA_LAUNCH_BLOCKING`, if that makes every launch wait for its kernel.
    blocking_launches: Option<String>,
}

/// Work that is in the wait graph, and is yet to be queued. Dropping this takes it out again.
pub(crate) struct Admitted<'a> {
    admission: &'a Admission,
    position: StreamPosition<'a>,
}

impl Admitted<'_> {
    /// Leaves the work in the wait graph until it ends.
    pub(crate) fn confirm(self) {
        mem::forget(self);
    }
}

impl Drop for Admitted<'_> {
    fn drop(&mut self) {
        self.admission.wait_graph.lock().remove(self.position);
    }
}

impl Admission {
    pub(crate) fn new(
        context: &'static Context,
        utility_stream: &'static RawStream,
        limits: &Limits,
        deadline_scale: DeadlineScale,
    ) -> Self {
        let is_on = |value: &String| value.trim().parse::<u32>().is_ok_and(|number| number > 0);
        Self {
            context,
            utility_stream,
            limits: limits.clone(),
            deadline_scale,
            sync_call_lock: Mutex::default(),
            enqueue_lock: Mutex::default(),
            wait_graph: Mutex::new(WaitGraph::new(limits.hardware_queues, limits.copy_queues)),
            had_waiter: AtomicBool::new(false),
            blocking_launches: env::var("CUDA_LAUNCH_BLOCKING").ok().filter(is_on),
        }
    }

    /// The name of some live waiter.
    pub(crate) fn live_waiter(&self) -> Option<&'static str> {
        self.with_wait_graph(|graph| graph.any_waiter())
    }

    pub(crate) fn list_waiters(&self) -> Vec<LiveWaiter> {
        self.with_wait_graph(|graph| graph.list_waiters())
    }

    /// A hint that takes no lock. It stays true for a while after the last waiter has ended.
    #[inline]
    pub(crate) fn may_have_waiter(&self) -> bool {
        self.had_waiter.load(Ordering::Relaxed)
    }

    /// The wait set of a running foreign waiter that the work at `position` is, or follows.
    pub(crate) fn foreign_waiter_through(
        &self,
        position: StreamPosition<'_>,
    ) -> Result<Option<Arc<WaitSet>>> {
        let running = self.with_wait_graph(|graph| graph.running_foreign_waiter(position).cloned());
        let Some(work) = running else { return Ok(None) };
        Ok((!work.query_end()?).then_some(work.wait_set))
    }

    /// Makes a synchronising driver call, or refuses it if a waiter is live. `name` is what the
    /// refusal calls it.
    pub(crate) fn sync_call<T>(
        &self,
        name: &'static str,
        call: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.try_sync_call(call)?
            .map_err(|waiter| trace::refused(Error::WaiterLive { call: name, waiter }))
    }

    /// Makes a synchronising call that can be left out. If it is, this gives a live waiter's name.
    pub(crate) fn try_sync_call<T>(
        &self,
        call: impl FnOnce() -> Result<T>,
    ) -> Result<Result<T, &'static str>> {
        fork::check()?;
        let _sync_call = self.sync_call_lock.lock();
        self.query_unreported_work()?;
        match self.live_waiter() {
            Some(waiter) => Ok(Err(waiter)),
            None => call().map(Ok),
        }
    }

    /// Runs `enqueue` only if its work is sure not to land behind a waiter, where it would take a
    /// hardware queue that nobody has counted.
    pub(crate) fn ahead_of_waiters<T>(&self, enqueue: impl FnOnce() -> T) -> Option<T> {
        let _enqueue = self.enqueue_lock.lock();
        self.live_waiter().is_none().then(enqueue)
    }

    /// Admits work of any kind, and says whether a waiter is ahead of it.
    pub(crate) fn admit_work(&self, position: StreamPosition<'_>) -> Result<bool> {
        self.retry(None, |graph| graph.add_work(position))
    }

    /// Checks, without admitting it, the demand of work that is to come after `follows`. Says
    /// whether the work would stand behind a waiter.
    pub(crate) fn precheck_demand(
        &self,
        position: StreamPosition<'_>,
        follows: &[StreamPosition<'_>],
        demand: Demand,
    ) -> Result<bool> {
        self.retry(None, |graph| graph.check_demand(position, follows, demand))
    }

    /// Admits the demand of work that already follows all that it must.
    pub(crate) fn admit_demand(&self, position: StreamPosition<'_>, demand: Demand) -> Result<()> {
        self.retry(None, |graph| graph.add_demand(position, demand))
    }

    /// Admits a wait for another stream's work, and says whether a waiter is ahead of that work.
    pub(crate) fn admit_order(
        &self,
        position: StreamPosition<'_>,
        awaited: StreamPosition<'_>,
    ) -> Result<bool> {
        self.retry(None, |graph| graph.add_order(position, awaited))
    }

    /// Checks a write that must follow `user`, which may be a foreign waiter that spins on the same
    /// memory, and so would wait for that very write.
    pub(crate) fn precheck_overwrite(&self, user: StreamPosition<'_>, memory: usize) -> Result<()> {
        self.retry(None, |graph| graph.check_overwrite(user, memory))
    }

    /// Checks a wait set without admitting it. This comes before its stream is made to wait for the
    /// work that it `follows`, since a refusal would not undo that.
    pub(crate) fn precheck_waits(
        &self,
        stream: &Arc<StatusPage>,
        follows: &[StreamPosition<'_>],
        wait_set: &WaitSet,
    ) -> Result<()> {
        self.check_launch_mode(wait_set)?;
        self.retry(Some(wait_set.name), |graph| {
            graph.check(&self.limits, stream, follows, wait_set)
        })
    }

    /// Adds a wait set to the wait graph. If it is a waiter's, no synchronising call is under way,
    /// and none starts until it has ended. `stream_to_query` is for work that does not report its
    /// own end.
    ///
    /// The caller queues the work afterwards, with none of these locks held: a launch can block,
    /// and the work that would unblock it must still be admitted.
    pub(crate) fn admit_waits<'a>(
        &'static self,
        position: StreamPosition<'a>,
        wait_set: WaitSet,
        stream_to_query: Option<Weak<dyn QueryStream>>,
    ) -> Result<Admitted<'a>> {
        self.check_launch_mode(&wait_set)?;
        let wait_set = Arc::new(wait_set);
        let thread = heartbeat_thread()?;
        self.wait_out_hazards(Some(wait_set.name), || {
            let _locks =
                wait_set.waits.then(|| (self.sync_call_lock.lock(), self.enqueue_lock.lock()));
            self.with_wait_graph(|graph| {
                graph.check(&self.limits, position.0, &[], &wait_set)?;
                graph.heartbeat.keep_going(thread, self);
                graph.add(position, Arc::clone(&wait_set), stream_to_query.clone());
                Ok(())
            })
        })?;
        Ok(Admitted { admission: self, position })
    }

    fn check_launch_mode(&self, wait_set: &WaitSet) -> Result<()> {
        match &self.blocking_launches {
            Some(value) if wait_set.polls_host || wait_set.needs().next().is_some() => {
                Err(trace::refused(Error::Environment {
                    variable: "CUDA_LAUNCH_BLOCKING",
                    value: value.clone(),
                    remedy: "the launch of a waiter would block this thread before it could \
                             release that. Unset it, or launch kernels that wait for each other as \
                             a group",
                }))
            }
            _ => Ok(()),
        }
    }

    fn retry<T>(
        &self,
        work: Option<&'static str>,
        mut attempt: impl FnMut(&mut WaitGraph) -> Result<T, Hazard>,
    ) -> Result<T> {
        self.wait_out_hazards(work, || self.with_wait_graph(&mut attempt))
    }

    /// Repeats `attempt` for as long as its hazard may yet pass. `work` is for the refusal.
    fn wait_out_hazards<T>(
        &self,
        work: Option<&'static str>,
        mut attempt: impl FnMut() -> Result<T, Hazard>,
    ) -> Result<T> {
        backoff::wait(HAZARD_TIMEOUT, |waited| {
            let hazard = match attempt() {
                Ok(value) => return Ok(Some(value)),
                Err(hazard) => hazard,
            };
            // In a dead context nothing ends, and that is the error to give.
            self.context.check_alive(self.utility_stream)?;
            self.query_unreported_work()?;
            match waited < self.hazard_timeout() {
                true => Ok(None),
                false => Err(trace::refused(Error::WouldStall { work, hazard })),
            }
        })
    }

    /// At most half of the shortest live deadline. The caller may be the thread that is to release
    /// that waiter, and must be left time to do so.
    fn hazard_timeout(&self) -> Duration {
        let shortest = self.with_wait_graph(|graph| graph.shortest_deadline());
        shortest.map_or(HAZARD_TIMEOUT, |deadline| {
            let nanoseconds = self.deadline_scale.nanoseconds(deadline.into());
            HAZARD_TIMEOUT.min(Duration::from_nanos(nanoseconds / 2))
        })
    }

    /// Foreign kernels do not report their end, so the driver is asked before they count against
    /// anything.
    fn query_unreported_work(&self) -> Result<()> {
        let unreported = self.with_wait_graph(|graph| graph.unreported());
        unreported.iter().try_for_each(|work| work.query_end().map(drop))
    }

    fn with_wait_graph<T>(&self, visit: impl FnOnce(&mut WaitGraph) -> T) -> T {
        let mut graph = self.wait_graph.lock();
        graph.forget_finished();
        let result = visit(&mut graph);
        self.had_waiter.store(graph.any_waiter().is_some(), Ordering::Relaxed);
        result
    }
}

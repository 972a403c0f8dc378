//! Keeps the library from stalling its own waiters: by a driver call that waits for running
//! kernels, or by work that leaves no way to release them.

mod demand;
mod heartbeat;
mod live_waiter;
mod wait_graph;
mod wait_set;

use std::env;
use std::time::{Duration, Instant};

pub(crate) use self::demand::{Demand, Direction, Queues};
pub(crate) use self::heartbeat::heartbeat_thread;
pub use self::live_waiter::LiveWaiter;
pub(crate) use self::wait_graph::{MAX_WAITING_GRIDS, QueryStream};
use self::wait_graph::{StreamPosition, WaitGraph};
pub(crate) use self::wait_set::{ForeignWaiter, WaitKey, WaitSet};
use crate::base::backoff;
use crate::base::sync::{Arc, AtomicBool, Mutex, Ordering, Weak};
use crate::driver::fork;
use crate::driver::trace;
use crate::error::{Error, Hazard, Result};
use crate::occupancy::Limits;
use crate::runtime::device::Gpu;
use crate::runtime::status_page::StatusPage;

/// How long a submission waits for a hazard to pass before it is refused. Waiters that are merely
/// busy end meanwhile, so a loop of launches is slowed down and not refused.
const PATIENCE: Duration = Duration::from_millis(250);

#[derive(Debug)]
pub(crate) struct Admission {
    /// Held for the whole of a stalling call, and briefly to add a waiter.
    sync_call_lock: Mutex<()>,
    /// Held to add a waiter, after the door, and to queue work ahead of any.
    enqueue_lock: Mutex<()>,
    wait_graph: Mutex<WaitGraph>,
    /// Whether a waiter was live when the registry was last used.
    had_waiter: AtomicBool,
    /// The value of `CUDA_LAUNCH_BLOCKING`, if that makes every launch wait for its kernel.
    blocking_launches: Option<String>,
}

impl Admission {
    pub(crate) fn from_environment(limits: &Limits) -> Self {
        let number = |value: &String| value.trim().parse::<u32>().ok().filter(|&it| it > 0);
        Self {
            sync_call_lock: Mutex::default(),
            enqueue_lock: Mutex::default(),
            had_waiter: AtomicBool::new(false),
            wait_graph: Mutex::new(WaitGraph::new(limits.hardware_queues, limits.copy_queues)),
            blocking_launches: env::var("CUDA_LAUNCH_BLOCKING")
                .ok()
                .filter(|it| number(it).is_some()),
        }
    }

    pub(crate) fn live_waiter(&self) -> Option<&'static str> {
        self.with_wait_graph(|wait_graph| wait_graph.any_waiter())
    }

    /// Runs `enqueue` only if its work is sure not to land behind a waiter, where it would take a
    /// hardware queue that nobody has counted.
    pub(crate) fn ahead_of_waiters<T>(&self, enqueue: impl FnOnce() -> T) -> Option<T> {
        let _enqueue = self.enqueue_lock.lock();
        self.live_waiter().is_none().then(enqueue)
    }

    pub(super) fn list_waiters(&self) -> Vec<LiveWaiter> {
        self.with_wait_graph(|wait_graph| wait_graph.list_waiters())
    }

    /// A hint that takes no lock. It stays true for a while after the last waiter has ended.
    #[inline]
    pub(crate) fn may_have_waiter(&self) -> bool {
        self.had_waiter.load(Ordering::Relaxed)
    }

    pub(super) fn beat(&self) -> bool {
        self.with_wait_graph(WaitGraph::beat)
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

    fn with_wait_graph<T>(&self, visit: impl FnOnce(&mut WaitGraph) -> T) -> T {
        let mut wait_graph = self.wait_graph.lock();
        wait_graph.forget_finished();
        let result = visit(&mut wait_graph);
        self.had_waiter.store(wait_graph.any_waiter().is_some(), Ordering::Relaxed);
        result
    }
}

impl Gpu {
    /// Runs `stalling`, unless a waiter is live. `call` is its name in the refusal.
    pub(crate) fn exclude_waiters<T>(
        self,
        call: &'static str,
        stalling: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.unless_waiter_is_live(stalling)?
            .map_err(|waiter| trace::refused(Error::WaiterLive { call, waiter }))
    }

    /// The same for a call that can be left out. It then gives the waiter's name.
    pub(crate) fn unless_waiter_is_live<T>(
        self,
        stalling: impl FnOnce() -> Result<T>,
    ) -> Result<Result<T, &'static str>> {
        fork::check()?;
        let _sync_call = self.admission().sync_call_lock.lock();
        self.query_unreported_work()?;
        match self.admission().live_waiter() {
            Some(waiter) => Ok(Err(waiter)),
            None => stalling().map(Ok),
        }
    }

    /// A party with a foreign waiter, which is running, and which some work is or follows.
    pub(crate) fn foreign_waiter_through(
        self,
        position: StreamPosition<'_>,
    ) -> Result<Option<Arc<WaitSet>>> {
        let running =
            self.admission().with_wait_graph(|it| it.running_foreign_waiter(position).cloned());
        let Some(queued) = running else { return Ok(None) };
        Ok((!queued.ask_if_ended()?).then_some(queued.wait_set))
    }

    /// Foreign kernels do not say when they end, so the driver is asked before they count against
    /// anything.
    fn query_unreported_work(self) -> Result<()> {
        let stream_to_query =
            self.admission().with_wait_graph(|wait_graph| wait_graph.stream_to_query());
        stream_to_query.iter().try_for_each(|queued| queued.ask_if_ended().map(drop))
    }
}

/// In each of these, the caller has the stream to itself.
impl Gpu {
    /// Admits work on a stream that may be held up, and says whether a waiter is ahead of it.
    pub(crate) fn admit_work(self, position: StreamPosition<'_>) -> Result<bool> {
        self.patiently(None, || {
            self.admission().with_wait_graph(|wait_graph| wait_graph.add_work(position))
        })
    }

    /// Checks the demand of work that is to come after `follows`, without admitting it. Says
    /// whether the work would stand behind a waiter.
    pub(crate) fn precheck(
        self,
        position: StreamPosition<'_>,
        follows: &[StreamPosition<'_>],
        demand: Demand,
    ) -> Result<bool> {
        let check = |wait_graph: &mut WaitGraph| wait_graph.check_demand(position, follows, demand);
        self.patiently(None, || self.admission().with_wait_graph(check))
    }

    /// Admits the demand of work that already follows all that it must.
    pub(crate) fn admit_demand(self, position: StreamPosition<'_>, demand: Demand) -> Result<()> {
        let add = |wait_graph: &mut WaitGraph| wait_graph.add_demand(position, demand);
        self.patiently(None, || self.admission().with_wait_graph(add))
    }

    /// Admits a wait for another stream's work, and says whether a waiter is ahead of that.
    pub(crate) fn admit_order(
        self,
        position: StreamPosition<'_>,
        awaited: StreamPosition<'_>,
    ) -> Result<bool> {
        self.patiently(None, || {
            self.admission().with_wait_graph(|it| it.add_order(position, awaited))
        })
    }

    /// Admits a write to a resource that must follow `user`. A foreign waiter may be spinning on
    /// any that it has.
    pub(crate) fn admit_overwrite(self, user: StreamPosition<'_>, resource: usize) -> Result<()> {
        self.patiently(None, || {
            self.admission().with_wait_graph(|it| it.check_overwrite(user, resource))
        })
    }

    /// Checks a party without admitting it. Once its stream has been made to wait for the work that
    /// it `follows`, a refusal would leave that stream held up.
    pub(crate) fn precheck_waits(
        self,
        status_page: &Arc<StatusPage>,
        follows: &[StreamPosition<'_>],
        wait_set: &WaitSet,
    ) -> Result<()> {
        self.admission().check_launch_mode(wait_set)?;
        let check = |wait_graph: &mut WaitGraph| {
            wait_graph.check(self.limits(), status_page, follows, wait_set)
        };
        self.patiently(Some(wait_set.name), || self.admission().with_wait_graph(check))
    }

    /// Runs `enqueue` once the party is admitted. If it waits, no stalling call is under way, and
    /// none starts until it has ended. If it will not say when that is, `stream_to_query` is whom to ask.
    pub(crate) fn admit(
        self,
        position: StreamPosition<'_>,
        wait_set: WaitSet,
        stream_to_query: Option<Weak<dyn QueryStream>>,
        enqueue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (admission, wait_set) = (self.admission(), Arc::new(wait_set));
        admission.check_launch_mode(&wait_set)?;
        let heartbeat_thread = heartbeat_thread()?;
        self.patiently(Some(wait_set.name), || {
            let _entrance = wait_set
                .waits
                .then(|| (admission.sync_call_lock.lock(), admission.enqueue_lock.lock()));
            admission.with_wait_graph(|wait_graph| {
                wait_graph.check(self.limits(), position.0, &[], &wait_set)?;
                wait_graph.heartbeat.keep_going(heartbeat_thread, self);
                wait_graph.add(position, Arc::clone(&wait_set), stream_to_query.clone());
                Ok(())
            })
        })?;
        // No lock is held here: a launch can block, and the waiter that frees it must get in.
        enqueue().inspect_err(|_| admission.wait_graph.lock().remove(position))
    }

    fn patiently<T>(
        self,
        work: Option<&'static str>,
        mut attempt: impl FnMut() -> Result<T, Hazard>,
    ) -> Result<T> {
        let mut start = None;
        loop {
            let hazard = match attempt() {
                Ok(value) => return Ok(value),
                Err(hazard) => hazard,
            };
            // In a dead context nothing ends, and that is the error to give.
            self.check_alive()?;
            self.query_unreported_work()?;
            let waited = start.get_or_insert_with(Instant::now).elapsed();
            let limit = self.patience();
            if waited >= limit {
                return Err(trace::refused(Error::WouldStall { work, hazard }));
            }
            backoff::pause(waited, limit - waited);
        }
    }

    /// The caller may be the thread that is to release a waiter, and must be left time to do that.
    fn patience(self) -> Duration {
        let shortest =
            self.admission().with_wait_graph(|wait_graph| wait_graph.shortest_deadline());
        shortest.map_or(PATIENCE, |deadline| {
            let nanoseconds = self.deadline_scale().nanoseconds(deadline.into());
            PATIENCE.min(Duration::from_nanos(nanoseconds / 2))
        })
    }
}

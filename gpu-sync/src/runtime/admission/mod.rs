//! Admission control: keeps the library from stalling its own waiters.
//!
//! There are two ways to stall one. Some driver calls, such as loading a module, *synchronise*:
//! they wait for running kernels, and block every launch meanwhile, so the kernel that would
//! release a waiter cannot start. And queued work can take the last hardware queue, or the SMs,
//! that such a kernel needs. [`Admission`] delays both until they are safe, and refuses work that
//! no delay would help.

mod checks;
mod deadlock;
mod demand;
mod gap;
mod live_waiter;
mod live_work;
mod monitor;
mod patience;
mod preemption;
mod recordings;
mod room;
mod stream_waits;
mod wait_graph;
mod wait_set;

use std::env;

pub(crate) use self::checks::MAX_WAITING_GRIDS;
pub(crate) use self::deadlock::{Holder, HolderCount, Peer};
pub(crate) use self::demand::{Demand, Direction, Queues};
pub(crate) use self::gap::GAP_TIMEOUT;
pub use self::live_waiter::LiveWaiter;
pub(crate) use self::live_work::{LiveWork, QueryStream, StreamPosition};
pub(crate) use self::monitor::monitor_thread;
use self::preemption::Preemption;
pub(crate) use self::preemption::{Preemptible, Urgency};
pub(crate) use self::recordings::Recording;
use self::recordings::Recordings;
use self::wait_graph::WaitGraph;
pub(crate) use self::wait_set::{ForeignWaiter, StartLimit, WaitKey, WaitSet};
use crate::base::sync::{Arc, AtomicBool, Mutex, Ordering, Weak, rank};
use crate::driver::{Address, Context, RawStream, trace};
use crate::error::{Error, Hazard, Result};
use crate::occupancy::Limits;
use crate::runtime::deadline::DeadlineScale;
use crate::runtime::status_page::StatusPage;

/// One device's admission control.
#[derive(Debug)]
pub(crate) struct Admission {
    context: &'static Context,
    /// A stream that never waits, whose query shows whether the context is alive.
    utility_stream: &'static RawStream,
    limits: Limits,
    deadline_scale: DeadlineScale,
    /// Held for the whole of a synchronising call, and of its wait for a gap.
    sync_call_lock: Mutex<rank::SyncCall, ()>,
    wait_graph: Mutex<rank::WaitGraph, WaitGraph>,
    /// Whether a waiter was live when the wait graph was last used, and whether any work was.
    had_waiter: AtomicBool,
    had_live_work: AtomicBool,
    preemption: Preemption,
    pub(crate) recordings: Recordings,
    /// Every stream's, since a grid can wait long without being a waiter.
    status_pages: Mutex<rank::StatusPages, Vec<Weak<StatusPage>>>,
    /// The value of `CUDA_LAUNCH_BLOCKING`, if that makes every launch wait for its kernel.
    blocking_launches: Option<String>,
}

/// A piece of work, as admission sees it. Whoever makes one holds its stream's lock.
pub(crate) struct Request<'a> {
    pub(crate) position: StreamPosition<'a>,
    /// The work on other streams that it will come after.
    pub(crate) follows: &'a [StreamPosition<'a>],
    /// The identities of the resources that it writes. A foreign waiter may spin on one.
    pub(crate) overwrites: &'a [usize],
    pub(crate) demand: Demand,
    pub(crate) wait_set: Option<&'a Arc<WaitSet>>,
    /// The host will learn of its end. Other work is only checked against the wait graph, since
    /// nothing would ever take it out.
    pub(crate) reports_end: bool,
    /// For work whose end only the driver knows of.
    pub(crate) stream_to_query: Option<Weak<dyn QueryStream>>,
    /// It is a stream's wait, which needs no hardware queue if the host does the waiting.
    pub(crate) can_wait_on_host: bool,
    /// The [round](Admission::note_held) in which it was accepted, or `None` if it must not be held
    /// for a gap.
    pub(crate) accepted_in: Option<u64>,
}

/// Why work cannot go to the driver now.
#[derive(Debug)]
pub(crate) enum Denial {
    /// No delay is sure to help.
    Refusal(Hazard),
    /// It can go once live work has ended. With the hazard is the first waiter that the work would
    /// stand behind, if there is one. It could not start before that ends anyway.
    Full(Hazard, Option<Box<LiveWork>>),
    /// A synchronising call needs a gap.
    Gap,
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
            wait_graph: Mutex::default(),
            had_waiter: AtomicBool::new(false),
            had_live_work: AtomicBool::new(false),
            preemption: Preemption::default(),
            recordings: Recordings::default(),
            status_pages: Mutex::default(),
            blocking_launches: env::var("CUDA_LAUNCH_BLOCKING").ok().filter(is_on),
        }
    }

    /// Notes that so many streams have been opened, or closed if it is negative.
    pub(crate) fn count_streams(&self, change: isize) {
        let open = &mut self.wait_graph.lock().open_streams;
        *open = open.saturating_add_signed(change);
    }

    /// The name of some live waiter.
    pub(crate) fn live_waiter(&self) -> Option<&'static str> {
        self.may_have_waiter().then(|| self.with_wait_graph(|graph| graph.any_waiter()))?
    }

    /// Takes no lock. It is true if the caller has seen a waiter submitted that has not ended, and
    /// stays true for a while after that.
    #[inline]
    pub(crate) fn may_have_waiter(&self) -> bool {
        self.had_waiter.load(Ordering::Relaxed)
    }

    /// As [`may_have_waiter`](Self::may_have_waiter), for any work in the wait graph.
    pub(crate) fn may_have_live_work(&self) -> bool {
        self.had_live_work.load(Ordering::Relaxed)
    }

    /// A running foreign waiter that the work at `position` is, or follows. With it is its
    /// [`LiveWork::id`].
    pub(crate) fn foreign_waiter_through(
        &self,
        position: StreamPosition<'_>,
    ) -> Result<Option<((usize, u64), ForeignWaiter)>> {
        let find = |graph: &mut WaitGraph| graph.running_foreign_waiter(position).cloned();
        let Some(work) = self.may_have_waiter().then(|| self.with_wait_graph(find)).flatten()
        else {
            return Ok(None);
        };
        let is_running = !work.query_end()?;
        Ok(work.wait_set.foreign_waiter.filter(|_| is_running).map(|waiter| (work.id(), waiter)))
    }

    /// Checks new work that must be held anyway. Says whether a live waiter needs it.
    pub(crate) fn check_held(&self, request: &Request<'_>) -> Result<bool, Hazard> {
        self.with_wait_graph(|graph| {
            graph.check_possible(&self.limits, request)?;
            Ok(request.wait_set.is_some_and(|wait_set| graph.needs_any(&wait_set.notified)))
        })
    }

    /// Adds the work to the wait graph if it can go now, and says whether it stands behind a waiter.
    /// Only work that `is_new` can be refused. If it is a waiter, no synchronising call is under
    /// way, and none starts until it has ended.
    ///
    /// The caller then gives it to the driver, or [withdraws](Self::withdraw) it.
    pub(crate) fn admit(
        &'static self,
        request: &Request<'_>,
        is_new: bool,
    ) -> Result<bool, Denial> {
        let limits = &self.limits;
        self.with_wait_graph(|graph| {
            if is_new {
                graph.check_possible(limits, request).map_err(Denial::Refusal)?;
            }
            let can_hold = !is_new || request.accepted_in.is_some();
            let checked = graph.check_capacity(limits, request);
            if let Err(hazard) = checked.and_then(|()| match can_hold {
                true => graph.check_queues_are_unshared(limits, request),
                false => Ok(()),
            }) {
                if is_new {
                    graph.check_fit_with_partners(limits, request).map_err(Denial::Refusal)?;
                }
                let waiter = graph.ahead_of(request).find(|work| work.wait_set.waits);
                return Err(Denial::Full(hazard, waiter.cloned().map(Box::new)));
            }
            if graph.is_held_for_gap(request) {
                return Err(Denial::Gap);
            }
            let is_blocked = graph.add(request);
            if !graph.streams.is_empty() {
                graph.monitor.keep_going(self);
            }
            Ok(is_blocked)
        })
    }

    /// Takes out admitted work that could not be queued after all.
    pub(crate) fn withdraw(&self, position: StreamPosition<'_>) {
        self.with_wait_graph(|graph| graph.remove(position));
    }

    /// Lists a waiter that is held back on the host, until [`forget_held`](Self::forget_held).
    /// Returns the round of the gap in which it counts as new.
    pub(crate) fn note_held(&self, position: StreamPosition<'_>, wait_set: &Arc<WaitSet>) -> u64 {
        let mut graph = self.wait_graph.lock();
        graph.held.insert(key_of(position), LiveWork::new(position, wait_set, None));
        graph.gap.round
    }

    pub(crate) fn forget_held(&self, position: StreamPosition<'_>) {
        self.wait_graph.lock().held.remove(&key_of(position));
    }

    /// Whether a live waiter is ahead of the work at `position`.
    pub(crate) fn is_behind_waiter(&self, position: StreamPosition<'_>) -> bool {
        let is_ahead = |work: &LiveWork| work.wait_set.waits && !work.is_at(position);
        self.may_have_waiter()
            && self.with_wait_graph(|graph| graph.through(position).any(is_ahead))
    }

    /// Fails if the process cannot run work with this wait set. The monitor thread is running
    /// afterwards, as [`admit`](Self::admit) needs it to be.
    pub(crate) fn prepare_for(&self, wait_set: &WaitSet) -> Result<()> {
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
            _ => monitor_thread().map(drop),
        }
    }

    pub(crate) fn check_alive(&self) -> Result<()> {
        self.context.check_alive(self.utility_stream)
    }

    /// Foreign kernels do not report their end, so the driver is asked before they count against
    /// anything.
    pub(crate) fn query_unreported_work(&self) -> Result<()> {
        let unreported = self.with_wait_graph(|graph| graph.unreported());
        unreported.iter().try_for_each(|work| work.query_end().map(drop))
    }

    fn with_wait_graph<T>(&self, visit: impl FnOnce(&mut WaitGraph) -> T) -> T {
        let mut graph = self.wait_graph.lock();
        graph.forget_finished();
        let result = visit(&mut graph);
        self.had_waiter.store(graph.any_waiter().is_some(), Ordering::Relaxed);
        self.had_live_work.store(!graph.streams.is_empty(), Ordering::Relaxed);
        result
    }
}

fn key_of((status_page, sequence): StreamPosition<'_>) -> (Address, u64) {
    (status_page.address(), sequence)
}

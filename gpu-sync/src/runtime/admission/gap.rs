//! Making a *gap*: a time with no live waiter, in which a synchronising call is safe.
//!
//! New waiters are held back on the host until the live ones have ended. A live waiter may need
//! work that is held, though, perhaps by way of the host, where admission cannot see it. So from
//! time to time all that is held is let through, and a new *round* begins. Each round is twice as
//! long as the last, so that one is at last long enough for the live waiters to end in it.

use std::thread;
use std::time::{Duration, Instant};

use super::{Admission, Request, WaitGraph};
use crate::base::backoff;
use crate::driver::{fork, trace};
use crate::error::{Error, Result};

/// How long a synchronising call waits for a gap before it is refused.
pub(crate) const GAP_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_ROUND: Duration = Duration::from_millis(25);
/// After a gap that has held work back, the launch thread gets this long to submit it. A loop of
/// synchronising calls would otherwise hold it for good.
const REST: Duration = Duration::from_millis(5);

#[derive(Debug, Default)]
pub(super) struct Gap {
    stage: Stage,
    pub(super) round: u64,
    has_held_work: bool,
    rest_until: Option<Instant>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Unwanted,
    /// A call is waiting for the live waiters to end.
    Draining,
    /// The call is under way.
    InUse,
}

impl WaitGraph {
    /// Whether the work is a waiter that must not be submitted yet.
    pub(super) fn is_held_for_gap(&mut self, request: &Request<'_>) -> bool {
        let Some(wait_set) = request.wait_set.filter(|wait_set| wait_set.waits) else {
            return false;
        };
        let is_held = match self.gap.stage {
            Stage::Unwanted => false,
            Stage::InUse => true,
            Stage::Draining => {
                request.accepted_in >= Some(self.gap.round) && !self.needs_any(&wait_set.notified)
            }
        };
        self.gap.has_held_work |= is_held;
        is_held
    }
}

/// Ends the gap when it is dropped.
struct GapGuard<'a>(&'a Admission);

impl Drop for GapGuard<'_> {
    fn drop(&mut self) {
        let mut graph = self.0.wait_graph.lock();
        let rest_until = graph.gap.has_held_work.then(|| Instant::now() + REST);
        graph.gap = Gap { round: graph.gap.round + 1, rest_until, ..Gap::default() };
        drop(graph);
        self.0.pause_jobs(false);
    }
}

impl Admission {
    /// Whether waiters are being held back for a synchronising call.
    pub(crate) fn is_making_gap(&self) -> bool {
        self.wait_graph.lock().gap.stage != Stage::Unwanted
    }

    /// Makes a synchronising driver call in a gap, or refuses it if none comes. `name` is what the
    /// refusal calls it.
    pub(crate) fn sync_call<T>(
        &self,
        name: &'static str,
        call: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.try_sync_call(GAP_TIMEOUT, call)?
            .map_err(|waiter| trace::refused(Error::WaiterLive { call: name, waiter }))
    }

    /// Makes a synchronising call that can be left out. If it is, this gives a live waiter's name.
    pub(crate) fn try_sync_call<T>(
        &self,
        timeout: Duration,
        call: impl FnOnce() -> Result<T>,
    ) -> Result<Result<T, &'static str>> {
        fork::check()?;
        // Polled, so that the timeout also holds behind another thread's wait for a gap.
        let turn = backoff::wait(timeout, |waited| match self.sync_call_lock.try_lock() {
            Some(turn) => Ok::<_, Error>(Some(Ok((turn, waited)))),
            None => Ok(self.waiter_to_blame(waited, timeout).map(Err)),
        })?;
        let (_turn, waited_for_turn) = match turn {
            Ok(turn) => turn,
            Err(waiter) => return Ok(Err(waiter)),
        };
        let rest_until = self.wait_graph.lock().gap.rest_until;
        rest_until.inspect(|until| thread::sleep(until.saturating_duration_since(Instant::now())));

        let _gap = GapGuard(self);
        let mut round_length = FIRST_ROUND;
        let mut round_end = round_length;
        let in_the_way = backoff::wait(timeout, |waited| {
            self.query_unreported_work()?;
            let has_only_jobs = self.with_wait_graph(|graph| {
                if waited >= round_end {
                    graph.gap.round += 1;
                    round_length *= 2;
                    round_end = waited + round_length;
                }
                let has_recorded = !self.recordings.running().is_empty();
                let is_clear = graph.any_waiter().is_none() && !has_recorded;
                graph.gap.stage = if is_clear { Stage::InUse } else { Stage::Draining };
                let are_jobs = || graph.waiters().all(|work| work.wait_set.is_job());
                (!is_clear).then(|| !has_recorded && are_jobs())
            });
            let Some(has_only_jobs) = has_only_jobs else { return Ok(Some(None)) };
            // Any other waiter may be waiting for a job, so jobs are the last to leave.
            if !timeout.is_zero() {
                self.pause_jobs(has_only_jobs);
            }
            // In a dead context nothing ends, and that is the error to give.
            self.check_alive()?;
            Ok::<_, Error>(self.waiter_to_blame(waited_for_turn + waited, timeout).map(Some))
        })?;
        in_the_way.map_or_else(|| call().map(Ok), |waiter| Ok(Err(waiter)))
    }
}

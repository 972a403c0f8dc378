//! Making a *gap*: a time with no live waiter, in which a synchronising call is safe.
//!
//! New waiters are held back on the host until the live ones have ended. A live waiter may need
//! work that is held, though, perhaps by way of the host, where admission cannot see it. So from
//! time to time all that is held is let through, and a new *round* begins. Each round is twice as
//! long as the last, so that one is at last long enough for the live waiters to end in it.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::{Duration, Instant};
use std::{mem, thread};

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
    /// The tickets of the calls that are waiting for their turn, which comes in that order.
    tickets: BTreeSet<u64>,
    calls_made: u64,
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
        let gap = &mut graph.gap;
        gap.rest_until = mem::take(&mut gap.has_held_work).then(|| Instant::now() + REST);
        gap.calls_made += u64::from(mem::take(&mut gap.stage) == Stage::InUse);
        gap.round += 1;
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
        let (_turn, waited_for_turn) = match self.await_turn(timeout) {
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
        self.forget_ended_claims();
        in_the_way.map_or_else(|| call().map(Ok), |waiter| Ok(Err(waiter)))
    }

    /// Waits for the calls that came first. Gives the lock and the time since a call last had a gap,
    /// or the name of a waiter if that time reaches `timeout`.
    fn await_turn(&self, timeout: Duration) -> Result<(impl Sized, Duration), &'static str> {
        let mut graph = self.wait_graph.lock();
        let ticket = graph.gap.tickets.last().map_or(0, |last| last + 1);
        graph.gap.tickets.insert(ticket);
        let mut calls_made = graph.gap.calls_made;
        drop(graph);
        let mut last_gap = Duration::ZERO;
        let Ok(turn) = backoff::wait(timeout, |waited| {
            let graph = self.wait_graph.lock();
            let is_first = graph.gap.tickets.first() == Some(&ticket);
            if mem::replace(&mut calls_made, graph.gap.calls_made) != calls_made {
                last_gap = waited;
            }
            drop(graph);
            let waited = waited - last_gap;
            Ok::<_, Infallible>(match is_first.then(|| self.sync_call_lock.try_lock()).flatten() {
                Some(turn) => Some(Ok((turn, waited))),
                None => self.waiter_to_blame(waited, timeout).map(Err),
            })
        });
        self.wait_graph.lock().gap.tickets.remove(&ticket);
        turn
    }
}

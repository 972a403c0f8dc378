//! One stream's part of the wait graph.

use super::{Demand, LiveWork, Queues};
use crate::base::sync::Arc;
use crate::error::Hazard;
use crate::runtime::status_page::StatusPage;

/// The driver blocks at 735 launches with the largest parameters, and each may bring markers.
pub(super) const MAX_DEPTH: u32 = 256;

/// A stream, and the live work that its next work will come after.
#[derive(Debug)]
pub(super) struct StreamWaits {
    pub(super) status_page: Arc<StatusPage>,
    /// Live work on this stream and on others. With each is the sequence number, on this stream, of
    /// the first work that is it or follows it.
    pub(super) ahead: Vec<(u64, LiveWork)>,
    /// The last work that has been queued behind a waiter.
    pub(super) tail: u64,
    /// The demands of the work behind a waiter that takes more than a launch, each with its
    /// sequence number.
    pub(super) demands: Vec<(u64, Demand)>,
}

impl StreamWaits {
    /// Forgets the work that has ended, and says whether any is left.
    pub(super) fn forget_finished(&mut self) -> bool {
        // The device writes the status page, so each read may miss the cache. Once one piece of the
        // stream's own work is found live, its later ones must be too, and are not read.
        let mut has_live_work = false;
        self.ahead.retain(|(_, work)| {
            let is_own = work.is_on(&self.status_page);
            let is_live = (is_own && has_live_work) || !work.status_page.has_ended(work.sequence);
            has_live_work |= is_own && is_live;
            is_live
        });
        if !self.demands.is_empty() {
            let blocked_from = self.first_waiter().map_or(u64::MAX, |(since, _)| since);
            self.demands.retain(|&(sequence, _)| sequence >= blocked_from);
        }
        !self.ahead.is_empty()
    }

    pub(super) fn own(&self) -> impl Iterator<Item = &LiveWork> {
        self.ahead.iter().map(|(_, work)| work).filter(|work| work.is_on(&self.status_page))
    }

    pub(super) fn first_waiter(&self) -> Option<(u64, &LiveWork)> {
        self.ahead.iter().find(|(_, work)| work.wait_set.waits).map(|(since, work)| (*since, work))
    }

    /// How many hardware queues the stream occupies.
    pub(super) fn queues(&self) -> Queues {
        let is_blocked = self
            .first_waiter()
            .is_some_and(|(since, waiter)| since < self.tail || !waiter.is_on(&self.status_page));
        let least = if is_blocked { Queues::ONE } else { Queues::default() };
        self.all_demands().map(|demand| demand.queues).fold(least, Queues::max)
    }

    /// The demands of its own live work, and of the work behind that.
    fn all_demands(&self) -> impl Iterator<Item = Demand> {
        let of_live_work = self.own().map(|LiveWork { wait_set, .. }| Demand {
            queues: wait_set.queues,
            operations: wait_set.operations,
        });
        of_live_work.chain(self.demands.iter().map(|&(_, demand)| demand))
    }

    /// Checks that the stream's launch queue can take work that needs so many entries beyond the
    /// first.
    pub(super) fn check_depth(&self, sequence: u64, operations: u64) -> Result<(), Hazard> {
        let Some((since, waiter)) = self.first_waiter() else { return Ok(()) };
        let extra: u64 = self.all_demands().map(|demand| demand.operations).sum();
        if sequence - since + extra + operations > MAX_DEPTH.into() {
            return Err(Hazard::QueueDepth { waiter: waiter.wait_set.name, limit: MAX_DEPTH });
        }
        Ok(())
    }

    pub(super) fn follows(&self, work: &LiveWork) -> bool {
        self.ahead.iter().rev().any(|(_, known)| known.is(work))
    }
}

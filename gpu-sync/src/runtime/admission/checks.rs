//! Whether work may go to the driver now, later, or never.

use std::collections::BTreeSet;

use super::stream_waits::{MAX_DEPTH, StreamWaits};
use super::wait_set::check_co_residency;
use super::{LiveWork, Queues, Request, StreamPosition, WaitGraph, WaitKey, WaitSet};
use crate::base::sync::Arc;
use crate::error::Hazard;
use crate::occupancy::Limits;
use crate::runtime::status_page::StatusPage;

/// A device runs 128 grids at once, and one must be left to release the rest.
pub(crate) const MAX_WAITING_GRIDS: u32 = 127;

/// Streams that are opened later must share the other hardware queues, so few are ever blocked.
const MAX_BLOCKED_STREAMS: usize = 2;

impl WaitGraph {
    /// Fails if no delay would help: the work would follow a waiter that waits for it, or is too
    /// large for an idle device.
    pub(super) fn check_possible(
        &self,
        limits: &Limits,
        request: &Request<'_>,
    ) -> Result<(), Hazard> {
        let ahead = Vec::from_iter(self.ahead_of(request));
        for work in request.follows.iter().flat_map(|&other| self.through(other)) {
            let WaitSet { foreign_waiter, spun_on, .. } = &*work.wait_set;
            let is_overwritten = spun_on.iter().any(|memory| request.overwrites.contains(memory));
            if let Some(foreign) = foreign_waiter.filter(|_| is_overwritten) {
                return Err(Hazard::HiddenWait { waiter: foreign.kernel });
            }
        }
        let Some(wait_set) = request.wait_set else { return Ok(()) };
        self.check_hidden_waits(&ahead, wait_set)?;
        if wait_set.waits && !request.can_wait_on_host {
            check_grids(wait_set.grids())?;
            check_queues(limits, wait_set.queues, wait_set.queues)?;
        }
        Ok(())
    }

    /// Fails if the work would not fit even beside only the work that it shares a primitive with.
    pub(super) fn check_fit_with_partners(
        &self,
        limits: &Limits,
        request: &Request<'_>,
    ) -> Result<(), Hazard> {
        let Some(wait_set) = request.wait_set else { return Ok(()) };
        let ahead = Vec::from_iter(self.ahead_of(request));
        let beside = self.beside(request, &ahead, |other| are_partners(wait_set, other));
        check_co_residency(limits, wait_set, &predecessors(&ahead), beside)
    }

    /// Fails if the work must wait for live work to end, since it could otherwise keep a waiter
    /// from being released.
    pub(super) fn check_capacity(
        &self,
        limits: &Limits,
        request: &Request<'_>,
    ) -> Result<(), Hazard> {
        self.check_demand(limits, request)?;
        let Some(wait_set) = request.wait_set else { return Ok(()) };
        let ahead = Vec::from_iter(self.ahead_of(request));
        // Work that has not started may itself be waiting for SMs that the requested work will free.
        let counts = |other: &LiveWork| {
            wait_set.waits || other.has_started() || are_partners(wait_set, other)
        };
        let beside = self.beside(request, &ahead, counts);
        if wait_set.waits {
            let grids = |wait_set: &&WaitSet| if wait_set.waits { wait_set.grids() } else { 0 };
            let waiting: usize =
                beside.iter().filter_map(|stream| stream.iter().map(grids).max()).sum();
            check_grids(waiting + wait_set.grids())?;
            self.check_free_queues(limits, &[(request.position.0, wait_set.queues)])?;
            wait_set.check_fit_across_splits(limits, &beside)?;
            if request.accepted_in.is_some() && !wait_set.is_job() {
                wait_set.check_can_start(limits, &beside)?;
            }
        }
        check_co_residency(limits, wait_set, &predecessors(&ahead), beside)
    }

    /// Fails if the work would block a hardware queue that another stream's work might be put in.
    ///
    /// The driver gives new work an idle queue. If all are busy, even for a moment, it takes any,
    /// and the work then stands behind a waiter that it may have to release.
    pub(super) fn check_queues_are_unshared(
        &self,
        limits: &Limits,
        request: &Request<'_>,
    ) -> Result<(), Hazard> {
        let is_behind_waiter = self.ahead_of(request).any(|work| work.wait_set.waits);
        if !is_behind_waiter && !request.can_wait_on_host {
            return Ok(());
        }
        let own = request.position.0;
        let wanted = request.demand.queues.compute.max(1);
        let is_followed = |stream: &&StreamWaits| {
            let follows = |&(other, awaited): &StreamPosition<'_>| {
                Arc::ptr_eq(other, &stream.status_page) && self.is_blocked((other, awaited))
            };
            request.follows.iter().any(follows)
        };
        let others = self.streams.iter().filter(|stream| !Arc::ptr_eq(&stream.status_page, own));
        let of_others =
            others.map(|stream| stream.queues().compute.max(is_followed(&stream).into()));
        let blocked = Vec::from_iter(of_others.chain([wanted]).filter(|&queues| queues > 0));
        // The other blocked stream may have been dropped, so only ours is known to be an open one.
        let needed = blocked.iter().sum::<usize>() + self.open_streams.saturating_sub(1);
        match blocked.len() <= MAX_BLOCKED_STREAMS && needed <= limits.hardware_queues as usize {
            true => Ok(()),
            false => Err(Hazard::HardwareQueues { queues: limits.hardware_queues }),
        }
    }

    /// The wait sets, by stream, of the live work that `counts`, and may run beside the requested.
    /// A stream runs one piece of work at a time, and no work that ours follows runs beside it.
    fn beside(
        &self,
        request: &Request<'_>,
        ahead: &[&LiveWork],
        counts: impl Fn(&LiveWork) -> bool,
    ) -> Vec<Vec<&WaitSet>> {
        let is_beside =
            |work: &&LiveWork| counts(work) && !ahead.iter().rev().any(|earlier| earlier.is(work));
        let own = request.position.0;
        let others = self.streams.iter().filter(|stream| !Arc::ptr_eq(&stream.status_page, own));
        let mut streams: Vec<Vec<&WaitSet>> = others
            .map(|stream| stream.own().filter(is_beside).map(|work| &*work.wait_set).collect())
            .collect();
        streams.iter_mut().for_each(Vec::dedup);
        streams
    }

    /// Checks what the work takes of the device's queues, if it would stand behind a waiter.
    fn check_demand(&self, limits: &Limits, request: &Request<'_>) -> Result<(), Hazard> {
        let Request { position: (status_page, sequence), follows, demand, .. } = *request;
        let Some(waiter) = self.ahead_of(request).find(|work| work.wait_set.waits) else {
            return Ok(());
        };
        if demand.operations >= MAX_DEPTH.into() {
            return Err(Hazard::QueueDepth { waiter: waiter.wait_set.name, limit: MAX_DEPTH });
        }
        self.stream(status_page)
            .map_or(Ok(()), |stream| stream.check_depth(sequence, demand.operations))?;
        let mut wanted = vec![(status_page, demand.queues.max(Queues::ONE))];
        // The event that orders two streams stands behind the waiter too.
        let blocked = follows.iter().filter(|&&position| self.is_blocked(position));
        wanted.extend(blocked.map(|&(other, _)| (other, Queues::ONE)));
        self.check_free_queues(limits, &wanted)
    }

    /// Fails if a waiter that is ahead of `wait_set` waits for it, directly or through other live
    /// work.
    fn check_hidden_waits(&self, ahead: &[&LiveWork], wait_set: &WaitSet) -> Result<(), Hazard> {
        if wait_set.notified.is_empty() {
            return Ok(());
        }
        let mut needed: Vec<(WaitKey, &'static str)> = Vec::new();
        let mut known = BTreeSet::new();
        let mut need = |needed: &mut Vec<(WaitKey, _)>, waiting: &WaitSet, waiter| {
            for key in waiting.needs().filter(|key| matches!(key, WaitKey::Value(_))) {
                let has_notifier = || ahead.iter().any(|work| work.wait_set.notified.contains(key));
                if known.insert(*key) && !has_notifier() {
                    needed.push((*key, waiter));
                }
            }
        };
        ahead.iter().for_each(|work| need(&mut needed, &work.wait_set, work.wait_set.name));
        for next in 0.. {
            let Some(&(key, waiter)) = needed.get(next) else { break };
            if wait_set.notified.contains(&key) {
                return Err(Hazard::HiddenWait { waiter });
            }
            // Live work that notifies this key is itself held up by any waiter that is running at
            // or ahead of it. A waiter that is still queued may never block, since the count that
            // it waits for is not known here.
            let notifiers = self.streams.iter().filter_map(|stream| {
                stream.own().find(|work| work.wait_set.notified.contains(&key))
            });
            let blockers = notifiers.flat_map(|notifier| self.through(notifier.position()));
            for running in blockers.filter(|work| work.has_started()) {
                need(&mut needed, &running.wait_set, waiter);
            }
        }
        Ok(())
    }

    /// Checks that one hardware queue of each wanted kind stays free, once each of these streams
    /// occupies so many.
    fn check_free_queues(
        &self,
        limits: &Limits,
        wanted: &[(&Arc<StatusPage>, Queues)],
    ) -> Result<(), Hazard> {
        let asked = wanted.iter().map(|&(_, queues)| queues).fold(Queues::default(), Queues::max);
        if asked == Queues::default() {
            return Ok(());
        }
        let mut streams: Vec<_> =
            self.streams.iter().map(|stream| (&stream.status_page, stream.queues())).collect();
        for &(status_page, queues) in wanted {
            match streams.iter_mut().find(|(known, _)| Arc::ptr_eq(known, status_page)) {
                Some((_, occupied)) => *occupied = occupied.max(queues),
                None => streams.push((status_page, queues)),
            }
        }
        let occupied =
            streams.iter().map(|&(_, queues)| queues).fold(Queues::default(), Queues::sum);
        check_queues(limits, asked, occupied)
    }
}

fn are_partners(wait_set: &WaitSet, other: &LiveWork) -> bool {
    other.wait_set.may_wait_for(wait_set) || wait_set.may_wait_for(&other.wait_set)
}

fn predecessors<'a>(ahead: &[&'a LiveWork]) -> Vec<&'a WaitSet> {
    let wait_sets = ahead.iter().map(|work| &*work.wait_set);
    let mut with_grids = Vec::from_iter(wait_sets.filter(|earlier| !earlier.grids.is_empty()));
    with_grids.dedup();
    with_grids
}

fn check_grids(waiting: usize) -> Result<(), Hazard> {
    match waiting > MAX_WAITING_GRIDS as usize {
        true => Err(Hazard::ResidentGrids { limit: MAX_WAITING_GRIDS }),
        false => Ok(()),
    }
}

/// Checks that `occupied` leaves one queue free, of each kind that is `asked` for.
fn check_queues(limits: &Limits, asked: Queues, occupied: Queues) -> Result<(), Hazard> {
    if asked.compute > 0 && occupied.compute >= limits.hardware_queues as usize {
        return Err(Hazard::HardwareQueues { queues: limits.hardware_queues });
    }
    let is_full = |(asked, occupied)| asked > 0 && occupied >= limits.copy_queues as usize;
    if asked.copy.into_iter().zip(occupied.copy).any(is_full) {
        return Err(Hazard::CopyQueues { queues: limits.copy_queues });
    }
    Ok(())
}

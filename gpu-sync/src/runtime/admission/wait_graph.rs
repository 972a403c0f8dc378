//! The wait graph: the live work that waits or is waited for, and whether more may join it.
//!
//! For each stream, it lists the work with a [`WaitSet`] that the stream's next work will come
//! after, whether that is on the stream itself or on one that it has been ordered after.
//!
//! Say that kernel W on stream A waits for a signal, and a copy on stream B reads W's output. W is
//! then in B's list too. A kernel that raises the signal is refused on A and on B, since it would
//! start only after W has ended. On a third stream it is admitted, if it fits beside W.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use super::heartbeat::Heartbeat;
use super::wait_set::{ForeignWaiter, WaitKey, WaitSet, check_co_residency};
use super::{Demand, LiveWaiter, Queues};
use crate::base::sync::{Arc, Weak};
use crate::error::{Hazard, Result};
use crate::occupancy::Limits;
use crate::runtime::deadline::Deadline;
use crate::runtime::status_page::StatusPage;

/// A device runs 128 grids at once, and one must be left to release the rest.
pub(crate) const MAX_WAITING_GRIDS: u32 = 127;
/// The driver blocks at 735 launches with the largest parameters, and each may bring a marker.
const MAX_DEPTH: u32 = 256;

/// A stream with work that does not tell the host when it ends.
pub(crate) trait QueryStream: Send + Sync {
    /// Asks the driver whether the work has ended, and notes the answer in the stream's status
    /// page.
    fn query(&self, sequence: u64) -> Result<()>;
}

/// Queued work that has a wait set. It is live until its stream's status page shows that it has
/// ended.
#[derive(Clone, Debug)]
pub(super) struct LiveWork {
    pub(super) wait_set: Arc<WaitSet>,
    status_page: Arc<StatusPage>,
    sequence: u64,
    stream_to_query: Option<Weak<dyn QueryStream>>,
    queued_at: Instant,
}

impl LiveWork {
    pub(super) fn query_end(&self) -> Result<bool> {
        if let Some(stream) = self.stream_to_query.as_ref().and_then(Weak::upgrade) {
            stream.query(self.sequence)?;
        }
        Ok(self.status_page.has_ended(self.sequence))
    }

    fn is(&self, other: &Self) -> bool {
        self.is_at(other.position())
    }

    fn is_at(&self, (status_page, sequence): StreamPosition<'_>) -> bool {
        self.sequence == sequence && self.is_on(status_page)
    }

    fn is_on(&self, stream: &Arc<StatusPage>) -> bool {
        Arc::ptr_eq(&self.status_page, stream)
    }

    fn position(&self) -> StreamPosition<'_> {
        (&self.status_page, self.sequence)
    }

    fn has_started(&self) -> bool {
        self.status_page.started() >= self.sequence
    }
}

/// A stream, and the live work that its next work will come after.
#[derive(Debug)]
struct StreamWaits {
    status_page: Arc<StatusPage>,
    /// Live work on this stream and on others. With each is the sequence number, on this stream, of
    /// the first work that is it or follows it.
    ahead: Vec<(u64, LiveWork)>,
    /// The last work that has been queued behind a waiter.
    tail: u64,
    /// The demands of the work behind a waiter that takes more than a launch, each with its
    /// sequence number.
    demands: Vec<(u64, Demand)>,
}

impl StreamWaits {
    fn own(&self) -> impl Iterator<Item = &LiveWork> {
        self.ahead.iter().map(|(_, work)| work).filter(|work| work.is_on(&self.status_page))
    }

    fn first_waiter(&self) -> Option<(u64, &LiveWork)> {
        self.ahead.iter().find(|(_, work)| work.wait_set.waits).map(|(since, work)| (*since, work))
    }

    /// How many hardware queues the stream occupies.
    fn queues(&self) -> Queues {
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
    fn check_depth(&self, sequence: u64, operations: u64) -> Result<(), Hazard> {
        let Some((since, waiter)) = self.first_waiter() else { return Ok(()) };
        let extra: u64 = self.all_demands().map(|demand| demand.operations).sum();
        if sequence - since + extra + operations > MAX_DEPTH.into() {
            return Err(Hazard::QueueDepth { waiter: waiter.wait_set.name, limit: MAX_DEPTH });
        }
        Ok(())
    }

    fn follows(&self, work: &LiveWork) -> bool {
        self.ahead.iter().rev().any(|(_, known)| known.is(work))
    }
}

/// Identifies a piece of work by its stream's status page, and its sequence number.
pub(crate) type StreamPosition<'a> = (&'a Arc<StatusPage>, u64);

#[derive(Debug)]
pub(super) struct WaitGraph {
    streams: Vec<StreamWaits>,
    hardware_queues: u32,
    /// For each direction.
    copy_queues: u32,
    pub(super) heartbeat: Heartbeat,
}

impl WaitGraph {
    pub(super) fn new(hardware_queues: u32, copy_queues: u32) -> Self {
        Self { streams: Vec::new(), hardware_queues, copy_queues, heartbeat: Heartbeat::default() }
    }

    pub(super) fn beat(&mut self) -> bool {
        self.heartbeat.beat_all(self.streams.iter().map(|stream| &*stream.status_page))
    }

    pub(super) fn forget_finished(&mut self) {
        self.streams.retain_mut(|stream| {
            // The device writes the status page, so each read may miss the cache. Once one piece of
            // the stream's own work is found live, its later ones must be too, and are not read.
            let mut has_live_work = false;
            stream.ahead.retain(|(_, work)| {
                let is_own = work.is_on(&stream.status_page);
                let is_live =
                    (is_own && has_live_work) || !work.status_page.has_ended(work.sequence);
                has_live_work |= is_own && is_live;
                is_live
            });
            if !stream.demands.is_empty() {
                let blocked_from = stream.first_waiter().map_or(u64::MAX, |(since, _)| since);
                stream.demands.retain(|&(sequence, _)| sequence >= blocked_from);
            }
            if stream.ahead.is_empty() {
                stream.status_page.set_heartbeat(0);
            }
            !stream.ahead.is_empty()
        });
    }

    pub(super) fn any_waiter(&self) -> Option<&'static str> {
        let (_, waiter) = self.streams.iter().find_map(StreamWaits::first_waiter)?;
        Some(waiter.wait_set.name)
    }

    /// Each piece of live work, once.
    fn live(&self) -> impl Iterator<Item = &LiveWork> {
        self.streams.iter().flat_map(StreamWaits::own)
    }

    /// The shortest deadline of a running waiter that the host has yet to release, by itself or by
    /// queueing more work.
    pub(super) fn shortest_deadline(&self) -> Option<Duration> {
        let has_notifier = |key| self.live().any(|work| work.wait_set.notified.contains(key));
        self.live()
            .filter(|work| work.has_started())
            .filter(|work| work.wait_set.polls_host || !work.wait_set.needs().all(has_notifier))
            .filter_map(|work| work.wait_set.deadline)
            .min()
    }

    pub(super) fn list_waiters(&self) -> Vec<LiveWaiter> {
        let now = Instant::now();
        let describe = |work: &LiveWork| LiveWaiter {
            name: work.wait_set.name,
            site: work.wait_set.caller.site(),
            age: now - work.queued_at,
            has_started: work.has_started(),
        };
        let mut waiters: Vec<_> =
            self.live().filter(|work| work.wait_set.waits).map(describe).collect();
        waiters.sort_by_key(|waiter| Reverse(waiter.age));
        waiters
    }

    /// The live work that does not report its own end.
    pub(super) fn unreported(&self) -> Vec<LiveWork> {
        self.live().filter(|work| work.stream_to_query.is_some()).cloned().collect()
    }

    /// A running foreign waiter with a deadline, which the work at `position` is or follows.
    pub(super) fn running_foreign_waiter(&self, position: StreamPosition<'_>) -> Option<&LiveWork> {
        let is_bounded = |waiter: ForeignWaiter| waiter.deadline != Deadline::CancelOnly;
        self.through(position)
            .find(|work| work.wait_set.foreign_waiter.is_some_and(is_bounded) && work.has_started())
    }

    pub(super) fn check_overwrite(
        &self,
        user: StreamPosition<'_>,
        resource: usize,
    ) -> Result<(), Hazard> {
        let work = self.through(user).find(|work| work.wait_set.spun_on.contains(&resource));
        match work.and_then(|work| work.wait_set.foreign_waiter) {
            Some(foreign) => Err(Hazard::HiddenWait { waiter: foreign.kernel }),
            None => Ok(()),
        }
    }

    /// Notes work of any kind, and says whether it stands behind a waiter.
    pub(super) fn add_work(
        &mut self,
        (status_page, sequence): StreamPosition<'_>,
    ) -> Result<bool, Hazard> {
        let stream = self.stream(status_page).filter(|stream| stream.first_waiter().is_some());
        let Some(stream) = stream else { return Ok(false) };
        stream.check_depth(sequence, 0)?;
        self.check_queues(&[(status_page, Queues::ONE)])?;
        self.stream_mut(status_page).tail = sequence;
        Ok(true)
    }

    /// Checks work that will come after all its stream's, and after the work of `follows`. Says
    /// whether that puts it behind a waiter.
    pub(super) fn check_demand(
        &self,
        (status_page, sequence): StreamPosition<'_>,
        follows: &[StreamPosition<'_>],
        demand: Demand,
    ) -> Result<bool, Hazard> {
        let is_blocked =
            |position: StreamPosition<'_>| self.through(position).any(|work| work.wait_set.waits);
        let mut wanted = vec![(status_page, demand.queues.max(Queues::ONE))];
        // The event that orders two streams stands behind the waiter too.
        let blocked_streams = follows.iter().filter(|&&position| is_blocked(position));
        wanted.extend(blocked_streams.map(|&(other, _)| (other, Queues::ONE)));
        let positions = follows.iter().copied().chain([(status_page, sequence)]);
        let mut ahead = positions.flat_map(|position| self.through(position));
        let Some(waiter) = ahead.find(|work| work.wait_set.waits) else { return Ok(false) };
        if demand.operations >= MAX_DEPTH.into() {
            return Err(Hazard::QueueDepth { waiter: waiter.wait_set.name, limit: MAX_DEPTH });
        }
        self.stream(status_page)
            .map_or(Ok(()), |stream| stream.check_depth(sequence, demand.operations))?;
        self.check_queues(&wanted).map(|()| true)
    }

    /// Notes the demand of work that already follows all that it must.
    pub(super) fn add_demand(
        &mut self,
        position: StreamPosition<'_>,
        demand: Demand,
    ) -> Result<(), Hazard> {
        if self.check_demand(position, &[], demand)? {
            self.stream_mut(position.0).demands.push((position.1, demand));
        }
        Ok(())
    }

    /// Notes that work follows another stream's, and says whether that puts it behind a waiter.
    pub(super) fn add_order(
        &mut self,
        (status_page, sequence): StreamPosition<'_>,
        (other, awaited): StreamPosition<'_>,
    ) -> Result<bool, Hazard> {
        let followed: Vec<_> = self.through((other, awaited)).cloned().collect();
        let is_blocked = followed.iter().any(|work| work.wait_set.waits);
        if is_blocked {
            // The event that orders the two stands behind the waiter too.
            self.check_queues(&[(status_page, Queues::ONE), (other, Queues::ONE)])?;
            let tail = &mut self.stream_mut(other).tail;
            *tail = (awaited + 1).max(*tail);
        }
        for work in followed {
            let stream = self.stream_mut(status_page);
            if !stream.follows(&work) {
                stream.ahead.push((sequence, work));
            }
        }
        Ok(is_blocked)
    }

    /// Checks that work with this wait set can make progress, and keeps no other work from doing
    /// so. It will come after all its stream's work, and after the work of `follows`.
    pub(super) fn check(
        &self,
        limits: &Limits,
        status_page: &Arc<StatusPage>,
        follows: &[StreamPosition<'_>],
        wait_set: &WaitSet,
    ) -> Result<(), Hazard> {
        let positions = follows.iter().copied().chain([(status_page, u64::MAX)]);
        let ahead: Vec<&LiveWork> = positions.flat_map(|position| self.through(position)).collect();
        self.check_hidden_waits(&ahead, wait_set)?;

        // A stream runs one piece of work at a time, and no work that ours follows runs beside it.
        let is_beside = |work: &&LiveWork| !ahead.iter().rev().any(|earlier| earlier.is(work));
        let others =
            self.streams.iter().filter(|stream| !Arc::ptr_eq(&stream.status_page, status_page));
        let mut streams: Vec<Vec<&WaitSet>> = others
            .map(|stream| stream.own().filter(is_beside).map(|work| &*work.wait_set).collect())
            .collect();
        streams.iter_mut().for_each(Vec::dedup);
        if wait_set.waits {
            let grids = |wait_set: &&WaitSet| if wait_set.waits { wait_set.grids() } else { 0 };
            let waiting: usize =
                streams.iter().filter_map(|stream| stream.iter().map(grids).max()).sum();
            if waiting + wait_set.grids() > MAX_WAITING_GRIDS as usize {
                return Err(Hazard::ResidentGrids { limit: MAX_WAITING_GRIDS });
            }
            self.check_queues(&[(status_page, wait_set.queues)])?;
        }
        let mut predecessors: Vec<&WaitSet> = ahead
            .iter()
            .map(|work| &*work.wait_set)
            .filter(|earlier| !earlier.grids.is_empty())
            .collect();
        predecessors.dedup();
        check_co_residency(limits, wait_set, &predecessors, streams)
    }

    /// Fails if a waiter that is ahead of `wait_set` waits for it, directly or through other live
    /// work.
    fn check_hidden_waits(&self, ahead: &[&LiveWork], wait_set: &WaitSet) -> Result<(), Hazard> {
        let mut needed: Vec<(WaitKey, &'static str)> = Vec::new();
        let need = |needed: &mut Vec<(WaitKey, _)>, waiting: &WaitSet, waiter| {
            for key in waiting.needs().filter(|key| matches!(key, WaitKey::Value(_))) {
                let has_notifier = || ahead.iter().any(|work| work.wait_set.notified.contains(key));
                if !needed.iter().any(|(known, _)| known == key) && !has_notifier() {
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

    /// The live work that the work at a position is or follows.
    fn through<'a>(
        &'a self,
        (status_page, sequence): StreamPosition<'_>,
    ) -> impl Iterator<Item = &'a LiveWork> + use<'a> {
        let ahead = self.stream(status_page).into_iter().flat_map(|stream| &stream.ahead);
        ahead.filter(move |(since, _)| *since <= sequence).map(|(_, work)| work)
    }

    pub(super) fn add(
        &mut self,
        (status_page, sequence): StreamPosition<'_>,
        wait_set: Arc<WaitSet>,
        stream_to_query: Option<Weak<dyn QueryStream>>,
    ) {
        let work = LiveWork {
            wait_set,
            status_page: Arc::clone(status_page),
            sequence,
            stream_to_query,
            queued_at: Instant::now(),
        };
        self.stream_mut(status_page).ahead.push((sequence, work));
    }

    /// Takes out work that could not be queued after all.
    pub(super) fn remove(&mut self, position: StreamPosition<'_>) {
        self.stream_mut(position.0).ahead.retain(|(_, work)| !work.is_at(position));
    }

    /// Checks that one hardware queue of each wanted kind stays free, once each of these streams
    /// occupies so many.
    fn check_queues(&self, wanted: &[(&Arc<StatusPage>, Queues)]) -> Result<(), Hazard> {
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
        if asked.compute > 0 && occupied.compute >= self.hardware_queues as usize {
            return Err(Hazard::HardwareQueues { queues: self.hardware_queues });
        }
        let is_full = |(asked, occupied)| asked > 0 && occupied >= self.copy_queues as usize;
        if asked.copy.into_iter().zip(occupied.copy).any(is_full) {
            return Err(Hazard::CopyQueues { queues: self.copy_queues });
        }
        Ok(())
    }

    fn stream(&self, status_page: &Arc<StatusPage>) -> Option<&StreamWaits> {
        self.streams.iter().find(|stream| Arc::ptr_eq(&stream.status_page, status_page))
    }

    fn stream_mut(&mut self, status_page: &Arc<StatusPage>) -> &mut StreamWaits {
        let found =
            self.streams.iter().position(|stream| Arc::ptr_eq(&stream.status_page, status_page));
        let index = found.unwrap_or_else(|| {
            self.heartbeat.beat(status_page);
            self.streams.push(StreamWaits {
                status_page: Arc::clone(status_page),
                ahead: Vec::new(),
                tail: 0,
                demands: Vec::new(),
            });
            self.streams.len() - 1
        });
        &mut self.streams[index]
    }
}

//! The live work that waits or is waited for, and whether more may join it.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use super::heartbeat::Heartbeat;
use super::wait_set::{WaitKey, WaitSet, check_partners};
use super::{Demand, LiveWaiter, Queues};
use crate::base::sync::{Arc, Weak};
use crate::error::{Hazard, Result};
use crate::occupancy::Limits;
use crate::runtime::status_page::{Deadline, StatusPage};

/// A device runs 128 grids at once, and one must be left to release the rest.
pub(crate) const MAX_WAITING_GRIDS: u32 = 127;
/// The driver blocks at 735 launches with the largest parameters, and each may bring a marker.
const MAX_DEPTH: u32 = 256;

/// A stream with work that does not tell the host when it ends.
pub(crate) trait QueryStream: Send + Sync {
    /// Asks the driver, and notes the answer in the stream's watch.
    fn query(&self, sequence: u64) -> Result<()>;
}

/// A party that has been queued. It is live until its stream's watch says that it has ended.
#[derive(Clone, Debug)]
pub(super) struct Queued {
    pub(super) wait_set: Arc<WaitSet>,
    status_page: Arc<StatusPage>,
    sequence: u64,
    stream_to_query: Option<Weak<dyn QueryStream>>,
    at: Instant,
}

impl Queued {
    pub(super) fn ask_if_ended(&self) -> Result<bool> {
        if let Some(stream) = self.stream_to_query.as_ref().and_then(Weak::upgrade) {
            stream.query(self.sequence)?;
        }
        Ok(self.status_page.has_ended(self.sequence))
    }

    fn is(&self, other: &Self) -> bool {
        self.is_at((&other.status_page, other.sequence))
    }

    fn is_at(&self, (status_page, sequence): StreamPosition<'_>) -> bool {
        self.sequence == sequence && Arc::ptr_eq(&self.status_page, status_page)
    }
}

/// A stream, and the live parties that its next work will follow.
#[derive(Debug)]
struct StreamWaits {
    status_page: Arc<StatusPage>,
    /// Its own and other streams', each with the first of its work to be or to follow that party.
    ahead: Vec<(u64, Queued)>,
    /// The last work that stands behind anything.
    tail: u64,
    /// Of the work behind a waiter that takes more than a launch, each with its sequence number.
    demands: Vec<(u64, Demand)>,
}

impl StreamWaits {
    fn own(&self) -> impl Iterator<Item = &Queued> {
        self.ahead
            .iter()
            .map(|(_, it)| it)
            .filter(|it| Arc::ptr_eq(&it.status_page, &self.status_page))
    }

    fn first_waiter(&self) -> Option<(u64, &Queued)> {
        self.ahead.iter().find(|(_, it)| it.wait_set.waits).map(|(since, it)| (*since, it))
    }

    /// How many of the hardware's queues it holds.
    fn queues(&self) -> Queues {
        let is_blocked = self.first_waiter().is_some_and(|(since, waiter)| {
            since < self.tail || !Arc::ptr_eq(&waiter.status_page, &self.status_page)
        });
        let least = if is_blocked { Queues::ONE } else { Queues::default() };
        let of_parties = self.own().map(|queued| queued.wait_set.queues);
        of_parties
            .chain(self.demands.iter().map(|(_, demand)| demand.queues))
            .fold(least, Queues::max)
    }

    /// Checks that its queue has room for work that takes so many places beyond the first.
    fn check_depth(&self, sequence: u64, operations: u64) -> Result<(), Hazard> {
        let Some((since, waiter)) = self.first_waiter() else { return Ok(()) };
        let of_parties = self.own().map(|queued| queued.wait_set.operations);
        let extra: u64 =
            of_parties.chain(self.demands.iter().map(|(_, demand)| demand.operations)).sum();
        if sequence - since + extra + operations > MAX_DEPTH.into() {
            return Err(Hazard::QueueDepth { waiter: waiter.wait_set.name, limit: MAX_DEPTH });
        }
        Ok(())
    }

    fn follows(&self, queued: &Queued) -> bool {
        self.ahead.iter().rev().any(|(_, it)| it.is(queued))
    }
}

/// Work that is being queued: its stream's watch, and its sequence number.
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
            // The device writes those words, so each read may miss the cache. All that follows a
            // live party of the lane's own is live too, unless it is another stream's.
            let mut is_held = false;
            stream.ahead.retain(|(_, it)| {
                let is_own = Arc::ptr_eq(&it.status_page, &stream.status_page);
                let is_live = (is_own && is_held) || !it.status_page.has_ended(it.sequence);
                is_held |= is_own && is_live;
                is_live
            });
            if !stream.demands.is_empty() {
                let held_from = stream.first_waiter().map_or(u64::MAX, |(since, _)| since);
                stream.demands.retain(|&(sequence, _)| sequence >= held_from);
            }
            if stream.ahead.is_empty() {
                stream.status_page.set_heartbeat(0);
            }
            !stream.ahead.is_empty()
        });
    }

    pub(super) fn any_waiter(&self) -> Option<&'static str> {
        self.streams
            .iter()
            .find_map(StreamWaits::first_waiter)
            .map(|(_, waiter)| waiter.wait_set.name)
    }

    /// The shortest deadline of a running waiter that the host has yet to release, by itself or by
    /// queueing more work.
    pub(super) fn shortest_deadline(&self) -> Option<Duration> {
        let live = || self.streams.iter().flat_map(StreamWaits::own);
        let is_supplied = |key| live().any(|queued| queued.wait_set.notified.contains(key));
        live()
            .filter(|queued| queued.status_page.started() >= queued.sequence)
            .filter(|queued| {
                queued.wait_set.polls_host || !queued.wait_set.needs().all(is_supplied)
            })
            .filter_map(|queued| queued.wait_set.deadline)
            .min()
    }

    pub(super) fn list_waiters(&self) -> Vec<LiveWaiter> {
        let (now, own) = (Instant::now(), self.streams.iter().flat_map(StreamWaits::own));
        let describe = |Queued { wait_set, status_page, sequence, at, .. }: &Queued| LiveWaiter {
            name: wait_set.name,
            site: wait_set.caller.site(),
            age: now - *at,
            has_started: status_page.started() >= *sequence,
        };
        let mut waiters: Vec<_> = own.filter(|it| it.wait_set.waits).map(describe).collect();
        waiters.sort_by_key(|it| Reverse(it.age));
        waiters
    }

    pub(super) fn unreported(&self) -> Vec<Queued> {
        self.streams
            .iter()
            .flat_map(StreamWaits::own)
            .filter(|it| it.stream_to_query.is_some())
            .cloned()
            .collect()
    }

    /// One with a deadline, if any.
    pub(super) fn running_foreign_waiter(&self, position: StreamPosition<'_>) -> Option<&Queued> {
        let is_bounded = |it: &Queued| {
            it.wait_set.foreign_waiter.is_some_and(|it| it.deadline != Deadline::CancelOnly)
        };
        self.through(position).find(|it| is_bounded(it) && it.status_page.started() >= it.sequence)
    }

    pub(super) fn check_overwrite(
        &self,
        user: StreamPosition<'_>,
        resource: usize,
    ) -> Result<(), Hazard> {
        let queued = self.through(user).find(|it| it.wait_set.spun_on.contains(&resource));
        match queued.and_then(|it| it.wait_set.foreign_waiter) {
            Some(foreign) => Err(Hazard::HiddenWait { waiter: foreign.kernel }),
            None => Ok(()),
        }
    }

    /// Notes work of any kind, and says whether it stands behind a waiter.
    pub(super) fn add_work(
        &mut self,
        (status_page, sequence): StreamPosition<'_>,
    ) -> Result<bool, Hazard> {
        let Some(stream) =
            self.stream(status_page).filter(|stream| stream.first_waiter().is_some())
        else {
            return Ok(false);
        };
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
        let is_held = |position: StreamPosition<'_>| {
            self.through(position).any(|queued| queued.wait_set.waits)
        };
        let mut wanted = vec![(status_page, demand.queues.max(Queues::ONE))];
        // The event that orders two streams stands behind the waiter too.
        let held = follows.iter().filter(|&&position| is_held(position));
        wanted.extend(held.map(|&(other, _)| (other, Queues::ONE)));
        let waiter = follows
            .iter()
            .copied()
            .chain([(status_page, sequence)])
            .flat_map(|position| self.through(position))
            .find(|queued| queued.wait_set.waits);
        let Some(waiter) = waiter else { return Ok(false) };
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
        let is_held = followed.iter().any(|it| it.wait_set.waits);
        if is_held {
            // The event that orders the two stands behind the waiter too.
            self.check_queues(&[(status_page, Queues::ONE), (other, Queues::ONE)])?;
            let tail = &mut self.stream_mut(other).tail;
            *tail = (awaited + 1).max(*tail);
        }
        for queued in followed {
            let stream = self.stream_mut(status_page);
            if !stream.follows(&queued) {
                stream.ahead.push((sequence, queued));
            }
        }
        Ok(is_held)
    }

    /// Checks that a party can make progress, and keeps no other from it. It will come after all
    /// its stream's work, and after the work of `follows`.
    pub(super) fn check(
        &self,
        limits: &Limits,
        status_page: &Arc<StatusPage>,
        follows: &[StreamPosition<'_>],
        wait_set: &WaitSet,
    ) -> Result<(), Hazard> {
        let positions = follows.iter().copied().chain([(status_page, u64::MAX)]);
        let ahead: Vec<&Queued> = positions.flat_map(|position| self.through(position)).collect();
        self.check_hidden_waits(&ahead, wait_set)?;

        // One party of a stream runs at a time, and none that ours follows runs beside it.
        let is_beside = |queued: &&Queued| !ahead.iter().rev().any(|it| it.is(queued));
        let others =
            self.streams.iter().filter(|stream| !Arc::ptr_eq(&stream.status_page, status_page));
        let mut streams: Vec<Vec<&WaitSet>> = others
            .map(|stream| stream.own().filter(is_beside).map(|it| &*it.wait_set).collect())
            .collect();
        streams.iter_mut().for_each(Vec::dedup);
        if wait_set.waits {
            let grids = |wait_set: &&WaitSet| if wait_set.waits { wait_set.grids() } else { 0 };
            let waiting: usize = streams.iter().filter_map(|it| it.iter().map(grids).max()).sum();
            if waiting + wait_set.grids() > MAX_WAITING_GRIDS as usize {
                return Err(Hazard::ResidentGrids { limit: MAX_WAITING_GRIDS });
            }
            self.check_queues(&[(status_page, wait_set.queues)])?;
        }
        let mut forerunners: Vec<&WaitSet> =
            ahead.iter().map(|it| &*it.wait_set).filter(|it| !it.grids.is_empty()).collect();
        forerunners.dedup();
        check_partners(limits, wait_set, &forerunners, streams)
    }

    /// Looks for a waiter ahead of `wait_set` that needs it, directly or through other live parties.
    fn check_hidden_waits(&self, ahead: &[&Queued], wait_set: &WaitSet) -> Result<(), Hazard> {
        let mut needed: Vec<(WaitKey, &'static str)> = Vec::new();
        let need = |needed: &mut Vec<(WaitKey, _)>, needy: &WaitSet, waiter| {
            for key in needy.needs().filter(|it| matches!(it, WaitKey::Value(_))) {
                let is_supplied = || ahead.iter().any(|it| it.wait_set.notified.contains(key));
                if !needed.iter().any(|(known, _)| known == key) && !is_supplied() {
                    needed.push((*key, waiter));
                }
            }
        };
        ahead.iter().for_each(|it| need(&mut needed, &it.wait_set, it.wait_set.name));
        for next in 0.. {
            let Some(&(key, waiter)) = needed.get(next) else { break };
            if wait_set.notified.contains(&key) {
                return Err(Hazard::HiddenWait { waiter });
            }
            // A party that notifies it is held up by whichever waiter is running at or ahead of it.
            // One that is still queued may never block: its count is not known here.
            let notifiers = self
                .streams
                .iter()
                .filter_map(|stream| stream.own().find(|it| it.wait_set.notified.contains(&key)));
            let holders = notifiers.flat_map(|it| self.through((&it.status_page, it.sequence)));
            for running in holders.filter(|it| it.status_page.started() >= it.sequence) {
                need(&mut needed, &running.wait_set, waiter);
            }
        }
        Ok(())
    }

    /// The live parties that some work is or follows.
    fn through<'a>(
        &'a self,
        (status_page, sequence): StreamPosition<'_>,
    ) -> impl Iterator<Item = &'a Queued> + use<'a> {
        let ahead = self.stream(status_page).into_iter().flat_map(|stream| &stream.ahead);
        ahead.filter(move |(since, _)| *since <= sequence).map(|(_, it)| it)
    }

    pub(super) fn add(
        &mut self,
        (status_page, sequence): StreamPosition<'_>,
        wait_set: Arc<WaitSet>,
        stream_to_query: Option<Weak<dyn QueryStream>>,
    ) {
        let queued = Queued {
            wait_set,
            status_page: Arc::clone(status_page),
            sequence,
            stream_to_query,
            at: Instant::now(),
        };
        self.stream_mut(status_page).ahead.push((sequence, queued));
    }

    /// For a party that could not be queued after all.
    pub(super) fn remove(&mut self, (status_page, sequence): StreamPosition<'_>) {
        self.stream_mut(status_page).ahead.retain(|(_, it)| !it.is_at((status_page, sequence)));
    }

    /// Checks that a queue stays free, of each kind that is wanted, once these streams block so many.
    fn check_queues(&self, wanted: &[(&Arc<StatusPage>, Queues)]) -> Result<(), Hazard> {
        let asked = wanted.iter().map(|&(_, queues)| queues).fold(Queues::default(), Queues::max);
        if asked == Queues::default() {
            return Ok(());
        }
        let mut streams: Vec<_> =
            self.streams.iter().map(|stream| (&stream.status_page, stream.queues())).collect();
        for &(status_page, queues) in wanted {
            match streams.iter_mut().find(|(known, _)| Arc::ptr_eq(known, status_page)) {
                Some((_, held)) => *held = held.max(queues),
                None => streams.push((status_page, queues)),
            }
        }
        let blocked = streams.iter().map(|&(_, held)| held).fold(Queues::default(), Queues::sum);
        if asked.compute > 0 && blocked.compute >= self.hardware_queues as usize {
            return Err(Hazard::HardwareQueues { queues: self.hardware_queues });
        }
        let is_full = |(asked, blocked)| asked > 0 && blocked >= self.copy_queues as usize;
        if asked.copy.into_iter().zip(blocked.copy).any(is_full) {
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

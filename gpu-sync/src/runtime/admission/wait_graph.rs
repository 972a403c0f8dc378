//! The live work that waits or is waited for, and whether more may join it.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use super::heartbeat::Pulse;
use super::wait_set::{Party, Topic, check_partners};
use super::{Demand, LiveWaiter, Queues};
use crate::base::sync::{Arc, Weak};
use crate::error::{Hazard, Result};
use crate::occupancy::Limits;
use crate::runtime::status_page::{Deadline, Watch};

/// A device runs 128 grids at once, and one must be left to release the rest.
pub(crate) const MAX_WAITING_GRIDS: u32 = 127;
/// The driver blocks at 735 launches with the largest parameters, and each may bring a marker.
const MAX_DEPTH: u32 = 256;

/// A stream with work that does not tell the host when it ends.
pub(crate) trait Silent: Send + Sync {
    /// Asks the driver, and notes the answer in the stream's watch.
    fn ask_after(&self, sequence: u64) -> Result<()>;
}

/// A party that has been queued. It is live until its stream's watch says that it has ended.
#[derive(Clone, Debug)]
pub(super) struct Queued {
    pub(super) party: Arc<Party>,
    watch: Arc<Watch>,
    sequence: u64,
    silent: Option<Weak<dyn Silent>>,
    at: Instant,
}

impl Queued {
    pub(super) fn ask_if_ended(&self) -> Result<bool> {
        if let Some(stream) = self.silent.as_ref().and_then(Weak::upgrade) {
            stream.ask_after(self.sequence)?;
        }
        Ok(self.watch.has_ended(self.sequence))
    }

    fn is(&self, other: &Self) -> bool {
        self.is_at((&other.watch, other.sequence))
    }

    fn is_at(&self, (watch, sequence): Place<'_>) -> bool {
        self.sequence == sequence && Arc::ptr_eq(&self.watch, watch)
    }
}

/// A stream, and the live parties that its next work will follow.
#[derive(Debug)]
struct Lane {
    watch: Arc<Watch>,
    /// Its own and other streams', each with the first of its work to be or to follow that party.
    ahead: Vec<(u64, Queued)>,
    /// The last work that stands behind anything.
    tail: u64,
    /// Of the work behind a waiter that takes more than a launch, each with its sequence number.
    demands: Vec<(u64, Demand)>,
}

impl Lane {
    fn own(&self) -> impl Iterator<Item = &Queued> {
        self.ahead.iter().map(|(_, it)| it).filter(|it| Arc::ptr_eq(&it.watch, &self.watch))
    }

    fn first_waiter(&self) -> Option<(u64, &Queued)> {
        self.ahead.iter().find(|(_, it)| it.party.waits).map(|(since, it)| (*since, it))
    }

    /// How many of the hardware's queues it holds.
    fn queues(&self) -> Queues {
        let is_blocked = self.first_waiter().is_some_and(|(since, waiter)| {
            since < self.tail || !Arc::ptr_eq(&waiter.watch, &self.watch)
        });
        let least = if is_blocked { Queues::ONE } else { Queues::default() };
        let of_parties = self.own().map(|queued| queued.party.queues);
        of_parties
            .chain(self.demands.iter().map(|(_, demand)| demand.queues))
            .fold(least, Queues::max)
    }

    /// Checks that its queue has room for work that takes so many places beyond the first.
    fn check_depth(&self, sequence: u64, operations: u64) -> Result<(), Hazard> {
        let Some((since, waiter)) = self.first_waiter() else { return Ok(()) };
        let of_parties = self.own().map(|queued| queued.party.operations);
        let extra: u64 =
            of_parties.chain(self.demands.iter().map(|(_, demand)| demand.operations)).sum();
        if sequence - since + extra + operations > MAX_DEPTH.into() {
            return Err(Hazard::QueueDepth { waiter: waiter.party.name, limit: MAX_DEPTH });
        }
        Ok(())
    }

    fn follows(&self, queued: &Queued) -> bool {
        self.ahead.iter().rev().any(|(_, it)| it.is(queued))
    }
}

/// Work that is being queued: its stream's watch, and its sequence number.
pub(crate) type Place<'a> = (&'a Arc<Watch>, u64);

#[derive(Debug)]
pub(super) struct Registry {
    lanes: Vec<Lane>,
    hardware_queues: u32,
    /// For each direction.
    copy_queues: u32,
    pub(super) pulse: Pulse,
}

impl Registry {
    pub(super) fn new(hardware_queues: u32, copy_queues: u32) -> Self {
        Self { lanes: Vec::new(), hardware_queues, copy_queues, pulse: Pulse::default() }
    }

    pub(super) fn beat(&mut self) -> bool {
        self.pulse.beat_all(self.lanes.iter().map(|lane| &*lane.watch))
    }

    pub(super) fn forget_finished(&mut self) {
        self.lanes.retain_mut(|lane| {
            // The device writes those words, so each read may miss the cache. All that follows a
            // live party of the lane's own is live too, unless it is another stream's.
            let mut is_held = false;
            lane.ahead.retain(|(_, it)| {
                let is_own = Arc::ptr_eq(&it.watch, &lane.watch);
                let is_live = (is_own && is_held) || !it.watch.has_ended(it.sequence);
                is_held |= is_own && is_live;
                is_live
            });
            if !lane.demands.is_empty() {
                let held_from = lane.first_waiter().map_or(u64::MAX, |(since, _)| since);
                lane.demands.retain(|&(sequence, _)| sequence >= held_from);
            }
            if lane.ahead.is_empty() {
                lane.watch.set_pulse(0);
            }
            !lane.ahead.is_empty()
        });
    }

    pub(super) fn any_waiter(&self) -> Option<&'static str> {
        self.lanes.iter().find_map(Lane::first_waiter).map(|(_, waiter)| waiter.party.name)
    }

    /// The shortest deadline of a running waiter that the host has yet to release, by itself or by
    /// queueing more work.
    pub(super) fn shortest_deadline(&self) -> Option<Duration> {
        let live = || self.lanes.iter().flat_map(Lane::own);
        let is_supplied = |topic| live().any(|queued| queued.party.notified.contains(topic));
        live()
            .filter(|queued| queued.watch.started() >= queued.sequence)
            .filter(|queued| queued.party.polls_host || !queued.party.needs().all(is_supplied))
            .filter_map(|queued| queued.party.deadline)
            .min()
    }

    pub(super) fn list_waiters(&self) -> Vec<LiveWaiter> {
        let (now, own) = (Instant::now(), self.lanes.iter().flat_map(Lane::own));
        let describe = |Queued { party, watch, sequence, at, .. }: &Queued| LiveWaiter {
            name: party.name,
            site: party.caller.site(),
            age: now - *at,
            has_started: watch.started() >= *sequence,
        };
        let mut waiters: Vec<_> = own.filter(|it| it.party.waits).map(describe).collect();
        waiters.sort_by_key(|it| Reverse(it.age));
        waiters
    }

    pub(super) fn silent(&self) -> Vec<Queued> {
        self.lanes.iter().flat_map(Lane::own).filter(|it| it.silent.is_some()).cloned().collect()
    }

    /// One with a deadline, if any.
    pub(super) fn running_foreign_waiter(&self, place: Place<'_>) -> Option<&Queued> {
        let is_bounded = |it: &Queued| {
            it.party.foreign_waiter.is_some_and(|it| it.deadline != Deadline::CancelOnly)
        };
        self.through(place).find(|it| is_bounded(it) && it.watch.started() >= it.sequence)
    }

    pub(super) fn check_overwrite(&self, user: Place<'_>, resource: usize) -> Result<(), Hazard> {
        let queued = self.through(user).find(|it| it.party.spun_on.contains(&resource));
        match queued.and_then(|it| it.party.foreign_waiter) {
            Some(foreign) => Err(Hazard::HiddenWait { waiter: foreign.kernel }),
            None => Ok(()),
        }
    }

    /// Notes work of any kind, and says whether it stands behind a waiter.
    pub(super) fn add_work(&mut self, (watch, sequence): Place<'_>) -> Result<bool, Hazard> {
        let Some(lane) = self.lane(watch).filter(|lane| lane.first_waiter().is_some()) else {
            return Ok(false);
        };
        lane.check_depth(sequence, 0)?;
        self.check_queues(&[(watch, Queues::ONE)])?;
        self.lane_mut(watch).tail = sequence;
        Ok(true)
    }

    /// Checks work that will come after all its stream's, and after the work of `follows`. Says
    /// whether that puts it behind a waiter.
    pub(super) fn check_demand(
        &self,
        (watch, sequence): Place<'_>,
        follows: &[Place<'_>],
        demand: Demand,
    ) -> Result<bool, Hazard> {
        let is_held = |place: Place<'_>| self.through(place).any(|queued| queued.party.waits);
        let mut wanted = vec![(watch, demand.queues.max(Queues::ONE))];
        // The event that orders two streams stands behind the waiter too.
        let held = follows.iter().filter(|&&place| is_held(place));
        wanted.extend(held.map(|&(other, _)| (other, Queues::ONE)));
        let waiter = follows
            .iter()
            .copied()
            .chain([(watch, sequence)])
            .flat_map(|place| self.through(place))
            .find(|queued| queued.party.waits);
        let Some(waiter) = waiter else { return Ok(false) };
        if demand.operations >= MAX_DEPTH.into() {
            return Err(Hazard::QueueDepth { waiter: waiter.party.name, limit: MAX_DEPTH });
        }
        self.lane(watch).map_or(Ok(()), |lane| lane.check_depth(sequence, demand.operations))?;
        self.check_queues(&wanted).map(|()| true)
    }

    /// Notes the demand of work that already follows all that it must.
    pub(super) fn add_demand(&mut self, place: Place<'_>, demand: Demand) -> Result<(), Hazard> {
        if self.check_demand(place, &[], demand)? {
            self.lane_mut(place.0).demands.push((place.1, demand));
        }
        Ok(())
    }

    /// Notes that work follows another stream's, and says whether that puts it behind a waiter.
    pub(super) fn add_order(
        &mut self,
        (watch, sequence): Place<'_>,
        (other, awaited): Place<'_>,
    ) -> Result<bool, Hazard> {
        let followed: Vec<_> = self.through((other, awaited)).cloned().collect();
        let is_held = followed.iter().any(|it| it.party.waits);
        if is_held {
            // The event that orders the two stands behind the waiter too.
            self.check_queues(&[(watch, Queues::ONE), (other, Queues::ONE)])?;
            let tail = &mut self.lane_mut(other).tail;
            *tail = (awaited + 1).max(*tail);
        }
        for queued in followed {
            let lane = self.lane_mut(watch);
            if !lane.follows(&queued) {
                lane.ahead.push((sequence, queued));
            }
        }
        Ok(is_held)
    }

    /// Checks that a party can make progress, and keeps no other from it. It will come after all
    /// its stream's work, and after the work of `follows`.
    pub(super) fn check(
        &self,
        limits: &Limits,
        watch: &Arc<Watch>,
        follows: &[Place<'_>],
        party: &Party,
    ) -> Result<(), Hazard> {
        let places = follows.iter().copied().chain([(watch, u64::MAX)]);
        let ahead: Vec<&Queued> = places.flat_map(|place| self.through(place)).collect();
        self.check_hidden_waits(&ahead, party)?;

        // One party of a stream runs at a time, and none that ours follows runs beside it.
        let is_beside = |queued: &&Queued| !ahead.iter().rev().any(|it| it.is(queued));
        let others = self.lanes.iter().filter(|lane| !Arc::ptr_eq(&lane.watch, watch));
        let mut streams: Vec<Vec<&Party>> = others
            .map(|lane| lane.own().filter(is_beside).map(|it| &*it.party).collect())
            .collect();
        streams.iter_mut().for_each(Vec::dedup);
        if party.waits {
            let grids = |party: &&Party| if party.waits { party.grids() } else { 0 };
            let waiting: usize = streams.iter().filter_map(|it| it.iter().map(grids).max()).sum();
            if waiting + party.grids() > MAX_WAITING_GRIDS as usize {
                return Err(Hazard::ResidentGrids { limit: MAX_WAITING_GRIDS });
            }
            self.check_queues(&[(watch, party.queues)])?;
        }
        let mut forerunners: Vec<&Party> =
            ahead.iter().map(|it| &*it.party).filter(|it| !it.tenants.is_empty()).collect();
        forerunners.dedup();
        check_partners(limits, party, &forerunners, streams)
    }

    /// Looks for a waiter ahead of `party` that needs it, directly or through other live parties.
    fn check_hidden_waits(&self, ahead: &[&Queued], party: &Party) -> Result<(), Hazard> {
        let mut needed: Vec<(Topic, &'static str)> = Vec::new();
        let need = |needed: &mut Vec<(Topic, _)>, needy: &Party, waiter| {
            for topic in needy.needs().filter(|it| matches!(it, Topic::Value(_))) {
                let is_supplied = || ahead.iter().any(|it| it.party.notified.contains(topic));
                if !needed.iter().any(|(known, _)| known == topic) && !is_supplied() {
                    needed.push((*topic, waiter));
                }
            }
        };
        ahead.iter().for_each(|it| need(&mut needed, &it.party, it.party.name));
        for next in 0.. {
            let Some(&(topic, waiter)) = needed.get(next) else { break };
            if party.notified.contains(&topic) {
                return Err(Hazard::HiddenWait { waiter });
            }
            // A party that notifies it is held up by whichever waiter is running at or ahead of it.
            // One that is still queued may never block: its count is not known here.
            let notifiers = self
                .lanes
                .iter()
                .filter_map(|lane| lane.own().find(|it| it.party.notified.contains(&topic)));
            let holders = notifiers.flat_map(|it| self.through((&it.watch, it.sequence)));
            for running in holders.filter(|it| it.watch.started() >= it.sequence) {
                need(&mut needed, &running.party, waiter);
            }
        }
        Ok(())
    }

    /// The live parties that some work is or follows.
    fn through<'a>(
        &'a self,
        (watch, sequence): Place<'_>,
    ) -> impl Iterator<Item = &'a Queued> + use<'a> {
        let ahead = self.lane(watch).into_iter().flat_map(|lane| &lane.ahead);
        ahead.filter(move |(since, _)| *since <= sequence).map(|(_, it)| it)
    }

    pub(super) fn add(
        &mut self,
        (watch, sequence): Place<'_>,
        party: Arc<Party>,
        silent: Option<Weak<dyn Silent>>,
    ) {
        let queued =
            Queued { party, watch: Arc::clone(watch), sequence, silent, at: Instant::now() };
        self.lane_mut(watch).ahead.push((sequence, queued));
    }

    /// For a party that could not be queued after all.
    pub(super) fn remove(&mut self, (watch, sequence): Place<'_>) {
        self.lane_mut(watch).ahead.retain(|(_, it)| !it.is_at((watch, sequence)));
    }

    /// Checks that a queue stays free, of each kind that is wanted, once these streams block so many.
    fn check_queues(&self, wanted: &[(&Arc<Watch>, Queues)]) -> Result<(), Hazard> {
        let asked = wanted.iter().map(|&(_, queues)| queues).fold(Queues::default(), Queues::max);
        if asked == Queues::default() {
            return Ok(());
        }
        let mut streams: Vec<_> =
            self.lanes.iter().map(|lane| (&lane.watch, lane.queues())).collect();
        for &(watch, queues) in wanted {
            match streams.iter_mut().find(|(known, _)| Arc::ptr_eq(known, watch)) {
                Some((_, held)) => *held = held.max(queues),
                None => streams.push((watch, queues)),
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

    fn lane(&self, watch: &Arc<Watch>) -> Option<&Lane> {
        self.lanes.iter().find(|lane| Arc::ptr_eq(&lane.watch, watch))
    }

    fn lane_mut(&mut self, watch: &Arc<Watch>) -> &mut Lane {
        let found = self.lanes.iter().position(|lane| Arc::ptr_eq(&lane.watch, watch));
        let index = found.unwrap_or_else(|| {
            self.pulse.beat(watch);
            self.lanes.push(Lane {
                watch: Arc::clone(watch),
                ahead: Vec::new(),
                tail: 0,
                demands: Vec::new(),
            });
            self.lanes.len() - 1
        });
        &mut self.lanes[index]
    }
}

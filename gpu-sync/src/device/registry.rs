//! The live work that waits or is waited for, and whether more may join it.

use smallvec::SmallVec;

use crate::admission::{Limits, Tenant};
use crate::error::Hazard;
use crate::sync::Arc;
use crate::watch::Watch;

/// A device runs 128 grids at once, and one must be left to release the rest.
pub(super) const MAX_WAITING_GRIDS: u32 = 127;
/// The driver blocks at 735 launches with the largest parameters, and each may bring a marker.
const MAX_DEPTH: u32 = 256;

/// Names a primitive, or one direction of a channel.
pub(crate) type Topic = u64;

/// A launch, a group or a stream operation that deals with others while it runs.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Party {
    pub(crate) name: &'static str,
    /// It may wait for something outside itself.
    pub(crate) waits: bool,
    /// It may wait for the host.
    pub(crate) polls_host: bool,
    /// Its grids. With none, it waits in its stream's hardware queue.
    pub(crate) tenants: SmallVec<[Tenant; 1]>,
    pub(crate) awaited: SmallVec<[Topic; 4]>,
    pub(crate) notified: SmallVec<[Topic; 4]>,
}

impl Party {
    fn may_wait_for(&self, other: &Self) -> bool {
        self.awaited.iter().any(|topic| other.notified.contains(topic))
    }

    /// What it waits for and does not notify itself.
    pub(super) fn needs(&self) -> impl Iterator<Item = &Topic> {
        self.awaited.iter().filter(|topic| !self.notified.contains(topic))
    }

    /// Checks that each of its grids fits beside the rest of them, and beside one party of each of
    /// `streams`.
    pub(crate) fn check_room(&self, limits: &Limits, streams: &[Vec<&Self>]) -> Result<(), Hazard> {
        self.tenants.iter().try_for_each(|tenant| {
            let take = |party: &Self| {
                let others = party.tenants.iter().filter(|&other| !std::ptr::eq(other, tenant));
                let each = others.map(|other| (tenant.displaced_by(limits, other), other.kernel));
                each.fold((0, ""), |(sum, most), (one, name)| {
                    (sum + one, if one > sum { name } else { most })
                })
            };
            let of_streams = streams.iter().filter_map(|it| it.iter().map(|it| take(it)).max());
            let taken: Vec<_> = of_streams.chain([take(self)]).collect();
            let room = tenant.room_left(taken.iter().map(|&(blocks, _)| blocks).sum());
            match taken.into_iter().max() {
                Some((1.., beside)) if room < tenant.needed => {
                    Err(Hazard::Room { kernel: tenant.kernel, needed: tenant.needed, room, beside })
                }
                _ => Ok(()),
            }
        })
    }
}

/// A party that has been queued. It is live until its stream's watch says that it has finished.
#[derive(Clone, Debug)]
struct Queued {
    party: Arc<Party>,
    watch: Arc<Watch>,
    sequence: u64,
}

impl Queued {
    fn is(&self, other: &Self) -> bool {
        self.sequence == other.sequence && Arc::ptr_eq(&self.watch, &other.watch)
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
}

impl Lane {
    fn own(&self) -> impl Iterator<Item = &Queued> {
        self.ahead.iter().map(|(_, it)| it).filter(|it| Arc::ptr_eq(&it.watch, &self.watch))
    }

    fn first_waiter(&self) -> Option<(u64, &Queued)> {
        self.ahead.iter().find(|(_, it)| it.party.waits).map(|(since, it)| (*since, it))
    }

    /// Whether it holds one of the hardware's queues.
    fn is_blocked(&self) -> bool {
        self.first_waiter().is_some_and(|(since, waiter)| {
            since < self.tail
                || !Arc::ptr_eq(&waiter.watch, &self.watch)
                || waiter.party.tenants.is_empty()
        })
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
}

impl Registry {
    pub(super) fn new(hardware_queues: u32) -> Self {
        Self { lanes: Vec::new(), hardware_queues }
    }

    pub(super) fn forget_finished(&mut self) {
        self.lanes.retain_mut(|lane| {
            lane.ahead.retain(|(_, it)| it.watch.finished() < it.sequence);
            !lane.ahead.is_empty()
        });
    }

    pub(super) fn any_waiter(&self) -> Option<&'static str> {
        self.lanes.iter().find_map(Lane::first_waiter).map(|(_, waiter)| waiter.party.name)
    }

    /// Notes work of any kind, and says whether it stands behind a waiter.
    pub(super) fn add_work(&mut self, (watch, sequence): Place<'_>) -> Result<bool, Hazard> {
        let Some(lane) = self.lane(watch) else { return Ok(false) };
        let Some((since, waiter)) = lane.first_waiter() else { return Ok(false) };
        if sequence - since > MAX_DEPTH.into() {
            return Err(Hazard::QueueDepth { waiter: waiter.party.name, limit: MAX_DEPTH });
        }
        self.check_queues(&[watch])?;
        self.lane_mut(watch).tail = sequence;
        Ok(true)
    }

    /// Notes that work follows another stream's, and says whether that puts it behind a waiter.
    pub(super) fn add_order(
        &mut self,
        (watch, sequence): Place<'_>,
        (other, awaited): Place<'_>,
    ) -> Result<bool, Hazard> {
        let ahead = self.lane(other).into_iter().flat_map(|lane| &lane.ahead);
        let followed: Vec<_> =
            ahead.filter(|(since, _)| *since <= awaited).map(|(_, it)| it.clone()).collect();
        let is_held = followed.iter().any(|it| it.party.waits);
        if is_held {
            // The event that orders the two stands behind the waiter too.
            self.check_queues(&[watch, other])?;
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

    /// Checks that a party can make progress, and keeps no other from it.
    pub(super) fn check(
        &self,
        limits: &Limits,
        watch: &Arc<Watch>,
        party: &Party,
    ) -> Result<(), Hazard> {
        let ours = self.lane(watch);
        let mut ahead = ours.into_iter().flat_map(|lane| &lane.ahead).map(|(_, it)| &it.party);
        if let Some(waiter) = ahead.find(|it| it.needs().any(|it| party.notified.contains(it))) {
            return Err(Hazard::HiddenWait { waiter: waiter.name });
        }

        // One party of a stream runs at a time, and none that ours follows runs beside it.
        let is_beside = |queued: &&Queued| ours.is_none_or(|lane| !lane.follows(queued));
        let others = self.lanes.iter().filter(|lane| !Arc::ptr_eq(&lane.watch, watch));
        let mut streams: Vec<Vec<&Party>> = others
            .map(|lane| lane.own().filter(is_beside).map(|it| &*it.party).collect())
            .collect();
        streams.iter_mut().for_each(Vec::dedup);
        if party.waits {
            let grids = |party: &&Party| if party.waits { party.tenants.len() } else { 0 };
            let waiting: usize = streams.iter().filter_map(|it| it.iter().map(grids).max()).sum();
            if waiting + party.tenants.len() > MAX_WAITING_GRIDS as usize {
                return Err(Hazard::ResidentGrids { limit: MAX_WAITING_GRIDS });
            }
            if party.tenants.is_empty() {
                self.check_queues(&[watch])?;
            }
        }
        check_partners(limits, party, streams)
    }

    pub(super) fn add(&mut self, (watch, sequence): Place<'_>, party: Arc<Party>) {
        let queued = Queued { party, watch: Arc::clone(watch), sequence };
        self.lane_mut(watch).ahead.push((sequence, queued));
    }

    /// For a party that could not be queued after all.
    pub(super) fn remove(&mut self, (watch, sequence): Place<'_>) {
        let is_it = |it: &Queued| it.sequence == sequence && Arc::ptr_eq(&it.watch, watch);
        self.lane_mut(watch).ahead.retain(|(_, it)| !is_it(it));
    }

    /// Checks that a hardware queue stays free once these streams are blocked.
    fn check_queues(&self, streams: &[&Arc<Watch>]) -> Result<(), Hazard> {
        let is_free = |watch: &&&Arc<Watch>| !self.lane(watch).is_some_and(Lane::is_blocked);
        let blocked = self.lanes.iter().filter(|lane| lane.is_blocked()).count();
        if blocked + streams.iter().filter(is_free).count() >= self.hardware_queues as usize {
            return Err(Hazard::HardwareQueues { queues: self.hardware_queues });
        }
        Ok(())
    }

    fn lane(&self, watch: &Arc<Watch>) -> Option<&Lane> {
        self.lanes.iter().find(|lane| Arc::ptr_eq(&lane.watch, watch))
    }

    fn lane_mut(&mut self, watch: &Arc<Watch>) -> &mut Lane {
        let found = self.lanes.iter().position(|lane| Arc::ptr_eq(&lane.watch, watch));
        let index = found.unwrap_or_else(|| {
            self.lanes.push(Lane { watch: Arc::clone(watch), ahead: Vec::new(), tail: 0 });
            self.lanes.len() - 1
        });
        &mut self.lanes[index]
    }
}

/// A party needs room if another may wait for it, and so does each one that it may wait for. Work
/// that shares no primitive with it can take its turn.
fn check_partners<'a>(
    limits: &Limits,
    party: &'a Party,
    mut streams: Vec<Vec<&'a Party>>,
) -> Result<(), Hazard> {
    if streams.iter().flatten().any(|other| other.may_wait_for(party)) {
        party.check_room(limits, &streams)?;
    }
    for index in 0..streams.len() {
        if streams[index].iter().any(|other| party.may_wait_for(other)) {
            let stream = std::mem::replace(&mut streams[index], vec![party]);
            let mut partners = stream.iter().filter(|other| party.may_wait_for(other));
            partners.try_for_each(|partner| partner.check_room(limits, &streams))?;
            streams[index] = stream;
        }
    }
    Ok(())
}

//! Work that deals with other work while it runs, and whether such work fits together.

use std::time::Duration;

use smallvec::SmallVec;

use super::Queues;
use crate::driver::Address;
use crate::error::{Caller, Hazard};
use crate::occupancy::{GridDemand, Limits};
use crate::runtime::status_page::Deadline;

/// What can be waited for, in the primitive at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WaitKey {
    /// A signal's count, a mapped word or a message.
    Value(Address),
    /// A free slot. A sender whose messages fit never waits for one.
    FreeSlot(Address),
}

/// A kernel whose waits have no deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ForeignWaiter {
    pub(crate) kernel: &'static str,
    pub(crate) planned_by: Caller,
    /// How long the host is to wait for it.
    pub(crate) deadline: Deadline,
}

/// A launch, a group, a graph or a stream operation that deals with others while it runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct WaitSet {
    pub(crate) name: &'static str,
    /// The call that planned or queued what it is named after.
    pub(crate) caller: Caller,
    /// It may wait for something outside itself.
    pub(crate) waits: bool,
    /// It may wait for the host.
    pub(crate) polls_host: bool,
    /// The shortest deadline of its waits for others, if they have one.
    pub(crate) deadline: Option<Duration>,
    /// Its kernels raise signals or use channels, which they must not do after a failure.
    pub(crate) publishes: bool,
    pub(crate) foreign_waiter: Option<ForeignWaiter>,
    /// The identities of the resources that it has, if it has such a kernel.
    pub(crate) spun_on: Vec<usize>,
    /// The hardware queues that it blocks while it waits, even with no work behind it.
    pub(crate) queues: Queues,
    /// The places that it takes in its stream's queue, beyond the one that any work does.
    pub(crate) operations: u64,
    pub(crate) grids: SmallVec<[GridDemand; 1]>,
    pub(crate) awaited: SmallVec<[WaitKey; 4]>,
    pub(crate) notified: SmallVec<[WaitKey; 4]>,
}

impl WaitSet {
    /// A stream's wait for the host.
    #[track_caller]
    pub(crate) fn stream_wait(name: &'static str) -> Self {
        Self { name, caller: Caller::get(), waits: true, queues: Queues::ONE, ..Self::default() }
    }

    /// Takes in another part of the same work. The first part that waits gives the name.
    pub(crate) fn absorb(&mut self, part: Self) {
        if self.name.is_empty() || (part.waits && !self.waits) {
            (self.name, self.caller) = (part.name, part.caller);
        }
        self.waits |= part.waits;
        self.polls_host |= part.polls_host;
        self.deadline = self.deadline.into_iter().chain(part.deadline).min();
        self.publishes |= part.publishes;
        let patience = |waiter: &ForeignWaiter| waiter.deadline.duration().unwrap_or(Duration::MAX);
        self.foreign_waiter =
            self.foreign_waiter.into_iter().chain(part.foreign_waiter).max_by_key(patience);
        self.grids.extend(part.grids);
        self.awaited.extend(part.awaited);
        self.notified.extend(part.notified);
    }

    /// Each set of its grids that run together.
    fn co_resident_sets(&self) -> impl Iterator<Item = &[GridDemand]> {
        self.grids.chunk_by(|a, b| a.node == b.node)
    }

    /// The most grids that it has running at once.
    pub(super) fn grids(&self) -> usize {
        self.co_resident_sets().map(<[GridDemand]>::len).max().unwrap_or(0)
    }

    fn may_wait_for(&self, other: &Self) -> bool {
        self.awaited.iter().any(|key| other.notified.contains(key))
    }

    /// What it waits for and does not notify itself.
    pub(crate) fn needs(&self) -> impl Iterator<Item = &WaitKey> {
        self.awaited.iter().filter(|key| !self.notified.contains(key))
    }

    /// Checks that each of its grids fits beside the rest of them, and beside one party of each of
    /// `streams`.
    pub(crate) fn check_fit(&self, limits: &Limits, streams: &[Vec<&Self>]) -> Result<(), Hazard> {
        let mut placed =
            self.co_resident_sets().flat_map(|set| set.iter().map(move |it| (it, set)));
        placed.try_for_each(|(grid_demand, own_set)| {
            let take = |set: &[GridDemand]| {
                let others = set.iter().filter(|&other| !std::ptr::eq(other, grid_demand));
                let each =
                    others.map(|other| (grid_demand.displaced_by(limits, other), other.kernel));
                (
                    each.clone().map(|(blocks, _)| blocks).sum::<u64>(),
                    each.max().map_or("", |it| it.1),
                )
            };
            let of_streams = streams
                .iter()
                .filter_map(|it| it.iter().flat_map(|it| it.co_resident_sets()).map(take).max());
            let taken: Vec<_> = of_streams.chain([take(own_set)]).collect();
            let room = grid_demand.blocks_that_fit(taken.iter().map(|&(blocks, _)| blocks).sum());
            match taken.into_iter().max() {
                Some((1.., beside)) if room < grid_demand.needed => Err(Hazard::Room {
                    kernel: grid_demand.kernel,
                    needed: grid_demand.needed,
                    room,
                    beside,
                }),
                _ => Ok(()),
            }
        })
    }
}

/// If another party may wait for this one, it needs room, and so do the `forerunners` that it comes
/// after. So does each party that it may wait for. Work that shares no primitive can take its turn.
pub(super) fn check_partners<'a>(
    limits: &Limits,
    wait_set: &'a WaitSet,
    forerunners: &[&WaitSet],
    mut streams: Vec<Vec<&'a WaitSet>>,
) -> Result<(), Hazard> {
    if streams.iter().flatten().any(|other| other.may_wait_for(wait_set)) {
        forerunners.iter().chain([&wait_set]).try_for_each(|it| it.check_fit(limits, &streams))?;
    }
    // Streams that are alike get the same answer, so a crowd of one kernel costs one check.
    let are_alike = |a: &[&'a WaitSet], b: &[&'a WaitSet]| {
        let traits = |&it: &&'a WaitSet| (wait_set.may_wait_for(it), &it.grids);
        a.iter().map(traits).eq(b.iter().map(traits))
    };
    for index in 0..streams.len() {
        let is_new = || !streams[..index].iter().any(|it| are_alike(it, &streams[index]));
        if streams[index].iter().any(|other| wait_set.may_wait_for(other)) && is_new() {
            let stream = std::mem::replace(&mut streams[index], vec![wait_set]);
            let mut partners = stream.iter().filter(|other| wait_set.may_wait_for(other));
            partners.try_for_each(|partner| partner.check_fit(limits, &streams))?;
            streams[index] = stream;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::occupancy::samples::{block, grid_demand, hopper};

    /// There are few kinds, so that streams are often alike, or all but.
    fn any_wait_set() -> impl Strategy<Value = WaitSet> {
        let grids = vec![(40, 0), (60, 200 << 10), (1, 0)];
        (prop::sample::select(grids), 0..2u64).prop_map(|((blocks, shared), key)| WaitSet {
            grids: [grid_demand(blocks, block(32, 32, shared))].into(),
            notified: [WaitKey::Value(key)].into_iter().collect(),
            ..WaitSet::default()
        })
    }

    proptest! {
        #[test]
        fn every_partner_is_found_room_for(
            wait_set in any_wait_set(),
            wait_sets in vec(vec(any_wait_set(), 0..3), 0..5),
        ) {
            let wait_set = WaitSet { awaited: [WaitKey::Value(0)].into_iter().collect(), ..wait_set };
            let streams: Vec<Vec<_>> = wait_sets.iter().map(|it| it.iter().collect()).collect();
            let check_stream = |index: usize| {
                let mut beside = streams.clone();
                beside[index] = vec![&wait_set];
                let mut partners = streams[index].iter().filter(|it| wait_set.may_wait_for(it));
                partners.try_for_each(|it| it.check_fit(&hopper(), &beside))
            };
            let expected = (0..streams.len()).try_for_each(check_stream);
            prop_assert_eq!(check_partners(&hopper(), &wait_set, &[], streams.clone()), expected);
        }
    }
}

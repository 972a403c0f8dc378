//! What a piece of work waits for and notifies, and whether such work fits on the device together.

use std::ops::Deref;
use std::time::Duration;

use smallvec::SmallVec;

use super::Queues;
use super::deadlock::Partners;
use crate::driver::Address;
use crate::error::{Caller, Hazard};
use crate::occupancy::{GridDemand, Limits};
use crate::runtime::deadline::Deadline;

/// What can be waited for, in the primitive at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WaitKey {
    /// A signal's count, a mapped word or a message.
    Value(Address),
    /// A free slot. A sender whose messages fit never waits for one.
    FreeSlot(Address),
}

impl WaitKey {
    /// What kernels call it. See `abi::StatusRecord::deadlocked`.
    pub(super) fn raw(self) -> u64 {
        match self {
            Self::Value(address) => address,
            Self::FreeSlot(address) => address + 1,
        }
    }
}

/// A set of keys. It is sorted, since a graph may have thousands.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct WaitKeys(SmallVec<[WaitKey; 4]>);

impl WaitKeys {
    pub(crate) fn contains(&self, key: &WaitKey) -> bool {
        self.0.binary_search(key).is_ok()
    }
}

impl Deref for WaitKeys {
    type Target = [WaitKey];

    fn deref(&self) -> &[WaitKey] {
        &self.0
    }
}

impl Extend<WaitKey> for WaitKeys {
    fn extend<Keys: IntoIterator<Item = WaitKey>>(&mut self, keys: Keys) {
        self.0.extend(keys);
        self.0.sort_unstable();
        self.0.dedup();
    }
}

impl FromIterator<WaitKey> for WaitKeys {
    fn from_iter<Keys: IntoIterator<Item = WaitKey>>(keys: Keys) -> Self {
        let mut set = Self::default();
        set.extend(keys);
        set
    }
}

/// A foreign kernel that waits. Not all of its waits need have a deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ForeignWaiter {
    pub(crate) kernel: &'static str,
    pub(crate) planned_by: Caller,
    /// How long the host is to wait for it.
    pub(crate) deadline: Deadline,
    pub(crate) why_no_line: &'static str,
}

/// How long a kernel may stand first in its stream without starting, and what the error calls it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StartLimit {
    pub(crate) kernel: &'static str,
    pub(crate) planned_by: Caller,
    pub(crate) deadline: Deadline,
}

/// What admission knows of a launch, a group, a graph or a stream operation that waits for other
/// work while it runs, or that other work may wait for.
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
    /// How long a graph's replay may lack SMs: the longest of its kernels' deadlines.
    pub(crate) start_limit: Option<StartLimit>,
    /// If it has a foreign waiter, the identities of the resources that it uses, any of which that
    /// kernel may spin on.
    pub(crate) spun_on: Vec<usize>,
    /// The hardware queues that it blocks while it waits, even with no work behind it.
    pub(crate) queues: Queues,
    /// The entries that it takes in its stream's launch queue, beyond the one that any work does.
    pub(crate) operations: u64,
    pub(crate) grids: SmallVec<[GridDemand; 1]>,
    pub(crate) awaited: WaitKeys,
    pub(crate) notified: WaitKeys,
    pub(crate) partners: Partners,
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
            self.name = part.name;
            self.caller = part.caller;
        }
        self.waits |= part.waits;
        self.polls_host |= part.polls_host;
        self.deadline = self.deadline.into_iter().chain(part.deadline).min();
        self.publishes |= part.publishes;
        let duration = |waiter: &ForeignWaiter| waiter.deadline.duration().unwrap_or(Duration::MAX);
        self.foreign_waiter =
            self.foreign_waiter.into_iter().chain(part.foreign_waiter).max_by_key(duration);
        self.grids.extend(part.grids);
        self.awaited.extend(part.awaited.0);
        self.notified.extend(part.notified.0);
        self.partners.absorb(part.partners);
    }

    /// Each set of its grids that run together.
    fn co_resident_sets(&self) -> impl Iterator<Item = &[GridDemand]> {
        self.grids.chunk_by(|grid, next| grid.node == next.node)
    }

    pub(super) fn is_job(&self) -> bool {
        self.grids.iter().any(|grid| grid.yields)
    }

    /// The most grids that it has running at once.
    pub(super) fn grids(&self) -> usize {
        self.co_resident_sets().map(<[GridDemand]>::len).max().unwrap_or(0)
    }

    pub(super) fn may_wait_for(&self, other: &Self) -> bool {
        self.awaited.iter().any(|key| other.notified.contains(key))
    }

    /// What it waits for and does not notify itself.
    pub(crate) fn needs(&self) -> impl Iterator<Item = &WaitKey> {
        self.awaited.iter().filter(|key| !self.notified.contains(key))
    }

    /// Checks that it and the waiters in the partitions of other splits fit beside each other. Two
    /// splits overlap, so two groups could otherwise each get only some of their members started.
    pub(super) fn check_fit_across_splits(
        &self,
        limits: &Limits,
        streams: &[Vec<&Self>],
    ) -> Result<(), Hazard> {
        let is_in_other_split = |other: &&&Self| {
            let overlaps = |ours| other.grids.iter().any(|theirs| theirs.is_in_other_split(ours));
            other.waits && self.grids.iter().any(overlaps)
        };
        streams.iter().flatten().filter(is_in_other_split).try_for_each(|other| {
            self.check_fit(limits, &[vec![other]]).and(other.check_fit(limits, &[vec![self]]))
        })
    }

    /// Checks that each of its grids fits beside those that run with it, and beside the largest
    /// piece of work on each of `streams`.
    pub(crate) fn check_fit(&self, limits: &Limits, streams: &[Vec<&Self>]) -> Result<(), Hazard> {
        let displaced = |grid: &GridDemand, other: &GridDemand| grid.displaced_by(limits, other);
        for own_set in self.co_resident_sets() {
            own_set
                .iter()
                .try_for_each(|grid| check_grid_fit(displaced, grid, own_set, streams))?;
        }
        Ok(())
    }

    /// Checks that the waiters on `streams` leave the resources that it needs to start. A grid that
    /// cannot start keeps later launches from starting too, even the one that would make room.
    ///
    /// Carve-outs are left out. The driver's choice is unknown, and work that is held in error beside
    /// an endless waiter would never run.
    pub(super) fn check_can_start(
        &self,
        limits: &Limits,
        streams: &[Vec<&Self>],
    ) -> Result<(), Hazard> {
        let displaced = |grid: &GridDemand, other: &GridDemand| {
            grid.with_full_carve_out().displaced_by(limits, &other.with_full_carve_out())
        };
        self.grids.iter().try_for_each(|grid| check_grid_fit(displaced, grid, &[], streams))
    }
}

fn check_grid_fit(
    displaced: impl Fn(&GridDemand, &GridDemand) -> u64 + Copy,
    grid: &GridDemand,
    own_set: &[GridDemand],
    streams: &[Vec<&WaitSet>],
) -> Result<(), Hazard> {
    // The blocks of `grid` that a set displaces, and the kernel that displaces the most.
    let displaced_by = |set: &[GridDemand]| {
        let others = set.iter().filter(|&other| !std::ptr::eq(other, grid));
        let each = others.map(|other| (displaced(grid, other), other.kernel));
        let blocks: u64 = each.clone().map(|(blocks, _)| blocks).sum();
        (blocks, each.max().map_or("", |(_, kernel)| kernel))
    };
    let by_streams = streams.iter().filter_map(|stream| {
        stream.iter().flat_map(|other| other.co_resident_sets()).map(displaced_by).max()
    });
    let displaced: Vec<_> = by_streams.chain([displaced_by(own_set)]).collect();
    let room = grid.blocks_that_fit(displaced.iter().map(|&(blocks, _)| blocks).sum());
    match displaced.into_iter().max() {
        Some((1.., beside)) if room < grid.needed => {
            Err(Hazard::Room { kernel: grid.kernel, needed: grid.needed, room, beside })
        }
        _ => Ok(()),
    }
}

/// Checks that work which must run at the same time as `wait_set` can. `streams` holds the live
/// work that may run beside it.
///
/// If any of that may wait for `wait_set`, then `wait_set` must fit, and so must the `predecessors`
/// that it comes after. So must all work that it may wait for. Work that shares no primitive with
/// it need not fit, since it can run later.
pub(super) fn check_co_residency<'a>(
    limits: &Limits,
    wait_set: &'a WaitSet,
    predecessors: &[&WaitSet],
    mut streams: Vec<Vec<&'a WaitSet>>,
) -> Result<(), Hazard> {
    if streams.iter().flatten().any(|other| other.may_wait_for(wait_set)) {
        predecessors
            .iter()
            .chain([&wait_set])
            .try_for_each(|work| work.check_fit(limits, &streams))?;
    }
    // Streams that are alike get the same answer, so many launches of one kernel cost one check.
    let are_alike = |left: &[&'a WaitSet], right: &[&'a WaitSet]| {
        let traits = |&other: &&'a WaitSet| (wait_set.may_wait_for(other), &other.grids);
        left.iter().map(traits).eq(right.iter().map(traits))
    };
    for index in 0..streams.len() {
        let is_new = || !streams[..index].iter().any(|earlier| are_alike(earlier, &streams[index]));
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
        fn all_work_that_is_waited_for_is_checked_to_fit(
            wait_set in any_wait_set(),
            wait_sets in vec(vec(any_wait_set(), 0..3), 0..5),
        ) {
            let awaited = [WaitKey::Value(0)].into_iter().collect();
            let wait_set = WaitSet { awaited, ..wait_set };
            let streams: Vec<Vec<_>> = wait_sets.iter().map(Vec::from_iter).collect();
            let check_stream = |index: usize| {
                let mut beside = streams.clone();
                beside[index] = vec![&wait_set];
                let mut partners =
                    streams[index].iter().filter(|partner| wait_set.may_wait_for(partner));
                partners.try_for_each(|partner| partner.check_fit(&hopper(), &beside))
            };
            let expected = (0..streams.len()).try_for_each(check_stream);
            let checked = check_co_residency(&hopper(), &wait_set, &[], streams.clone());
            prop_assert_eq!(checked, expected);
        }
    }
}

//! Work that deals with other work while it runs, and whether such work fits together.

use std::time::Duration;

use smallvec::SmallVec;

use super::Queues;
use crate::driver::Address;
use crate::error::{Caller, Hazard};
use crate::occupancy::{Limits, Tenant};
use crate::runtime::status_page::Deadline;

/// What can be waited for, in the primitive at an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topic {
    /// A signal's count, a mapped word or a message.
    Value(Address),
    /// A free slot. A sender whose messages fit never waits for one.
    Room(Address),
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
pub(crate) struct Party {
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
    pub(crate) tenants: SmallVec<[Tenant; 1]>,
    pub(crate) awaited: SmallVec<[Topic; 4]>,
    pub(crate) notified: SmallVec<[Topic; 4]>,
}

impl Party {
    /// A stream's wait for the host.
    #[track_caller]
    pub(crate) fn holding(name: &'static str) -> Self {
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
        self.tenants.extend(part.tenants);
        self.awaited.extend(part.awaited);
        self.notified.extend(part.notified);
    }

    /// Each set of its grids that run together.
    fn casts(&self) -> impl Iterator<Item = &[Tenant]> {
        self.tenants.chunk_by(|a, b| a.node == b.node)
    }

    /// The most grids that it has running at once.
    pub(super) fn grids(&self) -> usize {
        self.casts().map(<[Tenant]>::len).max().unwrap_or(0)
    }

    fn may_wait_for(&self, other: &Self) -> bool {
        self.awaited.iter().any(|topic| other.notified.contains(topic))
    }

    /// What it waits for and does not notify itself.
    pub(crate) fn needs(&self) -> impl Iterator<Item = &Topic> {
        self.awaited.iter().filter(|topic| !self.notified.contains(topic))
    }

    /// Checks that each of its grids fits beside the rest of them, and beside one party of each of
    /// `streams`.
    pub(crate) fn check_room(&self, limits: &Limits, streams: &[Vec<&Self>]) -> Result<(), Hazard> {
        let mut placed = self.casts().flat_map(|cast| cast.iter().map(move |it| (it, cast)));
        placed.try_for_each(|(tenant, own_cast)| {
            let take = |cast: &[Tenant]| {
                let others = cast.iter().filter(|&other| !std::ptr::eq(other, tenant));
                let each = others.map(|other| (tenant.displaced_by(limits, other), other.kernel));
                (
                    each.clone().map(|(blocks, _)| blocks).sum::<u64>(),
                    each.max().map_or("", |it| it.1),
                )
            };
            let of_streams =
                streams.iter().filter_map(|it| it.iter().flat_map(|it| it.casts()).map(take).max());
            let taken: Vec<_> = of_streams.chain([take(own_cast)]).collect();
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

/// If another party may wait for this one, it needs room, and so do the `forerunners` that it comes
/// after. So does each party that it may wait for. Work that shares no primitive can take its turn.
pub(super) fn check_partners<'a>(
    limits: &Limits,
    party: &'a Party,
    forerunners: &[&Party],
    mut streams: Vec<Vec<&'a Party>>,
) -> Result<(), Hazard> {
    if streams.iter().flatten().any(|other| other.may_wait_for(party)) {
        forerunners.iter().chain([&party]).try_for_each(|it| it.check_room(limits, &streams))?;
    }
    // Streams that are alike get the same answer, so a crowd of one kernel costs one check.
    let are_alike = |a: &[&'a Party], b: &[&'a Party]| {
        let traits = |&it: &&'a Party| (party.may_wait_for(it), &it.tenants);
        a.iter().map(traits).eq(b.iter().map(traits))
    };
    for index in 0..streams.len() {
        let is_new = || !streams[..index].iter().any(|it| are_alike(it, &streams[index]));
        if streams[index].iter().any(|other| party.may_wait_for(other)) && is_new() {
            let stream = std::mem::replace(&mut streams[index], vec![party]);
            let mut partners = stream.iter().filter(|other| party.may_wait_for(other));
            partners.try_for_each(|partner| partner.check_room(limits, &streams))?;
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
    use crate::occupancy::samples::{block, hopper, tenant};

    /// There are few kinds, so that streams are often alike, or all but.
    fn any_party() -> impl Strategy<Value = Party> {
        let grids = vec![(40, 0), (60, 200 << 10), (1, 0)];
        (prop::sample::select(grids), 0..2u64).prop_map(|((blocks, shared), topic)| Party {
            tenants: [tenant(blocks, block(32, 32, shared))].into(),
            notified: [Topic::Value(topic)].into_iter().collect(),
            ..Party::default()
        })
    }

    proptest! {
        #[test]
        fn every_partner_is_found_room_for(
            party in any_party(),
            parties in vec(vec(any_party(), 0..3), 0..5),
        ) {
            let party = Party { awaited: [Topic::Value(0)].into_iter().collect(), ..party };
            let streams: Vec<Vec<_>> = parties.iter().map(|it| it.iter().collect()).collect();
            let check_stream = |index: usize| {
                let mut beside = streams.clone();
                beside[index] = vec![&party];
                let mut partners = streams[index].iter().filter(|it| party.may_wait_for(it));
                partners.try_for_each(|it| it.check_room(&hopper(), &beside))
            };
            let expected = (0..streams.len()).try_for_each(check_stream);
            prop_assert_eq!(check_partners(&hopper(), &party, &[], streams.clone()), expected);
        }
    }
}

//! Proving that a wait on a signal or a channel can never end.
//!
//! Only a holder of the other endpoint can end such a wait. If there is none, the wait is in vain.
//! So it is if the holders are all kernels whose threads are all blocked, by waits that are in vain
//! for the same reason. A handle that the user still has rules out both, since it can be given to
//! another kernel at any time.

use smallvec::SmallVec;

use super::stream_waits::StreamWaits;
use super::{LiveWork, WaitGraph, WaitKey};
use crate::base::abi;
use crate::base::sync::{Arc, Weak};

/// Shows that something can still notify a key. The user's handles to the endpoint share one, and
/// each piece of work that takes it has a clone.
#[derive(Clone, Debug, Default)]
pub(crate) struct Holder(Arc<()>);

impl Holder {
    pub(crate) fn count(&self) -> HolderCount {
        HolderCount(Arc::downgrade(&self.0))
    }
}

/// Counts the clones of a [`Holder`], without being one.
#[derive(Clone, Debug, Default)]
pub(crate) struct HolderCount(Weak<()>);

impl HolderCount {
    pub(crate) fn get(&self) -> usize {
        self.0.strong_count()
    }

    pub(super) fn counts(&self, holder: &Holder) -> bool {
        self.0.as_ptr() == Arc::as_ptr(&holder.0)
    }
}

/// The other endpoint of a signal or a channel that work waits on.
#[derive(Clone, Debug)]
pub(crate) struct Peer {
    pub(crate) key: WaitKey,
    pub(crate) holders: HolderCount,
    /// Not 0 while the library may yet end the wait itself, by closing the channel.
    pub(crate) closers: HolderCount,
    /// For a channel, the holders of the waiter's own endpoint. They can close it too.
    pub(crate) own_holders: HolderCount,
}

/// Who can end the waits of a piece of work, and whose waits it can end.
#[derive(Clone, Debug, Default)]
pub(crate) struct Partners {
    pub(crate) peers: SmallVec<[Peer; 1]>,
    pub(crate) held: SmallVec<[Holder; 2]>,
}

impl Partners {
    pub(crate) fn absorb(&mut self, part: Self) {
        self.peers.extend(part.peers);
        self.held.extend(part.held);
    }
}

/// The keys say as much, so these do not make two wait sets differ.
impl PartialEq for Partners {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Partners {}

impl Peer {
    fn is_gone(&self) -> bool {
        self.holders.get() == 0 && self.closers.get() == 0
    }
}

impl WaitGraph {
    /// Tells each stream's kernels which of their waits can never end. If several keys of one stream
    /// are in vain, `turn` chooses among them.
    pub(super) fn tell_deadlocks(&self, cycle: &[&LiveWork], turn: usize) {
        for stream in &self.streams {
            let running = running_on(stream);
            let peers = running.iter().flat_map(|work| &work.wait_set.partners.peers);
            let gone = Vec::from_iter(peers.filter(|peer| peer.is_gone()));
            let is_in_cycle =
                running.is_some_and(|work| cycle.iter().any(|member| member.is(work)));
            stream.status_page.set_deadlocked(match gone.len() {
                0 if is_in_cycle => abi::EVERY_KEY,
                0 => 0,
                count => gone[turn % count].key.raw(),
            });
        }
    }

    /// The largest set of blocked work that only that set, and work queued behind it, could release.
    /// `is_blocked` says whether all the threads of some running work are blocked.
    pub(super) fn cycle(&self, is_blocked: impl Fn(&LiveWork) -> bool) -> Vec<&LiveWork> {
        let running = self.streams.iter().filter_map(running_on);
        let mut cycle = Vec::from_iter(running.filter(|work| is_blocked(work)));
        while !cycle.is_empty() {
            let is_stuck = |work: &&LiveWork| {
                self.through(work.position())
                    .any(|ahead| cycle.iter().any(|blocked| blocked.is(ahead)))
            };
            let stuck = self.live().filter(is_stuck);
            let held = Vec::from_iter(stuck.flat_map(|work| &work.wait_set.partners.held));
            let are_stuck = |holders: &HolderCount| {
                holders.get() == held.iter().filter(|holder| holders.counts(holder)).count()
            };
            let is_stuck_too = |peer: &Peer| match peer.holders.get() {
                0 => peer.is_gone(),
                _ => are_stuck(&peer.holders) && are_stuck(&peer.own_holders),
            };
            let before = cycle.len();
            cycle.retain(|work| work.wait_set.partners.peers.iter().all(is_stuck_too));
            if cycle.len() == before {
                break;
            }
        }
        cycle
    }
}

fn running_on(stream: &StreamWaits) -> Option<&LiveWork> {
    stream.own().next().filter(|work| work.has_started())
}

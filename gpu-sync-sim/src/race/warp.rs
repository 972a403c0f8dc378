//! What the threads of a warp know, and how fences and barriers change that.

use std::collections::VecDeque;
use std::rc::Rc;

use gpu_sync_ptx::Scope;
use smallvec::SmallVec;

use super::Checker;
use super::event::{BlockTrace, Fence, Observation, Origin};
use crate::base::lanes::{self, ALL_LANES, Lanes};
use crate::causality::{Agent, Clock, Time};
use crate::program::operation::{CopyGroup, Ordering};

/// The state that some lanes have in common. Most warps have one or two.
#[derive(Clone, Debug)]
pub(super) struct View {
    pub(super) lanes: Lanes,
    /// What happens before the lanes' next instruction, apart from their own accesses.
    pub(super) known: Clock,
    /// For each scope, what their last release fence of at least that scope came after.
    pub(super) released: [Clock; 4],
    /// For each scope, what an acquire fence of at least that scope would add to `known`.
    pub(super) unacquired: [Clock; 4],
    pub(super) last_release: Option<Fence>,
    pub(super) observed: Option<Rc<Observation>>,
}

impl View {
    fn is(&self, other: &Self) -> bool {
        let are = |ours: &[Clock], theirs: &[Clock]| {
            ours.iter().zip(theirs).all(|(ours, theirs)| ours.is(theirs))
        };
        self.known.is(&other.known)
            && are(&self.released, &other.released)
            && are(&self.unacquired, &other.unacquired)
    }
}

fn merge_each(clocks: &mut [Clock; 4], others: &[Clock; 4]) {
    for (clock, other) in clocks.iter_mut().zip(others).filter(|(clock, other)| !clock.is(other)) {
        clock.merge(other);
    }
}

/// A set of copies that complete in order.
#[derive(Clone, Copy, Debug)]
pub(crate) enum CopyUnit {
    /// Those of the warp that complete in groups.
    Group(CopyGroup),
    /// Those that complete on the mbarrier with that block's rank in the cluster, and that offset.
    Mbarrier(u32, u32),
}

/// What the threads that have arrived at a barrier know.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rendezvous {
    pub(super) clock: Clock,
    /// Most warps know the same, so this saves merging it again.
    last_merged: Clock,
    /// As in a [`View`]. A fence on one side of a barrier serves another thread's flag on the
    /// other.
    released: [Clock; 4],
    unacquired: [Clock; 4],
    observed: Option<Rc<Observation>>,
}

impl Rendezvous {
    /// Adds all that the block has done so far, and what its `exited` threads knew.
    pub(crate) fn add_block(&mut self, checker: &mut Checker, block: &BlockTrace, exited: &Self) {
        self.clock.merge(&exited.clock);
        self.clock.merge(&block.clock_of(Agent::WHOLE_BLOCK, ALL_LANES, checker.tick()));
    }

    /// Passes what a block's exited threads knew on to the end of its launch.
    pub(crate) fn end_block(&self, block: &BlockTrace) {
        block.launch.acquire(&self.clock);
    }
}

#[derive(Debug)]
pub(crate) struct WarpTrace {
    pub(super) block: Rc<BlockTrace>,
    pub(super) index: u32,
    pub(super) views: Vec<View>,
    /// The lanes that have made no atomic write outside shared memory since their last release.
    pub(super) just_released: Lanes,
    /// The groups of copies that are committed and not yet waited for, oldest first.
    groups: [VecDeque<(Lanes, Time)>; 2],
}

impl WarpTrace {
    pub(crate) fn new(block: &Rc<BlockTrace>, index: u32, lanes: Lanes) -> Self {
        let base = &block.launch.base;
        let view = View {
            lanes,
            known: base.clone(),
            released: std::array::from_fn(|_| base.clone()),
            unacquired: Default::default(),
            last_release: None,
            observed: None,
        };
        Self {
            block: Rc::clone(block),
            index,
            views: vec![view],
            just_released: 0,
            groups: Default::default(),
        }
    }

    pub(super) fn origin(&self, checker: &Checker, site: u32) -> Origin {
        Origin { block: Rc::clone(&self.block), warp: self.index, site, time: checker.time }
    }

    pub(super) fn unit(&self, copies: CopyUnit) -> u32 {
        match copies {
            CopyUnit::Group(group) => 64 + 32 * group as u32 + self.index,
            CopyUnit::Mbarrier(rank, offset) => 128 + (rank << 15 | offset >> 3),
        }
    }

    /// The views of just these lanes.
    pub(super) fn split(&mut self, lanes: Lanes) -> impl Iterator<Item = &mut View> {
        for index in 0..self.views.len() {
            let view = &mut self.views[index];
            if view.lanes & lanes != 0 && view.lanes & !lanes != 0 {
                let others = View { lanes: view.lanes & !lanes, ..view.clone() };
                view.lanes &= lanes;
                self.views.push(others);
            }
        }
        self.views.iter_mut().filter(move |view| view.lanes & lanes != 0)
    }

    fn views_of(&self, lanes: Lanes) -> impl Iterator<Item = &View> {
        self.views.iter().filter(move |view| view.lanes & lanes != 0)
    }

    /// Joins the views that have become the same.
    pub(super) fn coalesce(&mut self) {
        for index in (1..self.views.len()).rev() {
            if let Some(same) =
                (0..index).find(|&earlier| self.views[earlier].is(&self.views[index]))
            {
                self.views[same].lanes |= self.views.swap_remove(index).lanes;
            }
        }
    }

    pub(crate) fn fence(
        &mut self,
        checker: &mut Checker,
        site: u32,
        lanes: Lanes,
        ordering: Ordering,
    ) {
        let Ordering { scope, acquires, releases } = ordering;
        let block = Rc::clone(&self.block);
        let warp = self.index;
        for view in self.split(lanes) {
            if acquires {
                for unacquired in &mut view.unacquired[..=scope as usize] {
                    view.known.merge(&std::mem::take(unacquired));
                }
                if let Some(observed) = view
                    .observed
                    .as_mut()
                    .filter(|observed| observed.acquire.is_none_or(|(earlier, _)| earlier < scope))
                {
                    Rc::make_mut(observed).acquire = Some((scope, site));
                }
            }
            if releases {
                let clock =
                    view.known.clone().merged(&block.clock_of(warp, view.lanes, checker.tick()));
                view.released[..=scope as usize].fill(clock.clone());
                view.last_release = Some(Fence { scope, site, clock });
            }
        }
        self.just_released |= if releases { lanes } else { 0 };
    }

    pub(crate) fn fence_proxy(&mut self, checker: &mut Checker, lanes: Lanes) {
        let block = Rc::clone(&self.block);
        let warp = self.index;
        for view in self.split(lanes) {
            let fenced =
                view.known.clone().merged(&block.clock_of(warp, view.lanes, checker.tick()));
            view.known.fence_proxy(&fenced);
        }
    }

    /// All that happens before the next instruction of any of the lanes.
    pub(crate) fn release(&self, checker: &mut Checker, lanes: Lanes) -> Clock {
        let own = self.block.clock_of(self.index, lanes, checker.tick());
        self.views_of(lanes).fold(own, |clock, view| clock.merged(&view.known))
    }

    pub(crate) fn acquire(&mut self, lanes: Lanes, clock: &Clock) {
        self.split(lanes).for_each(|view| view.known.merge(clock));
        self.coalesce();
    }

    /// Tells a barrier what the lanes know, but not what they have done themselves.
    pub(crate) fn share(&self, lanes: Lanes, rendezvous: &mut Rendezvous) {
        for view in self.views_of(lanes) {
            if !view.known.is(&rendezvous.last_merged) {
                rendezvous.clock.merge(&view.known);
                rendezvous.last_merged = view.known.clone();
            }
            merge_each(&mut rendezvous.released, &view.released);
            merge_each(&mut rendezvous.unacquired, &view.unacquired);
            let time = |observed: &Option<Rc<Observation>>| {
                observed.as_ref().map(|observed| observed.origin.time)
            };
            if time(&view.observed) > time(&rendezvous.observed) {
                rendezvous.observed.clone_from(&view.observed);
            }
        }
    }

    /// An arrival at a barrier. One that does not release passes on only what a fence has released.
    pub(crate) fn arrive(
        &self,
        checker: &mut Checker,
        lanes: Lanes,
        releases: bool,
        rendezvous: &mut Rendezvous,
    ) {
        if releases {
            self.share(lanes, rendezvous);
            rendezvous.clock.merge(&self.block.clock_of(self.index, lanes, checker.tick()));
        } else {
            self.views_of(lanes)
                .for_each(|view| rendezvous.clock.merge(&view.released[Scope::Cta as usize]));
        }
    }

    /// Ends the wait of lanes that have done nothing since they arrived.
    pub(crate) fn depart(&mut self, lanes: Lanes, rendezvous: &Rendezvous) {
        for view in self.split(lanes) {
            view.known = rendezvous.clock.clone();
            view.released.clone_from(&rendezvous.released);
            view.unacquired.clone_from(&rendezvous.unacquired);
            view.observed.clone_from(&rendezvous.observed);
        }
        self.coalesce();
    }

    /// Ends a wait for a barrier whose arrivals are apart from its waits.
    pub(crate) fn pass(&mut self, lanes: Lanes, acquires: bool, rendezvous: &Rendezvous) {
        if acquires {
            self.acquire(lanes, &rendezvous.clock);
        } else {
            self.split(lanes)
                .for_each(|view| view.unacquired[Scope::Cta as usize].merge(&rendezvous.clock));
        }
    }

    pub(crate) fn sync(&mut self, checker: &mut Checker, lanes: Lanes) {
        let mut rendezvous = Rendezvous::default();
        self.arrive(checker, lanes, true, &mut rendezvous);
        self.depart(lanes, &rendezvous);
    }

    /// Passes on what the lanes have acquired, but not what they have done themselves. Cooperative
    /// groups relies on that: one lane acquires, and tells the others by a shuffle.
    pub(crate) fn shuffle(&mut self, lanes: Lanes) {
        if self.views_of(lanes).nth(1).is_some() {
            let known =
                self.views_of(lanes).fold(Clock::default(), |all, view| all.merged(&view.known));
            self.split(lanes).for_each(|view| view.known = known.clone());
        }
    }

    /// Tells an mbarrier that the lanes' copies so far are complete. That is a release, so it also
    /// passes on what the lanes did before they started them.
    pub(crate) fn complete_copies(
        &self,
        checker: &mut Checker,
        lanes: Lanes,
        copies: CopyUnit,
        rendezvous: &mut Rendezvous,
    ) {
        self.arrive(checker, lanes, true, rendezvous);
        rendezvous.clock.merge(&self.block.clock_of(self.unit(copies), lanes, checker.tick()));
    }

    pub(crate) fn commit(&mut self, checker: &mut Checker, lanes: Lanes, group: CopyGroup) {
        self.groups[group as usize].push_back((lanes, checker.tick()));
    }

    /// Completes all but the last `pending` groups of each lane.
    pub(crate) fn wait_for_groups(&mut self, lanes: Lanes, group: CopyGroup, pending: u32) {
        let mut newer = [0; 32];
        let mut completed = SmallVec::<[_; 4]>::new();
        let groups = &mut self.groups[group as usize];
        for (members, time) in groups.iter_mut().rev() {
            let due = lanes::filter(*members & lanes, |lane| {
                newer[lane] += 1;
                newer[lane] > pending
            });
            *members &= !due;
            completed.extend((due != 0).then_some((due, *time)));
        }
        groups.retain(|&(members, _)| members != 0);
        for (due, time) in completed {
            self.acquire(due, &self.block.clock_of(self.unit(CopyUnit::Group(group)), due, time));
        }
    }
}

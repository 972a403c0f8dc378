//! Making work wait for other streams' work, and fail with it.

#![allow(unsafe_code)]

use std::collections::BTreeMap;

use super::epoch::Dependency;
use super::{Epoch, Submission, SyncPoint, Timeline};
use crate::base::sync::{Arc, Weak};
use crate::error::Result;
use crate::runtime::admission::StreamPosition;

/// Work on another stream that a piece of work is to come after.
#[derive(Clone, Debug)]
pub(crate) struct Order {
    pub(crate) timeline: Arc<Timeline>,
    pub(crate) awaited: u64,
    /// The last work of that stream that the driver must have been given first.
    pub(crate) submitted_first: u64,
}

impl Order {
    pub(crate) fn after(timeline: &Arc<Timeline>, awaited: u64) -> Self {
        Self { timeline: Arc::clone(timeline), awaited, submitted_first: awaited }
    }

    pub(super) fn position(&self) -> StreamPosition<'_> {
        (&self.timeline.status_page, self.awaited)
    }

    pub(crate) fn is_submitted(&self) -> bool {
        self.timeline.submitted() >= self.submitted_first
    }
}

/// Another stream's work that a piece of work depends on, and that its stream has not yet followed.
pub(super) struct Predecessor {
    epoch: Arc<Epoch>,
    awaited: u64,
    /// The work, no later than `awaited`, whose output is used; or 0.
    written: u64,
    /// Its failure counts even if it has been acknowledged, or this stream has had it before.
    always_passes_on_failure: bool,
}

impl Predecessor {
    /// Its stream and its sequence number, unless the work is known to have ended.
    pub(super) fn order(&self, followed: &Followed) -> Option<Order> {
        let timeline = &self.epoch.timeline;
        let is_new = self.awaited > followed.of(&self.epoch).awaited;
        (is_new && !timeline.has_ended(self.awaited)).then(|| Order::after(timeline, self.awaited))
    }
}

/// How much of other streams' work a stream is already ordered after, and inherits failures from.
#[derive(Debug, Default)]
pub(super) struct Followed {
    /// By the epoch's address, which the weak reference keeps from being used again.
    by_epoch: BTreeMap<usize, (Weak<Epoch>, Extent)>,
    /// At this size, the epochs that are gone are forgotten.
    prune_at: usize,
}

#[derive(Clone, Copy, Debug, Default)]
struct Extent {
    awaited: u64,
    inherited: u64,
}

impl Followed {
    fn of(&self, epoch: &Arc<Epoch>) -> Extent {
        self.by_epoch.get(&Arc::as_ptr(epoch).addr()).map_or_else(Extent::default, |known| known.1)
    }

    fn of_mut(&mut self, epoch: &Arc<Epoch>) -> &mut Extent {
        if self.by_epoch.len() >= self.prune_at {
            self.by_epoch.retain(|_, (epoch, _)| epoch.strong_count() > 0);
            self.prune_at = 2 * self.by_epoch.len() + 1;
        }
        let entry = self.by_epoch.entry(Arc::as_ptr(epoch).addr());
        &mut entry.or_insert_with(|| (Arc::downgrade(epoch), Extent::default())).1
    }
}

impl Submission<'_> {
    /// Whether the stream already comes after that use of a resource, and fails with that write.
    pub(super) fn has_followed(&self, other: &Arc<Epoch>, used: u64, written: u64) -> bool {
        let Extent { awaited, inherited } = self.queue.followed.of(other);
        Arc::ptr_eq(other, &self.queue.epoch) || (used <= awaited && written <= inherited)
    }

    /// The predecessor for another stream's use of a resource, unless that is followed already.
    /// This work fails if that stream's last write did, unless either has acknowledged that.
    pub(super) fn predecessor_for(
        &self,
        other: &Arc<Epoch>,
        used: u64,
        written: u64,
    ) -> Option<Predecessor> {
        // Another thread may be recording later work that is not yet accepted. The borrow checker
        // allows that only if it does not conflict with ours, so it can be ignored.
        let awaited = used.min(other.timeline.accepted());
        let written = written.min(awaited);
        (!self.has_followed(other, awaited, written)).then(|| {
            let epoch = Arc::clone(other);
            Predecessor { epoch, awaited, written, always_passes_on_failure: false }
        })
    }

    /// The predecessor for work that the user has named.
    pub(super) fn named_predecessor(&self, other: &SyncPoint) -> Option<Predecessor> {
        let SyncPoint { epoch, sequence } = other.clone();
        (!Arc::ptr_eq(&epoch, &self.queue.epoch)).then_some(Predecessor {
            epoch,
            awaited: sequence,
            written: sequence,
            always_passes_on_failure: true,
        })
    }

    /// Records that this work depends on `predecessor`. The stream has been made to wait for that,
    /// or will be before this work is submitted.
    pub(super) fn depend_on(&mut self, predecessor: Predecessor) {
        let Predecessor { epoch, awaited, written, always_passes_on_failure } = predecessor;
        let extent = self.queue.followed.of_mut(&epoch);
        let inherits =
            always_passes_on_failure || (written > extent.inherited && epoch.passes_on_failure());
        extent.awaited = extent.awaited.max(awaited);
        extent.inherited = extent.inherited.max(written);
        let inherited = if inherits { written } else { 0 };
        if inherited != 0 {
            self.note_unchecked_input();
        }
        self.queue.epoch.depend_on(Dependency { from: self.sequence, epoch, awaited, inherited });
    }

    /// Makes the stream wait for another's submitted work.
    ///
    /// # Safety
    ///
    /// That stream's timeline is kept until this work has ended, as a dependency on it does.
    pub(super) unsafe fn wait_for(&self, order: &Order) -> Result<()> {
        // SAFETY: the caller keeps that timeline until this stream is past the wait.
        unsafe { order.timeline.make_wait(&self.enter()?, self.stream(), order.awaited) }
    }
}

/// Leaves one predecessor for each stream, so that each is waited for once.
pub(super) fn merge(predecessors: &mut Vec<Predecessor>) {
    predecessors.sort_by_key(|predecessor| Arc::as_ptr(&predecessor.epoch));
    predecessors.dedup_by(|later, kept| {
        let is_same = Arc::ptr_eq(&later.epoch, &kept.epoch);
        if is_same {
            kept.awaited = kept.awaited.max(later.awaited);
            kept.written = kept.written.max(later.written);
            kept.always_passes_on_failure |= later.always_passes_on_failure;
        }
        is_same
    });
}

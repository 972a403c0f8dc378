//! The one path by which work enters a stream.
//!
//! Locks are taken in this order: a stream's queue, then the device's gate or one resource's uses,
//! then any stream's markers, then any one epoch.

use super::epoch::Dependency;
use super::{Epoch, Timeline};
use crate::driver::{Current, RawStream};
use crate::error::Result;
use crate::sync::{Arc, MutexGuard, Weak};

/// Markers come at least this often, so that what has ended is noticed, and can be released,
/// even if nobody waits.
const MARKER_INTERVAL: u64 = 256;

/// What only the thread that is queueing work may touch.
#[derive(Debug)]
pub(super) struct Queue {
    pub(super) epoch: Arc<Epoch>,
    followed: Vec<Followed>,
    /// The last launch that tells the host when it ends.
    last_announced: u64,
}

/// How much of another stream's work this one is already ordered after.
#[derive(Debug)]
struct Followed {
    epoch: Weak<Epoch>,
    awaited: u64,
    inherited: u64,
}

impl Queue {
    pub(super) fn new(timeline: Arc<Timeline>) -> Self {
        Self { epoch: Epoch::new(timeline), followed: Vec::new(), last_announced: 0 }
    }

    fn followed(&mut self, epoch: &Arc<Epoch>) -> &mut Followed {
        let is_it = |followed: &Followed| followed.epoch.as_ptr() == Arc::as_ptr(epoch);
        let index = self.followed.iter().position(is_it).unwrap_or_else(|| {
            self.followed.retain(|followed| followed.epoch.strong_count() > 0);
            self.followed.push(Followed { epoch: Arc::downgrade(epoch), awaited: 0, inherited: 0 });
            self.followed.len() - 1
        });
        &mut self.followed[index]
    }
}

/// One piece of work: where it stands in its stream, and through whom to learn its result.
#[derive(Clone, Debug)]
pub(crate) struct Point {
    pub(crate) epoch: Arc<Epoch>,
    pub(crate) sequence: u64,
}

/// One piece of work being queued. It has the stream to itself until it is dropped, and uses up
/// its sequence number even if it fails, since resources may already bear that number.
pub(crate) struct Submission<'a> {
    pub(crate) current: Current<'static>,
    pub(crate) timeline: &'a Timeline,
    pub(crate) sequence: u64,
    pub(super) queue: MutexGuard<'a, Queue>,
}

impl<'a> Submission<'a> {
    #[inline]
    pub(super) fn begin(timeline: &'a Timeline, queue: MutexGuard<'a, Queue>) -> Result<Self> {
        let sequence = timeline.submitted() + 1;
        let submission = Self { current: timeline.gpu.enter()?, timeline, sequence, queue };
        if sequence.is_multiple_of(MARKER_INTERVAL) {
            submission.keep_up()?;
        }
        Ok(submission)
    }

    #[cold]
    fn keep_up(&self) -> Result<()> {
        self.timeline.catch_up(&self.current)?;
        self.queue.epoch.settle(|from| self.timeline.has_ended(from));
        self.mark_earlier_work()
    }

    #[inline]
    pub(crate) fn stream(&self) -> &RawStream {
        &self.timeline.raw
    }

    /// Lets earlier work be waited for without waiting for this too.
    pub(crate) fn mark_earlier_work(&self) -> Result<()> {
        self.timeline.mark(&self.current, self.sequence - 1)
    }

    /// Prepares for a kernel that tells the host when it starts and ends. To say why it has not
    /// started, the host must be able to tell whether the work just ahead has ended.
    pub(crate) fn announce(&mut self) -> Result<()> {
        if self.queue.last_announced + 1 != self.sequence {
            self.mark_earlier_work()?;
        }
        self.queue.last_announced = self.sequence;
        Ok(())
    }

    /// Orders this work after another stream's `awaited`, and makes it fail if `inherited` does.
    pub(crate) fn follow(
        &mut self,
        other: &Arc<Epoch>,
        awaited: u64,
        inherited: u64,
    ) -> Result<()> {
        // Later work is still being queued by another thread, which the borrow checker allows only
        // if it touches nothing that conflicts with ours.
        let submitted = other.timeline.submitted();
        let (awaited, mut inherited) = (awaited.min(submitted), inherited.min(submitted));
        let followed = self.queue.followed(other);
        let is_ordered = awaited <= followed.awaited;
        if is_ordered && inherited <= followed.inherited {
            return Ok(());
        }

        if !is_ordered && !other.timeline.has_ended(awaited) {
            self.mark_earlier_work()?;
            other.timeline.hold_back(&self.current, self.stream(), awaited)?;
        }
        let followed = self.queue.followed(other);
        followed.awaited = followed.awaited.max(awaited);
        followed.inherited = followed.inherited.max(inherited);
        if other.is_closed() {
            inherited = 0;
        }
        let (from, epoch) = (self.sequence, Arc::clone(other));
        self.queue.epoch.depend_on(Dependency { from, epoch, awaited, inherited });
        Ok(())
    }

    #[inline]
    pub(crate) fn finish(self) -> Point {
        Point { epoch: Arc::clone(&self.queue.epoch), sequence: self.sequence }
    }

    /// Finishes with a marker straight after this work.
    pub(crate) fn finish_marked(self) -> Result<Point> {
        self.timeline.note_submitted(self.sequence);
        self.timeline.mark(&self.current, self.sequence)?;
        Ok(self.finish())
    }
}

impl Drop for Submission<'_> {
    #[inline]
    fn drop(&mut self) {
        self.timeline.note_submitted(self.sequence);
    }
}

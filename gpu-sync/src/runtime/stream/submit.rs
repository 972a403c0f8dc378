//! The one path by which work enters a stream.
//!
//! Work is first *accepted*: it gets its sequence number, and its uses of memory are recorded. It
//! is then *submitted*, that is, given to the driver. Usually that happens in the same call. Work
//! that could stall a waiter now is [held](super::held) in between.

use smallvec::SmallVec;

use super::{Access, AccessTracker, Order, Reporting, Stream, Submission, SyncPoint};
use crate::base::sync::{Arc, Weak};
use crate::error::Result;
use crate::runtime::admission::{Demand, QueryStream, StartLimit, Urgency, WaitSet};
use crate::runtime::device::KeepAlive;

/// What [`Stream::accept`] must know of a piece of work.
pub(crate) struct Work<'a, Uses> {
    /// The memory that it uses, and how.
    pub(crate) uses: Uses,
    pub(crate) kind: WorkKind,
    /// What it takes of the device's queues if it stands behind a waiter.
    pub(crate) demand: Demand,
    pub(crate) setup: Setup<'a>,
    /// `None` for work that neither waits for other work while it runs, nor is waited for then.
    pub(crate) waits: Option<&'a mut Waits>,
    /// For work whose kernels report their start.
    pub(crate) start_limit: Option<StartLimit>,
    /// Work that it is to follow and fail with, although they share no memory.
    pub(crate) after: Option<&'a SyncPoint>,
    /// Work that its own driver calls make it wait for.
    pub(crate) orders: &'a [Order],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WorkKind {
    /// It may use memory with no borrow, as a graph's replay does.
    Launch,
    /// The caller has a borrow of all its memory.
    Transfer,
    /// As a transfer, but another library is to queue work right behind it. So it cannot be held.
    Loan,
    /// The rest of a call that can no longer be undone. It is held beyond the stream's limit.
    Remainder,
}

/// What the library must do just before the work's own driver calls.
#[derive(Clone, Copy, Default)]
pub(crate) struct Setup<'a> {
    pub(crate) reporting: Reporting,
    /// It has kernels that look for the stream's failure as they start.
    pub(crate) checks_for_failure: bool,
    /// It may call `printf`.
    pub(crate) prints: bool,
    pub(crate) urgency: Option<&'a Arc<Urgency>>,
}

/// The uses of work that has none.
pub(crate) type NoUses = std::iter::Empty<(&'static AccessTracker, Access)>;

impl<Uses> Work<'_, Uses> {
    /// Work that only uses memory.
    #[inline]
    pub(crate) fn new(kind: WorkKind, uses: Uses) -> Self {
        Self {
            uses,
            kind,
            demand: Demand::default(),
            setup: Setup::default(),
            waits: None,
            start_limit: None,
            after: None,
            orders: &[],
        }
    }
}

impl Work<'_, NoUses> {
    /// Work that uses no memory.
    pub(crate) fn bare() -> Self {
        Self::new(WorkKind::Transfer, std::iter::empty())
    }
}

/// An endpoint that must learn when the work that takes it has ended, as a channel's does.
pub(crate) trait TrackedEndpoint: KeepAlive {
    fn users(&self) -> &AccessTracker;
}

/// What a piece of work awaits and notifies while it runs, and its endpoints that track their use.
#[derive(Clone, Debug, Default)]
pub(crate) struct Waits {
    pub(crate) set: WaitSet,
    pub(crate) endpoints: Vec<Arc<dyn TrackedEndpoint>>,
}

impl Waits {
    /// Takes in another part of the same work.
    pub(crate) fn absorb(&mut self, part: Self) {
        self.set.absorb(part.set);
        self.endpoints.extend(part.endpoints);
    }
}

impl From<WaitSet> for Waits {
    fn from(set: WaitSet) -> Self {
        Self { set, endpoints: Vec::new() }
    }
}

impl Stream {
    /// Accepts `work`, and calls `enqueue` to make its driver calls, now or once it may go.
    #[inline(always)]
    pub(crate) fn submit<'a>(
        &self,
        work: Work<'_, impl IntoIterator<Item = (&'a AccessTracker, Access), IntoIter: Clone>>,
        enqueue: impl FnOnce(&mut Submission<'_>) -> Result<()> + Send + 'static,
    ) -> Result<SyncPoint> {
        self.accept(work)?.enqueue(enqueue)
    }

    /// Locks the stream, and gives `work` the next sequence number. If the work is refused, nothing
    /// has changed.
    #[inline(always)] // Into each kernel's `launch`, where the loops over arguments unroll.
    pub(crate) fn accept<'a>(
        &self,
        work: Work<'_, impl IntoIterator<Item = (&'a AccessTracker, Access), IntoIter: Clone>>,
    ) -> Result<Submission<'_>> {
        let Work { uses, kind, demand, setup, waits, start_limit, after, orders } = work;
        let uses = uses.into_iter();
        let mut submission = self.begin_with(kind, uses.clone())?;
        let needs_no_checks = waits.is_none()
            && after.is_none()
            && orders.is_empty()
            && submission.queue.is_unobstructed()
            && uses.clone().all(|(tracker, access)| tracker.is_uncontended(&submission, access));
        if needs_no_checks {
            submission.take_sequence_number();
            uses.for_each(|(tracker, access)| tracker.add_uncontended(&submission, access));
            submission.prepare(setup, None)?;
        } else {
            let uses: SmallVec<[_; 16]> = uses.collect();
            let work =
                Work { uses: &uses[..], kind, demand, setup, waits, start_limit, after, orders };
            submission = self.accept_after_checks(submission, work)?;
        }
        if let Some(start_limit) = start_limit {
            submission.timeline.starts.expect(&submission, start_limit);
        }
        Ok(submission)
    }
}

impl Submission<'_> {
    /// Calls `enqueue` to make the work's driver calls, now or once the work may go.
    #[inline(always)]
    pub(crate) fn enqueue(
        mut self,
        enqueue: impl FnOnce(&mut Submission<'_>) -> Result<()> + Send + 'static,
    ) -> Result<SyncPoint> {
        if self.is_held() {
            self.enqueue_later(Box::new(enqueue));
            return Ok(self.point());
        }
        self.enqueue_now(enqueue)
    }

    /// Makes the driver calls of work that is not [held](Self::is_held).
    #[inline(always)]
    pub(crate) fn enqueue_now(
        mut self,
        enqueue: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<SyncPoint> {
        // The driver may block, so hold no lock but the stream's.
        self.replay_lock = None;
        enqueue(&mut self).inspect_err(|_| self.withdraw())?;
        Ok(self.point())
    }

    /// Takes work out of the wait graph, since the driver has refused it.
    #[cold]
    pub(super) fn withdraw(&self) {
        self.timeline.gpu.admission().withdraw(self.position());
    }

    /// Queues all that must come just ahead of the work, once that follows all that it must.
    #[inline(always)]
    pub(super) fn prepare(&mut self, setup: Setup<'_>, wait_set: Option<&WaitSet>) -> Result<()> {
        let Setup { reporting, checks_for_failure, prints, urgency } = setup;
        if self.sequence >= self.queue.next_marker {
            self.do_periodic_cleanup()?;
        }
        if let Some(urgency) = urgency {
            self.make_room(urgency)?;
        }
        if reporting != Reporting::None {
            if wait_set.is_some_and(|wait_set| wait_set.publishes) {
                self.stop_if_input_fails()?;
            }
            self.prepare_to_report(reporting, wait_set.is_some_and(|wait_set| wait_set.waits))?;
        }
        if checks_for_failure {
            self.forward_host_failure()?;
        }
        self.note_printf(prints);
        Ok(())
    }

    #[inline(never)]
    fn make_room(&self, urgency: &Arc<Urgency>) -> Result<()> {
        let admission = self.timeline.gpu.admission();
        let is_blocked = self.queue.may_be_blocked;
        admission.make_room(self.position(), || self.stream_to_query(), urgency, is_blocked)
    }

    pub(super) fn stream_to_query(&self) -> Weak<dyn QueryStream> {
        Arc::downgrade(&self.queue.epoch.timeline) as _
    }
}

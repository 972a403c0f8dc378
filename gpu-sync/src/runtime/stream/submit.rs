//! The one path by which a launch, a group, a graph replay or a stream's wait enters a stream.

use std::mem;

use smallvec::SmallVec;

use super::{Access, AccessTracker, Reporting, Stream, Submission, SyncPoint};
use crate::base::sync::{Arc, Weak};
use crate::error::Result;
use crate::runtime::admission::{Admitted, Demand, QueryStream, Queues, WaitSet};
use crate::runtime::device::KeepAlive;

/// What [`Stream::submit`] must know of a piece of work.
pub(crate) struct Work<'a, Uses> {
    /// The memory that it uses, and how.
    pub(crate) uses: Uses,
    /// What it takes of the device's queues if it stands behind a waiter.
    pub(crate) demand: Demand,
    pub(crate) reporting: Reporting,
    /// `None` for work that neither waits for other work while it runs, nor is waited for then.
    pub(crate) waits: Option<&'a mut Waits>,
    /// It has kernels that look for the stream's failure as they start.
    pub(crate) checks_for_failure: bool,
    /// It may call `printf`.
    pub(crate) prints: bool,
}

impl<Uses> Work<'_, Uses> {
    /// Work that only uses memory.
    #[inline]
    pub(crate) fn using(uses: Uses) -> Self {
        Self {
            uses,
            demand: Demand::default(),
            reporting: Reporting::None,
            waits: None,
            checks_for_failure: false,
            prints: false,
        }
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
    /// Queues `work`, and calls `enqueue` to make its driver calls. If the work is refused,
    /// `enqueue` is not called, and the stream has not been made to wait for any other.
    #[inline(always)] // Into each kernel's `launch`, where the loops over arguments unroll.
    pub(crate) fn submit<'a>(
        &self,
        work: Work<'_, impl Iterator<Item = (&'a AccessTracker, Access)> + Clone>,
        enqueue: impl FnOnce(&mut Submission<'_>) -> Result<()>,
    ) -> Result<SyncPoint> {
        let Work { uses, demand, reporting, mut waits, checks_for_failure, prints } = work;
        let is_waiter = waits.as_ref().is_some_and(|waits| waits.set.waits);

        // Lock the stream, and take the next sequence number.
        let mut submission = self.begin_with(uses.clone())?;
        if reporting != Reporting::None {
            submission.prepare_to_report(reporting, is_waiter)?;
        }
        if checks_for_failure {
            submission.forward_host_failure()?;
        }

        // Follow other streams' uses of the same memory, unless admission refuses the work.
        let admitted = match &mut waits {
            Some(waits) => {
                let uses: SmallVec<[_; 16]> = uses.collect();
                submission.admit(&uses, demand, reporting, mem::take(&mut waits.set))?
            }
            None => submission.add_uses(uses, demand).map(|()| None)?,
        };

        // The driver may block, so hold no lock but the stream's.
        submission.unlock_replays();
        submission.note_printf(prints);
        enqueue(&mut submission)?;

        if reporting.is_immediate() {
            submission.queue.last_reported = submission.sequence;
        }
        if let (Some(admitted), Some(waits)) = (admitted, waits) {
            admitted.confirm();
            submission.note_admitted(reporting, is_waiter, &waits.endpoints)?;
        }
        Ok(submission.finish())
    }
}

impl<'a> Submission<'a> {
    /// Adds the work's uses, and puts it in the wait graph. Work that does not report its end is
    /// only checked against that graph, since nothing would ever take it out.
    #[inline(never)]
    fn admit(
        &mut self,
        uses: &[(&AccessTracker, Access)],
        demand: Demand,
        reporting: Reporting,
        mut wait_set: WaitSet,
    ) -> Result<Option<Admitted<'a>>> {
        let timeline = self.timeline;
        let admission = timeline.gpu.admission();
        if wait_set.foreign_waiter.is_some() {
            wait_set.spun_on.extend(uses.iter().map(|(tracker, _)| tracker.identity()));
        }
        self.check_and_add(uses, demand, Some(&wait_set))?;
        if reporting == Reporting::None {
            return admission.precheck_waits(&timeline.status_page, &[], &wait_set).map(|()| None);
        }

        self.count_own_operations(reporting, &mut wait_set);
        let WaitSet { waits, publishes, .. } = wait_set;
        let stream_to_query = (reporting == Reporting::Deferred)
            .then(|| Arc::downgrade(&self.queue.epoch.timeline) as Weak<dyn QueryStream>);
        self.unlock_replays();
        let admitted = admission.admit_waits(self.position(), wait_set, stream_to_query)?;
        self.queue.may_be_blocked |= waits;

        if publishes {
            self.stop_if_input_fails()?;
        }
        if reporting == Reporting::Deferred {
            self.report_started()?;
        }
        Ok(Some(admitted))
    }

    /// Adds to `wait_set` what the library itself queues around the work.
    fn count_own_operations(&self, reporting: Reporting, wait_set: &mut WaitSet) {
        if wait_set.waits && (self.timeline.is_borrowed() || self.queue.followers > 0) {
            // An event will stand behind the waiter, and so may any work of the stream's owner.
            wait_set.queues = wait_set.queues.max(Queues::ONE);
        }
        if wait_set.publishes && self.queue.unchecked_from.is_some() {
            wait_set.operations += 2; // The wait for the host to check its input, and the copy.
        }
        if reporting == Reporting::Deferred {
            wait_set.operations += 2; // The writes of its start and its end.
        }
    }

    /// Called once admitted work has been queued.
    #[inline(never)]
    fn note_admitted(
        &mut self,
        reporting: Reporting,
        is_waiter: bool,
        endpoints: &[Arc<dyn TrackedEndpoint>],
    ) -> Result<()> {
        if is_waiter {
            self.timeline.note_waiter(self.sequence);
        }
        if is_waiter && reporting == Reporting::Deferred {
            self.queue.unreported_waiter = self.sequence;
        }
        endpoints.iter().try_for_each(|endpoint| endpoint.users().add(self, Access::UnorderedWrite))
    }
}

//! Accepting work that needs checks: it waits or is waited for, it follows other streams, or its
//! own stream is blocked.
//!
//! Recording a use makes later work wait for this one, which cannot be undone. So all that could
//! refuse the work is checked first.

#![allow(unsafe_code)]

use std::mem;
use std::time::Duration;

use smallvec::SmallVec;

use super::follow::{self, Predecessor};
use super::{
    Access, AccessTracker, Order, Reporting, Setup, Stream, Submission, Waits, Work, WorkKind,
};
use crate::base::backoff;
use crate::base::sync::Arc;
use crate::driver::trace;
use crate::error::{Error, FrontEnd, Hazard, Result};
use crate::runtime::admission::{Demand, Denial, Queues, Request, Urgency, WaitSet};
use crate::runtime::deadline::Deadline;

/// How long work waits before it is refused for what it would follow or run beside. A waiter that
/// is merely busy ends meanwhile.
const REFUSAL_TIMEOUT: Duration = Duration::from_millis(250);

type Uses<'a> = &'a [(&'a AccessTracker, Access)];

/// What admission and [`Submission::prepare`] need of a piece of work, in a form that can be held.
#[derive(Clone, Debug, Default)]
pub(super) struct Descriptor {
    pub(super) demand: Demand,
    pub(super) reporting: Reporting,
    checks_for_failure: bool,
    prints: bool,
    urgency: Option<Arc<Urgency>>,
    pub(super) wait_set: Option<Arc<WaitSet>>,
    /// All the work on other streams that it comes after.
    pub(super) orders: SmallVec<[Order; 1]>,
    /// How many of those, from the first, the work's own driver calls wait for.
    pub(super) own_orders: usize,
}

impl Descriptor {
    fn setup(&self) -> Setup<'_> {
        let Self { reporting, checks_for_failure, prints, .. } = *self;
        Setup { reporting, checks_for_failure, prints, urgency: self.urgency.as_ref() }
    }

    /// Work that comes after all that `other` does, and needs nothing else.
    pub(super) fn only_ordered_as(other: &Self) -> Self {
        Self { orders: other.orders.clone(), own_orders: other.own_orders, ..Self::default() }
    }

    /// Its wait set, if it is a waiter.
    pub(super) fn as_waiter(&self) -> Option<&Arc<WaitSet>> {
        self.wait_set.as_ref().filter(|wait_set| wait_set.waits)
    }
}

impl Stream {
    #[inline(never)]
    pub(super) fn accept_after_checks<'a>(
        &'a self,
        submission: Submission<'a>,
        mut work: Work<'_, Uses<'_>>,
    ) -> Result<Submission<'a>> {
        let admission = self.gpu().admission();
        let Waits { set, endpoints } = work.waits.as_deref_mut().map(mem::take).unwrap_or_default();
        let wait_set = work.waits.is_some().then(|| submission.complete_wait_set(set, &work));
        wait_set.as_deref().map(|wait_set| admission.prepare_for(wait_set)).transpose()?;

        let mut first_try = Some(submission);
        let mut submission = backoff::wait(Duration::MAX, |waited| {
            let mut submission = match first_try.take() {
                Some(submission) => submission,
                None => self.begin_with(work.kind, work.uses.iter().copied())?,
            };
            let Err(denial) = self.try_accept(&mut submission, &work, wait_set.clone())? else {
                return Ok(Some(submission));
            };
            // The stream is not locked during the wait: its held work may be what must go first.
            drop(submission);
            if work.kind == WorkKind::Launch {
                FrontEnd::check_interrupt(waited)?;
            }
            // In a dead context nothing ends, and that is the error to give.
            admission.check_alive()?;
            admission.query_unreported_work()?;
            let (hazard, is_refused) = match denial {
                Denial::Gap => return Ok(None),
                Denial::Refusal(hazard) => {
                    let is_late = admission.waiter_to_blame(waited, REFUSAL_TIMEOUT).is_some();
                    (hazard, is_late || waited >= REFUSAL_TIMEOUT)
                }
                Denial::Full(hazard, _) => {
                    let timeout = self.gpu().deadline_scale().scale(Deadline::default());
                    (hazard, admission.waiter_to_blame(waited, timeout).is_some())
                }
            };
            let work = wait_set.as_ref().map(|wait_set| wait_set.name);
            if is_refused {
                Err(trace::refused(Error::WouldStall { work, hazard }))
            } else {
                Ok(None)
            }
        })?;
        for endpoint in endpoints {
            endpoint.users().add(&mut submission, Access::UnorderedWrite);
        }
        Ok(submission)
    }

    /// Accepts the work, to be submitted now or held. After a denial, nothing has changed.
    fn try_accept(
        &self,
        submission: &mut Submission<'_>,
        work: &Work<'_, Uses<'_>>,
        wait_set: Option<Arc<WaitSet>>,
    ) -> Result<Result<(), Denial>> {
        let admission = self.gpu().admission();
        let predecessors = submission.check_uses(work)?;
        let Setup { reporting, checks_for_failure, prints, urgency } = work.setup;
        let followed = &submission.queue.followed;
        let orders = predecessors.iter().filter_map(|predecessor| predecessor.order(followed));
        let descriptor = Descriptor {
            demand: work.demand,
            reporting,
            checks_for_failure,
            prints,
            urgency: urgency.cloned(),
            wait_set,
            orders: work.orders.iter().cloned().chain(orders).collect(),
            own_orders: work.orders.len(),
        };
        let writes = work.uses.iter().filter(|&&(_, access)| access == Access::Write);
        let overwrites: SmallVec<[_; 8]> = writes.map(|(tracker, _)| tracker.identity()).collect();
        let can_hold = work.kind != WorkKind::Loan && submission.can_hold();
        let accepted_in = can_hold.then_some(u64::MAX);

        let mut is_needed = false;
        if submission.queue.held.is_empty() && descriptor.orders.iter().all(Order::is_submitted) {
            match submission.admit(&descriptor, accepted_in, Some(&overwrites)) {
                Ok(()) => {
                    let accepted = submission.accept_now(work.uses, predecessors, &descriptor);
                    return accepted.inspect_err(|_| submission.withdraw()).map(Ok);
                }
                Err(Denial::Full(hazard, _)) if can_hold => {
                    trace::held(Some(hazard), self.timeline().id())
                }
                Err(Denial::Gap) if can_hold => trace::held(None, self.timeline().id()),
                Err(denial) => return Ok(Err(denial)),
            }
        } else {
            let check = |request: &Request<'_>| admission.check_held(request);
            match submission.with_request(&descriptor, accepted_in, &overwrites, check) {
                Ok(is_needed_now) => is_needed = is_needed_now,
                Err(hazard) => return Ok(Err(Denial::Refusal(hazard))),
            }
            let is_full = submission.queue.held.is_full() && work.kind != WorkKind::Remainder;
            if !can_hold || is_full {
                let waiter = admission.live_waiter().unwrap_or_default();
                return Ok(Err(Denial::Full(Hazard::Backlog { waiter, is_full: can_hold }, None)));
            }
        }
        self.hold(submission, descriptor, is_needed)?;
        predecessors.into_iter().for_each(|predecessor| submission.depend_on(predecessor));
        work.uses.iter().for_each(|&(tracker, access)| tracker.add(submission, access));
        Ok(Ok(()))
    }
}

impl Submission<'_> {
    /// Adds to `wait_set` what the stream and the library's own operations mean for the work.
    fn complete_wait_set(&self, mut wait_set: WaitSet, work: &Work<'_, Uses<'_>>) -> Arc<WaitSet> {
        if wait_set.foreign_waiter.is_some() {
            wait_set.spun_on.extend(work.uses.iter().map(|(tracker, _)| tracker.identity()));
        }
        if wait_set.waits && (self.timeline.is_borrowed() || self.queue.loans > 0) {
            // An event will stand behind the waiter, and so may any work of the other library.
            wait_set.queues = wait_set.queues.max(Queues::ONE);
        }
        let is_contended =
            |&(tracker, access): &(&AccessTracker, Access)| !tracker.is_uncontended(self, access);
        if wait_set.publishes
            && (self.queue.unchecked.is_some() || work.uses.iter().any(is_contended))
        {
            wait_set.operations += 2; // The wait for the host to check its input, and the copy.
        }
        if work.setup.reporting == Reporting::Deferred {
            wait_set.operations += 2; // The writes of its start and its end.
        }
        Arc::new(wait_set)
    }

    /// Fails if a use is not allowed, and lists the work that this must come after.
    fn check_uses(&mut self, work: &Work<'_, Uses<'_>>) -> Result<Vec<Predecessor>> {
        let mut predecessors =
            Vec::from_iter(work.after.and_then(|after| self.named_predecessor(after)));
        for &(tracker, access) in work.uses {
            if !tracker.is_uncontended(self, access) {
                tracker.check(self, access, work.kind == WorkKind::Loan)?;
                tracker.visit_conflicts(access, |epoch, used, written| {
                    predecessors.extend(self.predecessor_for(epoch, used, written));
                });
            }
        }
        follow::merge(&mut predecessors);
        Ok(predecessors)
    }

    fn with_request<T>(
        &self,
        descriptor: &Descriptor,
        accepted_in: Option<u64>,
        overwrites: &[usize],
        visit: impl FnOnce(&Request<'_>) -> T,
    ) -> T {
        let follows: SmallVec<[_; 4]> = descriptor.orders.iter().map(Order::position).collect();
        let reporting = descriptor.reporting;
        visit(&Request {
            position: self.position(),
            follows: &follows,
            overwrites,
            demand: descriptor.demand,
            wait_set: descriptor.wait_set.as_ref(),
            reports_end: reporting != Reporting::None,
            stream_to_query: (reporting == Reporting::Deferred).then(|| self.stream_to_query()),
            can_wait_on_host: reporting == Reporting::StreamWait && accepted_in.is_some(),
            accepted_in,
        })
    }

    /// Asks admission whether the work can go now. New work gives the resources that it overwrites.
    pub(super) fn admit(
        &mut self,
        descriptor: &Descriptor,
        accepted_in: Option<u64>,
        overwrites: Option<&[usize]>,
    ) -> Result<(), Denial> {
        let admission = self.timeline.gpu.admission();
        let may_follow_live_work = !descriptor.orders.is_empty() && admission.may_have_live_work();
        if descriptor.wait_set.is_some() || self.queue.may_be_blocked || may_follow_live_work {
            let admit = |request: &Request<'_>| admission.admit(request, overwrites.is_some());
            self.queue.may_be_blocked =
                self.with_request(descriptor, accepted_in, overwrites.unwrap_or_default(), admit)?;
        }
        Ok(())
    }

    /// Accepts work that has been admitted, and queues all that comes ahead of it.
    fn accept_now(
        &mut self,
        uses: Uses<'_>,
        predecessors: Vec<Predecessor>,
        descriptor: &Descriptor,
    ) -> Result<()> {
        // Entered once for all the waits.
        let _current = (!descriptor.orders.is_empty()).then(|| self.enter()).transpose()?;
        self.take_sequence_number();
        self.leave_earlier_work(descriptor)?;
        for predecessor in predecessors {
            if let Some(order) = predecessor.order(&self.queue.followed) {
                // SAFETY: the dependency that is added next keeps that timeline.
                unsafe { self.wait_for(&order) }?;
            }
            self.depend_on(predecessor);
        }
        uses.iter().for_each(|&(tracker, access)| tracker.add(self, access));
        self.prepare_admitted(descriptor)
    }

    /// Lets the host and other streams see the stream's earlier work end, although admitted work is
    /// about to be queued behind it.
    pub(super) fn leave_earlier_work(&mut self, descriptor: &Descriptor) -> Result<()> {
        self.report_deferred_end()?;
        if descriptor.orders.is_empty() { Ok(()) } else { self.mark_earlier_work() }
    }

    /// [Prepares](Self::prepare) for admitted work.
    pub(super) fn prepare_admitted(&mut self, descriptor: &Descriptor) -> Result<()> {
        self.prepare(descriptor.setup(), descriptor.wait_set.as_deref())?;
        self.queue.may_be_blocked |= descriptor.as_waiter().is_some();
        Ok(())
    }
}

//! Keeps apart the uses of a resource that the borrow checker cannot see.
//!
//! - A job, a service or a bound plan holds a *claim*, which refuses conflicting uses.
//! - A graph, a pointer table or a tensor map may be used by any thread at any time. So every use
//!   of its memory is recorded under the device's *replay lock*.
//! - A transfer that outlasts that lock holds a *reservation*, which makes replays wait.

use std::convert::Infallible;
use std::ptr;

use super::{Access, AccessTracker, IN_GRAPH, State, Submission, SyncPoint, Timeline};
use crate::base::backoff;
#[cfg(feature = "cudarc")]
use crate::base::sync::Arc;
use crate::base::sync::{AtomicU64, Ordering};
use crate::driver::{fork, trace};
use crate::error::{Error, Result};
use crate::runtime::device::Gpu;

/// Keeps conflicting graph replays from being queued until it is dropped.
#[derive(Debug)]
pub(crate) struct Reservation<'a> {
    reservations: &'a AtomicU64,
    amount: u64,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.reservations.fetch_sub(self.amount, Ordering::Release);
    }
}

/// The name under which a loan claims memory.
pub(crate) const LOAN: &str = "Stream::lend";

const ONE_WRITER: u64 = 1 << 32;

impl AccessTracker {
    fn check_loan(&self, timeline: &Timeline) -> Result<()> {
        if self.state.lock().lent_to.as_deref().is_some_and(|lent_to| !ptr::eq(lent_to, timeline)) {
            let reason = "it is lent to another stream".into();
            return Err(Error::Invalid { what: "use of cudarc's slice", reason });
        }
        Ok(())
    }

    /// Fails if a claim or a loan refuses the use. For memory in a graph, it also takes the replay
    /// lock. The borrow checker keeps loans from conflicting with each other, so if the use
    /// `is_loan`, their claims do not count.
    pub(crate) fn check(
        &self,
        submission: &mut Submission<'_>,
        access: Access,
        is_loan: bool,
    ) -> Result<()> {
        if self.is_in_graph() {
            submission.lock_replays();
            self.await_acceptance(access, Some(submission.timeline));
        }
        self.check_claims(access, is_loan)?;
        self.check_loan(submission.timeline)
    }

    #[cfg(feature = "cudarc")]
    pub(crate) fn confine_to(&self, lent_to: &Arc<Timeline>) {
        self.state.lock().lent_to = Some(Arc::clone(lent_to));
    }

    /// Makes every use take the replay lock, until [`leave_graph`](Self::leave_graph). The caller
    /// has a borrow of the resource.
    pub(crate) fn enter_graph(&self) {
        self.change_state(|state| state.graphs += 1);
    }

    pub(crate) fn leave_graph(&self) {
        self.change_state(|state| state.graphs -= 1);
    }

    #[inline]
    pub(crate) fn is_in_graph(&self) -> bool {
        self.flags.load(Ordering::Acquire) & IN_GRAPH != 0
    }

    /// Begins a transfer that the host makes itself, or in several steps. The caller has the borrow
    /// that allows `access`. On return, every conflicting replay has been accepted, and no
    /// more will until the reservation is dropped.
    pub(crate) fn reserve(&self, gpu: Gpu, access: Access) -> Result<Reservation<'_>> {
        fork::check()?;
        let amount = if access == Access::Write { ONE_WRITER } else { 1 };
        let replay_lock = self.is_in_graph().then(|| gpu.lock_replays());
        // Under the lock, since a pointer table or a tensor map lets a job claim the resource with
        // no borrow.
        self.check_claims(access, false)?;
        self.reservations.fetch_add(amount, Ordering::Relaxed); // The replay lock publishes it.
        if replay_lock.map(drop).is_some() {
            self.await_acceptance(access, None);
        }
        Ok(Reservation { reservations: &self.reservations, amount })
    }

    /// Whether no reservation conflicts with a replay's `access`. A true answer holds for as long
    /// as the caller has the replay lock.
    #[inline]
    pub(crate) fn admits_replay(&self, access: Access) -> bool {
        self.reservations.load(Ordering::Acquire)
            < if access == Access::Write { 1 } else { ONE_WRITER }
    }

    /// Waits until other streams' conflicting uses have been accepted. Work gives up the replay lock
    /// once its uses are recorded, which is before that.
    fn await_acceptance(&self, access: Access, own: Option<&Timeline>) {
        for SyncPoint { epoch, sequence } in self.conflicts(access) {
            if own.is_none_or(|own| !ptr::eq(own, &*epoch.timeline)) {
                let is_accepted = || Ok::<_, Infallible>(epoch.timeline.accepted() >= sequence);
                let Ok(()) = backoff::wait_until(is_accepted);
            }
        }
    }

    /// Refuses every later use that conflicts with `access`, until it is released. The caller still
    /// has the borrow that allows that access.
    pub(crate) fn claim(&self, kernel: &'static str, access: Access) {
        self.change_state(|state| state.claims.push((kernel, access)));
    }

    pub(crate) fn release(&self, kernel: &'static str, access: Access) {
        self.change_state(|State { claims, .. }| {
            let index = claims.iter().position(|&claim| claim == (kernel, access));
            index.map(|index| claims.swap_remove(index))
        });
    }

    /// Refuses every later write, until [`leave_bundle`](Self::leave_bundle).
    pub(crate) fn enter_bundle(&self, kernel: &'static str) {
        self.change_state(|state| state.bundles.push(kernel));
    }

    /// Takes over, as reads, the uses of a bundle that stood for this resource.
    pub(crate) fn leave_bundle(&self, kernel: &'static str, bundle: &mut Self) {
        let pending = bundle.all().filter(|entry| entry.is_pending());
        self.change_state(|state| {
            pending.for_each(|entry| state.overflow.add(&entry.epoch, entry.used(), 0));
            let index = state.bundles.iter().position(|&name| name == kernel);
            index.map(|index| state.bundles.swap_remove(index))
        });
    }

    /// Fails if a claim conflicts with `access`. Otherwise, the lock makes visible all the uses
    /// that past claimants recorded.
    fn check_claims(&self, access: Access, ignores_loans: bool) -> Result<()> {
        let conflicts = |&&(kernel, held): &&(&str, Access)| {
            let is_ordered = matches!(access, Access::Read | Access::VolatileWrite);
            (access == Access::Write || (is_ordered && held == Access::Write))
                && !(ignores_loans && kernel == LOAN)
        };
        let state = self.state.lock();
        let claimant = state.claims.iter().find(conflicts).map(|&(kernel, _)| kernel);
        let is_write = matches!(access, Access::Write | Access::VolatileWrite);
        match claimant.or(state.bundles.first().copied().filter(|_| is_write)) {
            Some(kernel) => Err(trace::refused(Error::InUse { kernel })),
            None => Ok(()),
        }
    }
}

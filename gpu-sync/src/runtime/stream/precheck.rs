//! Adding all of a piece of work's uses, or none.
//!
//! Adding a use can make the stream wait for another, and makes later work wait for this one.
//! Neither can be undone. So all that could refuse the work is checked before the first is added.

use smallvec::SmallVec;

use super::{Access, AccessTracker, Submission, SyncPoint};
use crate::base::sync::Arc;
use crate::error::Result;
use crate::runtime::admission::{Demand, WaitSet};

impl Submission<'_> {
    /// Adds one use, by work that takes no more of the device's queues than a launch does.
    pub(crate) fn add_use(&mut self, tracker: &AccessTracker, access: Access) -> Result<()> {
        self.add_uses([(tracker, access)].into_iter(), Demand::default())
    }

    /// Orders this work after the uses that conflict with its own, and adds those.
    #[inline(always)] // Into each kernel's `launch`, where the loops over arguments unroll.
    pub(crate) fn add_uses<'u>(
        &mut self,
        uses: impl Iterator<Item = (&'u AccessTracker, Access)> + Clone,
        demand: Demand,
    ) -> Result<()> {
        let is_simple = (!self.may_be_blocked() || demand == Demand::default())
            && uses.clone().all(|(tracker, access)| tracker.is_uncontended(self, access));
        if is_simple {
            uses.for_each(|(tracker, access)| tracker.add_uncontended(self, access));
            return Ok(());
        }
        self.check_and_add(&uses.collect::<SmallVec<[_; 16]>>(), demand, None)
    }

    #[inline(never)]
    pub(super) fn check_and_add(
        &mut self,
        uses: &[(&AccessTracker, Access)],
        demand: Demand,
        wait_set: Option<&WaitSet>,
    ) -> Result<()> {
        self.precheck(uses, demand, wait_set)?;
        uses.iter().try_for_each(|&(tracker, access)| tracker.add(self, access))?;
        if self.may_be_blocked() && demand != Demand::default() {
            self.timeline.gpu.admission().admit_demand(self.position(), demand)?;
        }
        Ok(())
    }

    /// Fails if the work would be refused, and changes nothing. Says whether the work would stand
    /// behind a waiter.
    pub(crate) fn precheck(
        &mut self,
        uses: &[(&AccessTracker, Access)],
        demand: Demand,
        wait_set: Option<&WaitSet>,
    ) -> Result<bool> {
        let admission = self.timeline.gpu.admission();
        let mut others: SmallVec<[SyncPoint; 4]> = SmallVec::new();
        let mut is_contended = false;
        for &(tracker, access) in uses {
            if tracker.is_uncontended(self, access) {
                continue;
            }
            is_contended = true;
            tracker.check(self, access)?;
            if wait_set.is_none() && !admission.may_have_waiter() {
                continue;
            }
            for other in tracker.conflicts(access) {
                if Arc::ptr_eq(&other.epoch, &self.queue.epoch) || other.has_ended() {
                    continue;
                }
                if access == Access::Write {
                    admission.precheck_overwrite(other.position(), tracker.identity())?;
                }
                others.push(other);
            }
        }
        let follows: SmallVec<[_; 4]> = others.iter().map(SyncPoint::position).collect();
        // Even work that has ended can pass on a failure, which refused work must not inherit.
        if let Some(wait_set) = wait_set.filter(|_| is_contended || self.may_be_blocked()) {
            admission.precheck_waits(&self.timeline.status_page, &follows, wait_set)?;
        }
        if follows.is_empty() && !self.may_be_blocked() {
            return Ok(false);
        }
        admission.precheck_demand(self.position(), &follows, demand)
    }
}

//! The access tracker: which work uses a resource, so that conflicting uses run in order and the
//! resource outlasts them all.
//!
//! For each stream, it records the sequence numbers of the last use and the last write. Say that
//! stream A writes a buffer as its work 5, B reads it as its work 2, and then A writes it again.
//! B's read is made to wait for A's 5, and A's second write for B's 2.
//!
//! Those numbers are relaxed atomics. The borrow checker orders the calls that queue conflicting
//! uses, so the later call sees the earlier one's number. Calls that race do not conflict, and need
//! not see each other's. The `claims` module covers uses that have no borrow.

mod claims;
mod uses;

use std::ptr;

use smallvec::SmallVec;

pub(crate) use self::claims::{LOAN, Reservation};
use self::uses::{Overflow, Use};
use super::{Epoch, Submission, SyncPoint, Timeline};
use crate::base::sync::{Arc, AtomicU8, AtomicU64, Mutex, OnceLock, Ordering, rank};
use crate::driver::Current;
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// Follows other streams' writes.
    Read,
    /// Follows other streams' reads and writes.
    Write,
    /// Follows other streams' writes, and is recorded as a write. It races with reads on purpose.
    VolatileWrite,
    /// Waits for nothing, but is recorded as a write: later uses follow it, and inherit its
    /// failure.
    UnorderedWrite,
    /// Waits for nothing, but is recorded as a read.
    UnorderedRead,
}

impl Access {
    /// The access that is recorded in the same way, but waits for nothing.
    pub(crate) fn unordered(self) -> Self {
        match self {
            Self::Write | Self::VolatileWrite | Self::UnorderedWrite => Self::UnorderedWrite,
            Self::Read | Self::UnorderedRead => Self::UnorderedRead,
        }
    }

    #[inline]
    fn writes(self) -> bool {
        self.unordered() == Self::UnorderedWrite
    }
}

#[derive(Debug, Default)]
pub(crate) struct AccessTracker {
    /// The first two streams to use the resource each keep a slot, which needs no lock.
    slots: [OnceLock<Use>; 2],
    state: Mutex<rank::Accesses, State>,
    /// [`IN_GRAPH`] and [`HAS_OVERFLOW_OR_CLAIMS`]: a summary of `state` that needs no lock.
    flags: AtomicU8,
    /// The reservations to read, plus `ONE_WRITER` for each to write.
    reservations: AtomicU64,
}

const IN_GRAPH: u8 = 1;
const HAS_OVERFLOW_OR_CLAIMS: u8 = 2;

#[derive(Debug, Default)]
struct State {
    /// The uses of streams that have no slot, until they are [obsolete](Use::is_obsolete).
    overflow: Overflow,
    /// Kernels that may be launched again with no borrow, and the access that each keeps.
    claims: Vec<(&'static str, Access)>,
    /// Kernels that read it through a bundle. Their launches would not follow a write of any kind.
    bundles: Vec<&'static str>,
    /// The nodes of graphs, the pointer tables and the tensor maps that hold it.
    graphs: usize,
    /// The only stream that may use it, if it is lent to one.
    lent_to: Option<Arc<Timeline>>,
    /// The resource is an atomic that kernels update. They take it as a read, so that their streams
    /// are not ordered, but the failure of any of them counts.
    every_use_writes: bool,
}

impl AccessTracker {
    /// For a new resource, which that work writes.
    pub(crate) fn written_by(submission: &mut Submission<'_>) -> Self {
        let mut tracker = Self::default();
        if submission.timeline.is_private() {
            tracker.add(submission, Access::Write);
        } else {
            let sequence = submission.sequence;
            tracker.slots[0] = Use::new(&submission.queue.epoch, sequence, sequence).into();
        }
        tracker
    }

    /// Adds a write of the same memory that was made through another resource.
    pub(crate) fn add_writer(&self, SyncPoint { epoch, sequence }: &SyncPoint) {
        self.change_state(|state| state.overflow.add(epoch, *sequence, *sequence));
    }

    /// Makes [`check_users`](Self::check_users) remember each user's failure.
    pub(crate) fn keep_failures(&self) {
        self.state.lock().every_use_writes = true;
    }

    /// Fails if work that uses the resource is known to have failed, or its input is, and that has
    /// not been acknowledged. It does not wait.
    pub(crate) fn check_users(&self) -> Result<()> {
        let users = self.conflicts(Access::Write);
        users.iter().try_for_each(|user| user.epoch.outcome_with_inputs(user.sequence))
    }

    /// False if no work that uses the resource is known to have failed. It takes no lock.
    #[inline]
    pub(crate) fn may_have_failed_user(&self) -> bool {
        self.flags.load(Ordering::Acquire) & HAS_OVERFLOW_OR_CLAIMS != 0
            || self.in_slots().any(|slot| slot.epoch.may_have_failed())
    }

    /// A number that no other live tracker has.
    pub(super) fn identity(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    /// Whether the use has nothing to follow, and cannot be refused.
    #[inline]
    pub(super) fn is_uncontended(&self, submission: &Submission<'_>, access: Access) -> bool {
        self.uncontended(submission, access).is_some()
    }

    /// Calls `visit` with the epoch, the last conflicting use and the last write of each stream that
    /// has such a use.
    pub(super) fn visit_conflicts(
        &self,
        access: Access,
        mut visit: impl FnMut(&Arc<Epoch>, u64, u64),
    ) {
        let state = self.state.lock();
        for entry in self.in_slots().chain(state.overflow.conflicting(access)) {
            let used = entry.last_conflicting(access);
            if used != 0 {
                visit(&entry.epoch, used, entry.written());
            }
        }
    }

    /// Records a use by work that follows all the uses that conflict with it.
    pub(crate) fn add(&self, submission: &mut Submission<'_>, access: Access) {
        match self.uncontended(submission, access) {
            Some(own) => own.record(submission.sequence, access),
            None => self.add_after_others(submission, access),
        }
    }

    /// Records a use that [`is_uncontended`](Self::is_uncontended), so whose stream has a slot.
    #[inline]
    pub(super) fn add_uncontended(&self, submission: &Submission<'_>, access: Access) {
        if let Some(own) = self.in_slots().find(|slot| slot.is_of(submission)) {
            own.record(submission.sequence, access);
        }
    }

    /// The stream's own slot, if it has one and there is nothing new to follow. Each launch runs
    /// this with a cold instruction cache, so it is kept short.
    #[inline]
    fn uncontended(&self, submission: &Submission<'_>, access: Access) -> Option<&Use> {
        let has_only_slots = match self.flags.load(Ordering::Acquire) {
            0 => true,
            flags => flags == IN_GRAPH && submission.replay_lock.is_some(),
        };
        let first = self.slots[0].get().filter(|_| has_only_slots)?;
        let Some(second) = self.slots[1].get() else {
            return first.is_of(submission).then_some(first);
        };
        let (own, other) = if first.is_of(submission) { (first, second) } else { (second, first) };
        let has_followed = other.last_conflicting(access) <= own.followed.load(Ordering::Relaxed);
        (own.is_of(submission) && has_followed).then_some(own)
    }

    fn add_after_others(&self, submission: &Submission<'_>, access: Access) {
        let SyncPoint { epoch, sequence } = submission.point();
        let mut slots = self.slots.iter().map(|slot| slot.get_or_init(|| Use::new(&epoch, 0, 0)));
        // A slot is never given up, so a short-lived private stream gets none.
        let may_have_slot = !submission.timeline.is_private();
        let own = may_have_slot.then(|| slots.find(|slot| slot.is_of(submission))).flatten();
        self.change_state(|State { overflow, every_use_writes, .. }| {
            let others = || self.in_slots().filter(|slot| !slot.is_of(submission));
            if access == Access::Write {
                overflow.supersede(others(), submission);
            }
            for other in others() {
                let used = other.last_conflicting(access);
                if let Some(own) = own
                    && submission.has_followed(&other.epoch, used, other.written().min(used))
                {
                    own.followed.fetch_max(used, Ordering::Relaxed);
                }
            }
            overflow.prune(*every_use_writes);
            match own {
                Some(own) => own.record(sequence, access),
                None => overflow.add(&epoch, sequence, if access.writes() { sequence } else { 0 }),
            }
        });
    }

    fn change_state<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let has_overflow_or_claims =
            !(state.overflow.is_empty() && state.claims.is_empty() && state.bundles.is_empty());
        let flags = (u8::from(has_overflow_or_claims) * HAS_OVERFLOW_OR_CLAIMS)
            | (u8::from(state.graphs > 0) * IN_GRAPH);
        self.flags.store(flags, Ordering::Release);
        result
    }

    #[inline]
    fn in_slots(&self) -> impl Iterator<Item = &Use> {
        self.slots.iter().filter_map(OnceLock::get)
    }

    fn all(&mut self) -> impl Iterator<Item = &Use> {
        self.slots.iter().filter_map(OnceLock::get).chain(self.state.get_mut().overflow.iter())
    }

    /// The work that the host must wait for before it has that access itself.
    pub(crate) fn conflicts(&self, access: Access) -> SmallVec<[SyncPoint; 2]> {
        let state = self.state.lock();
        let point = |entry: &Use| SyncPoint {
            epoch: entry.epoch.clone(),
            sequence: entry.last_conflicting(access),
        };
        let is_pending = |point: &SyncPoint| point.sequence != 0 && !point.epoch.is_closed();
        self.in_slots()
            .chain(state.overflow.conflicting(access))
            .map(point)
            .filter(is_pending)
            .collect()
    }

    /// A stream and its work, after which nothing uses the resource, as far as is known with no
    /// query. There is none while several streams may still be using it, in no known order. The
    /// resource has been dropped, so uses that another follows are forgotten.
    pub(crate) fn last_user(&mut self) -> Option<(&Arc<Timeline>, u64)> {
        if let [Some(first), Some(second)] = self.slots.each_ref().map(OnceLock::get) {
            for (earlier, later) in [(first, second), (second, first)] {
                if later.used() != 0 && later.followed.load(Ordering::Relaxed) >= earlier.used() {
                    earlier.used.store(0, Ordering::Relaxed);
                }
            }
        }
        let mut last = None;
        let mut has_pending = false;
        for entry in self.all().filter(|entry| entry.used() != 0) {
            let is_pending = entry.is_pending();
            if is_pending && has_pending {
                return None;
            }
            if !has_pending {
                last = Some((&entry.epoch.timeline, entry.used()));
            }
            has_pending |= is_pending;
        }
        last
    }

    /// Asks the driver whether every use has ended.
    pub(crate) fn have_ended(&mut self, current: &Current<'_>) -> Result<bool> {
        self.all().try_fold(true, |all, entry| {
            Ok(all && entry.epoch.timeline.poll(current, entry.used())?)
        })
    }
}

//! The access tracker: which work uses a resource, so that conflicting uses run in order and the
//! resource outlasts them all.
//!
//! For each stream, it records the sequence numbers of the last use and the last write. Say that
//! stream A writes a buffer as its work 5, B reads it as its work 2, and then A writes it again.
//! B's read is made to wait for A's 5, and A's second write for B's 2.
//!
//! Those numbers are relaxed atomics. The borrow checker orders the calls that queue conflicting
//! uses, so the later call sees the earlier one's number. Calls that race do not conflict, and need
//! not see each other's. Three things cover uses that have no borrow:
//!
//! - A job, a service or a bound plan holds a *claim*, which refuses conflicting uses.
//! - A graph, a pointer table or a tensor map may be used by any thread at any time. So every use
//!   of its memory is recorded under the device's *replay lock*.
//! - A transfer that outlasts that lock holds a *reservation*, which makes replays wait.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ptr;

use smallvec::SmallVec;

use super::{Epoch, Submission, SyncPoint, Timeline};
use crate::base::backoff;
use crate::base::sync::{Arc, AtomicU8, AtomicU64, Mutex, OnceLock, Ordering, rank};
use crate::driver::{Current, fork, trace};
use crate::error::{Error, Result};
use crate::runtime::device::Gpu;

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

/// The last use of a resource on one stream. Only the thread that holds that stream's lock updates
/// it.
#[derive(Debug)]
struct Use {
    epoch: Arc<Epoch>,
    /// The sequence number of the last read or write.
    used: AtomicU64,
    /// The sequence number of the last write, or 0 if the stream has only read.
    written: AtomicU64,
    /// For a use in a slot: the last work of the other slot's stream that this stream has been
    /// ordered after.
    followed: AtomicU64,
}

impl Use {
    fn new(epoch: &Arc<Epoch>, used: u64, written: u64) -> Self {
        let epoch = Arc::clone(epoch);
        Self { epoch, used: used.into(), written: written.into(), followed: 0.into() }
    }

    fn is_pending(&self) -> bool {
        !self.epoch.timeline.has_ended(self.used())
    }

    #[inline]
    fn is_of(&self, submission: &Submission<'_>) -> bool {
        Arc::ptr_eq(&self.epoch, &submission.queue.epoch)
    }

    #[inline]
    fn used(&self) -> u64 {
        self.used.load(Ordering::Relaxed)
    }

    #[inline]
    fn written(&self) -> u64 {
        self.written.load(Ordering::Relaxed)
    }

    #[inline]
    fn record(&self, sequence: u64, access: Access) {
        self.used.store(sequence, Ordering::Relaxed);
        if access.writes() {
            self.written.store(sequence, Ordering::Relaxed);
        }
    }

    /// Whether no later work need wait for it or fail with it.
    fn is_obsolete(&self, every_use_writes: bool) -> bool {
        let last_write = if every_use_writes { self.used() } else { self.written() };
        let epoch = &self.epoch;
        !self.is_pending()
            && (last_write == 0
                || !(epoch.passes_on_failure() || (every_use_writes && !epoch.is_closed()))
                || epoch.outcome(last_write).is_ok())
    }

    #[inline]
    fn last_conflicting(&self, access: Access) -> u64 {
        match access {
            Access::Read | Access::VolatileWrite => self.written(),
            Access::Write => self.used(),
            Access::UnorderedWrite | Access::UnorderedRead => 0,
        }
    }

    /// Whether `submission` comes after this use, and fails with its write.
    fn is_followed_by(&self, submission: &Submission<'_>) -> bool {
        submission.has_followed(&self.epoch, self.used(), self.written())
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

/// Uses, by the address of their epoch. A read must look only at the writers, however many streams
/// have read the resource.
#[derive(Debug, Default)]
struct Overflow {
    readers: BTreeMap<usize, Use>,
    writers: BTreeMap<usize, Use>,
    /// Writers that a later write has followed. That write passes on their failures, until its own
    /// epoch, `superseded_by`, is acknowledged.
    superseded: BTreeMap<usize, Use>,
    superseded_by: Option<Arc<Epoch>>,
    /// How many more uses are added before the obsolete ones are looked for.
    adds_until_pruned: usize,
}

impl Overflow {
    fn is_empty(&self) -> bool {
        self.readers.is_empty() && self.writers.is_empty()
    }

    fn iter(&self) -> impl Iterator<Item = &Use> {
        self.readers.values().chain(self.writers.values())
    }

    fn conflicting(&self, access: Access) -> impl Iterator<Item = &Use> {
        let readers = (access == Access::Write).then(|| self.readers.values());
        let writers = (access != access.unordered()).then(|| self.writers.values());
        let acknowledged = self.superseded_by.iter().filter(|epoch| epoch.is_closed());
        let superseded = acknowledged.map(|_| self.superseded.values());
        readers.into_iter().chain(writers).chain(superseded).flatten()
    }

    /// Sets aside the uses that a write follows, here and in `slots`. Whoever follows that write
    /// follows them too.
    fn supersede<'a>(&mut self, slots: impl Iterator<Item = &'a Use>, write: &Submission<'_>) {
        let mut set_aside = |entry: &Use| {
            let is_followed = entry.is_followed_by(write);
            if let written @ 1.. = entry.written()
                && is_followed
            {
                let writer = Use::new(&entry.epoch, written, written);
                self.superseded.insert(Arc::as_ptr(&entry.epoch).addr(), writer);
            }
            is_followed
        };
        self.readers.retain(|_, entry| !set_aside(entry));
        self.writers.retain(|_, entry| !set_aside(entry));
        for slot in slots.filter(|slot| set_aside(slot)) {
            slot.written.store(0, Ordering::Relaxed);
            slot.used.store(0, Ordering::Relaxed);
        }
        self.superseded_by = Some(Arc::clone(&write.queue.epoch));
    }

    /// Adds a use, or with `written` a write, unless the stream has a later one.
    fn add(&mut self, epoch: &Arc<Epoch>, used: u64, written: u64) {
        let key = Arc::as_ptr(epoch).addr();
        let new = || Use::new(epoch, 0, 0);
        let entry = match written > 0 || self.writers.contains_key(&key) {
            true => self
                .writers
                .entry(key)
                .or_insert_with(|| self.readers.remove(&key).unwrap_or_else(new)),
            false => self.readers.entry(key).or_insert_with(new),
        };
        entry.used.fetch_max(used, Ordering::Relaxed);
        entry.written.fetch_max(written, Ordering::Relaxed);
    }

    /// Drops the obsolete uses now and then, at a constant cost for each call.
    fn prune(&mut self, every_use_writes: bool) {
        self.adds_until_pruned = self.adds_until_pruned.checked_sub(1).unwrap_or_else(|| {
            let mut kept = 0_usize;
            for uses in [&mut self.readers, &mut self.writers, &mut self.superseded] {
                uses.retain(|_, entry| !entry.is_obsolete(every_use_writes));
                kept += uses.len();
            }
            kept.saturating_sub(1)
        });
    }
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

    #[cfg(feature = "cudarc")]
    pub(crate) fn confine_to(&self, lent_to: &Arc<Timeline>) {
        self.state.lock().lent_to = Some(Arc::clone(lent_to));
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
    pub(super) fn check(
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
    pub(super) fn admits_replay(&self, access: Access) -> bool {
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

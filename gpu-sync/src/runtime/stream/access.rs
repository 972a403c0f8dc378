//! Which work uses a resource, so that streams take turns with it and it outlasts them all.
//!
//! Stamps are relaxed. Uses that conflict are ordered on the host by the borrow checker, so the
//! later one sees the earlier one's stamp. Uses that race do not conflict, and need not. A *claim*
//! stands in for a job's borrow or a bound plan's, and the *graph turn* for a replay's, a pointer
//! table's or a tensor map's.

use std::convert::Infallible;
use std::ptr;

use smallvec::SmallVec;

use super::{Epoch, Submission, SyncPoint, Timeline};
use crate::base::backoff;
use crate::base::sync::{Arc, AtomicU8, AtomicU64, Mutex, OnceLock, Ordering, rank};
use crate::driver::Current;
use crate::driver::fork;
use crate::driver::trace;
use crate::error::{Error, Result};
use crate::runtime::device::Gpu;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// Follows other streams' writes.
    Read,
    /// Follows other streams' reads and writes.
    Write,
    /// Follows nothing, but is remembered as a write is, for as long as its failure counts.
    UnorderedWrite,
    /// Follows nothing, but is remembered as a read is.
    UnorderedRead,
}

impl Access {
    /// The same, but following nothing.
    pub(crate) fn unordered(self) -> Self {
        match self {
            Self::Write | Self::UnorderedWrite => Self::UnorderedWrite,
            Self::Read | Self::UnorderedRead => Self::UnorderedRead,
        }
    }
}

/// The last use on one stream. Only the thread that has that stream to itself stamps it.
#[derive(Debug)]
struct Use {
    epoch: Arc<Epoch>,
    used: AtomicU64,
    /// 0 if the stream has only read.
    written: AtomicU64,
    /// For one of a resource's first two streams: how much of the other's use it has followed.
    followed: AtomicU64,
}

impl Use {
    fn new(submission: &Submission<'_>) -> Self {
        let epoch = Arc::clone(&submission.queue.epoch);
        Self { epoch, used: 0.into(), written: 0.into(), followed: 0.into() }
    }

    fn as_read(&self) -> Self {
        let epoch = Arc::clone(&self.epoch);
        Self { epoch, used: self.used().into(), written: 0.into(), followed: 0.into() }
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
    fn stamp(&self, sequence: u64, access: Access) {
        self.used.store(sequence, Ordering::Relaxed);
        if matches!(access, Access::Write | Access::UnorderedWrite) {
            self.written.store(sequence, Ordering::Relaxed);
        }
    }

    /// Whether no later work need wait for it or fail with it.
    fn is_spent(&self, every_use_writes: bool) -> bool {
        let last_write = if every_use_writes { self.used() } else { self.written() };
        let Use { epoch, .. } = self;
        epoch.timeline.has_ended(self.used())
            && (last_write == 0
                || !(epoch.passes_on_failure() || (every_use_writes && !epoch.is_closed()))
                || epoch.outcome(last_write).is_ok())
    }

    #[inline]
    fn last_conflicting(&self, access: Access) -> u64 {
        match access {
            Access::Read => self.written(),
            Access::Write => self.used(),
            Access::UnorderedWrite | Access::UnorderedRead => 0,
        }
    }

    /// Orders `submission` after this use if they conflict, and returns how much it has followed.
    fn precede(&self, submission: &mut Submission<'_>, access: Access) -> Result<u64> {
        match self.last_conflicting(access) {
            used if used == 0 || self.is_of(submission) => Ok(0),
            used => submission.follow_use(&self.epoch, used, self.written()),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct AccessTracker {
    /// The first two streams keep their places, so that they need no lock.
    first: [OnceLock<Use>; 2],
    others: Mutex<rank::Accesses, Others>,
    /// Says without the lock whether `others` has anything, and whether that is only graphs.
    company: AtomicU8,
    /// The reservations to read, plus `ONE_WRITER` for each to write.
    transfers: AtomicU64,
}

/// Keeps replays away from a resource until it is dropped.
#[derive(Debug)]
pub(crate) struct Reservation<'a> {
    transfers: &'a AtomicU64,
    share: u64,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.transfers.fetch_sub(self.share, Ordering::Release);
    }
}

const ONE_WRITER: u64 = 1 << 32;
const IN_GRAPH: u8 = 1;
const HAS_LATER_OR_CLAIMS: u8 = 2;

#[derive(Debug, Default)]
struct Others {
    /// Streams that came later or are private, until their uses are spent.
    later: Vec<Use>,
    /// Kernels that may be launched again with no borrow, and the access that each keeps.
    claims: Vec<(&'static str, Access)>,
    /// The nodes of graphs, the pointer tables and the tensor maps that hold it.
    graphs: usize,
    /// The only stream that may use it, if it is lent to one.
    home: Option<Arc<Timeline>>,
    /// It is an atomic that kernels update. They take it as a read, so as to order no streams.
    every_use_writes: bool,
}

impl Others {
    fn check_free(&self, access: Access) -> Result<()> {
        let conflicts =
            |held| matches!((held, access), (Access::Write, Access::Read) | (_, Access::Write));
        match self.claims.iter().find(|&&(_, held)| conflicts(held)) {
            Some(&(kernel, _)) => Err(trace::refused(Error::InUse { kernel })),
            None => Ok(()),
        }
    }
}

impl AccessTracker {
    #[cfg(feature = "cudarc")]
    pub(crate) fn confine_to(&self, home: &Arc<Timeline>) {
        self.others.lock().home = Some(Arc::clone(home));
    }

    /// Adds a write of the same memory that was made through another resource.
    #[cfg(feature = "cudarc")]
    pub(crate) fn add_writer(&self, &SyncPoint { ref epoch, sequence }: &SyncPoint) {
        let epoch = Arc::clone(epoch);
        let write =
            Use { epoch, used: sequence.into(), written: sequence.into(), followed: 0.into() };
        self.change_others(|others| others.later.push(write));
    }

    /// Makes [`check_users`](Self::check_users) remember each user's failure.
    pub(crate) fn keep_failures(&self) {
        self.others.lock().every_use_writes = true;
    }

    /// Fails if work that uses the resource is known to have failed, or its input is, and that has
    /// not been acknowledged. It does not wait.
    pub(crate) fn check_users(&self) -> Result<()> {
        let users = self.conflicts(Access::Write);
        users.iter().try_for_each(|user| user.epoch.outcome_with_inputs(user.sequence))
    }

    /// Tells it from every other that exists.
    pub(super) fn identity(&self) -> usize {
        ptr::from_ref(self).addr()
    }

    fn check_home(&self, timeline: &Timeline) -> Result<()> {
        if self.others.lock().home.as_deref().is_some_and(|home| !ptr::eq(home, timeline)) {
            let reason = "it is lent to another stream".into();
            return Err(Error::Invalid { what: "use of cudarc's slice", reason });
        }
        Ok(())
    }

    /// Fails if [`add`](Self::add) would refuse the use, because of a claim or a loan.
    pub(super) fn check(&self, submission: &mut Submission<'_>, access: Access) -> Result<()> {
        if self.is_in_graph() {
            submission.lock_replays();
            self.await_submission(access, Some(submission.timeline));
        }
        self.check_free(access)?;
        self.check_home(submission.timeline)
    }

    /// Whether the use has nothing to follow, and cannot be refused.
    #[inline]
    pub(super) fn is_uncontended(&self, submission: &Submission<'_>, access: Access) -> bool {
        self.uncontended(submission, access).is_some()
    }

    /// Orders `submission` after the uses that conflict with it, and adds it. Unless it follows
    /// nothing, work calls this through `Submission::add_uses`.
    #[inline]
    pub(crate) fn add(&self, submission: &mut Submission<'_>, access: Access) -> Result<()> {
        match self.uncontended(submission, access) {
            Some(own) => own.stamp(submission.sequence, access),
            None => self.add_after_others(submission, access)?,
        }
        Ok(())
    }

    /// The stream's own place, if it has one and nothing new to follow. Each launch runs this with
    /// a cold instruction cache, so it is kept short.
    #[inline]
    fn uncontended(&self, submission: &Submission<'_>, access: Access) -> Option<&Use> {
        let is_alone = match self.company.load(Ordering::Acquire) {
            0 => true,
            company => company == IN_GRAPH && submission.replay_lock.is_some(),
        };
        let first = self.first[0].get().filter(|_| is_alone)?;
        let Some(second) = self.first[1].get() else {
            return first.is_of(submission).then_some(first);
        };
        let (own, other) = if first.is_of(submission) { (first, second) } else { (second, first) };
        let has_followed = other.last_conflicting(access) <= own.followed.load(Ordering::Relaxed);
        (own.is_of(submission) && has_followed).then_some(own)
    }

    #[cold]
    fn add_after_others(&self, submission: &mut Submission<'_>, access: Access) -> Result<()> {
        self.check(submission, access)?;
        let followed =
            self.first().map(|it| it.precede(submission, access)).sum::<Result<u64>>()?;
        let mut places = self.first.iter().map(|place| place.get_or_init(|| Use::new(submission)));
        // A place keeps its stream for good, and a private one is soon done with.
        let own = (!submission.timeline.is_private())
            .then(|| places.find(|it| it.is_of(submission)))
            .flatten();
        self.add_among_later(submission, access, own.is_none())?;
        if let Some(own) = own {
            own.followed.fetch_max(followed, Ordering::Relaxed);
            own.stamp(submission.sequence, access);
        }
        Ok(())
    }

    fn add_among_later(
        &self,
        submission: &mut Submission<'_>,
        access: Access,
        needs_place: bool,
    ) -> Result<()> {
        self.change_others(|Others { later, every_use_writes, .. }| {
            later.retain(|it| {
                (needs_place && it.is_of(submission)) || !it.is_spent(*every_use_writes)
            });
            later.iter().try_for_each(|it| it.precede(submission, access).map(drop))?;
            if needs_place {
                let index = later.iter().position(|it| it.is_of(submission)).unwrap_or_else(|| {
                    later.push(Use::new(submission));
                    later.len() - 1
                });
                later[index].stamp(submission.sequence, access);
            }
            Ok(())
        })
    }

    fn change_others<T>(&self, change: impl FnOnce(&mut Others) -> T) -> T {
        let mut others = self.others.lock();
        let result = change(&mut others);
        let has_others = !others.later.is_empty() || !others.claims.is_empty();
        let company =
            (u8::from(has_others) * HAS_LATER_OR_CLAIMS) | (u8::from(others.graphs > 0) * IN_GRAPH);
        self.company.store(company, Ordering::Release);
        result
    }

    /// Until it leaves, every use takes the graph turn. The caller has a borrow of the resource.
    pub(crate) fn enter_graph(&self) {
        self.change_others(|others| others.graphs += 1);
    }

    pub(crate) fn leave_graph(&self) {
        self.change_others(|others| others.graphs -= 1);
    }

    #[inline]
    pub(crate) fn is_in_graph(&self) -> bool {
        self.company.load(Ordering::Acquire) & IN_GRAPH != 0
    }

    /// Begins a transfer that the host makes itself, or in several steps. The caller has the borrow
    /// that allows `access`. Replays that conflict with it have been queued, and no more will be.
    pub(crate) fn reserve(&self, gpu: Gpu, access: Access) -> Result<Reservation<'_>> {
        fork::check()?;
        let share = if access == Access::Write { ONE_WRITER } else { 1 };
        let turn = self.is_in_graph().then(|| gpu.lock_replays());
        // In that turn, since a table or a map lets a job claim the resource with no borrow.
        self.check_free(access)?;
        self.transfers.fetch_add(share, Ordering::Relaxed); // The graph turn publishes it.
        if turn.map(drop).is_some() {
            self.await_submission(access, None);
        }
        Ok(Reservation { transfers: &self.transfers, share })
    }

    /// The answer lasts for as long as the caller has the graph turn.
    #[inline]
    pub(super) fn admits_replay(&self, access: Access) -> bool {
        self.transfers.load(Ordering::Acquire)
            < if access == Access::Write { 1 } else { ONE_WRITER }
    }

    /// Work that has ended its graph turn may still be on its way to the driver.
    fn await_submission(&self, access: Access, own: Option<&Timeline>) {
        for SyncPoint { epoch, sequence } in self.conflicts(access) {
            if own.is_none_or(|own| !ptr::eq(own, &*epoch.timeline)) {
                let is_submitted = || Ok::<_, Infallible>(epoch.timeline.submitted() >= sequence);
                let Ok(()) = backoff::wait_until(is_submitted);
            }
        }
    }

    /// Refuses every later use that conflicts with `access`, until it is released. The caller still
    /// has the borrow that allows that access.
    pub(crate) fn claim(&self, kernel: &'static str, access: Access) {
        self.change_others(|others| others.claims.push((kernel, access)));
    }

    pub(crate) fn release(&self, kernel: &'static str, access: Access) {
        self.change_others(|Others { claims, .. }| {
            claims.iter().position(|&it| it == (kernel, access)).map(|at| claims.swap_remove(at))
        });
    }

    /// Takes over the uses of a resource that stood for reads of this one, ahead of releasing its
    /// claim.
    pub(crate) fn take_over_reads(&self, stand_in: &mut Self) {
        let unended = stand_in.all().filter(|it| !it.epoch.timeline.has_ended(it.used()));
        self.change_others(|others| others.later.extend(unended.map(Use::as_read)));
    }

    /// Fails if a claim conflicts with `access`. Otherwise, all the claimants' stamps are visible.
    fn check_free(&self, access: Access) -> Result<()> {
        self.others.lock().check_free(access)
    }

    fn first(&self) -> impl Iterator<Item = &Use> {
        self.first.iter().filter_map(OnceLock::get)
    }

    fn all(&mut self) -> impl Iterator<Item = &Use> {
        self.first.iter().filter_map(OnceLock::get).chain(&self.others.get_mut().later)
    }

    /// The work that the host must wait for before it has that access itself.
    pub(crate) fn conflicts(&self, access: Access) -> SmallVec<[SyncPoint; 2]> {
        let others = self.others.lock();
        let point =
            |it: &Use| SyncPoint { epoch: it.epoch.clone(), sequence: it.last_conflicting(access) };
        let is_pending = |point: &SyncPoint| point.sequence != 0 && !point.epoch.is_closed();
        self.first().chain(&others.later).map(point).filter(is_pending).collect()
    }

    /// The only stream that may still be using the resource, as far as is known with no query.
    pub(crate) fn only_user(&mut self) -> Option<&Epoch> {
        let mut users = self.all().filter(|it| !it.epoch.timeline.has_ended(it.used()));
        let only = users.next().filter(|_| users.next().is_none());
        only.map(|it| &*it.epoch)
    }

    pub(crate) fn have_ended(&mut self, current: &Current<'_>) -> Result<bool> {
        self.all().try_fold(true, |all, it| Ok(all && it.epoch.timeline.poll(current, it.used())?))
    }
}

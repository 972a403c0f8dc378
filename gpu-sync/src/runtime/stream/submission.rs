//! A locked stream, and the piece of work that is being queued on it.

use super::epoch::Dependency;
use super::replays::Run;
use super::{Epoch, Timeline};
use crate::base::abi;
use crate::base::sync::{Arc, MutexGuard, Weak};
use crate::driver::{Current, RawStream};
use crate::error::{Error, Result};
use crate::runtime::admission::StreamPosition;

/// Markers come at least this often, so that what has ended is noticed, and can be released,
/// even if nobody waits.
const MARKER_INTERVAL: u64 = 512;

/// The state of a stream that its lock guards.
#[derive(Debug)]
pub(super) struct Queue {
    pub(super) epoch: Arc<Epoch>,
    followed: Vec<Followed>,
    /// The last launch that tells the host when it ends.
    pub(super) last_reported: u64,
    next_marker: u64,
    /// The calls under way that will queue another library's event behind whatever is launched.
    pub(super) followers: u32,
    /// A waiter may be ahead, so admission must check all work.
    pub(super) may_be_blocked: bool,
    /// A foreign waiter that is the last work so far, or 0.
    pub(super) unreported_waiter: u64,
    /// The host may have set the host-failed byte, and no copy of it to the device has been queued
    /// since.
    pub(super) host_may_have_failed: bool,
    /// The first work that may have failed without the device being told, if there is any.
    pub(super) unchecked_from: Option<u64>,
    /// The replay that would continue the epoch's last run.
    pub(super) next_replay: Run,
    /// Where a launch's parameter is put together.
    parameter: Box<[u8; abi::MAX_PARAMETER_BYTES]>,
}

/// How much of another stream's work this one is already ordered after, and inherits failures from.
#[derive(Debug)]
struct Followed {
    epoch: Weak<Epoch>,
    awaited: u64,
    inherited: u64,
}

impl Queue {
    pub(super) fn new(timeline: Arc<Timeline>) -> Self {
        let parameter = Box::new([0; abi::MAX_PARAMETER_BYTES]);
        Self {
            parameter,
            epoch: Epoch::new(timeline),
            followed: Vec::new(),
            last_reported: 0,
            next_marker: MARKER_INTERVAL,
            followers: 0,
            may_be_blocked: false,
            unreported_waiter: 0,
            host_may_have_failed: false,
            unchecked_from: None,
            next_replay: Run::default(),
        }
    }

    /// Fails if the stream can take no more work: it is being captured, or too much is behind a
    /// waiter.
    fn admit(&mut self, timeline: &Timeline, sequence: u64) -> Result<()> {
        let gpu = timeline.gpu;
        if timeline.is_borrowed() && gpu.enter()?.is_captured(&timeline.raw)? {
            let reason = "its owner is capturing it. Use `record` to add a launch to that graph";
            return Err(Error::Invalid {
                what: "use of the borrowed stream",
                reason: reason.into(),
            });
        }
        if self.may_be_blocked {
            self.may_be_blocked = gpu.admission().admit_work((&timeline.status_page, sequence))?;
            self.report_deferred_end(timeline)?;
        }
        Ok(())
    }

    fn followed(&mut self, epoch: &Arc<Epoch>) -> &mut Followed {
        let is_of_epoch = |followed: &Followed| followed.epoch.as_ptr() == Arc::as_ptr(epoch);
        let index = self.followed.iter().position(is_of_epoch).unwrap_or_else(|| {
            self.followed.retain(|followed| followed.epoch.strong_count() > 0);
            self.followed.push(Followed { epoch: Arc::downgrade(epoch), awaited: 0, inherited: 0 });
            self.followed.len() - 1
        });
        &mut self.followed[index]
    }
}

/// Identifies a piece of work: its sequence number, and the epoch that knows its result.
#[derive(Clone, Debug)]
pub(crate) struct SyncPoint {
    pub(crate) epoch: Arc<Epoch>,
    pub(crate) sequence: u64,
}

impl SyncPoint {
    #[inline]
    pub(crate) fn timeline(&self) -> &Arc<Timeline> {
        &self.epoch.timeline
    }

    /// Whether the work is known to have ended, with no driver call.
    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        self.timeline().has_ended(self.sequence)
    }

    /// Asks the driver whether the work has ended.
    pub(crate) fn query(&self) -> Result<bool> {
        self.timeline().query(self.sequence)
    }

    pub(crate) fn position(&self) -> StreamPosition<'_> {
        (&self.timeline().status_page, self.sequence)
    }

    /// See [`Epoch::cancel_on_inherited_failure`].
    pub(crate) fn cancel_on_inherited_failure(&self) -> Result<()> {
        self.epoch.cancel_on_inherited_failure(self.sequence)
    }
}

/// One piece of work being queued. It holds the stream's lock until it is dropped. It uses up its
/// sequence number even if it fails, since access trackers may already have recorded that number.
pub(crate) struct Submission<'a> {
    pub(crate) timeline: &'a Timeline,
    pub(crate) sequence: u64,
    pub(super) queue: MutexGuard<'a, Queue>,
    pub(super) replay_lock: Option<MutexGuard<'static, ()>>,
    /// The work is only a sequence number: nothing is given to the driver for it.
    is_empty: bool,
}

impl<'a> Submission<'a> {
    #[inline]
    pub(super) fn begin(timeline: &'a Timeline, mut queue: MutexGuard<'a, Queue>) -> Result<Self> {
        let sequence = timeline.submitted() + 1;
        if queue.may_be_blocked || timeline.is_borrowed() {
            queue.admit(timeline, sequence)?;
        }
        let mut submission = Self { timeline, sequence, queue, replay_lock: None, is_empty: false };
        if sequence >= submission.queue.next_marker {
            submission.do_periodic_cleanup()?;
        }
        Ok(submission)
    }

    /// Begins work that is only a sequence number. Recording an
    /// [unordered](super::Access::UnorderedWrite) use with it makes no driver call.
    pub(super) fn unqueued(timeline: &'a Timeline, queue: MutexGuard<'a, Queue>) -> Self {
        let sequence = timeline.submitted() + 1;
        Self { timeline, sequence, queue, replay_lock: None, is_empty: true }
    }

    /// For work that others have already queued, and that therefore cannot be refused.
    pub(super) fn after_the_fact(timeline: &'a Timeline, queue: MutexGuard<'a, Queue>) -> Self {
        let mut submission = Self::unqueued(timeline, queue);
        submission.is_empty = false;
        submission
    }

    /// Forgets the markers, dependencies and replays of work that has ended, and adds a marker.
    #[cold]
    fn do_periodic_cleanup(&mut self) -> Result<()> {
        self.queue.next_marker = self.sequence + MARKER_INTERVAL;
        self.timeline.pop_fired_markers(&self.enter()?)?;
        self.queue.epoch.resolve_dependencies(|from| self.timeline.has_ended(from));
        self.queue.epoch.with_replays(|log| log.prune(&self.timeline.status_page));
        self.mark_earlier_work()
    }

    pub(crate) fn enter(&self) -> Result<Current<'static>> {
        self.timeline.gpu.enter()
    }

    #[inline]
    pub(crate) fn stream(&self) -> &'a RawStream {
        &self.timeline.raw
    }

    pub(super) fn position(&self) -> StreamPosition<'a> {
        (&self.timeline.status_page, self.sequence)
    }

    #[inline]
    pub(crate) fn parameter(&mut self) -> &mut [u8; abi::MAX_PARAMETER_BYTES] {
        &mut self.queue.parameter
    }

    /// Lets earlier work be waited for without waiting for this too.
    pub(crate) fn mark_earlier_work(&self) -> Result<()> {
        self.timeline.mark(&self.enter()?, self.sequence - 1)
    }

    /// Takes the replay lock, so that no other thread records a use of memory in a graph while this
    /// work records its own.
    #[inline]
    pub(crate) fn lock_replays(&mut self) {
        self.replay_lock.get_or_insert_with(|| self.timeline.gpu.lock_replays());
    }

    /// Gives up the replay lock. Called once the uses have been added, ahead of a call that may
    /// block.
    #[inline]
    pub(crate) fn unlock_replays(&mut self) {
        self.replay_lock = None;
    }

    /// Calls `launch`, for a replay whose kernels count so many blocks. See [`ReplayLog`].
    ///
    /// [`ReplayLog`]: super::replays::ReplayLog
    #[inline]
    pub(crate) fn log_replay(
        &mut self,
        blocks: u64,
        launch: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let queue = &mut *self.queue;
        let run = Run { first: self.sequence, blocks_each: blocks, ..queue.next_replay };
        // Logged first, since another thread may read its report before the launch returns.
        if blocks > 0 && run != queue.next_replay {
            queue.epoch.with_replays(|log| log.push(run));
        }
        launch()?;
        queue.next_replay = Run { first: run.first + 1, start: run.start + blocks, ..run };
        Ok(())
    }

    /// Notes that this work may call `printf`, before it is queued.
    #[inline]
    pub(crate) fn note_printf(&self, prints: bool) {
        if prints {
            self.timeline.gpu.printf().note_work(&self.timeline.status_page, self.sequence);
        }
    }

    /// Whether a waiter may be ahead of this work.
    #[inline]
    pub(super) fn may_be_blocked(&self) -> bool {
        self.queue.may_be_blocked
    }

    /// Tells admission that this work is about to wait for another stream's, and marks the work
    /// ahead of that wait.
    pub(crate) fn admit_order(&mut self, other: &Timeline, awaited: u64) -> Result<()> {
        let admission = self.timeline.gpu.admission();
        self.queue.may_be_blocked |=
            admission.admit_order(self.position(), (&other.status_page, awaited))?;
        self.mark_earlier_work()
    }

    /// Orders this work after another stream's, and makes it fail if that does.
    pub(crate) fn follow(&mut self, other: &SyncPoint) -> Result<()> {
        if Arc::ptr_eq(&other.epoch, &self.queue.epoch) {
            return Ok(());
        }
        self.depend_on(&other.epoch, other.sequence, other.sequence)
    }

    /// Orders this work after another stream's use of a resource. It fails if that stream's last
    /// write did, unless either stream has acknowledged that. Returns the work followed.
    pub(super) fn follow_use(
        &mut self,
        other: &Arc<Epoch>,
        used: u64,
        written: u64,
    ) -> Result<u64> {
        // Another thread may be recording later work that is not yet submitted. The borrow checker
        // allows that only if it does not conflict with ours, so it can be ignored.
        let used = used.min(other.timeline.submitted());
        let written = written.min(used);
        let Followed { awaited, inherited, .. } = *self.queue.followed(other);
        if used > awaited || written > inherited {
            let is_new = written > inherited && other.passes_on_failure();
            self.depend_on(other, used, if is_new { written } else { 0 })?;
            self.queue.followed(other).inherited = inherited.max(written);
        }
        Ok(used)
    }

    fn depend_on(&mut self, other: &Arc<Epoch>, awaited: u64, inherited: u64) -> Result<()> {
        if awaited > self.queue.followed(other).awaited {
            if !other.timeline.has_ended(awaited) {
                self.admit_order(&other.timeline, awaited)?;
                // SAFETY: the dependency below keeps that timeline until this work has ended.
                #[allow(unsafe_code)]
                unsafe { other.timeline.make_wait(&self.enter()?, self.stream(), awaited) }?;
            }
            self.queue.followed(other).awaited = awaited;
        }
        if inherited != 0 {
            self.note_unchecked_input();
        }
        let epoch = Arc::clone(other);
        self.queue.epoch.depend_on(Dependency { from: self.sequence, epoch, awaited, inherited });
        Ok(())
    }

    #[inline]
    pub(crate) fn finish(self) -> SyncPoint {
        self.point()
    }

    #[inline]
    pub(crate) fn point(&self) -> SyncPoint {
        SyncPoint { epoch: Arc::clone(&self.queue.epoch), sequence: self.sequence }
    }

    /// Puts a marker straight after this work, which must queue nothing more.
    pub(crate) fn mark(&self) -> Result<SyncPoint> {
        self.timeline.note_submitted(self.sequence);
        self.timeline.mark(&self.enter()?, self.sequence)?;
        Ok(self.point())
    }
}

impl Drop for Submission<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.timeline.is_borrowed() {
            // Whoever next needs the marker tries again, and meets the failure if it lasts.
            let _ = self.timeline.mark_borrowed(self.sequence, self.is_empty);
        }
        self.timeline.note_submitted(self.sequence);
    }
}

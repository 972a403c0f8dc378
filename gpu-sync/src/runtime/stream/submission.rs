//! A locked stream, and the piece of work that is being queued on it.

use std::collections::BTreeMap;

use super::follow::Followed;
use super::held::HeldQueue;
use super::replays::Run;
use super::staging::Staging;
use super::{Epoch, Timeline};
use crate::base::abi;
use crate::base::sync::{Arc, MutexGuard};
use crate::driver::{Address, Current, RawStream};
use crate::error::{LongWait, Result};
use crate::runtime::admission::StreamPosition;

/// Markers come at least this often, so that what has ended is noticed, and can be released,
/// even if nobody waits.
const MARKER_INTERVAL: u64 = 512;

/// The state of a stream that its lock guards.
#[derive(Debug)]
pub(super) struct Queue {
    pub(super) epoch: Arc<Epoch>,
    pub(super) followed: Followed,
    pub(super) held: HeldQueue,
    pub(super) staging: Staging,
    /// The last launch that tells the host when it ends.
    pub(super) last_reported: u64,
    pub(super) next_marker: u64,
    /// The calls under way that let another library queue work behind whatever is launched.
    pub(super) loans: u32,
    /// The user has the driver's handle, and may queue work through it at any time.
    pub(super) is_handle_exposed: bool,
    /// Launches that were recorded into another library's graph report to it, from any stream.
    pub(super) has_recordings: bool,
    /// A waiter may be ahead, so admission must check all work.
    pub(super) may_be_blocked: bool,
    /// A foreign waiter that is the last work so far, or 0.
    pub(super) unreported_waiter: u64,
    /// The host may have failed the stream at a wait, and later kernels have not been told yet.
    pub(super) host_may_have_failed: bool,
    /// Held work has failed in this epoch, and has stopped the stream on the device.
    pub(super) is_stopped: bool,
    /// The first and the last work that may have failed without the device being told.
    pub(super) unchecked: Option<(u64, u64)>,
    /// The replay that would continue the epoch's last run.
    pub(super) next_replay: Run,
    /// The address and size of each state that a failed launch may not have restored.
    pub(super) zeroed_on_restart: BTreeMap<Address, usize>,
    /// Where a launch's parameter is put together.
    parameter: Box<[u8; abi::MAX_PARAMETER_BYTES]>,
}

impl Queue {
    pub(super) fn new(timeline: Arc<Timeline>) -> Self {
        let parameter = Box::new([0; abi::MAX_PARAMETER_BYTES]);
        Self {
            parameter,
            epoch: Epoch::new(timeline),
            followed: Followed::default(),
            held: HeldQueue::default(),
            staging: Staging::default(),
            last_reported: 0,
            next_marker: MARKER_INTERVAL,
            loans: 0,
            is_handle_exposed: false,
            has_recordings: false,
            may_be_blocked: false,
            unreported_waiter: 0,
            host_may_have_failed: false,
            is_stopped: false,
            unchecked: None,
            next_replay: Run::default(),
            zeroed_on_restart: BTreeMap::new(),
        }
    }

    /// Whether the stream holds no work, and has no waiter ahead.
    #[inline]
    pub(super) fn is_unobstructed(&self) -> bool {
        !self.may_be_blocked && self.held.is_empty()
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

    /// Calls `visit` on this work, then on the oldest work of another stream that it waits for, and
    /// so on. Each depends only on what is older still, so this ends.
    pub(crate) fn visit_blockers(&self, mut visit: impl FnMut(&Self) -> Result<()>) -> Result<()> {
        let mut next = Some(self.clone());
        while let Some(work) = next {
            visit(&work)?;
            next = work.epoch.first_unended_input(work.sequence)?;
        }
        Ok(())
    }

    /// A wait that has lasted long, in this work or in work that it waits for.
    pub(crate) fn long_wait(&self) -> Result<Option<Box<LongWait>>> {
        let mut found = None;
        self.visit_blockers(|work| {
            found = found.take().or_else(|| work.timeline().status_page.long_wait());
            Ok(())
        })?;
        Ok(found.map(Box::new))
    }

    /// See [`Epoch::cancel_on_inherited_failure`]. This does it for all that the work waits for.
    pub(crate) fn cancel_on_inherited_failure(&self) -> Result<()> {
        self.visit_blockers(|work| {
            work.epoch.cancel_on_inherited_failure(work.sequence);
            Ok(())
        })
    }
}

/// One piece of work being accepted or submitted. It holds the stream's lock until it is dropped.
pub(crate) struct Submission<'a> {
    pub(crate) timeline: &'a Timeline,
    pub(crate) sequence: u64,
    pub(super) queue: MutexGuard<'a, Queue>,
    pub(super) replay_lock: Option<MutexGuard<'static, ()>>,
    sequence_use: SequenceUse,
}

/// What becomes of a submission's sequence number when it is dropped.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SequenceUse {
    /// It is left for the next work.
    None,
    /// It is used up, even if the driver has refused the work: access trackers may have recorded it.
    Work,
    /// It is used up, and the driver is given nothing for it.
    Empty,
}

impl<'a> Submission<'a> {
    #[inline]
    pub(super) fn new(timeline: &'a Timeline, queue: MutexGuard<'a, Queue>) -> Self {
        let sequence = timeline.accepted() + 1;
        Self { timeline, sequence, queue, replay_lock: None, sequence_use: SequenceUse::None }
    }

    /// Begins work that is only a sequence number. It makes no driver call.
    pub(super) fn empty(timeline: &'a Timeline, queue: MutexGuard<'a, Queue>) -> Self {
        let mut submission = Self::new(timeline, queue);
        submission.sequence_use = SequenceUse::Empty;
        submission
    }

    #[inline]
    pub(super) fn take_sequence_number(&mut self) {
        self.sequence_use = SequenceUse::Work;
    }

    /// Forgets the markers, dependencies and replays of work that has ended, and adds a marker.
    #[cold]
    pub(super) fn do_periodic_cleanup(&mut self) -> Result<()> {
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
    pub(crate) fn may_be_blocked(&self) -> bool {
        self.queue.may_be_blocked
    }

    #[inline]
    pub(crate) fn point(&self) -> SyncPoint {
        SyncPoint { epoch: Arc::clone(&self.queue.epoch), sequence: self.sequence }
    }

    /// Puts a marker straight after this work, which must queue nothing more.
    pub(crate) fn mark(&self) -> Result<()> {
        self.timeline.note_accepted(self.sequence.max(self.timeline.accepted()));
        self.timeline.note_submitted(self.sequence);
        self.timeline.mark(&self.enter()?, self.sequence)
    }
}

impl Drop for Submission<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.sequence_use == SequenceUse::None {
            return;
        }
        if self.timeline.is_borrowed() {
            // Whoever next needs the marker tries again, and meets the failure if it lasts.
            let is_empty = self.sequence_use == SequenceUse::Empty;
            let _ = self.timeline.mark_borrowed(self.sequence, is_empty);
        }
        // In this order, so that no follower takes the work for held when it is not.
        if !self.is_held() {
            self.timeline.note_submitted(self.sequence);
        }
        self.timeline.note_accepted(self.sequence);
    }
}

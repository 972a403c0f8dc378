//! Raising and awaiting signals in stream order.
//!
//! The stream only tells the watcher how far it has got. The watcher raises the signal, or opens a
//! private word on which the stream waits; so it can do that at a deadline too.

use super::host::HostSignal;
use super::{Listener, Notifier};
use crate::error::{Caller, Result, Side};
use crate::primitives::endpoint::Role;
use crate::runtime::admission::WaitSet;
use crate::runtime::completion::Completion;
use crate::runtime::host_wait::TimeoutClock;
use crate::runtime::memory::Pinned;
use crate::runtime::status_page::Deadline;
use crate::runtime::stream::{ReleaseThreads, Stream, SyncPoint};

impl Stream {
    /// Raises a signal by `count` soon after the work queued so far has ended, unless that fails.
    ///
    /// # Errors
    ///
    /// - [`Error::OutOfRange`](crate::Error::OutOfRange) for an index beyond the end.
    /// - [`Error::WouldStall`](crate::Error::WouldStall) if that work waits for these signals.
    #[doc(alias = "cuStreamWriteValue64")]
    pub fn notify(&self, notifier: &Notifier<Pinned>, index: usize, count: u64) -> Result<()> {
        let (signal, release_threads) =
            (HostSignal::new(&notifier.signals, index)?, ReleaseThreads::get()?);
        let wait_set = self.wait_set(
            &signal,
            Role::Notifier,
            WaitSet { name: "Stream::notify", ..WaitSet::default() },
        )?;
        let mut submission = self.begin()?;
        submission.announce(false)?;
        submission.enqueue_party(wait_set, |it| it.tell_finished())?;

        let SyncPoint { epoch, sequence } = submission.point();
        release_threads.add(&submission.point(), move || {
            let has_ended = epoch.timeline.has_ended(sequence);
            if has_ended && epoch.outcome(sequence).is_ok() {
                signal.add(count);
            }
            has_ended
        });
        Ok(())
    }

    /// Makes later work on this stream wait until a signal is at least `count`. The deadline runs
    /// from when the stream gets here, and passing it is sticky, as a stall is. Until it ends, this
    /// is a *waiter*.
    ///
    /// # Errors
    ///
    /// - [`Error::OutOfRange`](crate::Error::OutOfRange) for an index beyond the end.
    /// - [`Error::WouldStall`](crate::Error::WouldStall) if it would block the last hardware queue.
    #[doc(alias = "cuStreamWaitValue64")]
    #[track_caller]
    pub fn after_signal(
        &self,
        listener: &Listener<Pinned>,
        index: usize,
        count: u64,
        deadline: impl Into<Deadline>,
    ) -> Result<Completion> {
        const NAME: &str = "Stream::after_signal";
        let (signal, release_threads) =
            (HostSignal::new(&listener.signals, index)?, ReleaseThreads::get()?);
        let deadline: Deadline = deadline.into();
        let waiter = WaitSet { deadline: deadline.duration(), ..WaitSet::holding(NAME) };
        let wait_set = self.wait_set(&signal, Role::Listener, waiter)?;
        let mut submission = self.begin()?;
        submission.hold(wait_set)?;
        let release_task = gatekeeper(submission.point(), signal, count, deadline);
        release_threads.add(&submission.point(), release_task);
        Ok(Completion::of_launch(submission.finish(), NAME, true))
    }

    fn wait_set(&self, signal: &HostSignal, role: Role, mut wait_set: WaitSet) -> Result<WaitSet> {
        self.gpu().check_owns("signals", signal.signals.memory.gpu)?;
        signal.signals.endpoint(role).add_to(&mut wait_set);
        Ok(wait_set)
    }
}

/// The watcher's job for a stream wait.
#[track_caller]
fn gatekeeper(
    point: SyncPoint,
    signal: HostSignal,
    count: u64,
    deadline: Deadline,
) -> impl FnMut() -> bool {
    let (SyncPoint { epoch, sequence }, caller, mut clock) = (point, Caller::get(), None);
    move || {
        let (gpu, status_page) = (epoch.timeline.gpu, &epoch.timeline.status_page);
        if status_page.started() < sequence {
            return false;
        }
        let clock =
            clock.get_or_insert_with(|| TimeoutClock::start(gpu, deadline, Side::Stream, caller));
        let has_failed = || epoch.outcome_so_far(sequence).is_err();
        match clock.look(|| Ok(signal.look_for(count))) {
            Ok(Some(())) => {}
            _ if has_failed() => {}
            Ok(None) => return false,
            Err(expired) => epoch.fail(sequence, expired),
        }
        if has_failed() {
            status_page.set_host_failed();
        }
        status_page.open(sequence);
        true
    }
}

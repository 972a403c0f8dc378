//! Raising and awaiting signals in stream order.
//!
//! The stream only tells the watcher how far it has got. The watcher raises the signal, or opens a
//! private word on which the stream waits; so it can do that at a deadline too.

#![allow(unsafe_code)]

use super::host::HostSignal;
use super::{Notifier, Waiter};
use crate::completion::Completion;
use crate::device::Party;
use crate::error::Result;
use crate::host_wait::Countdown;
use crate::link::Role;
use crate::memory::Pinned;
use crate::stream::{Point, Stream, Submission};
use crate::watch::{Deadline, Milestone};
use crate::watcher::Watcher;

impl Stream {
    /// Raises a signal by `count` soon after the work queued so far has ended, unless that fails.
    ///
    /// # Errors
    ///
    /// - [`Error::OutOfRange`](crate::Error::OutOfRange) for an index beyond the end.
    /// - [`Error::WouldStall`](crate::Error::WouldStall) if that work waits for these signals.
    #[doc(alias = "cuStreamWriteValue64")]
    pub fn notify(&self, notifier: &Notifier<Pinned>, index: usize, count: u64) -> Result<()> {
        let (signal, watcher) = (HostSignal::new(&notifier.signals, index)?, Watcher::get()?);
        let party = self.party(&signal, Role::Notifier, "Stream::notify")?;
        let mut submission = self.begin()?;
        submission.announce(false)?;
        submission.enqueue_party(party, |it| pass(it, Milestone::Finished))?;

        let (gpu, Point { epoch, sequence }) = (self.gpu(), submission.finish());
        watcher.add(move || {
            let has_ended = epoch.timeline.has_ended(sequence);
            if has_ended && epoch.outcome(sequence).is_ok() {
                signal.add(count);
            }
            has_ended || gpu.context().loss().is_some()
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
    pub fn after_signal(
        &self,
        waiter: &Waiter<Pinned>,
        index: usize,
        count: u64,
        deadline: impl Into<Deadline>,
    ) -> Result<Completion> {
        const NAME: &str = "Stream::after_signal";
        let (signal, watcher) = (HostSignal::new(&waiter.signals, index)?, Watcher::get()?);
        let (party, deadline) = (self.party(&signal, Role::Waiter, NAME)?, deadline.into());
        let mut submission = self.begin()?;
        submission.announce(true)?;
        submission.enqueue_party(party, |submission| {
            pass(submission, Milestone::Started)?;
            let gate = submission.timeline.watch.address_of(Milestone::Opened);
            // SAFETY: the timeline keeps the word until its work has ended.
            unsafe {
                submission.enter()?.wait_for_value(submission.stream(), gate, submission.sequence)
            }?;
            watcher.add(gatekeeper(submission.point(), signal, count, deadline));
            // Kernels behind a wait that failed must find the stream stopped, so as to send nothing.
            let (verdict, stopped) =
                (submission.timeline.watch.verdict_address(), submission.timeline.watch_state());
            // SAFETY: the timeline keeps both words, and the host writes the verdict only while the
            // stream stands at a gate.
            unsafe {
                submission.enter()?.copy(verdict, stopped, size_of::<u32>(), submission.stream())
            }?;
            pass(submission, Milestone::Finished)
        })?;
        Ok(Completion::of_launch(submission.finish(), NAME, true))
    }

    fn party(&self, signal: &HostSignal, role: Role, name: &'static str) -> Result<Party> {
        self.gpu().check_owns("signals", signal.signals.memory.gpu)?;
        let mut party = Party { name, waits: role == Role::Waiter, ..Party::default() };
        signal.signals.link(role).add_to(&mut party);
        Ok(party)
    }
}

/// Has the stream tell the host that it has reached a milestone of this work.
fn pass(submission: &Submission<'_>, milestone: Milestone) -> Result<()> {
    let word = submission.timeline.watch.address_of(milestone);
    // SAFETY: the timeline keeps the word until its work has ended, and the host only reads it.
    unsafe { submission.enter()?.write_value(submission.stream(), word, submission.sequence) }
}

/// The watcher's job for a stream wait.
fn gatekeeper(
    point: Point,
    signal: HostSignal,
    count: u64,
    deadline: Deadline,
) -> impl FnMut() -> bool {
    let (Point { epoch, sequence }, mut countdown) = (point, None);
    move || {
        let (gpu, watch) = (epoch.timeline.gpu, &epoch.timeline.watch);
        if gpu.context().loss().is_some() {
            return true;
        }
        if watch.started() < sequence {
            return false;
        }
        let countdown = countdown.get_or_insert_with(|| Countdown::start(gpu, deadline));
        // All that is ahead has ended, so a failure that it inherited is known too.
        let has_failed = || epoch.outcome(sequence - 1).and(epoch.known_outcome(sequence)).is_err();
        match countdown.look("a stream", || Ok(signal.look_for(count))) {
            Ok(Some(())) => {}
            _ if has_failed() => {}
            Ok(None) => return false,
            Err(expired) => epoch.fail(sequence, expired),
        }
        watch.open(sequence, has_failed());
        true
    }
}

//! Raising and awaiting signals in stream order.
//!
//! The stream only tells the watcher how far it has got. The watcher raises the signal, or opens a
//! private word on which the stream waits; so it can do that at a deadline too.

use super::host::HostSignal;
use super::{Listener, Notifier};
use crate::error::{Caller, Result, Side};
use crate::primitives::endpoint::Role;
use crate::runtime::admission::Party;
use crate::runtime::completion::Completion;
use crate::runtime::host_wait::Countdown;
use crate::runtime::memory::Pinned;
use crate::runtime::status_page::Deadline;
use crate::runtime::stream::{Keepers, Point, Stream};

impl Stream {
    /// Raises a signal by `count` soon after the work queued so far has ended, unless that fails.
    ///
    /// # Errors
    ///
    /// - [`Error::OutOfRange`](crate::Error::OutOfRange) for an index beyond the end.
    /// - [`Error::WouldStall`](crate::Error::WouldStall) if that work waits for these signals.
    #[doc(alias = "cuStreamWriteValue64")]
    pub fn notify(&self, notifier: &Notifier<Pinned>, index: usize, count: u64) -> Result<()> {
        let (signal, keepers) = (HostSignal::new(&notifier.signals, index)?, Keepers::get()?);
        let party = self.party(
            &signal,
            Role::Notifier,
            Party { name: "Stream::notify", ..Party::default() },
        )?;
        let mut submission = self.begin()?;
        submission.announce(false)?;
        submission.enqueue_party(party, |it| it.tell_finished())?;

        let Point { epoch, sequence } = submission.point();
        keepers.add(&submission.point(), move || {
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
        let (signal, keepers) = (HostSignal::new(&listener.signals, index)?, Keepers::get()?);
        let deadline: Deadline = deadline.into();
        let waiter = Party { deadline: deadline.duration(), ..Party::holding(NAME) };
        let party = self.party(&signal, Role::Listener, waiter)?;
        let mut submission = self.begin()?;
        submission.hold(party)?;
        let keeper = gatekeeper(submission.point(), signal, count, deadline);
        keepers.add(&submission.point(), keeper);
        Ok(Completion::of_launch(submission.finish(), NAME, true))
    }

    fn party(&self, signal: &HostSignal, role: Role, mut party: Party) -> Result<Party> {
        self.gpu().check_owns("signals", signal.signals.memory.gpu)?;
        signal.signals.link(role).add_to(&mut party);
        Ok(party)
    }
}

/// The watcher's job for a stream wait.
#[track_caller]
fn gatekeeper(
    point: Point,
    signal: HostSignal,
    count: u64,
    deadline: Deadline,
) -> impl FnMut() -> bool {
    let (Point { epoch, sequence }, caller, mut countdown) = (point, Caller::get(), None);
    move || {
        let (gpu, watch) = (epoch.timeline.gpu, &epoch.timeline.watch);
        if watch.started() < sequence {
            return false;
        }
        let countdown =
            countdown.get_or_insert_with(|| Countdown::start(gpu, deadline, Side::Stream, caller));
        let has_failed = || epoch.outcome_so_far(sequence).is_err();
        match countdown.look(|| Ok(signal.look_for(count))) {
            Ok(Some(())) => {}
            _ if has_failed() => {}
            Ok(None) => return false,
            Err(expired) => epoch.fail(sequence, expired),
        }
        if has_failed() {
            watch.condemn();
        }
        watch.open(sequence);
        true
    }
}

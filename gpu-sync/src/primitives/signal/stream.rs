//! Raising and awaiting signals in stream order.
//!
//! The stream only tells the release thread how far it has got. That thread raises the signal, or
//! writes a private word that the stream waits on. So it can also release the stream at a deadline.

use std::iter;

use super::host::HostSignal;
use super::{Listener, Notifier};
use crate::error::{Caller, Result};
use crate::primitives::endpoint::{Endpoint, EndpointArg};
use crate::runtime::admission::WaitSet;
use crate::runtime::completion::Completion;
use crate::runtime::deadline::Deadline;
use crate::runtime::host_wait::TimeoutClock;
use crate::runtime::memory::Pinned;
use crate::runtime::stream::{ReleaseThreads, Reporting, Setup, Stream, SyncPoint, Waits, Work};

impl Stream {
    /// Raises a signal by `count` soon after the work queued so far has ended, unless that fails.
    ///
    /// ```
    /// # use gpu_sync::Deadline;
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let (notifier, listener) = stream.host_signals(1)?;
    /// stream.notify(&notifier, 0, 2)?;
    /// listener.wait(0, 2, Deadline::default())?;
    /// assert_eq!(listener.load(0)?, 2);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`Error::OutOfRange`](crate::Error::OutOfRange) for an index beyond the end.
    /// - [`Error::WouldStall`](crate::Error::WouldStall) if that work waits for these signals.
    #[doc(alias = "cuStreamWriteValue64")]
    pub fn notify(&self, notifier: &Notifier<Pinned>, index: usize, count: u64) -> Result<()> {
        let signal = HostSignal::new(&notifier.signals, index)?;
        self.gpu().check_owns("signals", signal.signals.memory.gpu)?;
        let release_threads = ReleaseThreads::get()?;
        let mut waits = Waits::from(WaitSet { name: "Stream::notify", ..WaitSet::default() });
        // The release task checks for a failure before it raises the signal, so admission need not.
        EndpointArg { publishes: false, ..notifier.arg() }.add_to(&mut waits);
        // Until the signal has been raised, its listeners must not find the notifier gone.
        let notifier = notifier.clone();
        let waits = Some(&mut waits);
        let setup = Setup { reporting: Reporting::Stream, ..Setup::default() };
        self.submit(Work { setup, waits, ..Work::bare() }, move |submission| {
            submission.report_finished()?;
            let SyncPoint { epoch, sequence } = submission.point();
            release_threads.add(&submission.point(), move || {
                let has_ended = epoch.timeline.has_ended(sequence);
                if has_ended && epoch.outcome(sequence).is_ok() {
                    let _kept = &notifier;
                    signal.add(count);
                }
                has_ended
            });
            Ok(())
        })?;
        Ok(())
    }

    /// Makes later work on this stream wait until a signal is at least `count`. The deadline runs
    /// from when the stream gets here, and passing it fails the stream, as a stall does. Until it
    /// ends, this is a [waiter](crate#waiters).
    ///
    /// ```
    /// # use gpu_sync::Deadline;
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let (notifier, listener) = stream.host_signals(1)?;
    /// let wait = stream.after_signal(&listener, 0, 1, Deadline::default())?;
    /// assert!(!wait.is_done()?);
    /// notifier.notify(0, 1)?;
    /// wait.wait()?;
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`Error::OutOfRange`](crate::Error::OutOfRange) for an index beyond the end.
    /// - [`Error::WouldStall`](crate::Error::WouldStall) if it must be
    ///   [held](crate#held-work), and cannot be.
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
        let signal = HostSignal::new(&listener.signals, index)?;
        self.gpu().check_owns("signals", signal.signals.memory.gpu)?;
        let deadline: Deadline = deadline.into();
        let mut waits =
            Waits::from(WaitSet { deadline: deadline.duration(), ..WaitSet::stream_wait(NAME) });
        listener.arg().add_to(&mut waits);
        let caller = waits.set.caller;
        let task = move |point| release_task(point, signal, count, deadline, caller);
        let point = self.submit_wait(iter::empty(), waits.set, task)?;
        Ok(Completion::of_launch(point, NAME, Reporting::StreamWait))
    }
}

/// Releases the stream when the signal comes, the deadline passes or the stream fails.
fn release_task(
    point: SyncPoint,
    signal: HostSignal,
    count: u64,
    deadline: Deadline,
    caller: Caller,
) -> impl FnMut() -> bool {
    let SyncPoint { epoch, sequence } = point;
    let mut clock = None;
    move || {
        let gpu = epoch.timeline.gpu;
        let status_page = &epoch.timeline.status_page;
        if status_page.started() < sequence {
            return false;
        }
        let clock = clock
            .get_or_insert_with(|| TimeoutClock::for_stream(gpu, status_page, deadline, caller));
        let has_failed = || epoch.outcome_so_far(sequence).is_err();
        match clock.poll(|| Ok(signal.poll(count))) {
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

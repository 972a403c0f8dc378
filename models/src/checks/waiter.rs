//! Launching a kernel that admission counts as a waiter.

use crate::admission::WaitSet;
use crate::stream::{Reporting, Setup, Stream, Submission, SyncPoint, Waits, Work};

/// The wait set of a kernel that waits for the host.
pub(super) fn wait_set() -> WaitSet {
    WaitSet { name: "k", waits: true, ..WaitSet::default() }
}

/// `enqueue` stands for the driver's launch. The waiter is live until its stream's timeline is told
/// that it has finished.
pub(super) fn launch(
    stream: &Stream,
    wait_set: WaitSet,
    enqueue: impl FnOnce(&Submission<'_>) + Send + 'static,
) -> SyncPoint {
    let setup = Setup { reporting: Reporting::Kernel, ..Setup::default() };
    let mut waits = Waits::from(wait_set);
    let work = Work { setup, waits: Some(&mut waits), ..Work::bare() };
    let launch = |submission: &mut Submission<'_>| {
        enqueue(submission);
        Ok(())
    };
    stream.submit(work, launch).unwrap()
}

/// Ends the submission's kernel.
pub(super) fn finish(submission: &Submission<'_>) {
    submission.timeline.finish(submission.sequence);
}

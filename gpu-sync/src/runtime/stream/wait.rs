//! Holding a stream until the host lets it go on.
//!
//! The stream waits on a private word, which a *keeper* on the watcher's thread sets: when the wait
//! is over, at its deadline, or when the stream has failed.

#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use super::{Submission, SyncPoint, Timeline};
use crate::base::sync::{Arc, Ordering};
use crate::driver::ValueOperation::{Await, Write};
use crate::error::Result;
use crate::runtime::admission::WaitSet;
use crate::runtime::status_page::Milestone;
use crate::runtime::threads::{Poll, PollThread};

/// How often the driver is asked about a stream that has keepers.
const QUERY_INTERVAL: Duration = Duration::from_millis(1);

/// Proof that the threads run, which must be had before anything is queued that needs them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ReleaseThreads {
    watcher: &'static PollThread,
    poller: &'static PollThread,
}

impl ReleaseThreads {
    pub(crate) fn get() -> Result<Self> {
        Ok(Self { watcher: PollThread::get()?, poller: PollThread::for_queries()? })
    }

    /// Calls `release_task` until it is done, once those of earlier work are, unless the context dies.
    pub(crate) fn add<H: Into<Poll>>(
        &self,
        work: &SyncPoint,
        mut release_task: impl FnMut() -> H + Send + 'static,
    ) {
        let timeline = &work.epoch.timeline;
        let context = timeline.gpu.context();
        timeline.release_tasks.add(self.watcher, work.sequence, move || match context.loss() {
            Some(_) => Poll::Ready,
            None => release_task().into(),
        });
        if !timeline.is_queried.swap(true, Ordering::AcqRel) {
            self.poller.add(now_and_then(query_while_kept(Arc::clone(timeline), work.sequence)));
        }
    }

    /// Calls `release_task` until it is done. It waits for the end of `work`, which may not tell the host
    /// of that.
    pub(crate) fn add_after(
        &self,
        mut work: Vec<SyncPoint>,
        release_task: impl FnMut() -> bool + Send + 'static,
    ) {
        self.watcher.add(release_task);
        let is_unended = |&SyncPoint { ref epoch, sequence }: &SyncPoint| {
            let Timeline { gpu, .. } = *epoch.timeline;
            let polled = gpu.enter().and_then(|current| epoch.timeline.poll(&current, sequence));
            polled != Ok(true) && gpu.context().loss().is_none()
        };
        self.poller.add(now_and_then(move || {
            work.retain(is_unended);
            work.is_empty()
        }));
    }
}

fn now_and_then(mut query: impl FnMut() -> bool) -> impl FnMut() -> bool {
    let mut last_query = Instant::now();
    move || {
        if last_query.elapsed() < QUERY_INTERVAL {
            return false;
        }
        last_query = Instant::now();
        query()
    }
}

/// Keepers make no driver call. Someone must, to have the work submitted and to notice a dead
/// context.
fn query_while_kept(timeline: Arc<Timeline>, first: u64) -> impl FnMut() -> bool {
    move || {
        // Under compute-sanitizer, a query that meets a launch blocks every thread's driver calls
        // until that kernel ends. So it stays clear of the launch that a keeper lets through.
        if timeline.submitted() >= first && !timeline.release_tasks.is_empty() {
            let _ = timeline.gpu.enter().and_then(|current| match timeline.is_borrowed() {
                true => timeline.poll(&current, timeline.submitted()),
                false => current.is_idle(&timeline.raw),
            });
        }
        // A keeper that is added meanwhile is either seen here, or starts another such job.
        timeline.is_queried.swap(false, Ordering::AcqRel);
        timeline.release_tasks.is_empty() || timeline.is_queried.swap(true, Ordering::AcqRel)
    }
}

impl Submission<'_> {
    /// Queues a wait for [`Watch::open`](crate::runtime::status_page::Watch::open). The party is
    /// [`WaitSet::holding`]. The caller then adds its keeper.
    pub(crate) fn hold(&mut self, wait_set: WaitSet) -> Result<()> {
        self.enqueue_party(wait_set, |submission| {
            let (sequence, status_page) = (submission.sequence, &submission.timeline.status_page);
            let operations = [
                Write(status_page.address_of(Milestone::Started), sequence),
                Await(status_page.address_of(Milestone::Opened), sequence),
                Write(status_page.address_of(Milestone::Finished), sequence),
            ];
            let (current, stream) = (submission.enter()?, submission.stream());
            // SAFETY: the timeline keeps the words until its work has ended.
            let enqueue = || unsafe { current.operate_on_values(stream, operations) };
            submission.timeline.mark_by_start(sequence, enqueue)
        })?;
        self.queue.last_announced = self.sequence;
        self.note_host_may_fail();
        Ok(())
    }

    /// Notes that the host may fail the stream during this work.
    pub(crate) fn note_host_may_fail(&mut self) {
        self.queue.host_may_have_failed = true;
    }

    /// Kernels behind a wait that failed must find the stream stopped, so as to send nothing.
    /// Telling them takes a copy, which is put off until there is such a kernel.
    #[inline]
    pub(crate) fn forward_host_failure(&mut self) -> Result<()> {
        if self.queue.host_may_have_failed {
            self.timeline.copy_host_failed(&self.enter()?, self.stream())?;
            self.queue.host_may_have_failed = false;
        }
        Ok(())
    }
}

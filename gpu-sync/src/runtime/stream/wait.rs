//! Holding a stream until the host lets it go on.
//!
//! The stream waits on a private word, which a *keeper* on the watcher's thread sets: when the wait
//! is over, at its deadline, or when the stream has failed.

#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use super::{
    Access, AccessTracker, Reporting, Stream, Submission, SyncPoint, Timeline, Waits, Work,
};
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
    release_thread: &'static PollThread,
    query_thread: &'static PollThread,
}

impl ReleaseThreads {
    pub(crate) fn get() -> Result<Self> {
        Ok(Self {
            release_thread: PollThread::for_releases()?,
            query_thread: PollThread::for_queries()?,
        })
    }

    /// Calls `release_task` until it is done, once those of earlier work are, unless the context dies.
    pub(crate) fn add<Outcome: Into<Poll>>(
        &self,
        work: &SyncPoint,
        mut release_task: impl FnMut() -> Outcome + Send + 'static,
    ) {
        let timeline = work.timeline();
        let context = timeline.gpu.context();
        timeline.release_tasks.add(self.release_thread, work.sequence, move || {
            match context.loss() {
                Some(_) => Poll::Ready,
                None => release_task().into(),
            }
        });
        if !timeline.is_queried.swap(true, Ordering::AcqRel) {
            self.query_thread
                .add(at_intervals(query_while_waiting(Arc::clone(timeline), work.sequence)));
        }
    }

    /// Calls `release_task` until it is done. It waits for the end of `work`, which may not tell the host
    /// of that.
    pub(crate) fn add_after(
        &self,
        mut work: Vec<SyncPoint>,
        release_task: impl FnMut() -> bool + Send + 'static,
    ) {
        self.release_thread.add(release_task);
        let is_unended = |work: &SyncPoint| {
            work.query() != Ok(true) && work.timeline().gpu.context().loss().is_none()
        };
        self.query_thread.add(at_intervals(move || {
            work.retain(is_unended);
            work.is_empty()
        }));
    }
}

fn at_intervals(mut query: impl FnMut() -> bool) -> impl FnMut() -> bool {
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
fn query_while_waiting(timeline: Arc<Timeline>, first: u64) -> impl FnMut() -> bool {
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

impl Stream {
    /// Queues a wait that lasts until the task from `release_task` calls
    /// [`StatusPage::open`](crate::runtime::status_page::StatusPage::open). `wait_set` comes from
    /// [`WaitSet::stream_wait`].
    pub(crate) fn submit_wait<
        'a,
        Task: FnMut() -> Outcome + Send + 'static,
        Outcome: Into<Poll>,
    >(
        &self,
        uses: impl Iterator<Item = (&'a AccessTracker, Access)> + Clone,
        wait_set: WaitSet,
        release_task: impl FnOnce(SyncPoint) -> Task,
    ) -> Result<SyncPoint> {
        let release_threads = ReleaseThreads::get()?;
        let mut waits = Waits::from(wait_set);
        let work =
            Work { reporting: Reporting::StreamWait, waits: Some(&mut waits), ..Work::using(uses) };
        self.submit(work, |submission| {
            submission.enqueue_wait()?;
            submission.note_host_may_fail();
            release_threads.add(&submission.point(), release_task(submission.point()));
            Ok(())
        })
    }
}

impl Submission<'_> {
    fn enqueue_wait(&self) -> Result<()> {
        let status_page = &self.timeline.status_page;
        let operations = [
            Write(status_page.address_of(Milestone::Started), self.sequence),
            Await(status_page.address_of(Milestone::Opened), self.sequence),
            Write(status_page.address_of(Milestone::Finished), self.sequence),
        ];
        let current = self.enter()?;
        // SAFETY: the timeline keeps the status page until its stream has drained.
        let enqueue = || unsafe { current.operate_on_values(self.stream(), operations) };
        self.timeline.mark_by_start(self.sequence, enqueue)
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

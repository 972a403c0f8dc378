//! Holding a stream until the host lets it go on.
//!
//! The driver's own wait on a word has no deadline, and cannot be cancelled. So the stream waits on
//! a word of its status page instead, which a *release task* on the release thread sets: when the
//! wait is over, at its deadline, or when the stream has failed.
//!
//! Say that a stream is to wait for a signal. Its release task polls the signal, and sets the word
//! once a kernel has raised it. If none does in time, the task fails the stream and sets the word
//! all the same, so the stream drains. The task makes no driver call, so it runs even while the
//! driver is blocked. The query thread makes those calls for it.

#![allow(unsafe_code)]

use std::time::Duration;

use super::{
    Access, AccessTracker, Reporting, Setup, Stream, Submission, SyncPoint, Timeline, Waits, Work,
    WorkKind,
};
use crate::base::sync::{Arc, Ordering};
use crate::driver::ValueOperation::{Await, Write};
use crate::error::Result;
use crate::runtime::admission::WaitSet;
use crate::runtime::status_page::Milestone;
use crate::runtime::threads::{Poll, PollThread, at_intervals};

/// How often the driver is asked about a stream that has release tasks.
const QUERY_INTERVAL: Duration = Duration::from_millis(1);

/// The release thread and the query thread, both running. Starting them can fail, so get this
/// before queueing anything that needs them.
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

    /// Polls `release_task` until it is ready or the context is lost. The tasks of earlier work on
    /// the stream go first.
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
            self.query_thread.add(at_intervals(
                QUERY_INTERVAL,
                query_while_waiting(Arc::clone(timeline), work.sequence),
            ));
        }
    }

    /// Polls `release_task`, which waits for the end of `work`, until it is ready. That work may
    /// not report its end, so the query thread asks the driver about it meanwhile.
    pub(crate) fn add_after(
        &self,
        mut work: Vec<SyncPoint>,
        release_task: impl FnMut() -> bool + Send + 'static,
    ) {
        self.release_thread.add(release_task);
        let is_unended = |work: &SyncPoint| {
            work.query() != Ok(true) && work.timeline().gpu.context().loss().is_none()
        };
        self.query_thread.add(at_intervals(QUERY_INTERVAL, move || {
            work.retain(is_unended);
            work.is_empty()
        }));
    }
}

/// A task that queries the stream while it has release tasks, from the work at `first` on. A query
/// makes the driver submit queued work, and is how a lost context is noticed.
fn query_while_waiting(timeline: Arc<Timeline>, first: u64) -> impl FnMut() -> bool {
    move || {
        // Under compute-sanitizer, a query that meets a launch blocks every thread's driver calls
        // until that kernel ends. So none is made until the work at `first` is submitted, or once
        // the release tasks have let the stream go on.
        if timeline.submitted() >= first && !timeline.release_tasks.is_empty() {
            let _ = timeline.gpu.enter().and_then(|current| match timeline.is_borrowed() {
                true => timeline.poll(&current, timeline.submitted()),
                false => current.is_idle(&timeline.raw),
            });
        }
        // A release task that is added meanwhile is either seen here, or starts another query task.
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
        release_task: impl FnOnce(SyncPoint) -> Task + Send + 'static,
    ) -> Result<SyncPoint> {
        let release_threads = ReleaseThreads::get()?;
        let mut waits = Waits::from(wait_set);
        let setup = Setup { reporting: Reporting::StreamWait, ..Setup::default() };
        let work = Work { setup, waits: Some(&mut waits), ..Work::new(WorkKind::Launch, uses) };
        let point = self.submit(work, move |submission| {
            submission.enqueue_wait()?;
            submission.note_host_may_fail();
            release_threads.add(&submission.point(), release_task(submission.point()));
            Ok(())
        })?;
        // If it lacks only a hardware queue, the host can start to wait in the stream's place.
        self.submit_held_now();
        Ok(point)
    }
}

impl Submission<'_> {
    fn enqueue_wait(&mut self) -> Result<()> {
        let waits_on_host = self.waits_on_host();
        let status_page = &self.timeline.status_page;
        let operations = [
            Write(status_page.address_of(Milestone::Started), self.sequence),
            Await(status_page.address_of(Milestone::Opened), self.sequence),
            Write(status_page.address_of(Milestone::Finished), self.sequence),
        ];
        let current = self.enter()?;
        self.timeline.mark_by_start(self.sequence, || match waits_on_host {
            true => self.timeline.report([Milestone::Started], self.sequence),
            // SAFETY: the timeline keeps the status page until its stream has drained.
            false => unsafe { current.operate_on_values(self.stream(), operations) },
        })
    }

    /// Ends a wait that the host does in the stream's place, once its release task has.
    pub(super) fn end_wait_if_opened(&self) -> Result<Poll> {
        match self.timeline.status_page.opened() >= self.sequence {
            true => self.report_finished().map(|()| Poll::Ready),
            false => Ok(Poll::Pending),
        }
    }
}

//! Holding a stream until the host lets it go on.
//!
//! The stream waits on a private word, which a *keeper* on the watcher's thread sets: when the wait
//! is over, at its deadline, or when the stream has failed.

#![allow(unsafe_code)]

use std::time::{Duration, Instant};

use super::{Point, Submission, Timeline};
use crate::base::sync::{Arc, Ordering};
use crate::driver::ValueOperation::{Await, Write};
use crate::error::Result;
use crate::runtime::admission::Party;
use crate::runtime::status_page::Milestone;
use crate::runtime::threads::{Headway, Watcher};

/// How often the driver is asked about a stream that has keepers.
const QUERY_INTERVAL: Duration = Duration::from_millis(1);

/// Proof that the threads run, which must be had before anything is queued that needs them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Keepers {
    watcher: &'static Watcher,
    poller: &'static Watcher,
}

impl Keepers {
    pub(crate) fn get() -> Result<Self> {
        Ok(Self { watcher: Watcher::get()?, poller: Watcher::for_futures()? })
    }

    /// Calls `keeper` until it is done, once those of earlier work are, unless the context dies.
    pub(crate) fn add<H: Into<Headway>>(
        &self,
        work: &Point,
        mut keeper: impl FnMut() -> H + Send + 'static,
    ) {
        let timeline = &work.epoch.timeline;
        let context = timeline.gpu.context();
        timeline.keepers.add(self.watcher, work.sequence, move || match context.loss() {
            Some(_) => Headway::Done,
            None => keeper().into(),
        });
        if !timeline.is_queried.swap(true, Ordering::AcqRel) {
            self.poller.add(now_and_then(query_while_kept(Arc::clone(timeline), work.sequence)));
        }
    }

    /// Calls `keeper` until it is done. It waits for the end of `work`, which may not tell the host
    /// of that.
    pub(crate) fn add_after(
        &self,
        mut work: Vec<Point>,
        keeper: impl FnMut() -> bool + Send + 'static,
    ) {
        self.watcher.add(keeper);
        let is_unended = |&Point { ref epoch, sequence }: &Point| {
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
        if timeline.submitted() >= first && !timeline.keepers.is_empty() {
            let _ = timeline.gpu.enter().and_then(|current| match timeline.is_borrowed() {
                true => timeline.poll(&current, timeline.submitted()),
                false => current.is_idle(&timeline.raw),
            });
        }
        // A keeper that is added meanwhile is either seen here, or starts another such job.
        timeline.is_queried.swap(false, Ordering::AcqRel);
        timeline.keepers.is_empty() || timeline.is_queried.swap(true, Ordering::AcqRel)
    }
}

impl Submission<'_> {
    /// Queues a wait for [`Watch::open`](crate::runtime::status_page::Watch::open). The party is
    /// [`Party::holding`]. The caller then adds its keeper.
    pub(crate) fn hold(&mut self, party: Party) -> Result<()> {
        self.enqueue_party(party, |submission| {
            let (sequence, watch) = (submission.sequence, &submission.timeline.watch);
            let operations = [
                Write(watch.address_of(Milestone::Started), sequence),
                Await(watch.address_of(Milestone::Opened), sequence),
                Write(watch.address_of(Milestone::Finished), sequence),
            ];
            let (current, stream) = (submission.enter()?, submission.stream());
            // SAFETY: the timeline keeps the words until its work has ended.
            let enqueue = || unsafe { current.operate_on_values(stream, operations) };
            submission.timeline.mark_by_start(sequence, enqueue)
        })?;
        self.queue.last_announced = self.sequence;
        self.owe_verdict();
        Ok(())
    }

    /// Notes that the host may fail the stream during this work.
    pub(crate) fn owe_verdict(&mut self) {
        self.queue.owes_verdict = true;
    }

    /// Kernels behind a wait that failed must find the stream stopped, so as to send nothing.
    /// Telling them takes a copy, which is put off until there is such a kernel.
    #[inline]
    pub(crate) fn pass_on_verdict(&mut self) -> Result<()> {
        if self.queue.owes_verdict {
            self.timeline.copy_verdict(&self.enter()?, self.stream())?;
            self.queue.owes_verdict = false;
        }
        Ok(())
    }
}

//! Background threads. Each starts on first need, and sleeps while it has no task.
//!
//! Linux shows only 15 bytes of a thread's name, so none is longer.

mod conditions;
mod copy;
mod lazy_thread;
mod ordered_tasks;
mod task;
mod workers;

use std::thread;
use std::time::Instant;

pub(crate) use self::conditions::add_condition;
pub(crate) use self::copy::copy_bytes;
pub(crate) use self::lazy_thread::{Inbox, LazyThread, spawn};
pub(crate) use self::ordered_tasks::OrderedTasks;
pub(crate) use self::task::{Poll, PollTask, at_intervals, attempt};
pub(crate) use self::workers::{SerialQueue, Workers};
use crate::base::backoff;
use crate::base::sync::OnceLock;
use crate::error::Result;

/// A thread that polls each of its tasks until that is ready.
pub(crate) type PollThread = LazyThread<PollTask>;

impl PollThread {
    /// The *release thread*, for tasks that only read and write host memory. They keep running
    /// while the driver is blocked, which may be just when a stream must be released from its wait.
    pub(crate) fn for_releases() -> Result<&'static Self> {
        static RUNNING: OnceLock<PollThread> = OnceLock::new();
        Self::start_once(&RUNNING, "gpusync-release", run)
    }

    /// The *query thread*, for tasks that query the driver or call wakers.
    pub(crate) fn for_queries() -> Result<&'static Self> {
        static RUNNING: OnceLock<PollThread> = OnceLock::new();
        Self::start_once(&RUNNING, "gpusync-query", run)
    }

    /// The *launch thread*, for tasks that submit work, and so may block in the driver.
    pub(crate) fn for_launches() -> Result<&'static Self> {
        static RUNNING: OnceLock<PollThread> = OnceLock::new();
        Self::start_once(&RUNNING, "gpusync-launch", run)
    }

    pub(crate) fn add<Outcome: Into<Poll>>(
        &self,
        mut task: impl FnMut() -> Outcome + Send + 'static,
    ) {
        self.give(Box::new(move || task().into()));
    }
}

fn run(inbox: &Inbox<PollTask>) -> ! {
    let mut tasks = Vec::new();
    let mut last_change = Instant::now();
    loop {
        let mut has_changed = inbox.refill(&mut tasks);
        tasks.retain_mut(|task| {
            let poll = attempt(task);
            has_changed |= poll != Poll::Pending;
            poll != Poll::Ready
        });
        if has_changed {
            last_change = Instant::now();
        }
        backoff::pause(last_change.elapsed(), thread::park_timeout);
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests;

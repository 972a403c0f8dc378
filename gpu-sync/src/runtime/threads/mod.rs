//! Background threads. Each starts on first need, and sleeps while it has no job.

mod lazy_thread;
mod ordered_tasks;
mod task;
mod workers;

use std::thread;
use std::time::Instant;

pub(crate) use self::lazy_thread::{Inbox, LazyThread, spawn};
pub(crate) use self::ordered_tasks::OrderedTasks;
pub(crate) use self::task::{Poll, PollTask, attempt};
pub(crate) use self::workers::{SerialQueue, Workers};
use crate::base::backoff;
use crate::base::sync::OnceLock;
use crate::error::Result;

/// A thread that calls each of its jobs again and again, until that is done.
pub(crate) type PollThread = LazyThread<PollTask>;

impl PollThread {
    /// For jobs that only read and write host memory. They go on while the driver is blocked, which
    /// may be just when a stream's gate must be opened.
    pub(crate) fn get() -> Result<&'static Self> {
        static RUNNING: OnceLock<PollThread> = OnceLock::new();
        Self::of(&RUNNING)
    }

    /// The *poller*: for jobs that query the driver, and call wakers.
    pub(crate) fn for_queries() -> Result<&'static Self> {
        static RUNNING: OnceLock<PollThread> = OnceLock::new();
        Self::of(&RUNNING)
    }

    /// For jobs that launch kernels, and so may block in the driver.
    pub(crate) fn for_launches() -> Result<&'static Self> {
        static RUNNING: OnceLock<PollThread> = OnceLock::new();
        Self::of(&RUNNING)
    }

    fn of(slot: &OnceLock<Self>) -> Result<&Self> {
        Self::start_once(slot, "gpu-sync", run)
    }

    pub(crate) fn add<H: Into<Poll>>(&self, mut task: impl FnMut() -> H + Send + 'static) {
        self.give(Box::new(move || task().into()));
    }
}

fn run(inbox: &Inbox<PollTask>) -> ! {
    let (mut tasks, mut last_change) = (Vec::new(), Instant::now());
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
        backoff::pause_with(last_change.elapsed(), thread::park_timeout);
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests;

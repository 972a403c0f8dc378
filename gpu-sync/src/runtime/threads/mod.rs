//! Background threads. Each starts on first need, and sleeps while it has no job.

mod lazy_thread;
mod ordered_tasks;
mod task;
mod workers;

use std::thread;
use std::time::Instant;

pub(crate) use self::lazy_thread::{Inbox, Standby, spawn};
pub(crate) use self::ordered_tasks::Agenda;
pub(crate) use self::task::{Headway, Job, attempt};
pub(crate) use self::workers::{Strand, Workers};
use crate::base::backoff;
use crate::base::sync::OnceLock;
use crate::error::Result;

/// A thread that calls each of its jobs again and again, until that is done.
pub(crate) type Watcher = Standby<Job>;

impl Watcher {
    /// For jobs that only read and write host memory. They go on while the driver is blocked, which
    /// may be just when a stream's gate must be opened.
    pub(crate) fn get() -> Result<&'static Self> {
        static RUNNING: OnceLock<Watcher> = OnceLock::new();
        Self::of(&RUNNING)
    }

    /// The *poller*: for jobs that query the driver, and call wakers.
    pub(crate) fn for_futures() -> Result<&'static Self> {
        static RUNNING: OnceLock<Watcher> = OnceLock::new();
        Self::of(&RUNNING)
    }

    /// For jobs that launch kernels, and so may block in the driver.
    pub(crate) fn for_launches() -> Result<&'static Self> {
        static RUNNING: OnceLock<Watcher> = OnceLock::new();
        Self::of(&RUNNING)
    }

    fn of(slot: &OnceLock<Self>) -> Result<&Self> {
        Self::start_once(slot, "gpu-sync", run)
    }

    pub(crate) fn add<H: Into<Headway>>(&self, mut job: impl FnMut() -> H + Send + 'static) {
        self.give(Box::new(move || job().into()));
    }
}

fn run(inbox: &Inbox<Job>) -> ! {
    let (mut jobs, mut last_change) = (Vec::new(), Instant::now());
    loop {
        let mut has_changed = inbox.refill(&mut jobs);
        jobs.retain_mut(|job| {
            let headway = attempt(job);
            has_changed |= headway != Headway::None;
            headway != Headway::Done
        });
        if has_changed {
            last_change = Instant::now();
        }
        backoff::pause_with(last_change.elapsed(), thread::park_timeout);
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests;

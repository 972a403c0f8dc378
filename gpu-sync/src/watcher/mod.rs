//! Background threads. Each starts on first need, and sleeps while it has no job.
//!
//! A thread takes the dynamic loader's lock as it starts, and when it first uses a thread-local
//! that has a destructor, as a channel's `recv` does. A library that is being loaded holds that
//! lock, and its constructor may wait behind a waiter that only a watcher can end. So a watcher
//! starts before its waiters do, and sleeps by parking.

mod job;

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

pub(crate) use self::job::{Headway, Job, attempt};
use crate::backoff;
use crate::error::{Error, Result};
use crate::sync::{Arc, AtomicBool, Mutex, OnceLock, Ordering};
use crate::{fork, trace};

/// A caller that is itself a library's constructor would wait for good.
const LONGEST_START: Duration = Duration::from_secs(1);

/// Proof that the thread runs.
#[derive(Debug)]
pub(crate) struct Watcher {
    jobs: Sender<Job>,
    thread: Thread,
}

impl Watcher {
    /// For jobs that only read and write host memory. They go on while the driver is blocked, which
    /// may be just when a stream's gate must be opened.
    pub(crate) fn get() -> Result<&'static Self> {
        static RUNNING: OnceLock<Watcher> = OnceLock::new();
        Self::start_once(&RUNNING)
    }

    /// The *poller*: for jobs that query the driver, and call wakers.
    pub(crate) fn for_futures() -> Result<&'static Self> {
        static RUNNING: OnceLock<Watcher> = OnceLock::new();
        Self::start_once(&RUNNING)
    }

    /// For jobs that launch kernels, and so may block in the driver.
    pub(crate) fn for_launches() -> Result<&'static Self> {
        static RUNNING: OnceLock<Watcher> = OnceLock::new();
        Self::start_once(&RUNNING)
    }

    fn start_once(running: &OnceLock<Self>) -> Result<&Self> {
        static STARTING: Mutex<()> = Mutex::new(());
        fork::check()?;
        let _turn = running.get().is_none().then(|| STARTING.lock());
        if let Some(watcher) = running.get() {
            return Ok(watcher);
        }
        let (jobs, inbox) = mpsc::channel();
        let watcher = Self { jobs, thread: spawn("gpu-sync", move || run(&inbox))? };
        watcher.wait_for_start();
        Ok(running.get_or_init(|| watcher))
    }

    fn wait_for_start(&self) {
        let (has_started, start) = (Arc::new(AtomicBool::new(false)), Instant::now());
        let flag = Arc::clone(&has_started);
        self.add(move || {
            flag.store(true, Ordering::Relaxed); // It publishes nothing.
            Headway::Done
        });
        while !has_started.load(Ordering::Relaxed) && start.elapsed() < LONGEST_START {
            backoff::pause(start.elapsed(), Duration::MAX);
        }
    }

    pub(crate) fn add<H: Into<Headway>>(&self, mut job: impl FnMut() -> H + Send + 'static) {
        // The thread outlives every sender, so this cannot fail.
        let _ = self.jobs.send(Box::new(move || job().into()));
        self.thread.unpark();
    }
}

pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<Thread> {
    let spawned = thread::Builder::new().name(name.into()).spawn(|| {
        trace::hand_off_from_this_thread();
        body();
    });
    spawned.map(|it| it.thread().clone()).map_err(|error| Error::Unsupported {
        feature: "a background thread",
        reason: error.to_string(),
    })
}

fn run(inbox: &Receiver<Job>) {
    let (mut jobs, mut last_change) = (Vec::new(), Instant::now());
    loop {
        let before = jobs.len();
        jobs.extend(inbox.try_iter());
        // No job runs between the look at the inbox and this, so none can use up an `unpark`.
        if jobs.is_empty() {
            thread::park();
            continue;
        }
        let mut has_changed = jobs.len() != before;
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

//! Background threads. Each starts on first need, and sleeps while it has no job.

mod job;

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Instant;

pub(crate) use self::job::{Headway, Job, attempt};
use crate::backoff;
use crate::error::{Error, Result};
use crate::sync::{Mutex, OnceLock};
use crate::{fork, trace};

/// Proof that the thread runs.
#[derive(Debug)]
pub(crate) struct Watcher(Sender<Job>);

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
        let (sender, inbox) = mpsc::channel();
        spawn("gpu-sync", move || run(&inbox))?;
        Ok(running.get_or_init(|| Self(sender)))
    }

    pub(crate) fn add<H: Into<Headway>>(&self, mut job: impl FnMut() -> H + Send + 'static) {
        // The thread outlives every sender, so this cannot fail.
        let _ = self.0.send(Box::new(move || job().into()));
    }
}

pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<()> {
    let spawned = thread::Builder::new().name(name.into()).spawn(|| {
        trace::hand_off_from_this_thread();
        body();
    });
    spawned.map(drop).map_err(|error| Error::Unsupported {
        feature: "a background thread",
        reason: error.to_string(),
    })
}

fn run(inbox: &Receiver<Job>) {
    while let Ok(first) = inbox.recv() {
        let (mut jobs, mut last_change) = (vec![first], Instant::now());
        while !jobs.is_empty() {
            let before = jobs.len();
            jobs.extend(inbox.try_iter());
            let mut has_changed = jobs.len() != before;
            jobs.retain_mut(|job| {
                let headway = attempt(job);
                has_changed |= headway != Headway::None;
                headway != Headway::Done
            });
            if has_changed {
                last_change = Instant::now();
            }
            backoff::pause_with(last_change.elapsed(), |nap| {
                if let Ok(job) = inbox.recv_timeout(nap) {
                    jobs.push(job);
                    last_change = Instant::now();
                }
            });
        }
    }
}

//! A thread that starts once, and sleeps while it has no task.
//!
//! A thread takes the dynamic loader's lock as it starts, and when it first uses a thread-local
//! that has a destructor, as a channel's `recv` does. Another thread may hold that lock to load a
//! library, whose constructor is blocked behind a waiter that only our thread can release. That
//! would deadlock. So no work relies on the thread until it is seen to run, and it sleeps by
//! parking.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, Thread};
use std::time::Duration;
use std::{fmt, mem};

use crate::base::backoff;
use crate::base::sync::{Arc, AtomicBool, Mutex, OnceLock, Ordering, rank};
use crate::driver::{fork, trace};
use crate::error::{Error, Result};

/// Without a timeout, a call from a library's constructor would wait forever.
const START_TIMEOUT: Duration = Duration::from_secs(5);
/// A longer gap between two polls means that the process was stopped, and so was the thread.
const LONGEST_GAP: Duration = Duration::from_millis(100);

/// A handle to a thread that takes tasks of type `T`.
pub(crate) struct LazyThread<T> {
    tasks: Sender<T>,
    thread: Thread,
    /// Relaxed, since it publishes no other data.
    has_started: Arc<AtomicBool>,
}

/// The receiving side of the thread's tasks.
pub(crate) struct Inbox<T>(Receiver<T>);

impl<T: Send + 'static> LazyThread<T> {
    /// Returns the thread in `slot` once it runs, spawning it on the first call. If it is slow to
    /// start, this fails, and a later call waits for the same thread.
    pub(crate) fn start_once<'a>(
        slot: &'a OnceLock<Self>,
        name: &str,
        run: fn(&Inbox<T>) -> !,
    ) -> Result<&'a Self> {
        let lazy_thread = Self::spawn_once(slot, name, run)?;
        let mut counted = Duration::ZERO;
        let mut last_poll = Duration::ZERO;
        backoff::wait(START_TIMEOUT, |waited| {
            counted += (waited - mem::replace(&mut last_poll, waited)).min(LONGEST_GAP);
            match lazy_thread.has_started.load(Ordering::Relaxed) {
                true => Ok(Some(lazy_thread)),
                false if counted < START_TIMEOUT => Ok(None),
                // The error is not traced, since that may need the dynamic loader too.
                false => Err(no_thread(format!(
                    "it had not started after {START_TIMEOUT:?}. None can while a library is \
                     being loaded, so make this call before or after that"
                ))),
            }
        })
    }

    /// Returns the thread in `slot`, spawning it on the first call. It may not be running yet.
    pub(super) fn spawn_once<'a>(
        slot: &'a OnceLock<Self>,
        name: &str,
        run: fn(&Inbox<T>) -> !,
    ) -> Result<&'a Self> {
        fork::check()?;
        slot.get().map_or_else(|| Self::spawn_into(slot, name, run), Ok)
    }

    #[cold]
    fn spawn_into<'a>(
        slot: &'a OnceLock<Self>,
        name: &str,
        run: fn(&Inbox<T>) -> !,
    ) -> Result<&'a Self> {
        static SPAWNING: Mutex<rank::Spawn, ()> = Mutex::new(());
        let _spawning = SPAWNING.lock();
        if let Some(lazy_thread) = slot.get() {
            return Ok(lazy_thread);
        }
        let (tasks, inbox) = mpsc::channel();
        let has_started = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&has_started);
        let thread = spawn(name, move || {
            flag.store(true, Ordering::Relaxed);
            run(&Inbox(inbox))
        })?;
        Ok(slot.get_or_init(|| Self { tasks, thread, has_started }))
    }

    pub(crate) fn give(&self, task: T) {
        // The thread never ends, so this cannot fail.
        let _ = self.tasks.send(task);
        self.wake();
    }

    pub(super) fn wake(&self) {
        self.thread.unpark();
    }
}

impl<T> fmt::Debug for LazyThread<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LazyThread").field(&self.thread.name()).finish()
    }
}

impl<T> Inbox<T> {
    /// Adds the new tasks, and says whether there were any. It sleeps while `tasks` is empty.
    pub(crate) fn refill(&self, tasks: &mut Vec<T>) -> bool {
        let before = tasks.len();
        loop {
            tasks.extend(self.0.try_iter());
            if !tasks.is_empty() {
                return tasks.len() != before;
            }
            // No task runs between `try_iter` and here, so none can consume an `unpark`.
            thread::park();
        }
    }
}

pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<Thread> {
    let spawned = trace::start_tracer().and_then(|()| {
        thread::Builder::new().name(name.into()).spawn(|| {
            trace::mark_background_thread();
            body();
        })
    });
    spawned.map(|handle| handle.thread().clone()).map_err(|error| no_thread(error.to_string()))
}

fn no_thread(reason: String) -> Error {
    Error::Unsupported { feature: "a background thread", reason }
}

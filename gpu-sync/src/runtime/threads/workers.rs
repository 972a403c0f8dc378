//! The threads that run the caller's closures. There is one for each closure that is running, so a
//! slow one holds up no other.
//!
//! Spawning a thread can block for as long as a library takes to load, and the release thread must
//! never block. So a separate *spawner* thread does that, with no lock held.

use std::collections::VecDeque;
use std::sync::Condvar;
use std::time::{Duration, Instant};
use std::{fmt, mem};

use crate::base::backoff;
use crate::base::sync::{Arc, AtomicBool, Mutex, OnceLock, Ordering, rank};
use crate::error::{Result, unwind};
use crate::runtime::threads::{self, Inbox, LazyThread};

/// How long a worker spins for its next task, since closures often come in a chain.
const SPIN_TIME: Duration = Duration::from_micros(100);
/// How long any worker but the last sleeps before it ends.
const IDLE_LIFETIME: Duration = Duration::from_secs(10);

type Task = Box<dyn FnOnce() + Send>;

struct Pool {
    tasks: VecDeque<Task>,
    /// Threads that have been asked for, and do not run yet. They are in no other count.
    starting: usize,
    threads: usize,
    /// Threads that are awake and have no task.
    spinning: usize,
    asleep: usize,
}

static POOL: Mutex<rank::Workers, Pool> =
    Mutex::new(Pool { tasks: VecDeque::new(), starting: 0, threads: 0, spinning: 0, asleep: 0 });
static HAS_TASKS: AtomicBool = AtomicBool::new(false);
static WAKE: Condvar = Condvar::new();
static SPAWNER: OnceLock<LazyThread<()>> = OnceLock::new();
const SPAWNER_NAME: &str = "gpusync-spawner";

/// A handle to the pool. After [`get`](Self::get), at least one worker has been spawned.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Workers {
    spawner: &'static LazyThread<()>,
}

impl Workers {
    pub(crate) fn get() -> Result<Self> {
        static HAS_WORKER: AtomicBool = AtomicBool::new(false);
        let spawner = LazyThread::start_once(&SPAWNER, SPAWNER_NAME, spawn_on_request)?;
        if !HAS_WORKER.load(Ordering::Relaxed) {
            // Callers that race get one each, and the spare ones end when idle.
            POOL.lock().starting += 1;
            spawn_worker()?;
            HAS_WORKER.store(true, Ordering::Relaxed);
        }
        Ok(Self { spawner })
    }

    /// A handle for tasks that may as well never run. It waits for no thread to start.
    pub(super) fn for_optional_tasks() -> Result<Self> {
        LazyThread::spawn_once(&SPAWNER, SPAWNER_NAME, spawn_on_request)
            .map(|spawner| Self { spawner })
    }

    pub(crate) fn run(self, task: impl FnOnce() + Send + 'static) {
        let task = Box::new(task);
        let mut pool = POOL.lock();
        pool.tasks.push_back(task);
        HAS_TASKS.store(true, Ordering::Relaxed);
        if pool.tasks.len() > pool.spinning {
            WAKE.notify_one();
        }
        if pool.tasks.len() > pool.spinning + pool.asleep + pool.starting {
            pool.starting += 1;
            self.spawner.give(());
        }
    }
}

fn spawn_on_request(inbox: &Inbox<()>) -> ! {
    let mut requests = Vec::new();
    loop {
        inbox.refill(&mut requests);
        // If no thread can be spawned, the task waits for a busy worker.
        requests.drain(..).for_each(|()| drop(spawn_worker()));
    }
}

/// The caller has counted the new thread as starting.
fn spawn_worker() -> Result<()> {
    threads::spawn("gpusync-worker", work).map(drop).inspect_err(|_| POOL.lock().starting -= 1)
}

fn work() {
    let mut pool = POOL.lock();
    pool.starting -= 1;
    pool.threads += 1;
    pool.spinning += 1;
    drop(pool);
    while let Some(task) = next_task() {
        shield(task);
        POOL.lock().spinning += 1;
    }
}

fn next_task() -> Option<Task> {
    let start = Instant::now();
    let mut pool = loop {
        let waited = start.elapsed();
        if waited >= SPIN_TIME {
            break POOL.lock();
        }
        // A worker that loses a task to another keeps spinning: waking it would take longer than a
        // host step does.
        let pool = HAS_TASKS.load(Ordering::Relaxed).then(|| POOL.try_lock()).flatten();
        match pool.filter(|pool| !pool.tasks.is_empty()) {
            Some(pool) => break pool,
            None => backoff::pause(waited, std::thread::sleep),
        }
    };
    pool.spinning -= 1;
    while pool.tasks.is_empty() {
        if start.elapsed() >= IDLE_LIFETIME && pool.threads > 1 {
            pool.threads -= 1;
            return None;
        }
        pool.asleep += 1;
        let timeout = (pool.threads > 1).then_some(IDLE_LIFETIME);
        pool = pool.sleep(&WAKE, timeout);
        pool.asleep -= 1;
    }
    HAS_TASKS.store(pool.tasks.len() > 1, Ordering::Relaxed);
    pool.tasks.pop_front()
}

/// Tasks catch their closures' panics themselves. This catches a panic in a value's `Drop`.
fn shield(task: Task) {
    unwind::shield(task);
}

/// Tasks that run one at a time, in order. The flag says that a worker is running them.
#[derive(Default)]
pub(crate) struct SerialQueue(Mutex<rank::SerialQueue, (VecDeque<Task>, bool)>);

impl SerialQueue {
    pub(crate) fn run(self: &Arc<Self>, workers: Workers, task: impl FnOnce() + Send + 'static) {
        let (tasks, is_running) = &mut *self.0.lock();
        tasks.push_back(Box::new(task));
        if !mem::replace(is_running, true) {
            let serial_queue = Arc::clone(self);
            workers.run(move || std::iter::from_fn(|| serial_queue.next()).for_each(shield));
        }
    }

    fn next(&self) -> Option<Task> {
        let (tasks, is_running) = &mut *self.0.lock();
        *is_running = !tasks.is_empty();
        tasks.pop_front()
    }
}

impl fmt::Debug for SerialQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SerialQueue").finish_non_exhaustive()
    }
}

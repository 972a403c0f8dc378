//! The threads that run the caller's closures. There is one for each closure that is running, so a
//! slow one holds up no other.
//!
//! Asking for a thread can block for as long as a library takes to load, and the watcher must not.
//! So a *recruiter* does that, with no lock held.

use std::collections::VecDeque;
use std::sync::Condvar;
use std::time::{Duration, Instant};
use std::{fmt, mem};

use crate::base::backoff;
use crate::base::sync::{Arc, AtomicBool, Mutex, OnceLock, Ordering};
use crate::error::Result;
use crate::error::unwind;
use crate::runtime::threads::{self, Inbox, Standby};

/// How long a worker stays awake for the next closure of a chain.
const ALERT: Duration = Duration::from_micros(100);
/// How long any worker but the last sleeps before it ends.
const IDLE_LIFETIME: Duration = Duration::from_secs(10);

type Chore = Box<dyn FnOnce() + Send>;

struct Pool {
    chores: VecDeque<Chore>,
    /// Threads that have been asked for, and do not run yet. They are in no other count.
    coming: usize,
    threads: usize,
    /// Those that are awake and have no chore.
    alert: usize,
    asleep: usize,
}

static POOL: Mutex<Pool> =
    Mutex::new(Pool { chores: VecDeque::new(), coming: 0, threads: 0, alert: 0, asleep: 0 });
static HAS_CHORES: AtomicBool = AtomicBool::new(false);
static WAKE: Condvar = Condvar::new();

/// Proof that there is a worker.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Workers {
    recruiter: &'static Standby<()>,
}

impl Workers {
    pub(crate) fn get() -> Result<Self> {
        static HAS_WORKER: AtomicBool = AtomicBool::new(false);
        static RECRUITER: OnceLock<Standby<()>> = OnceLock::new();
        let recruiter = Standby::start_once(&RECRUITER, "gpu-sync recruiter", recruit)?;
        if !HAS_WORKER.load(Ordering::Relaxed) {
            // Callers that race get one each, and the spare ones end when idle.
            POOL.lock().coming += 1;
            hire()?;
            HAS_WORKER.store(true, Ordering::Relaxed);
        }
        Ok(Self { recruiter })
    }

    pub(crate) fn run(self, chore: impl FnOnce() + Send + 'static) {
        let (chore, mut pool) = (Box::new(chore), POOL.lock());
        pool.chores.push_back(chore);
        HAS_CHORES.store(true, Ordering::Relaxed);
        if pool.chores.len() > pool.alert {
            WAKE.notify_one();
        }
        if pool.chores.len() > pool.alert + pool.asleep + pool.coming {
            pool.coming += 1;
            self.recruiter.give(());
        }
    }
}

fn recruit(inbox: &Inbox<()>) -> ! {
    let mut vacancies = Vec::new();
    loop {
        inbox.refill(&mut vacancies);
        // With no thread to be had, the chore waits for a worker that is busy.
        vacancies.drain(..).for_each(|()| drop(hire()));
    }
}

/// For a thread that is counted as coming.
fn hire() -> Result<()> {
    threads::spawn("gpu-sync worker", work).map(drop).inspect_err(|_| POOL.lock().coming -= 1)
}

fn work() {
    let mut pool = POOL.lock();
    pool.coming -= 1;
    pool.threads += 1;
    pool.alert += 1;
    drop(pool);
    while let Some(chore) = next_chore() {
        shield(chore);
        POOL.lock().alert += 1;
    }
}

fn next_chore() -> Option<Chore> {
    let start = Instant::now();
    let mut pool = loop {
        let waited = start.elapsed();
        if waited >= ALERT {
            break POOL.lock();
        }
        // One that loses a chore to another stays awake: waking it would take longer than a step.
        let pool = HAS_CHORES.load(Ordering::Relaxed).then(|| POOL.try_lock()).flatten();
        match pool.filter(|pool| !pool.chores.is_empty()) {
            Some(pool) => break pool,
            None => backoff::pause(waited, Duration::ZERO),
        }
    };
    pool.alert -= 1;
    while pool.chores.is_empty() {
        if start.elapsed() >= IDLE_LIFETIME && pool.threads > 1 {
            pool.threads -= 1;
            return None;
        }
        pool.asleep += 1;
        let limit = (pool.threads > 1).then_some(IDLE_LIFETIME);
        pool = pool.sleep(&WAKE, limit);
        pool.asleep -= 1;
    }
    HAS_CHORES.store(pool.chores.len() > 1, Ordering::Relaxed);
    pool.chores.pop_front()
}

/// Chores report their closures' panics. This is for one in a value that is merely dropped.
fn shield(chore: Chore) {
    unwind::shield(chore);
}

/// Chores that run one at a time, in order.
#[derive(Default)]
pub(crate) struct Strand(Mutex<(VecDeque<Chore>, bool)>);

impl Strand {
    pub(crate) fn run(self: &Arc<Self>, workers: Workers, chore: impl FnOnce() + Send + 'static) {
        let (chores, is_running) = &mut *self.0.lock();
        chores.push_back(Box::new(chore));
        if !mem::replace(is_running, true) {
            let strand = Arc::clone(self);
            workers.run(move || std::iter::from_fn(|| strand.next()).for_each(shield));
        }
    }

    fn next(&self) -> Option<Chore> {
        let (chores, is_running) = &mut *self.0.lock();
        *is_running = !chores.is_empty();
        chores.pop_front()
    }
}

impl fmt::Debug for Strand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Strand").finish_non_exhaustive()
    }
}

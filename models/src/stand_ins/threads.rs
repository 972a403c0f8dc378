//! Poll threads that give each task a loom thread of its own.

#[path = "../../../gpu-sync/src/runtime/threads/task.rs"]
mod task;

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::sync::OnceLock;

use loom::thread::JoinHandle;

pub(crate) use self::task::{Poll, PollTask, at_intervals, attempt};
use crate::error::Result;

// All of a model's threads share these, since loom runs them on one thread of the system's.
thread_local! {
    static IS_INLINE: Cell<bool> = const { Cell::new(false) };
    static TASKS: RefCell<Vec<JoinHandle<()>>> = const { RefCell::new(Vec::new()) };
}

/// Starts a thread with enough stack to submit work, which loom's default is not.
pub(crate) fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    loom::thread::Builder::new().stack_size(1 << 14).spawn(body).unwrap()
}

/// For the rest of the model, the thread that adds a task runs it. Loom has only five threads, and
/// lets two that spin starve a third.
pub(crate) fn run_tasks_inline() {
    IS_INLINE.set(true);
}

/// Waits until every poll thread's tasks are ready.
pub(crate) fn join_tasks() {
    IS_INLINE.set(false);
    while let Some(task) = TASKS.with_borrow_mut(Vec::pop) {
        task.join().unwrap();
    }
}

#[derive(Debug)]
pub(crate) struct PollThread;

impl PollThread {
    pub(crate) fn for_queries() -> Result<&'static Self> {
        Ok(&Self)
    }

    pub(crate) fn for_launches() -> Result<&'static Self> {
        Ok(&Self)
    }

    pub(crate) fn add<Outcome: Into<Poll>>(
        &self,
        mut task: impl FnMut() -> Outcome + Send + 'static,
    ) {
        let mut run = move || {
            while task().into() != Poll::Ready {
                loom::thread::yield_now();
            }
        };
        if IS_INLINE.get() {
            return run();
        }
        let thread = spawn(run);
        TASKS.with_borrow_mut(|tasks| tasks.push(thread));
    }
}

/// The monitor thread. It never runs, since no model has a clock.
pub(crate) struct LazyThread<T>(PhantomData<T>);

pub(crate) type Inbox<T> = LazyThread<T>;

impl<T> LazyThread<T> {
    pub(crate) fn start_once(
        running: &'static OnceLock<Self>,
        _: &str,
        _: fn(&Inbox<T>) -> !,
    ) -> Result<&'static Self> {
        Ok(running.get_or_init(|| Self(PhantomData)))
    }

    pub(crate) fn give(&self, _: T) {}

    pub(crate) fn refill(&self, _: &mut Vec<T>) {}
}

pub(crate) fn add_condition(
    query_thread: &PollThread,
    is_met: impl FnMut() -> bool + Send + 'static,
) {
    query_thread.add(is_met);
}

//! One stream's tasks for a background thread. They become ready in the stream's order, so only the
//! first is polled, however many there are.

use std::collections::BTreeMap;
use std::{fmt, mem};

use crate::base::sync::{Arc, AtomicBool, Mutex, Ordering, rank};
use crate::runtime::threads::{self, Poll, PollTask, PollThread};

#[derive(Default)]
pub(crate) struct OrderedTasks {
    state: Mutex<rank::OrderedTasks, State>,
    /// A task was added that comes before the current one. While this is false, polling the current
    /// task takes no lock, which would slow the thread that adds more. It is only a hint, and
    /// changes under the lock.
    is_overtaken: AtomicBool,
}

/// A task's sequence number, and how many tasks were added before it.
type Key = (u64, u64);

#[derive(Default)]
#[repr(align(64))] // On another cache line than the flag, which the poll thread spins on.
struct State {
    tasks: BTreeMap<Key, PollTask>,
    added: u64,
    /// The sequence number of the task that has been taken out of `tasks` to be polled.
    current: u64,
    /// The poll thread has a task that calls [`OrderedTasks::poll`].
    is_scheduled: bool,
}

impl OrderedTasks {
    /// Adds a task for the work at `sequence`. Every call must give the same `poll_thread`.
    pub(crate) fn add<Outcome: Into<Poll>>(
        self: &Arc<Self>,
        poll_thread: &PollThread,
        sequence: u64,
        mut task: impl FnMut() -> Outcome + Send + 'static,
    ) {
        let task = Box::new(move || task().into());
        let mut state = self.state.lock();
        let key = (sequence, state.added);
        state.added += 1;
        state.tasks.insert(key, task);
        if sequence < state.current {
            self.is_overtaken.store(true, Ordering::Relaxed);
        }
        if !mem::replace(&mut state.is_scheduled, true) {
            let tasks = Arc::clone(self);
            let mut current = None;
            poll_thread.add(move || tasks.poll(&mut current));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.state.lock().is_scheduled
    }

    /// Runs the tasks that are ready. A long run is cut short, so that other streams are polled
    /// too.
    fn poll(&self, current: &mut Option<(Key, PollTask)>) -> Poll {
        const MOST_AT_ONCE: usize = 64;
        for done in 0..MOST_AT_ONCE {
            if current.is_none() || self.is_overtaken.load(Ordering::Relaxed) {
                *current = self.swap_for_first(current.take());
            }
            let Some((_, task)) = current else { return Poll::Ready };
            match threads::attempt(task) {
                Poll::Ready => *current = None,
                poll => return if done > 0 { Poll::Progress } else { poll },
            }
        }
        Poll::Progress
    }

    fn swap_for_first(&self, unfinished: Option<(Key, PollTask)>) -> Option<(Key, PollTask)> {
        let mut state = self.state.lock();
        state.tasks.extend(unfinished);
        let first = state.tasks.pop_first();
        state.current = first.as_ref().map_or(0, |&((sequence, _), _)| sequence);
        state.is_scheduled = first.is_some();
        self.is_overtaken.store(false, Ordering::Relaxed);
        first
    }
}

impl fmt::Debug for OrderedTasks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OrderedTasks").finish_non_exhaustive()
    }
}

//! The conditions that futures wait for. A server may have thousands that stay unmet for long, and
//! those must neither delay other tasks nor keep the thread busy.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::{Poll, PollTask, PollThread, attempt};
use crate::base::sync::{Mutex, rank};

/// A condition is polled in every pass for this long. After that it is old, and takes its turn.
const YOUNG_FOR: Duration = Duration::from_millis(2);
/// The most old conditions that one pass polls.
const SLICE: usize = 64;
/// If there are more, a pause of this many times its length follows each slice.
const PAUSE_FACTOR: u32 = 15;

static NEW: Mutex<rank::OrderedTasks, New> =
    Mutex::new(New { tasks: Vec::new(), is_scheduled: false });

struct New {
    tasks: Vec<PollTask>,
    /// The query thread has a task that takes them.
    is_scheduled: bool,
}

/// Has the query thread poll `is_met` until it returns true.
pub(crate) fn add_condition(
    query_thread: &PollThread,
    mut is_met: impl FnMut() -> bool + Send + 'static,
) {
    let mut new = NEW.lock();
    new.tasks.push(Box::new(move || is_met().into()));
    match std::mem::replace(&mut new.is_scheduled, true) {
        true => query_thread.wake(),
        false => {
            let mut conditions = Conditions::new();
            query_thread.add(move || conditions.poll());
        }
    }
}

struct Conditions {
    /// Oldest first, each with when it came.
    young: VecDeque<(Instant, PollTask)>,
    old: VecDeque<PollTask>,
    /// The old ones may be polled for as long as this is in the past.
    next_slice: Instant,
}

impl Conditions {
    fn new() -> Self {
        Self { young: VecDeque::new(), old: VecDeque::new(), next_slice: Instant::now() }
    }

    fn len(&self) -> usize {
        self.young.len() + self.old.len()
    }

    fn poll(&mut self) -> Poll {
        let now = Instant::now();
        let mut new = NEW.lock();
        let has_new = !new.tasks.is_empty();
        self.young.extend(new.tasks.drain(..).map(|task| (now, task)));
        new.is_scheduled = self.len() > 0;
        drop(new);
        let before = self.len();
        if before == 0 {
            return Poll::Ready;
        }

        self.young.retain_mut(|(_, task)| attempt(task) != Poll::Ready);
        let aged = self.young.partition_point(|(since, _)| now - *since > YOUNG_FOR);
        self.old.extend(self.young.drain(..aged).map(|(_, task)| task));
        self.poll_old(now);
        if has_new || self.len() < before { Poll::Progress } else { Poll::Pending }
    }

    fn poll_old(&mut self, now: Instant) {
        // A thread that has slept makes up for that, but never for long.
        self.next_slice = self.next_slice.max(now.checked_sub(YOUNG_FOR).unwrap_or(now));
        let mut left = self.old.len();
        while left > 0 && (self.next_slice <= now || self.old.len() <= SLICE) {
            let start = Instant::now();
            let before = self.old.len();
            let slice = left.min(SLICE);
            for _ in 0..slice {
                let task = self.old.pop_front();
                self.old.extend(
                    task.and_then(|mut task| (attempt(&mut task) != Poll::Ready).then_some(task)),
                );
            }
            left -= slice;
            // Conditions that are met are work to be done, and not idle polling.
            if self.old.len() == before {
                self.next_slice += start.elapsed() * (PAUSE_FACTOR + 1);
            }
        }
        if self.old.len() <= SLICE {
            self.next_slice = now;
        }
    }
}

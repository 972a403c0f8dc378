//! A task that a background thread polls.

use std::time::{Duration, Instant};

use crate::error::unwind;

/// The result of polling a task. A task may return a `bool` instead: whether it is ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Poll {
    Pending,
    /// The task is not done, but has advanced, so the thread should not back off.
    Progress,
    Ready,
}

impl From<bool> for Poll {
    fn from(is_done: bool) -> Self {
        if is_done { Self::Ready } else { Self::Pending }
    }
}

/// Polled until it returns [`Poll::Ready`].
pub(crate) type PollTask = Box<dyn FnMut() -> Poll + Send>;

/// Polls `task` once. It may call the user's waker, whose panic must not end the other tasks.
pub(crate) fn attempt(task: &mut PollTask) -> Poll {
    unwind::shield(task).unwrap_or(Poll::Ready)
}

/// A task that calls `poll` at most once in each `interval`.
pub(crate) fn at_intervals(
    interval: Duration,
    mut poll: impl FnMut() -> bool,
) -> impl FnMut() -> bool {
    let mut last_poll = Instant::now();
    move || {
        if last_poll.elapsed() < interval {
            return false;
        }
        last_poll = Instant::now();
        poll()
    }
}

//! What a background thread does again and again.

use crate::error::unwind;

/// What a look has achieved. A job that gives a `bool` says only whether it is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Poll {
    Pending,
    /// More may follow soon.
    Progress,
    Ready,
}

impl From<bool> for Poll {
    fn from(is_done: bool) -> Self {
        if is_done { Self::Ready } else { Self::Pending }
    }
}

/// Called again and again, until it is done.
pub(crate) type PollTask = Box<dyn FnMut() -> Poll + Send>;

/// A waker is the caller's code, and its panic must not end the other jobs.
pub(crate) fn attempt(task: &mut PollTask) -> Poll {
    unwind::shield(task).unwrap_or(Poll::Ready)
}

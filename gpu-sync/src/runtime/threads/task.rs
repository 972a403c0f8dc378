//! What a background thread does again and again.

use crate::error::unwind;

/// What a look has achieved. A job that gives a `bool` says only whether it is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Headway {
    None,
    /// More may follow soon.
    Some,
    Done,
}

impl From<bool> for Headway {
    fn from(is_done: bool) -> Self {
        if is_done { Self::Done } else { Self::None }
    }
}

/// Called again and again, until it is done.
pub(crate) type Job = Box<dyn FnMut() -> Headway + Send>;

/// A waker is the caller's code, and its panic must not end the other jobs.
pub(crate) fn attempt(job: &mut Job) -> Headway {
    unwind::shield(job).unwrap_or(Headway::Done)
}

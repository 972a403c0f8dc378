//! Poll threads that give each task a loom thread of its own.

#[path = "../../../gpu-sync/src/runtime/threads/task.rs"]
mod task;

pub(crate) use self::task::{Poll, PollTask, attempt};
use crate::error::Result;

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
        loom::thread::spawn(move || {
            while task().into() != Poll::Ready {
                loom::thread::yield_now();
            }
        });
    }
}

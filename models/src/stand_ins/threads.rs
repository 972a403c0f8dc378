//! Each job has a loom thread of its own.

#[path = "../../../gpu-sync/src/runtime/threads/task.rs"]
mod task;

pub(crate) use self::task::{Headway, Job, attempt};
use crate::error::Result;

#[derive(Debug)]
pub(crate) struct Watcher;

impl Watcher {
    pub(crate) fn for_futures() -> Result<&'static Self> {
        Ok(&Self)
    }

    pub(crate) fn for_launches() -> Result<&'static Self> {
        Ok(&Self)
    }

    pub(crate) fn add<H: Into<Headway>>(&self, mut job: impl FnMut() -> H + Send + 'static) {
        loom::thread::spawn(move || {
            while job().into() != Headway::Done {
                loom::thread::yield_now();
            }
        });
    }
}

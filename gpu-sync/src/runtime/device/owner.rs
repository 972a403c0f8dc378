//! The values that keep another library's resources alive while we use them.

use std::{fmt, mem};

use super::Gpu;
use crate::base::sync::Mutex;
use crate::driver::fork;
use crate::driver::trace;
use crate::error::Result;

/// Its value's `Drop` may make a call that stalls, so dropping this only queues that.
pub(crate) struct Owner {
    gpu: Gpu,
    value: Mutex<Option<Box<dyn Send>>>,
}

impl Owner {
    pub(crate) fn new(gpu: Gpu, value: impl Send + 'static) -> Self {
        Self { gpu, value: Mutex::new(Some(Box::new(value))) }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let value = self.value.get_mut().take();
        trace::free_deferred("owner", None);
        match fork::is_child() {
            true => mem::forget(value),
            false => self.gpu.0.spent_owners.lock().extend(value),
        }
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owner").finish_non_exhaustive()
    }
}

impl Gpu {
    /// Collects what has been dropped, and then drops the owners of that, unless a waiter is live.
    ///
    /// Their `Drop` may queue work on a stream that is being captured. So this is done only by a
    /// few documented calls, and not by each that collects.
    pub(crate) fn collect_with_owners(self) -> Result<()> {
        self.collect()?;
        if self.0.spent_owners.lock().is_empty() {
            return Ok(());
        }
        // If this pushes our context, whichever one they make current is then undone.
        let _current = self.enter()?;
        let release = || {
            let owners = mem::take(&mut *self.0.spent_owners.lock());
            for owner in owners {
                drop(owner);
                trace::released("owner", None);
            }
            Ok(())
        };
        self.unless_waiter_is_live(release).map(drop)
    }
}

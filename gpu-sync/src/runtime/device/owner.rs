//! The values that keep another library's resources alive while we use them.

use std::{fmt, mem};

use super::Gpu;
use crate::base::sync::{Mutex, rank};
use crate::driver::{fork, trace};

/// Holds a value of the user's. That value's `Drop` may make a synchronising call, so dropping this
/// only queues it for [`Gpu::collect_with_owners`].
pub(crate) struct Owner {
    gpu: Gpu,
    value: Mutex<rank::Retired, Option<Box<dyn Send>>>,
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
            false => self.gpu.0.retired_owners.lock().extend(value),
        }
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owner").finish_non_exhaustive()
    }
}

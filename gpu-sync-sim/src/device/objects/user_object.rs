//! User objects: resources of the caller that graphs keep alive.

use std::sync::{Arc, Weak};
use std::{fmt, thread};

use gpu_sync_sys::driver::CUresult;

use crate::base::DriverResult;

/// A `CUuserObject`. The caller, graphs, executable graphs and queued replays share it, and its
/// destructor runs once the last of them has released it.
pub(crate) struct UserObject {
    destructor: Option<Box<dyn FnOnce() + Send + Sync>>,
}

impl UserObject {
    pub(crate) fn new(destructor: impl FnOnce() + Send + Sync + 'static) -> Self {
        Self { destructor: Some(Box::new(destructor)) }
    }
}

impl Drop for UserObject {
    /// The device's lock is held here, so the destructor gets a thread of its own.
    fn drop(&mut self) {
        if let Some(destructor) = self.destructor.take() {
            // If no thread can be started, the object stays counted, and so shows as leaked.
            let _ = thread::Builder::new().name("sim-destructor".to_owned()).spawn(destructor);
        }
    }
}

impl fmt::Debug for UserObject {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("UserObject").finish_non_exhaustive()
    }
}

/// The references to a user object that the caller itself owns. The handle stays valid after they
/// are released, for as long as a graph holds the object.
#[derive(Debug)]
pub(crate) struct CallerReferences {
    count: u32,
    /// Present while the count is not zero.
    strong: Option<Arc<UserObject>>,
    object: Weak<UserObject>,
}

impl CallerReferences {
    /// `count` must not be zero.
    pub(crate) fn new(object: UserObject, count: u32) -> Self {
        let strong = Arc::new(object);
        Self { count, object: Arc::downgrade(&strong), strong: Some(strong) }
    }

    pub(crate) fn object(&self) -> DriverResult<Arc<UserObject>> {
        self.object.upgrade().ok_or(CUresult::CUDA_ERROR_INVALID_HANDLE)
    }

    /// Returns false, and releases nothing, if the caller owns fewer than `count` references.
    pub(crate) fn release(&mut self, count: u32) -> bool {
        let Some(left) = self.count.checked_sub(count) else { return false };
        self.count = left;
        self.strong.take_if(|_| left == 0);
        true
    }
}

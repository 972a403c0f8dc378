//! Something of the caller's that graphs keep alive.

use std::ffi::c_void;
use std::sync::{Arc, Weak};
use std::{fmt, ptr, thread};

use gpu_sync_sys::driver::CUresult;

use crate::base::{Handle, Outcome};
use crate::device::Device;

pub(crate) type Destructor = unsafe extern "C" fn(*mut c_void);

/// The caller, graphs, executable graphs and queued replays share it. The last to let go has it
/// destroyed.
pub(crate) struct UserObject {
    device: &'static Device,
    handle: Handle,
    destructor: Destructor,
    argument: usize,
}

impl UserObject {
    /// # Safety
    ///
    /// Any thread may call `destructor` once with `argument`, at any time after this is dropped.
    pub(crate) unsafe fn new(
        device: &'static Device,
        handle: Handle,
        destructor: Destructor,
        argument: *mut c_void,
    ) -> Self {
        Self { device, handle, destructor, argument: argument.expose_provenance() }
    }
}

impl Drop for UserObject {
    /// This runs under the device's lock, so the destructor gets a thread of its own.
    fn drop(&mut self) {
        let Self { device, handle, destructor, argument } = *self;
        let destroy = move || {
            // SAFETY: the condition of `new`.
            unsafe { destructor(ptr::with_exposed_provenance_mut(argument)) };
            let _ = device.state.lock().user_objects.remove(handle);
        };
        // If there is no thread to be had, the object stays counted, and so shows as leaked.
        let _ = thread::Builder::new().name("gpu-sync-sim destructor".to_owned()).spawn(destroy);
    }
}

impl fmt::Debug for UserObject {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("UserObject").field(&self.handle).finish()
    }
}

/// The caller's own references to an object. Its handle outlasts them, while a graph has any.
#[derive(Debug)]
pub(crate) struct CallerReferences {
    count: u32,
    /// Present while the count is not zero.
    share: Option<Arc<UserObject>>,
    object: Weak<UserObject>,
}

impl CallerReferences {
    /// `count` must not be zero.
    pub(crate) fn new(object: UserObject, count: u32) -> Self {
        let share = Arc::new(object);
        Self { count, object: Arc::downgrade(&share), share: Some(share) }
    }

    pub(crate) fn object(&self) -> Outcome<Arc<UserObject>> {
        self.object.upgrade().ok_or(CUresult::CUDA_ERROR_INVALID_HANDLE)
    }

    /// Tells whether the caller had that many to give up.
    pub(crate) fn release(&mut self, count: u32) -> bool {
        let Some(left) = self.count.checked_sub(count) else { return false };
        self.count = left;
        self.share.take_if(|_| left == 0);
        true
    }
}

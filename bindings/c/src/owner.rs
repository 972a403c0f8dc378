//! The caller's own data, which the library keeps for a while.

use std::ffi::c_void;

/// Data of yours that the library keeps. It calls `release(data)` once, on any thread, when it no
/// longer needs it. That happens even if the call that took it fails. `release` must not throw.
///
/// Both may be null.
#[repr(C)]
pub struct gpu_sync_owner {
    pub data: *mut c_void,
    pub release: Option<unsafe extern "C" fn(data: *mut c_void)>,
}

// SAFETY: its documentation tells the caller that any thread may use it.
unsafe impl Send for gpu_sync_owner {}

impl gpu_sync_owner {
    /// Unlike the field, this makes a closure capture the whole owner.
    pub(crate) fn data(&self) -> *mut c_void {
        self.data
    }
}

impl Drop for gpu_sync_owner {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: the caller gave the two together, and this is the only call.
            unsafe { release(self.data) };
        }
    }
}

//! A device's primary context, made current only for as long as a call needs it.

use std::marker::PhantomData;
use std::ptr;
use std::sync::OnceLock;

use gpu_sync_sys::driver::{CUcontext, CUdevice_v1, CUlimit, CUresult, Driver};

use super::{Api, RawGreen, is};
use crate::error::{Error, Result};

#[derive(Debug)]
pub(crate) struct Context {
    pub(super) api: Api,
    pub(super) device: CUdevice_v1,
    raw: CUcontext,
    lost: OnceLock<Error>,
}

// SAFETY: a context can be current to any number of threads at once.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub(crate) fn retain_primary(api: Api, ordinal: u32) -> Result<Self> {
        let mut device = 0;
        // SAFETY: `device` is writable, and the driver checks the ordinal.
        let found = unsafe { call!(api, cuDeviceGet(&mut device, ordinal.cast_signed())) };
        if found.as_ref().is_err_and(|error| is(error, CUresult::CUDA_ERROR_INVALID_DEVICE)) {
            let count = api.device_count()?;
            let reason = format!("there is no device {ordinal}; the driver sees {count}, from 0");
            return Err(Error::NoDevice { reason });
        }
        found?;
        let mut raw = ptr::null_mut();
        // SAFETY: `raw` is writable.
        unsafe { call!(api, cuDevicePrimaryCtxRetain(&mut raw, device)) }?;
        Ok(Self { api, device, raw, lost: OnceLock::new() })
    }

    /// Gives up a context in which nothing of ours is left.
    pub(crate) fn release(self) -> Result<()> {
        // SAFETY: this undoes our own retain, once.
        unsafe { call!(self.api, cuDevicePrimaryCtxRelease(self.device)) }
    }

    /// The fault that has ended the context, once any call has noticed it.
    pub(crate) fn loss(&self) -> Option<&Error> {
        self.lost.get()
    }

    /// Makes the context current until the result is dropped.
    pub(crate) fn enter(&self) -> Result<Current<'_>> {
        self.enter_part(None)
    }

    /// The same for one of its green contexts, if one is given.
    pub(crate) fn enter_part<'a>(&'a self, green: Option<&'a RawGreen>) -> Result<Current<'a>> {
        let wanted = green.map_or(self.raw, |green| green.context);
        if let Some(error) = self.loss() {
            return Err(error.clone());
        }
        let mut current = Current { context: self, pushed: false, on_this_thread: PhantomData };
        let mut found = ptr::null_mut();
        // SAFETY: `found` is writable.
        unsafe { call!(current, cuCtxGetCurrent(&mut found)) }?;
        if found != wanted {
            // SAFETY: we hold a retain on the context, and the green one is borrowed.
            unsafe { call!(current, cuCtxPushCurrent(wanted)) }?;
            current.pushed = true;
        }
        Ok(current)
    }
}

/// Proof that a context is current to this thread. Dropping it restores the one that was.
#[derive(Debug)]
pub(crate) struct Current<'a> {
    pub(super) context: &'a Context,
    pushed: bool,
    on_this_thread: PhantomData<*const ()>,
}

impl Current<'_> {
    #[inline]
    pub(super) fn table(&self) -> &'static Driver {
        self.context.api.table()
    }

    #[inline]
    pub(super) fn check(&self, call: &'static str, result: CUresult) -> Result<()> {
        match self.context.api.check(call, result) {
            Err(lost @ Error::ContextLost(_)) => {
                Err(self.context.lost.get_or_init(|| lost).clone())
            }
            other => other,
        }
    }

    /// May stall beside a waiting kernel.
    pub(crate) fn set_persisting_cache(&self, bytes: usize) -> Result<usize> {
        let limit = CUlimit::CU_LIMIT_PERSISTING_L2_CACHE_SIZE;
        // SAFETY: the driver checks the size.
        unsafe { call!(self, cuCtxSetLimit(limit, bytes)) }?;
        let mut granted = 0;
        // SAFETY: `granted` is writable.
        unsafe { call!(self, cuCtxGetLimit(&mut granted, limit)) }?;
        Ok(granted)
    }
}

impl Drop for Current<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.pushed {
            let mut popped = ptr::null_mut();
            // SAFETY: `popped` is writable, and the top of this thread's stack is our push.
            // Nothing can be done about a failure.
            let _ = unsafe { call!(self, cuCtxPopCurrent(&mut popped)) };
        }
    }
}

//! A device's primary context, made current only for as long as a call needs it.

use std::marker::PhantomData;
use std::sync::OnceLock;

use gpu_sync_sys::driver::{
    CUcontext, CUdevice_v1, CUlimit, CUresult, CUstreamCaptureMode, Driver,
};

use super::{Api, RawGreenContext, RawStream, fork, none_on, output};
use crate::base::sync::MutexGuard;
use crate::error::{Error, Result};

const PENDING_LAUNCHES: CUlimit = CUlimit::CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT;

#[derive(Debug)]
pub(crate) struct Context {
    pub(super) api: Api,
    pub(super) device: CUdevice_v1,
    pub(super) raw: CUcontext,
    lost: OnceLock<Error>,
}

// SAFETY: a context can be current to any number of threads at once.
unsafe impl Send for Context {}
// SAFETY: the driver allows concurrent calls on a context, and `lost` is a `OnceLock`.
unsafe impl Sync for Context {}

impl Context {
    pub(crate) fn retain_primary(api: Api, ordinal: u32) -> Result<Self> {
        let index = ordinal.cast_signed();
        // SAFETY: `device` is writable, and the driver checks the index.
        let found = output(|device| unsafe { call!(api, cuDeviceGet(device, index)) });
        let Some(device) = none_on(CUresult::CUDA_ERROR_INVALID_DEVICE, found)? else {
            let count = api.device_count()?;
            let reason = format!("there is no device {ordinal}; the driver sees {count}, from 0");
            return Err(Error::NoDevice { reason });
        };
        // SAFETY: `raw` is writable.
        let raw = output(|raw| unsafe { call!(api, cuDevicePrimaryCtxRetain(raw, device)) })?;
        Ok(Self { api, device, raw, lost: OnceLock::new() })
    }

    /// Releases the context, which must hold none of our resources.
    pub(crate) fn release(self) -> Result<()> {
        // SAFETY: this undoes our own retain, once.
        unsafe { call!(self.api, cuDevicePrimaryCtxRelease(self.device)) }
    }

    /// The fault that has ended the context, once any call has noticed it.
    pub(crate) fn loss(&self) -> Option<&Error> {
        self.lost.get()
    }

    /// Fails if the context has been lost. `stream` must hold no work that waits. This works even
    /// while another thread blocks the driver.
    pub(crate) fn check_alive(&self, stream: &RawStream) -> Result<()> {
        self.enter()?.is_idle(stream).map(drop)
    }

    /// Makes the context current until the result is dropped.
    pub(crate) fn enter(&self) -> Result<Current<'_>> {
        self.enter_green(None)
    }

    /// Makes `green`, or else the primary context, current until the result is dropped.
    pub(crate) fn enter_green<'a>(
        &'a self,
        green: Option<&'a RawGreenContext>,
    ) -> Result<Current<'a>> {
        fork::check()?;
        let wanted = green.map_or(self.raw, |green| green.context);
        if let Some(error) = self.loss() {
            return Err(error.clone());
        }
        // In any other mode, a query or an allocation would invalidate another library's global
        // capture.
        let mut capture_mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the mode is valid and writable.
        unsafe { call!(self.api, cuThreadExchangeStreamCaptureMode(&mut capture_mode)) }?;
        let mut current = Current {
            context: self,
            _green_lock: green.map(|green| green.current_lock.lock()),
            pushed: false,
            capture_mode,
            on_this_thread: PhantomData,
        };
        // SAFETY: `found` is writable.
        let found = output(|found| unsafe { call!(current, cuCtxGetCurrent(found)) })?;
        if found != wanted {
            // SAFETY: we hold a retain on the context, and the green one is borrowed.
            unsafe { call!(current, cuCtxPushCurrent(wanted)) }?;
            current.pushed = true;
        }
        Ok(current)
    }
}

/// Proof that a context is current to this thread. Dropping it leaves the thread as it was.
#[derive(Debug)]
pub(crate) struct Current<'a> {
    pub(super) context: &'a Context,
    /// Held if the context is a green one.
    _green_lock: Option<MutexGuard<'a, ()>>,
    pushed: bool,
    /// The thread's earlier capture mode, which `drop` restores.
    capture_mode: CUstreamCaptureMode,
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

    /// `least` is 1000 times the major version of CUDA, plus 10 times the minor.
    pub(crate) fn require_driver(&self, least: i32, feature: &'static str) -> Result<()> {
        self.context.api.require_version(least, feature)
    }

    /// A synchronising call. It returns the bytes granted.
    pub(crate) fn set_persisting_cache(&self, bytes: usize) -> Result<usize> {
        self.set_limit(CUlimit::CU_LIMIT_PERSISTING_L2_CACHE_SIZE, bytes)
    }

    pub(crate) fn pending_launch_limit(&self) -> Result<u64> {
        self.limit(PENDING_LAUNCHES).map(|launches| launches as u64)
    }

    /// A synchronising call. It returns the limit granted.
    pub(crate) fn set_pending_launch_limit(&self, launches: u64) -> Result<u64> {
        self.set_limit(PENDING_LAUNCHES, launches as usize).map(|launches| launches as u64)
    }

    /// Returns what the driver has granted.
    fn set_limit(&self, limit: CUlimit, value: usize) -> Result<usize> {
        // SAFETY: the driver checks the value.
        unsafe { call!(self, cuCtxSetLimit(limit, value)) }?;
        self.limit(limit)
    }

    fn limit(&self, limit: CUlimit) -> Result<usize> {
        // SAFETY: `value` is writable.
        output(|value| unsafe { call!(self, cuCtxGetLimit(value, limit)) })
    }
}

impl Drop for Current<'_> {
    #[inline]
    fn drop(&mut self) {
        if fork::is_child() {
            return;
        }
        // Nothing can be done about a failure of either call.
        if self.pushed {
            // SAFETY: `popped` is writable, and the top of this thread's stack is our push, or
            // whatever foreign code has set in its place.
            let _ = output(|popped| unsafe { call!(self, cuCtxPopCurrent(popped)) });
        }
        let mut mode = self.capture_mode;
        // SAFETY: the driver gave us the mode, and it is writable.
        let _ = unsafe { call!(self, cuThreadExchangeStreamCaptureMode(&mut mode)) };
    }
}

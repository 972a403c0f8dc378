//! The stock ways to learn how far a stream has got.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};

use gpu_sync::Stream;
use gpu_sync_examples::Failure;
use gpu_sync_sys::driver::{CUevent, CUevent_flags, CUresult, Driver};

use super::{Stock, check};

pub(crate) struct StockEvent {
    driver: &'static Driver,
    raw: CUevent,
}

impl Stock {
    pub(crate) fn synchronize(&self, stream: &Stream) -> Result<(), Failure> {
        // SAFETY: the stream is alive.
        unsafe { call!(self.driver, cuStreamSynchronize(stream.as_raw())) }
    }

    /// Queues a host function that adds 1 to `word`.
    pub(crate) fn increment_on_host(
        &self,
        stream: &Stream,
        word: &'static AtomicU32,
    ) -> Result<(), Failure> {
        unsafe extern "C" fn increment(word: *mut c_void) {
            // SAFETY: the pointer is that of the `&'static AtomicU32` that was queued below.
            unsafe { AtomicU32::from_ptr(word.cast()) }.fetch_add(1, Ordering::AcqRel);
        }
        let stream = stream.as_raw();
        let word = word.as_ptr().cast();
        // SAFETY: the stream is alive, and the word is `'static`.
        unsafe { call!(self.driver, cuLaunchHostFunc(stream, Some(increment), word)) }
    }

    pub(crate) fn event(&self) -> Result<StockEvent, Failure> {
        let mut raw = ptr::null_mut();
        let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING.0;
        // SAFETY: `raw` is writable.
        unsafe { call!(self.driver, cuEventCreate(&mut raw, flags)) }?;
        Ok(StockEvent { driver: self.driver, raw })
    }
}

impl StockEvent {
    pub(crate) fn record(&self, stream: &Stream) -> Result<(), Failure> {
        // SAFETY: the event and the stream are alive.
        unsafe { call!(self.driver, cuEventRecord(self.raw, stream.as_raw())) }
    }

    pub(crate) fn has_fired(&self) -> Result<bool, Failure> {
        // SAFETY: the event is alive.
        match unsafe { self.driver.cuEventQuery()?(self.raw) } {
            CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            other => check("cuEventQuery", other).map(|()| true),
        }
    }
}

impl Drop for StockEvent {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and is not used again.
        let _ = self.driver.cuEventDestroy().map(|destroy| unsafe { destroy(self.raw) });
    }
}

//! What the driver keeps for each host thread: its stack of contexts and its capture mode.

use std::cell::{Cell, RefCell};

use gpu_sync_sys::driver::{CUresult, CUstreamCaptureMode};

use crate::base::{DriverResult, Handle};

pub(crate) const GLOBAL: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
pub(crate) const THREAD_LOCAL: CUstreamCaptureMode =
    CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
pub(crate) const RELAXED: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;

thread_local! {
    /// The ordinal of the device that this thread's last call was on.
    pub(crate) static LAST_DEVICE: Cell<Option<u32>> = const { Cell::new(None) };
    static CONTEXTS: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
    pub(crate) static CAPTURE_MODE: Cell<CUstreamCaptureMode> = const { Cell::new(GLOBAL) };
}

/// Applies a function to the calling thread's stack of contexts. Fails during thread exit, once
/// that stack is gone.
pub(crate) fn with_contexts<T>(apply: impl FnOnce(&mut Vec<Handle>) -> T) -> DriverResult<T> {
    let result = CONTEXTS.try_with(|contexts| apply(&mut contexts.borrow_mut()));
    result.map_err(|_| CUresult::CUDA_ERROR_INVALID_CONTEXT)
}

pub(crate) fn current_context() -> DriverResult<Option<Handle>> {
    with_contexts(|contexts| contexts.last().copied())
}

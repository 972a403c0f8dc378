//! Capture modes, by which one stream's capture forbids calls that have nothing to do with it.

use std::cell::Cell;
use std::thread;

use gpu_sync_sys::driver::{CUresult, CUstreamCaptureMode};

use super::argument::{INVALID_VALUE, require};
use super::call::{Call, Session};
use crate::device::Outcome;

const GLOBAL: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
const THREAD_LOCAL: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
const RELAXED: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;

thread_local! {
    static MODE: Cell<CUstreamCaptureMode> = const { Cell::new(GLOBAL) };
}

pub(super) fn check(mode: CUstreamCaptureMode) -> Outcome {
    require([GLOBAL, THREAD_LOCAL, RELAXED].contains(&mode))
}

pub(super) fn exchange(_: Call, mode: Option<&mut CUstreamCaptureMode>) -> Outcome {
    let mode = mode.ok_or(INVALID_VALUE)?;
    check(*mode)?;
    *mode = MODE.replace(*mode);
    Ok(())
}

impl Session {
    /// For a call that is unsafe during captures. It fails, and spoils each one that forbids it.
    pub(super) fn if_captures_allow(mut self) -> Outcome<Self> {
        if MODE.get() == RELAXED {
            return Ok(self);
        }
        let mut is_forbidden = false;
        for capture in self.streams.values_mut().filter_map(|stream| stream.capture.as_mut()) {
            if capture.mode == GLOBAL
                || capture.mode == THREAD_LOCAL && capture.thread == thread::current().id()
            {
                (capture.is_invalid, is_forbidden) = (true, true);
            }
        }
        if is_forbidden {
            let why = "a stream is being captured, and this thread's capture mode is not relaxed";
            return Err(self.refuse(CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, why));
        }
        Ok(self)
    }
}

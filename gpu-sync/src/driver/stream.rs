//! Streams and events.

use std::time::Duration;

use gpu_sync_sys::driver::{
    CUevent, CUevent_flags, CUresult, CUstream, CUstream_flags, CUstreamBatchMemOpParams_v1,
    CUstreamBatchMemOpType, CUstreamWaitValue_flags,
};

use super::{Address, Current, missing_function, output};
use crate::error::Result;

#[derive(Debug)]
pub(crate) struct RawStream(pub(super) CUstream);

// SAFETY: the driver locks a stream for each call on it, from whichever thread.
unsafe impl Send for RawStream {}
// SAFETY: that lock also serialises calls that threads make through a shared reference.
unsafe impl Sync for RawStream {}

/// `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`.
const LEGACY: usize = 1;
const PER_THREAD: usize = 2;

impl RawStream {
    /// # Safety
    ///
    /// The handle is valid for as long as calls are made on the result.
    pub(crate) unsafe fn borrow(handle: CUstream) -> Self {
        Self(handle)
    }

    /// A number that identifies the stream. Both handles of the null stream give the same one.
    pub(crate) fn identity(&self) -> usize {
        self.0.addr().max(LEGACY)
    }

    pub(crate) fn is_per_thread(&self) -> bool {
        self.0.addr() == PER_THREAD
    }

    #[inline]
    pub(super) fn is_null(&self) -> bool {
        self.0.addr() <= LEGACY
    }

    pub(crate) fn handle(&self) -> CUstream {
        self.0
    }
}

#[derive(Debug)]
pub(crate) struct RawEvent(pub(super) CUevent);

// SAFETY: the driver locks an event for each call on it, from whichever thread.
unsafe impl Send for RawEvent {}
// SAFETY: that lock also serialises calls that threads make through a shared reference.
unsafe impl Sync for RawEvent {}

/// What a stream can do with a 64-bit word.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ValueOperation {
    /// Stores the value, after making all earlier work's writes visible.
    Write(Address, u64),
    /// Holds the stream until the word is at least the value.
    Await(Address, u64),
}

impl ValueOperation {
    fn raw(self) -> CUstreamBatchMemOpParams_v1 {
        let mut raw = CUstreamBatchMemOpParams_v1::default();
        match self {
            Self::Write(word, value) => {
                raw.writeValue.operation = CUstreamBatchMemOpType::CU_STREAM_MEM_OP_WRITE_VALUE_64;
                raw.writeValue.address = word;
                raw.writeValue.__bindgen_anon_1.value64 = value;
            }
            Self::Await(word, value) => {
                raw.waitValue.operation = CUstreamBatchMemOpType::CU_STREAM_MEM_OP_WAIT_VALUE_64;
                raw.waitValue.address = word;
                raw.waitValue.__bindgen_anon_1.value64 = value;
                raw.waitValue.flags = CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_GEQ.0;
            }
        }
        raw
    }
}

impl Current<'_> {
    /// Makes a stream `level` priorities above the default. A synchronising call.
    pub(crate) fn create_stream(&self, level: u32) -> Result<RawStream> {
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING.0;
        let priority = -level.cast_signed();
        // SAFETY: `stream` is writable.
        output(|stream| unsafe { call!(self, cuStreamCreateWithPriority(stream, flags, priority)) })
            .map(RawStream)
    }

    /// Whether the stream is of the primary context. It must not be [a green
    /// context's](Self::green_of), for which a CUDA 12.5 driver fails this.
    pub(crate) fn has_stream(&self, stream: &RawStream) -> Result<bool> {
        // SAFETY: the handle is valid, and `context` is writable.
        let context = output(|context| unsafe { call!(self, cuStreamGetCtx(stream.0, context)) })?;
        Ok(context == self.context.raw)
    }

    /// The stream's priority level.
    pub(crate) fn level_of(&self, stream: &RawStream) -> Result<u32> {
        // SAFETY: the handle is valid, and `priority` is writable.
        output(|priority| unsafe { call!(self, cuStreamGetPriority(stream.0, priority)) })
            .map(i32::unsigned_abs)
    }

    pub(crate) fn destroy_stream(&self, stream: RawStream) -> Result<()> {
        // SAFETY: the handle is valid, and this was the only copy.
        unsafe { call!(self, cuStreamDestroy(stream.0)) }
    }

    pub(crate) fn is_idle(&self, stream: &RawStream) -> Result<bool> {
        let query = self.table().cuStreamQuery().map_err(missing_function)?;
        // SAFETY: the handle is valid.
        self.is_ready("cuStreamQuery", unsafe { query(stream.0) })
    }

    pub(crate) fn synchronize(&self, stream: &RawStream) -> Result<()> {
        // SAFETY: the handle is valid.
        unsafe { call!(self, cuStreamSynchronize(stream.0)) }
    }

    /// Waits for the event as it is now: recording it again later changes nothing.
    pub(crate) fn wait_for_event(&self, stream: &RawStream, event: &RawEvent) -> Result<()> {
        // SAFETY: both handles are valid.
        unsafe { call!(self, cuStreamWaitEvent(stream.0, event.0, 0)) }
    }

    /// Queues the operations, in order, with one call.
    ///
    /// # Safety
    ///
    /// Each word is aligned, is used only atomically, and lasts until its operation has happened.
    pub(crate) unsafe fn operate_on_values<const COUNT: usize>(
        &self,
        stream: &RawStream,
        operations: [ValueOperation; COUNT],
    ) -> Result<()> {
        let mut raw = operations.map(ValueOperation::raw);
        // SAFETY: `raw` holds `COUNT` operations, and the caller keeps each word alive and atomic.
        unsafe { call!(self, cuStreamBatchMemOp(stream.0, COUNT as u32, raw.as_mut_ptr(), 0)) }
            .map_err(|error| self.name_missing_memory_operations(error))
    }

    pub(crate) fn create_event(&self, is_timed: bool) -> Result<RawEvent> {
        let flags = match is_timed {
            true => CUevent_flags::CU_EVENT_DEFAULT,
            false => CUevent_flags::CU_EVENT_DISABLE_TIMING,
        };
        // SAFETY: `event` is writable.
        output(|event| unsafe { call!(self, cuEventCreate(event, flags.0)) }).map(RawEvent)
    }

    pub(crate) fn destroy_event(&self, event: RawEvent) -> Result<()> {
        // SAFETY: the handle is valid, and this was the only copy. The driver keeps a pending
        // event until it fires.
        unsafe { call!(self, cuEventDestroy(event.0)) }
    }

    pub(crate) fn record(&self, event: &RawEvent, stream: &RawStream) -> Result<()> {
        // SAFETY: both handles are valid.
        unsafe { call!(self, cuEventRecord(event.0, stream.0)) }
    }

    pub(crate) fn has_fired(&self, event: &RawEvent) -> Result<bool> {
        let query = self.table().cuEventQuery().map_err(missing_function)?;
        // SAFETY: the handle is valid.
        self.is_ready("cuEventQuery", unsafe { query(event.0) })
    }

    /// Blocks until the event has fired.
    pub(crate) fn synchronize_event(&self, event: &RawEvent) -> Result<()> {
        // SAFETY: the handle is valid.
        unsafe { call!(self, cuEventSynchronize(event.0)) }
    }

    /// The time between two timed events that have fired, or zero if `end` fired first.
    pub(crate) fn elapsed(&self, start: &RawEvent, end: &RawEvent) -> Result<Duration> {
        // SAFETY: both handles are valid, and `time` is writable.
        let milliseconds =
            output(|time| unsafe { call!(self, cuEventElapsedTime(time, start.0, end.0)) })?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }

    /// "Not ready" is the usual answer to a poll, so it builds no error.
    fn is_ready(&self, call: &'static str, result: CUresult) -> Result<bool> {
        if result == CUresult::CUDA_ERROR_NOT_READY {
            return Ok(false);
        }
        self.check(call, result).map(|()| true)
    }
}

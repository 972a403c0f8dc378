//! The null stream, and its implicit order with the streams that are not made non-blocking.

use gpu_sync_sys::driver::CUresult;

use super::call::{Session, current_context};
use crate::device::{Handle, Outcome, Stream};
use crate::signal::Signal;

pub(super) const IMPLICIT: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;

impl Session {
    /// The context in which a stream's work runs. The null stream is the current context's.
    pub(super) fn context_of(&mut self, stream: Handle) -> Outcome<Handle> {
        let own = self.streams.get(stream)?.context;
        if stream != Handle::NULL {
            return Ok(own);
        }
        let current = current_context()?.ok_or(CUresult::CUDA_ERROR_INVALID_CONTEXT)?;
        let is_this_device = current.ordinal() == own.ordinal();
        is_this_device.then_some(current).ok_or(CUresult::CUDA_ERROR_INVALID_HANDLE)
    }

    /// The unfinished work of other streams that new work on `stream` must follow. Fails, and
    /// spoils the capture, if one of those is being captured.
    pub(super) fn implicit_predecessors(&mut self, stream: Handle) -> Outcome<Vec<Signal>> {
        let mut ends = Vec::new();
        if stream == Handle::NULL {
            if self.captures_a_blocking_stream() {
                let captures = self.blocking_streams().filter_map(|it| it.capture.as_mut());
                captures.for_each(|capture| capture.is_invalid = true);
                return Err(self.refuse(IMPLICIT, "a blocking stream is being captured"));
            }
            ends.extend(self.blocking_streams().map(|it| it.idle.clone()));
        } else if self.streams.get(stream)?.is_blocking {
            ends.push(self.streams.get(Handle::NULL)?.idle.clone());
        }
        ends.retain(|end| !end.has_fired());
        Ok(ends)
    }

    pub(super) fn captures_a_blocking_stream(&mut self) -> bool {
        self.blocking_streams().any(|stream| stream.capture.is_some())
    }

    fn blocking_streams(&mut self) -> impl Iterator<Item = &mut Stream> {
        self.streams.values_mut().filter(|stream| stream.is_blocking)
    }
}

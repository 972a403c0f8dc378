//! Streams.

use std::ffi::{c_int, c_uint};

use gpu_sync_sys::driver::{CUresult, CUstream, CUstream_flags};

use super::argument::Out;
use super::call::{Call, Session};
use crate::device::{Handle, Outcome, Stream};

const LEAST_PRIORITY: c_int = 0;
const GREATEST_PRIORITY: c_int = -5;
/// The driver makes room for streams in batches, and only on an idle device.
const STREAMS_PER_BATCH: usize = 32;

pub(super) fn clamp_priority(priority: c_int) -> c_int {
    priority.clamp(GREATEST_PRIORITY, LEAST_PRIORITY)
}

pub(super) fn priorities(call: Call, least: Out<c_int>, greatest: Out<c_int>) -> Outcome {
    call.in_current_context()?;
    least.set_if_wanted(LEAST_PRIORITY);
    greatest.set_if_wanted(GREATEST_PRIORITY);
    Ok(())
}

pub(super) fn create(call: Call, out: Out<CUstream>, flags: c_uint, priority: c_int) -> Outcome {
    let mut session = call.in_current_context()?;
    let context = session.context_of(Handle::NULL)?;
    create_in(session, context, out, flags, priority)
}

pub(super) fn create_in(
    mut session: Session,
    context: Handle,
    out: Out<CUstream>,
    flags: c_uint,
    priority: c_int,
) -> Outcome {
    if flags != CUstream_flags::CU_STREAM_NON_BLOCKING.0 {
        return Err(session.unsupported("streams that synchronise with the default stream"));
    }
    if session.created_streams() == session.most_streams.max(1).next_multiple_of(STREAMS_PER_BATCH)
    {
        session.drain()?;
    }
    out.set_with(|| {
        let stream = Stream::new(context, clamp_priority(priority));
        let stream = session.add(|state| &mut state.streams, stream);
        session.most_streams = session.most_streams.max(session.created_streams());
        Ok(stream.pointer())
    })
}

pub(super) fn destroy(call: Call, stream: Handle) -> Outcome {
    let mut session = call.in_context_of(stream)?;
    if stream == Handle::NULL {
        return Err(CUresult::CUDA_ERROR_INVALID_HANDLE);
    }
    let capture = session.streams.remove(stream)?.capture;
    capture.map_or(Ok(()), |capture| session.abandon(capture))
}

pub(super) fn priority(call: Call, stream: Handle, out: Out<c_int>) -> Outcome {
    out.set(call.in_context_of(stream)?.streams.get(stream)?.priority)
}

pub(super) fn query(call: Call, stream: Handle) -> Outcome {
    let mut session = call.in_context_of(stream)?.if_captures_allow()?;
    session.forbid_capture(stream)?;
    session.streams.get(stream)?.idle.fired_at().map(drop).ok_or(CUresult::CUDA_ERROR_NOT_READY)
}

pub(super) fn synchronize(call: Call, stream: Handle) -> Outcome {
    let mut session = call.in_context_of(stream)?.if_captures_allow()?;
    session.forbid_capture(stream)?;
    let idle = session.streams.get(stream)?.idle.clone();
    session.wait_for(&idle)
}

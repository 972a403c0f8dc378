//! Streams.

use std::ffi::{c_int, c_uint};
use std::time::Instant;

use gpu_sync_sys::driver::{CUcontext, CUresult, CUstream, CUstream_flags};

use crate::base::{Handle, Outcome, Signal};
use crate::device::objects::Stream;
use crate::driver::call::argument::{Out, require};
use crate::driver::call::{Call, Session};

const LEAST_PRIORITY: c_int = 0;
const GREATEST_PRIORITY: c_int = -5;
/// The driver makes room for streams in batches, and only on an idle device.
const STREAMS_PER_BATCH: usize = 32;

pub(crate) fn clamp_priority(priority: c_int) -> c_int {
    priority.clamp(GREATEST_PRIORITY, LEAST_PRIORITY)
}

pub(crate) fn priorities(call: Call, least: Out<c_int>, greatest: Out<c_int>) -> Outcome {
    call.in_current_context()?;
    least.set_if_wanted(LEAST_PRIORITY);
    greatest.set_if_wanted(GREATEST_PRIORITY);
    Ok(())
}

pub(crate) fn create(call: Call, out: Out<CUstream>, flags: c_uint, priority: c_int) -> Outcome {
    let mut session = call.in_current_context()?;
    let context = session.context_of(Handle::NULL)?;
    create_in(session, context, out, flags, priority)
}

pub(crate) fn create_in(
    mut session: Session,
    context: Handle,
    out: Out<CUstream>,
    flags: c_uint,
    priority: c_int,
) -> Outcome {
    let is_blocking = flags == CUstream_flags::CU_STREAM_DEFAULT.0;
    require(is_blocking || flags == CUstream_flags::CU_STREAM_NON_BLOCKING.0)?;
    if session.created_streams() == session.most_streams.max(1).next_multiple_of(STREAMS_PER_BATCH)
    {
        session.drain()?;
    }
    out.set_with(|| {
        let stream = Stream { is_blocking, ..Stream::new(context, clamp_priority(priority)) };
        let stream = session.add(|state| &mut state.streams, stream);
        session.most_streams = session.most_streams.max(session.created_streams());
        Ok(stream.pointer())
    })
}

pub(crate) fn destroy(call: Call, stream: Handle) -> Outcome {
    let mut session = call.in_context_of(stream)?;
    if stream == Handle::NULL {
        return Err(CUresult::CUDA_ERROR_INVALID_HANDLE);
    }
    let capture = session.streams.remove(stream)?.capture;
    capture.map_or(Ok(()), |capture| session.abandon(capture))
}

pub(crate) fn priority(call: Call, stream: Handle, out: Out<c_int>) -> Outcome {
    out.set(call.in_context_of(stream)?.streams.get(stream)?.priority)
}

pub(crate) fn context(call: Call, stream: Handle, out: Out<CUcontext>) -> Outcome {
    out.set(call.in_context_of(stream)?.context_of(stream)?.pointer())
}

pub(crate) fn query(call: Call, stream: Handle) -> Outcome {
    let mut session = call.in_context_of(stream)?.if_captures_allow()?;
    let is_idle = ends_of_work(&mut session, stream)?.iter().all(Signal::has_fired);
    is_idle.then_some(()).ok_or(CUresult::CUDA_ERROR_NOT_READY)
}

pub(crate) fn synchronize(call: Call, stream: Handle) -> Outcome {
    let mut session = call.in_context_of(stream)?.if_captures_allow()?;
    let start = Instant::now();
    ends_of_work(&mut session, stream)?.iter().try_for_each(|end| session.wait_for(end))?;
    session.pools.values_mut().for_each(|pool| pool.see_frees(stream, start));
    Ok(())
}

/// What must fire for the stream to count as idle. The null stream answers for the blocking ones.
fn ends_of_work(session: &mut Session, stream: Handle) -> Outcome<Vec<Signal>> {
    session.forbid_capture(stream)?;
    let mut ends = vec![session.streams.get(stream)?.idle.clone()];
    if stream == Handle::NULL {
        ends.extend(session.implicit_predecessors(stream)?);
    }
    Ok(ends)
}

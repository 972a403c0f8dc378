//! Creating, querying and synchronising streams.

use std::ffi::{c_int, c_uint};
use std::time::Instant;

use gpu_sync_sys::driver::{CUcontext, CUresult, CUstream, CUstream_flags};

use crate::base::{DriverResult, Handle, Latch};
use crate::device::objects::{Stream, StreamPool};
use crate::driver::call::argument::{Out, require};
use crate::driver::call::{Call, DeviceGuard};

const LEAST_PRIORITY: c_int = 0;
const GREATEST_PRIORITY: c_int = -5;
/// The real driver allocates streams in batches of this size, and each new batch waits for all of
/// the device's work to end.
const STREAMS_PER_BATCH: usize = 32;

pub(crate) fn clamp_priority(priority: c_int) -> c_int {
    priority.clamp(GREATEST_PRIORITY, LEAST_PRIORITY)
}

pub(crate) fn priorities(call: Call, least: Out<c_int>, greatest: Out<c_int>) -> DriverResult {
    call.in_current_context()?;
    least.set_if_wanted(LEAST_PRIORITY);
    greatest.set_if_wanted(GREATEST_PRIORITY);
    Ok(())
}

pub(crate) fn create(
    call: Call,
    out: Out<CUstream>,
    flags: c_uint,
    priority: c_int,
) -> DriverResult {
    let mut guard = call.in_current_context()?;
    let context = guard.context_of(Handle::NULL)?;
    create_in(guard, context, out, flags, priority)
}

pub(crate) fn create_in(
    mut guard: DeviceGuard,
    context: Handle,
    out: Out<CUstream>,
    flags: c_uint,
    priority: c_int,
) -> DriverResult {
    let is_blocking = flags == CUstream_flags::CU_STREAM_DEFAULT.0;
    require(is_blocking || flags == CUstream_flags::CU_STREAM_NON_BLOCKING.0)?;
    take_streams(&mut guard, context, 1)?;
    out.set_with(|| {
        let stream = Stream { is_blocking, ..Stream::new(context, clamp_priority(priority)) };
        let stream = guard.add(|state| &mut state.streams, stream);
        Ok(stream.pointer())
    })
}

/// Takes entries of a context's pool of streams, which grows if it must.
pub(crate) fn take_streams(guard: &mut DeviceGuard, context: Handle, count: usize) -> DriverResult {
    let StreamPool { used, peak } = *guard.stream_pool(context);
    if used + count > peak.max(1).next_multiple_of(STREAMS_PER_BATCH) {
        guard.drain()?;
    }
    let pool = guard.stream_pool(context);
    pool.used += count;
    pool.peak = pool.peak.max(pool.used);
    Ok(())
}

pub(crate) fn destroy(call: Call, stream: Handle) -> DriverResult {
    let mut guard = call.in_context_of(stream)?;
    if stream == Handle::NULL {
        return Err(CUresult::CUDA_ERROR_INVALID_HANDLE);
    }
    let Stream { context, capture, .. } = guard.streams.remove(stream)?;
    guard.stream_pool(context).used -= 1;
    capture.map_or(Ok(()), |capture| guard.abandon(capture))
}

pub(crate) fn priority(call: Call, stream: Handle, out: Out<c_int>) -> DriverResult {
    out.set(call.in_context_of(stream)?.streams.get(stream)?.priority)
}

pub(crate) fn context(call: Call, stream: Handle, out: Out<CUcontext>) -> DriverResult {
    out.set(call.in_context_of(stream)?.context_of(stream)?.pointer())
}

pub(crate) fn query(call: Call, stream: Handle) -> DriverResult {
    let mut guard = call.in_context_of(stream)?.if_captures_allow()?;
    let is_idle = completion_latches(&mut guard, stream)?.iter().all(|end| guard.query(end));
    is_idle.then_some(()).ok_or(CUresult::CUDA_ERROR_NOT_READY)
}

pub(crate) fn synchronize(call: Call, stream: Handle) -> DriverResult {
    let mut guard = call.in_context_of(stream)?.if_captures_allow()?;
    let start = Instant::now();
    completion_latches(&mut guard, stream)?.iter().try_for_each(|end| guard.wait_for(end))?;
    guard.pools.values_mut().for_each(|pool| pool.synchronize_frees(stream, start));
    Ok(())
}

/// The latches that must fire for the stream to be idle. The null stream is idle only when the
/// blocking streams are too.
fn completion_latches(guard: &mut DeviceGuard, stream: Handle) -> DriverResult<Vec<Latch>> {
    guard.forbid_capture(stream)?;
    let mut ends = vec![guard.streams.get(stream)?.work_done.clone()];
    if stream == Handle::NULL {
        ends.extend(guard.implicit_predecessors(stream)?);
    }
    Ok(ends)
}

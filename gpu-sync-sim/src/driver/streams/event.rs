//! Events. Their timestamps are the host's real time.

use std::ffi::c_uint;
use std::time::Instant;

use gpu_sync_sys::driver::{CUevent, CUevent_flags, CUresult};

use crate::base::{DriverResult, Handle};
use crate::device::objects::{Event, EventState};
use crate::device::work::Command;
use crate::driver::call::Call;
use crate::driver::call::argument::Out;

pub(crate) fn create(call: Call, out: Out<CUevent>, flags: c_uint) -> DriverResult {
    let mut guard = call.in_current_context()?;
    let untimed = CUevent_flags::CU_EVENT_DISABLE_TIMING.0;
    if flags & !(untimed | CUevent_flags::CU_EVENT_BLOCKING_SYNC.0) != 0 {
        return Err(guard.unsupported(format_args!("the event flags {flags:#x}")));
    }
    let event = Event { is_timed: flags & untimed == 0, record: EventState::Unrecorded };
    out.set_with(|| Ok(guard.add(|state| &mut state.events, event).pointer()))
}

pub(crate) fn destroy(call: Call, event: Handle) -> DriverResult {
    call.in_context_of(event)?.events.remove(event).map(drop)
}

pub(crate) fn record(call: Call, event: Handle, stream: Handle) -> DriverResult {
    let mut guard = call.in_context_of(stream)?;
    guard.events.get(event)?;
    let latch = guard.enqueue(stream, Command::Marker)?;
    guard.events.get(event)?.record = EventState::Recorded(latch, Some((stream, Instant::now())));
    Ok(())
}

pub(crate) fn query(call: Call, event: Handle) -> DriverResult {
    let mut guard = call.in_context_of(event)?.if_captures_allow()?;
    if let EventState::Recorded(latch, _) = guard.events.get(event)?.record.clone() {
        guard.query(&latch);
    }
    time_of(guard.events.get(event)?).map(drop)
}

pub(crate) fn synchronize(call: Call, event: Handle) -> DriverResult {
    let mut guard = call.in_context_of(event)?.if_captures_allow()?;
    flush_printf();
    let event = guard.events.get(event)?;
    let EventState::Recorded(latch, recorded) = event.record.clone() else {
        return time_of(event).map(drop);
    };
    guard.wait_for(&latch)?;
    if let Some((stream, time)) = recorded {
        guard.pools.values_mut().for_each(|pool| pool.synchronize_frees(stream, time));
    }
    Ok(())
}

pub(crate) fn elapsed(call: Call, out: Out<f32>, start: Handle, end: Handle) -> DriverResult {
    let mut guard = call.in_context_of(start)?;
    let mut time = |event| {
        let event = guard.events.get(event)?;
        let time = if event.is_timed { time_of(event)? } else { None };
        time.ok_or(CUresult::CUDA_ERROR_INVALID_HANDLE)
    };
    let start = time(start)?;
    let end = time(end)?;
    // Subtracting instants saturates at zero, so this gives a signed difference.
    out.set(((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1000.0)
}

pub(crate) fn wait_in_stream(
    call: Call,
    stream: Handle,
    event: Handle,
    flags: c_uint,
) -> DriverResult {
    let mut guard = call.in_context_of(stream)?;
    if flags != 0 {
        return Err(guard.unsupported("external event waits"));
    }
    guard.forbid_capture(stream)?;
    match guard.events.get(event)?.record.clone() {
        EventState::Unrecorded => Ok(()),
        EventState::Captured => Err(guard.unsupported("a capture across streams")),
        EventState::Recorded(latch, _) => guard.enqueue(stream, Command::Await(latch)).map(drop),
    }
}

/// When the event happened, or `None` if it was never recorded.
fn time_of(event: &Event) -> DriverResult<Option<Instant>> {
    match &event.record {
        EventState::Unrecorded => Ok(None),
        EventState::Recorded(latch, _) => {
            latch.fired_at().map(Some).ok_or(CUresult::CUDA_ERROR_NOT_READY)
        }
        EventState::Captured => Err(CUresult::CUDA_ERROR_CAPTURED_EVENT),
    }
}

/// Kernels print into the C library's buffer. Flush it when the host synchronises, as the real
/// driver flushes device `printf`.
fn flush_printf() {
    // SAFETY: `fflush` accepts null to mean every open file, and locks each one itself.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

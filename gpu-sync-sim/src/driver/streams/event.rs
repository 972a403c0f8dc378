//! Events. They measure real time.

use std::ffi::c_uint;
use std::time::Instant;

use gpu_sync_sys::driver::{CUevent, CUevent_flags, CUresult};

use crate::base::{Handle, Outcome};
use crate::device::objects::{Event, Record};
use crate::device::work::Action;
use crate::driver::call::Call;
use crate::driver::call::argument::Out;

pub(crate) fn create(call: Call, out: Out<CUevent>, flags: c_uint) -> Outcome {
    let mut session = call.in_current_context()?;
    let untimed = CUevent_flags::CU_EVENT_DISABLE_TIMING.0;
    if flags & !(untimed | CUevent_flags::CU_EVENT_BLOCKING_SYNC.0) != 0 {
        return Err(session.unsupported(format_args!("the event flags {flags:#x}")));
    }
    let event = Event { is_timed: flags & untimed == 0, record: Record::Never };
    out.set_with(|| Ok(session.add(|state| &mut state.events, event).pointer()))
}

pub(crate) fn destroy(call: Call, event: Handle) -> Outcome {
    call.in_context_of(event)?.events.remove(event).map(drop)
}

pub(crate) fn record(call: Call, event: Handle, stream: Handle) -> Outcome {
    let mut session = call.in_context_of(stream)?;
    session.events.get(event)?;
    let point = session.enqueue(stream, Action::Mark)?;
    session.events.get(event)?.record = Record::Point(point, Some((stream, Instant::now())));
    Ok(())
}

pub(crate) fn query(call: Call, event: Handle) -> Outcome {
    time_of(call.in_context_of(event)?.if_captures_allow()?.events.get(event)?).map(drop)
}

pub(crate) fn synchronize(call: Call, event: Handle) -> Outcome {
    let mut session = call.in_context_of(event)?.if_captures_allow()?;
    flush_printf();
    let event = session.events.get(event)?;
    let Record::Point(point, recorded) = event.record.clone() else {
        return time_of(event).map(drop);
    };
    session.wait_for(&point)?;
    if let Some((stream, time)) = recorded {
        session.pools.values_mut().for_each(|pool| pool.see_frees(stream, time));
    }
    Ok(())
}

pub(crate) fn elapsed(call: Call, out: Out<f32>, start: Handle, end: Handle) -> Outcome {
    let mut session = call.in_context_of(start)?;
    let mut time = |event| {
        let event = session.events.get(event)?;
        let time = if event.is_timed { time_of(event)? } else { None };
        time.ok_or(CUresult::CUDA_ERROR_INVALID_HANDLE)
    };
    let (start, end) = (time(start)?, time(end)?);
    // One of the two differences saturates at zero.
    out.set(((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1000.0)
}

pub(crate) fn hold_stream(call: Call, stream: Handle, event: Handle, flags: c_uint) -> Outcome {
    let mut session = call.in_context_of(stream)?;
    if flags != 0 {
        return Err(session.unsupported("external event waits"));
    }
    session.forbid_capture(stream)?;
    match session.events.get(event)?.record.clone() {
        Record::Never => Ok(()),
        Record::Captured => Err(session.unsupported("a capture across streams")),
        Record::Point(point, _) => session.enqueue(stream, Action::Await(point)).map(drop),
    }
}

/// When the event happened, or `None` if it was never recorded.
fn time_of(event: &Event) -> Outcome<Option<Instant>> {
    match &event.record {
        Record::Never => Ok(None),
        Record::Point(point, _) => point.fired_at().map(Some).ok_or(CUresult::CUDA_ERROR_NOT_READY),
        Record::Captured => Err(CUresult::CUDA_ERROR_CAPTURED_EVENT),
    }
}

/// Kernels print into the C library's buffer, and a GPU's driver empties that when it synchronises.
fn flush_printf() {
    // SAFETY: a null pointer means every stream, and the C library locks each.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

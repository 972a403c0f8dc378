//! Primary contexts, their limits, and which context is current.

use std::ffi::c_int;

use gpu_sync_sys::driver::{CUcontext, CUlimit, CUresult};

use crate::base::{DriverResult, Handle};
use crate::driver::call::Call;
use crate::driver::call::argument::Out;
use crate::driver::call::thread_state::{current_context, with_contexts};

const INVALID_CONTEXT: CUresult = CUresult::CUDA_ERROR_INVALID_CONTEXT;
const UNSUPPORTED_LIMIT: CUresult = CUresult::CUDA_ERROR_UNSUPPORTED_LIMIT;
/// The real driver silently lowers a greater limit on pending launches to this.
const MAX_PENDING_LAUNCHES: usize = 599_186;

pub(crate) fn retain(call: Call, out: Out<CUcontext>, device: c_int) -> DriverResult {
    let mut guard = call.on_ordinal(device)?;
    out.set(guard.device.primary_context().pointer())?;
    guard.context_retains += 1;
    Ok(())
}

/// The last release does not reset the context, so objects that are still live show as leaked.
pub(crate) fn release(call: Call, device: c_int) -> DriverResult {
    let mut guard = call.on_ordinal(device)?;
    guard.context_retains = guard.context_retains.checked_sub(1).ok_or(INVALID_CONTEXT)?;
    Ok(())
}

pub(crate) fn current(_: Call, out: Out<CUcontext>) -> DriverResult {
    out.set(current_context()?.unwrap_or(Handle::NULL).pointer())
}

pub(crate) fn device(call: Call, out: Out<c_int>) -> DriverResult {
    let ordinal = call.in_current_context()?.device.primary_context().ordinal();
    out.set(ordinal.ok_or(INVALID_CONTEXT)? as c_int)
}

pub(crate) fn push(call: Call, context: Handle) -> DriverResult {
    call.on_device_of(context)?.contexts.get(context).map_err(|_| INVALID_CONTEXT)?;
    with_contexts(|contexts| contexts.push(context))
}

/// Pops even when a failure is injected, which would otherwise affect the thread's later calls.
pub(crate) fn pop(call: Call, out: Out<CUcontext>) -> DriverResult {
    let context = with_contexts(Vec::pop)?.ok_or(INVALID_CONTEXT)?;
    out.set_if_wanted(context.pointer());
    call.on_device_of(context).map(drop)
}

pub(crate) fn limit(call: Call, out: Out<usize>, limit: CUlimit) -> DriverResult {
    out.set(*call.in_current_context()?.limits.get(&limit).ok_or(UNSUPPORTED_LIMIT)?)
}

pub(crate) fn set_limit(call: Call, limit: CUlimit, value: usize) -> DriverResult {
    let mut guard = call.in_current_context()?.if_captures_allow()?;
    guard.drain()?;
    let value = match limit {
        CUlimit::CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT => value.min(MAX_PENDING_LAUNCHES),
        _ => value,
    };
    *guard.limits.get_mut(&limit).ok_or(UNSUPPORTED_LIMIT)? = value;
    Ok(())
}

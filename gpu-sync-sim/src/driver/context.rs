//! Primary contexts, and their limits.

use std::ffi::c_int;

use gpu_sync_sys::driver::{CUcontext, CUlimit, CUresult};

use super::argument::Out;
use super::call::{Call, with_contexts};
use crate::device::{Device, Handle, Outcome};

const INVALID_CONTEXT: CUresult = CUresult::CUDA_ERROR_INVALID_CONTEXT;
const UNSUPPORTED_LIMIT: CUresult = CUresult::CUDA_ERROR_UNSUPPORTED_LIMIT;

fn context_of(device: &Device) -> Handle {
    Handle::context(device.ordinal)
}

pub(super) fn retain(call: Call, out: Out<CUcontext>, device: c_int) -> Outcome {
    let mut session = call.on_ordinal(device)?;
    out.set(context_of(session.device).pointer())?;
    session.context_retains += 1;
    Ok(())
}

/// The last release does not reset the context: what is still live then shows as leaked.
pub(super) fn release(call: Call, device: c_int) -> Outcome {
    let mut session = call.on_ordinal(device)?;
    session.context_retains = session.context_retains.checked_sub(1).ok_or(INVALID_CONTEXT)?;
    Ok(())
}

pub(super) fn current(_: Call, out: Out<CUcontext>) -> Outcome {
    let current = with_contexts(|contexts| contexts.last().copied())?;
    out.set(current.map_or(Handle::NULL, context_of).pointer())
}

pub(super) fn push(call: Call, context: Handle) -> Outcome {
    let device = context.ordinal().and_then(Device::get).filter(|it| context_of(it) == context);
    let device = call.on_device(device.ok_or(INVALID_CONTEXT)?)?.device;
    with_contexts(|contexts| contexts.push(device))
}

/// A planned failure still pops, or it would affect whatever the thread does next.
pub(super) fn pop(call: Call, out: Out<CUcontext>) -> Outcome {
    let device = with_contexts(Vec::pop)?.ok_or(INVALID_CONTEXT)?;
    out.set_if_wanted(context_of(device).pointer());
    call.on_device(device).map(drop)
}

pub(super) fn limit(call: Call, out: Out<usize>, limit: CUlimit) -> Outcome {
    out.set(*call.in_current_context()?.limits.get(&limit).ok_or(UNSUPPORTED_LIMIT)?)
}

pub(super) fn set_limit(call: Call, limit: CUlimit, value: usize) -> Outcome {
    let mut session = call.in_current_context()?;
    session.drain()?;
    *session.limits.get_mut(&limit).ok_or(UNSUPPORTED_LIMIT)? = value;
    Ok(())
}

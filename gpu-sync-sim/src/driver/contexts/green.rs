//! Green contexts. Each has its own SMs and streams, and shares all else with the primary context.

use std::ffi::{c_int, c_uint};
use std::sync::Arc;

use gpu_sync_sys::driver::{
    CUcontext, CUdevResource, CUdevResourceType, CUgreenCtx, CUgreenCtxCreate_flags, CUresult,
    CUstream, CUstream_flags,
};

use super::resource;
use crate::base::{DriverResult, Handle};
use crate::driver::call::argument::{Out, require};
use crate::driver::call::{Call, DeviceGuard};
use crate::driver::streams::stream;

pub(crate) fn create(
    call: Call,
    out: Out<CUgreenCtx>,
    descriptor: Handle,
    device: c_int,
    flags: c_uint,
) -> DriverResult {
    let mut guard = call.on_ordinal(device)?.if_alive()?;
    require(flags == CUgreenCtxCreate_flags::CU_GREEN_CTX_DEFAULT_STREAM.0)?;
    let partition = Arc::new(guard.descriptors.get(descriptor)?.clone());
    guard.drain()?;
    out.set_with(|| Ok(guard.add(|state| &mut state.contexts, partition).pointer()))
}

pub(crate) fn destroy(call: Call, green: Handle) -> DriverResult {
    let mut guard = lock_green(call, green)?;
    guard.drain()?;
    guard.contexts.remove(green).map(drop)
}

/// A green context and its `CUcontext` have the same handle.
pub(crate) fn as_context(call: Call, out: Out<CUcontext>, green: Handle) -> DriverResult {
    lock_green(call, green)?;
    out.set(green.pointer())
}

pub(crate) fn resource(
    call: Call,
    green: Handle,
    out: Out<CUdevResource>,
    kind: CUdevResourceType,
) -> DriverResult {
    resource::of_context(lock_green(call, green)?, green, out, kind)
}

pub(crate) fn create_stream(
    call: Call,
    out: Out<CUstream>,
    green: Handle,
    flags: c_uint,
    priority: c_int,
) -> DriverResult {
    let guard = lock_green(call, green)?;
    require(flags == CUstream_flags::CU_STREAM_NON_BLOCKING.0)?;
    stream::create_in(guard, green, out, flags, priority)
}

/// Gives null for a stream of the primary context.
pub(crate) fn of_stream(call: Call, stream: Handle, out: Out<CUgreenCtx>) -> DriverResult {
    let mut guard = call.in_context_of(stream)?;
    let context = guard.context_of(stream)?;
    let is_green = context != guard.device.primary_context();
    out.set(if is_green { context } else { Handle::NULL }.pointer())
}

fn lock_green(call: Call, green: Handle) -> DriverResult<DeviceGuard> {
    let mut guard = call.on_device_of(green)?.if_alive()?;
    if green == guard.device.primary_context() {
        return Err(CUresult::CUDA_ERROR_INVALID_CONTEXT);
    }
    guard.partition(green)?;
    Ok(guard)
}

//! Synchronous allocation of device and pinned memory.

use std::ffi::{c_uint, c_void};
use std::ptr;

use crate::address_space::MemoryKind;
use crate::base::DriverResult;
use crate::driver::call::Call;
use crate::driver::call::argument::{INVALID_VALUE, Out, require};

pub(crate) fn allocate_unpooled(call: Call, out: Out<u64>, length: usize) -> DriverResult {
    let mut guard = call.in_current_context()?.if_captures_allow()?;
    let limit = guard.device.profile.memory_bytes;
    require(length > 0)?;
    out.set_with(|| Ok(guard.memory.allocate(length, MemoryKind::Unpooled, limit)? as u64))
}

pub(crate) fn free_unpooled(call: Call, start: u64) -> DriverResult {
    drain_and_free(call, start as usize, MemoryKind::Unpooled)
}

pub(crate) fn allocate_pinned(
    call: Call,
    out: Out<*mut c_void>,
    length: usize,
    _flags: c_uint,
) -> DriverResult {
    let mut guard = call.in_current_context()?.if_captures_allow()?;
    let limit = guard.device.profile.memory_bytes;
    out.set_with(|| match length {
        0 => Ok(ptr::null_mut()),
        _ => guard
            .memory
            .allocate(length, MemoryKind::Pinned, limit)
            .map(ptr::with_exposed_provenance_mut),
    })
}

pub(crate) fn free_pinned(call: Call, start: *mut c_void) -> DriverResult {
    drain_and_free(call, start.addr(), MemoryKind::Pinned)
}

fn drain_and_free(call: Call, start: usize, kind: MemoryKind) -> DriverResult {
    let mut guard = call.in_current_context()?.if_captures_allow()?;
    if start == 0 {
        return Ok(());
    }
    guard.drain()?;
    if guard.memory.allocation(start).is_none_or(|(found, _)| found != kind) {
        let why = "no live allocation of that kind starts at that address";
        return Err(guard.refuse(INVALID_VALUE, why));
    }
    guard.memory.begin_free(start);
    guard.memory.finish_free(start);
    Ok(())
}

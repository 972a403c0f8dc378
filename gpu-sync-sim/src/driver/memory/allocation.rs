//! Synchronous allocation of device and pinned memory.

use std::ffi::{c_uint, c_void};
use std::ptr;

use gpu_sync_sys::driver::{CUmemorytype, CUpointer_attribute};

use crate::address_space::{MemoryKind, Region};
use crate::base::DriverResult;
use crate::driver::call::Call;
use crate::driver::call::argument::{FromRaw, INVALID_VALUE, Out, require};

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

/// # Safety
///
/// `out` is null or points to the attribute's type.
pub(crate) unsafe fn attribute(
    call: Call,
    out: *mut c_void,
    attribute: CUpointer_attribute,
    address: u64,
) -> DriverResult {
    let mut guard = call.in_current_context()?;
    let region = Region::live(address as usize, 1).map_err(|_| INVALID_VALUE)?;
    let value = match attribute {
        CUpointer_attribute::CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL => region.device,
        CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE => match region.kind {
            MemoryKind::Pinned | MemoryKind::Mapped => CUmemorytype::CU_MEMORYTYPE_HOST.0,
            _ => CUmemorytype::CU_MEMORYTYPE_DEVICE.0,
        },
        _ => return Err(guard.unsupported(format_args!("pointer attribute {}", attribute.0))),
    };
    // SAFETY: `out` is null or points to the attribute's type, which has 32 bits for both.
    unsafe { Out::from_raw(out.cast::<u32>()) }.set(value)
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

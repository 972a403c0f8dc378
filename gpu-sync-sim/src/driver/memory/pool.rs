//! Memory pools, and stream-ordered allocation from them.

use std::ffi::c_void;

use gpu_sync_sys::driver::{
    CUmemAllocationType, CUmemLocationType, CUmemPool_attribute, CUmemPoolProps_v1, CUmemoryPool,
    CUresult,
};

use crate::address_space::MemoryKind;
use crate::base::{DriverResult, Handle};
use crate::device::memory::Pool;
use crate::device::work::Command;
use crate::driver::call::Call;
use crate::driver::call::argument::{FromRaw, INVALID_VALUE, Out, require};

pub(crate) fn create(
    call: Call,
    out: Out<CUmemoryPool>,
    properties: Option<&CUmemPoolProps_v1>,
) -> DriverResult {
    let properties = properties.ok_or(INVALID_VALUE)?;
    let mut guard = call.on_ordinal(properties.location.id)?;
    if !guard.device.profile.has_memory_pools {
        return Err(CUresult::CUDA_ERROR_NOT_SUPPORTED);
    }
    require(properties.allocType == CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED)?;
    if properties.location.type_ != CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE
        || properties.handleTypes.0 != 0
        || properties.maxSize != 0
    {
        return Err(guard.unsupported("host, exportable or bounded pools"));
    }
    out.set_with(|| Ok(guard.add(|state| &mut state.pools, Pool::default()).pointer()))
}

pub(crate) fn destroy(call: Call, pool: Handle) -> DriverResult {
    call.in_context_of(pool)?.pools.remove(pool).map(drop)
}

/// # Safety
///
/// `out` is null or points to the attribute's type.
pub(crate) unsafe fn attribute(
    call: Call,
    pool: Handle,
    attribute: CUmemPool_attribute,
    out: *mut c_void,
) -> DriverResult {
    let mut guard = call.in_context_of(pool)?;
    let pool = guard.pools.get(pool)?;
    let bytes = match attribute {
        CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => pool.release_threshold,
        CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT => pool.reserved,
        CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT => pool.used,
        _ => {
            return Err(guard.unsupported(format_args!("reading pool attribute {}", attribute.0)));
        }
    };
    // SAFETY: `out` is null or points to the attribute's type, which is `u64` for all three.
    unsafe { Out::from_raw(out.cast::<u64>()) }.set(bytes)
}

/// # Safety
///
/// `value` is null or points to the attribute's type.
pub(crate) unsafe fn set_attribute(
    call: Call,
    pool: Handle,
    attribute: CUmemPool_attribute,
    value: *mut c_void,
) -> DriverResult {
    let mut guard = call.in_context_of(pool)?;
    let pool = guard.pools.get(pool)?;
    require(!value.is_null())?;
    match attribute {
        CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => {
            // SAFETY: `value` is not null, so it points to this attribute's type, which is `u64`.
            pool.release_threshold = unsafe { value.cast::<u64>().read() };
        }
        // These only permit reuse, and the simulator's pools never reuse memory.
        CUmemPool_attribute::CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES
        | CUmemPool_attribute::CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC
        | CUmemPool_attribute::CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES => {}
        _ => {
            return Err(guard.unsupported(format_args!("setting pool attribute {}", attribute.0)));
        }
    }
    Ok(())
}

pub(crate) fn trim(call: Call, pool: Handle, keep: usize) -> DriverResult {
    call.in_context_of(pool)?.pools.get(pool).map(|pool| pool.trim(keep as u64))
}

pub(crate) fn allocate(
    call: Call,
    out: Out<u64>,
    length: usize,
    pool: Handle,
    stream: Handle,
) -> DriverResult {
    let mut guard = call.in_context_of(stream)?.if_captures_allow()?;
    guard.forbid_capture(stream)?;
    guard.pools.get(pool)?;
    if length == 0 {
        return out.set(0);
    }
    out.set_with(|| {
        let limit = guard.device.profile.memory_bytes;
        let address = guard.memory.allocate(length, MemoryKind::Pool(pool), limit)?;
        let pool = guard.pools.get(pool)?;
        pool.used += length as u64;
        pool.reserved = pool.reserved.max(pool.used);
        Ok(address as u64)
    })
}

pub(crate) fn free(call: Call, address: u64, stream: Handle) -> DriverResult {
    let mut guard = call.in_context_of(stream)?.if_captures_allow()?;
    let address = address as usize;
    if address == 0 {
        return Ok(());
    }
    let Some((MemoryKind::Pool(pool), length)) = guard.memory.allocation(address) else {
        return Err(guard.refuse(INVALID_VALUE, "no live pool allocation starts at that address"));
    };
    guard.enqueue(stream, Command::Free(address))?;
    guard.memory.begin_free(address);
    // An allocation may outlive its pool.
    if let Ok(pool) = guard.pools.get(pool) {
        pool.free(length as u64, stream);
    }
    Ok(())
}

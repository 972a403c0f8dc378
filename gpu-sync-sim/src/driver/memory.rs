//! Allocations, pools, copies and fills.

use std::ffi::{c_uint, c_void};
use std::ptr;
use std::sync::Arc;

use gpu_sync_sys::driver::{
    CUmemAllocationType, CUmemLocationType, CUmemPool_attribute, CUmemPoolProps_v1, CUmemoryPool,
    CUresult,
};

use super::argument::{FromRaw, INVALID_VALUE, Out, require};
use super::call::{Call, Session};
use super::capture;
use crate::bytes::RawBytes;
use crate::device::{Action, Handle, Operation, Outcome, Owner, Pool, Source, Transfer};

pub(super) fn allocate_unpooled(call: Call, out: Out<u64>, length: usize) -> Outcome {
    let mut session = call.in_current_context()?.if_captures_allow()?;
    let limit = session.device.profile.memory_bytes;
    require(length > 0)?;
    out.set_with(|| Ok(session.memory.allocate(length, Owner::Unpooled, limit)? as u64))
}

pub(super) fn free_unpooled(call: Call, start: u64) -> Outcome {
    drain_and_free(call, start as usize, Owner::Unpooled)
}

pub(super) fn allocate_pinned(
    call: Call,
    out: Out<*mut c_void>,
    length: usize,
    _flags: c_uint,
) -> Outcome {
    let mut session = call.in_current_context()?.if_captures_allow()?;
    let limit = session.device.profile.memory_bytes;
    out.set_with(|| match length {
        0 => Ok(ptr::null_mut()),
        _ => session
            .memory
            .allocate(length, Owner::Pinned, limit)
            .map(ptr::with_exposed_provenance_mut),
    })
}

pub(super) fn free_pinned(call: Call, start: *mut c_void) -> Outcome {
    drain_and_free(call, start.addr(), Owner::Pinned)
}

fn drain_and_free(call: Call, start: usize, owner: Owner) -> Outcome {
    let mut session = call.in_current_context()?.if_captures_allow()?;
    if start == 0 {
        return Ok(());
    }
    session.drain()?;
    if session.memory.allocation(start).is_none_or(|(found, _)| found != owner) {
        let why = "no live allocation of that kind starts at that address";
        return Err(session.refuse(INVALID_VALUE, why));
    }
    session.memory.begin_free(start);
    session.memory.finish_free(start);
    Ok(())
}

pub(super) fn create_pool(
    call: Call,
    out: Out<CUmemoryPool>,
    properties: Option<&CUmemPoolProps_v1>,
) -> Outcome {
    let properties = properties.ok_or(INVALID_VALUE)?;
    let mut session = call.on_ordinal(properties.location.id)?;
    if !session.device.profile.has_memory_pools {
        return Err(CUresult::CUDA_ERROR_NOT_SUPPORTED);
    }
    require(properties.allocType == CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED)?;
    if properties.location.type_ != CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE
        || properties.handleTypes.0 != 0
        || properties.maxSize != 0
    {
        return Err(session.unsupported("host, exportable or bounded pools"));
    }
    out.set_with(|| Ok(session.add(|state| &mut state.pools, Pool::default()).pointer()))
}

pub(super) fn destroy_pool(call: Call, pool: Handle) -> Outcome {
    call.in_context_of(pool)?.pools.remove(pool).map(drop)
}

/// # Safety
///
/// `out` is null or points to the attribute's type.
pub(super) unsafe fn pool_attribute(
    call: Call,
    pool: Handle,
    attribute: CUmemPool_attribute,
    out: *mut c_void,
) -> Outcome {
    let mut session = call.in_context_of(pool)?;
    let pool = session.pools.get(pool)?;
    let bytes = match attribute {
        CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => pool.release_threshold,
        CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT => pool.reserved,
        CUmemPool_attribute::CU_MEMPOOL_ATTR_USED_MEM_CURRENT => pool.used,
        _ => {
            return Err(session.unsupported(format_args!("reading pool attribute {}", attribute.0)));
        }
    };
    // SAFETY: each of those attributes is a `u64`.
    unsafe { Out::from_raw(out.cast::<u64>()) }.set(bytes)
}

/// # Safety
///
/// `value` is null or points to the attribute's type.
pub(super) unsafe fn set_pool_attribute(
    call: Call,
    pool: Handle,
    attribute: CUmemPool_attribute,
    value: *mut c_void,
) -> Outcome {
    let mut session = call.in_context_of(pool)?;
    let pool = session.pools.get(pool)?;
    require(!value.is_null())?;
    match attribute {
        CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD => {
            // SAFETY: this attribute is a `u64`.
            pool.release_threshold = unsafe { value.cast::<u64>().read() };
        }
        // These only permit reuse, and our pools never reuse.
        CUmemPool_attribute::CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES
        | CUmemPool_attribute::CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC
        | CUmemPool_attribute::CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES => {}
        _ => {
            return Err(session.unsupported(format_args!("setting pool attribute {}", attribute.0)));
        }
    }
    Ok(())
}

pub(super) fn trim_pool(call: Call, pool: Handle, keep: usize) -> Outcome {
    call.in_context_of(pool)?.pools.get(pool).map(|pool| pool.trim(keep as u64))
}

pub(super) fn allocate(
    call: Call,
    out: Out<u64>,
    length: usize,
    pool: Handle,
    stream: Handle,
) -> Outcome {
    let mut session = call.in_context_of(stream)?.if_captures_allow()?;
    session.forbid_capture(stream)?;
    session.pools.get(pool)?;
    if length == 0 {
        return out.set(0);
    }
    out.set_with(|| {
        let limit = session.device.profile.memory_bytes;
        let address = session.memory.allocate(length, Owner::Pool(pool), limit)?;
        let pool = session.pools.get(pool)?;
        pool.used += length as u64;
        pool.reserved = pool.reserved.max(pool.used);
        Ok(address as u64)
    })
}

pub(super) fn free(call: Call, address: u64, stream: Handle) -> Outcome {
    let (mut session, address) =
        (call.in_context_of(stream)?.if_captures_allow()?, address as usize);
    if address == 0 {
        return Ok(());
    }
    let Some((Owner::Pool(pool), length)) = session.memory.allocation(address) else {
        return Err(session.refuse(INVALID_VALUE, "no live pool allocation starts at that address"));
    };
    session.enqueue(stream, Action::Free(address))?;
    session.memory.begin_free(address);
    // An allocation may outlive its pool.
    if let Ok(pool) = session.pools.get(pool) {
        pool.free(length as u64, stream);
    }
    Ok(())
}

/// # Safety
///
/// An address that is not the simulator's is valid host memory for `length` bytes.
pub(super) unsafe fn copy(
    call: Call,
    target: u64,
    source: u64,
    length: usize,
    stream: Handle,
) -> Outcome {
    let mut session = call.in_current_context()?;
    let (target, source) = (target as usize, source as usize);
    if length == 0 {
        return Ok(());
    }
    let target_is_pageable = is_pageable(&mut session, target, length)?;
    let source = if is_pageable(&mut session, source, length)? {
        // SAFETY: the caller's condition.
        let staged = unsafe { RawBytes::copy_of(ptr::with_exposed_provenance(source), length) };
        Source::Staged(staged.ok_or(CUresult::CUDA_ERROR_OUT_OF_MEMORY)?)
    } else {
        Source::Allocation(source)
    };
    transfer(session, stream, Transfer { target, length, source, target_is_pageable })
}

pub(super) fn fill<T: Into<u32>>(
    call: Call,
    target: u64,
    value: T,
    count: usize,
    stream: Handle,
) -> Outcome {
    let (mut session, target) = (call.in_current_context()?, target as usize);
    let length = count.checked_mul(size_of::<T>()).ok_or(INVALID_VALUE)?;
    if length == 0 {
        return Ok(());
    }
    require(target.is_multiple_of(size_of::<T>()) && !is_pageable(&mut session, target, length)?)?;
    let source = Source::Pattern(value.into().to_le_bytes()[..size_of::<T>()].to_vec());
    transfer(session, stream, Transfer { target, length, source, target_is_pageable: false })
}

fn is_pageable(session: &mut Session, address: usize, length: usize) -> Outcome<bool> {
    Owner::of(address, length).map(|owner| owner.is_none()).map_err(|code| {
        session.refuse(code, format_args!("{length} bytes at {address:#x} are not all allocated"))
    })
}

fn transfer(mut session: Session, stream: Handle, transfer: Transfer) -> Outcome {
    let owner = Owner::of(transfer.target, transfer.length)?;
    if let Some(Owner::Module { is_read_only: true, .. }) = owner {
        return Err(session.unsupported("writing to a `const` variable"));
    }
    if session.is_capturing(stream)? {
        return capture::append(&mut session, stream, Operation::Transfer(Arc::new(transfer)));
    }
    let must_wait = transfer.target_is_pageable;
    let done = session.enqueue(stream, Action::Transfer(transfer))?;
    if must_wait { session.wait_for(&done) } else { Ok(()) }
}

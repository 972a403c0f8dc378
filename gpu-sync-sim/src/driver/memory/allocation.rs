//! Allocations, pools, copies and fills.

use std::ffi::{c_uint, c_void};
use std::ptr;

use crate::base::Outcome;
use crate::device::memory::Owner;
use crate::driver::call::Call;
use crate::driver::call::argument::{INVALID_VALUE, Out, require};

pub(crate) fn allocate_unpooled(call: Call, out: Out<u64>, length: usize) -> Outcome {
    let mut session = call.in_current_context()?.if_captures_allow()?;
    let limit = session.device.profile.memory_bytes;
    require(length > 0)?;
    out.set_with(|| Ok(session.memory.allocate(length, Owner::Unpooled, limit)? as u64))
}

pub(crate) fn free_unpooled(call: Call, start: u64) -> Outcome {
    drain_and_free(call, start as usize, Owner::Unpooled)
}

pub(crate) fn allocate_pinned(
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

pub(crate) fn free_pinned(call: Call, start: *mut c_void) -> Outcome {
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

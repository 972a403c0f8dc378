//! Copies and fills.

use std::ptr;
use std::sync::Arc;

use gpu_sync_sys::driver::CUresult;

use crate::address_space::MemoryKind;
use crate::base::{DriverResult, Handle, RawBytes};
use crate::device::memory::{Transfer, TransferSource};
use crate::device::objects::Operation;
use crate::device::work::Command;
use crate::driver::call::argument::{INVALID_VALUE, require};
use crate::driver::call::{Call, DeviceGuard};
use crate::driver::streams::capture;

/// # Safety
///
/// If `target` or `source` is not in a simulated allocation, it is valid host memory for `length`
/// bytes.
pub(crate) unsafe fn copy(
    call: Call,
    target: u64,
    source: u64,
    length: usize,
    stream: Handle,
) -> DriverResult {
    let mut guard = call.in_current_context()?;
    let target = target as usize;
    let source = source as usize;
    if length == 0 {
        return Ok(());
    }
    let target_is_pageable = is_pageable(&mut guard, target, length)?;
    let source = if is_pageable(&mut guard, source, length)? {
        // SAFETY: `source` is in no simulated allocation, so it is `length` bytes of the caller's
        // memory.
        let staged = unsafe { RawBytes::copy_of(ptr::with_exposed_provenance(source), length) };
        TransferSource::Staged(staged.ok_or(CUresult::CUDA_ERROR_OUT_OF_MEMORY)?)
    } else {
        TransferSource::Allocation(source)
    };
    transfer(guard, stream, Transfer { target, length, source, target_is_pageable })
}

pub(crate) fn fill<T: Into<u32>>(
    call: Call,
    target: u64,
    value: T,
    count: usize,
    stream: Handle,
) -> DriverResult {
    let mut guard = call.in_current_context()?;
    let target = target as usize;
    let length = count.checked_mul(size_of::<T>()).ok_or(INVALID_VALUE)?;
    if length == 0 {
        return Ok(());
    }
    require(target.is_multiple_of(size_of::<T>()) && !is_pageable(&mut guard, target, length)?)?;
    let source = TransferSource::Pattern(value.into().to_le_bytes()[..size_of::<T>()].to_vec());
    transfer(guard, stream, Transfer { target, length, source, target_is_pageable: false })
}

fn is_pageable(guard: &mut DeviceGuard, address: usize, length: usize) -> DriverResult<bool> {
    MemoryKind::at(address, length).map(|kind| kind.is_none()).map_err(|code| {
        guard.refuse(code, format_args!("{length} bytes at {address:#x} are not all allocated"))
    })
}

fn transfer(mut guard: DeviceGuard, stream: Handle, transfer: Transfer) -> DriverResult {
    if guard.is_capturing(stream)? {
        return capture::append(&mut guard, stream, Operation::Transfer(Arc::new(transfer)));
    }
    let must_wait = transfer.target_is_pageable;
    let done = guard.enqueue(stream, Command::Transfer(transfer))?;
    if must_wait { guard.wait_for(&done) } else { Ok(()) }
}

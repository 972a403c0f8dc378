//! Copies and fills.

use std::ptr;
use std::sync::Arc;

use gpu_sync_sys::driver::CUresult;

use crate::base::{Handle, Outcome, RawBytes};
use crate::device::memory::{Owner, Source, Transfer};
use crate::device::objects::Operation;
use crate::device::work::Action;
use crate::driver::call::argument::{INVALID_VALUE, require};
use crate::driver::call::{Call, Session};
use crate::driver::streams::capture;

/// # Safety
///
/// An address that is not the simulator's is valid host memory for `length` bytes.
pub(crate) unsafe fn copy(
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

pub(crate) fn fill<T: Into<u32>>(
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

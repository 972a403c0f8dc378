//! Streams that write words, or wait for them.

use std::ffi::c_uint;
use std::slice;

use gpu_sync_sys::driver::{
    CUresult, CUstreamBatchMemOpParams, CUstreamBatchMemOpType, CUstreamWaitValue_flags,
};

use super::capture;
use crate::base::{Handle, Outcome};
use crate::device::memory::{Batch, Owner, ValueOperation, WordValue};
use crate::device::objects::Operation;
use crate::device::work::Action;
use crate::driver::call::argument::{INVALID_VALUE, require};
use crate::driver::call::{Call, Session};

const MAX_BATCH: c_uint = 255;

pub(crate) fn write(
    call: Call,
    stream: Handle,
    address: u64,
    value: u64,
    flags: c_uint,
) -> Outcome {
    let mut session = call.in_context_of(stream)?;
    let write = checked_write(&mut session, address, value, flags)?;
    submit(session, stream, vec![write])
}

pub(crate) fn wait(call: Call, stream: Handle, address: u64, value: u64, flags: c_uint) -> Outcome {
    let mut session = call.in_context_of(stream)?;
    let wait = checked_wait(&mut session, address, value, flags)?;
    submit(session, stream, vec![wait])
}

/// # Safety
///
/// `array` is null, or holds `count` operations, each with the fields that its type names.
pub(crate) unsafe fn batch(
    call: Call,
    stream: Handle,
    count: c_uint,
    array: *mut CUstreamBatchMemOpParams,
    flags: c_uint,
) -> Outcome {
    let mut session = call.in_context_of(stream)?;
    require((1..=MAX_BATCH).contains(&count) && !array.is_null() && flags == 0)?;
    // SAFETY: the caller's condition.
    let array = unsafe { slice::from_raw_parts(array, count as usize) };
    // SAFETY: the caller's condition.
    let operations = array.iter().map(|raw| unsafe { read(&mut session, raw) });
    let operations = operations.collect::<Outcome<_>>()?;
    submit(session, stream, operations)
}

/// # Safety
///
/// `raw` has the fields that its type names.
unsafe fn read(session: &mut Session, raw: &CUstreamBatchMemOpParams) -> Outcome<ValueOperation> {
    // SAFETY: every member starts with the type, and each arm reads the member that this names.
    unsafe {
        match raw.operation {
            CUstreamBatchMemOpType::CU_STREAM_MEM_OP_WRITE_VALUE_64 => {
                let write = &raw.writeValue;
                checked_write(session, write.address, write.__bindgen_anon_1.value64, write.flags)
            }
            CUstreamBatchMemOpType::CU_STREAM_MEM_OP_WAIT_VALUE_64 => {
                let wait = &raw.waitValue;
                checked_wait(session, wait.address, wait.__bindgen_anon_1.value64, wait.flags)
            }
            other => Err(session.unsupported(format_args!("memory operation {}", other.0))),
        }
    }
}

fn checked_write(
    session: &mut Session,
    address: u64,
    value: u64,
    flags: c_uint,
) -> Outcome<ValueOperation> {
    if flags != 0 {
        return Err(session.unsupported(format_args!("the write flags {flags:#x}")));
    }
    operands(session, address as usize, value).map(ValueOperation::Write)
}

fn checked_wait(
    session: &mut Session,
    address: u64,
    value: u64,
    flags: c_uint,
) -> Outcome<ValueOperation> {
    if flags != CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_GEQ.0 {
        return Err(session.unsupported(format_args!("the wait flags {flags:#x}")));
    }
    operands(session, address as usize, value).map(ValueOperation::Wait)
}

fn operands(session: &mut Session, address: usize, value: u64) -> Outcome<WordValue> {
    let owner = Owner::of(address, size_of::<u64>());
    let is_allocated = matches!(
        owner,
        Ok(Some(Owner::Pinned | Owner::Unpooled | Owner::Module { is_read_only: false, .. }))
    );
    WordValue::new(address, value).filter(|_| is_allocated).ok_or_else(|| {
        let why = format_args!("{address:#x} is not an aligned word of pinned or unpooled memory");
        session.refuse(INVALID_VALUE, why)
    })
}

fn submit(mut session: Session, stream: Handle, operations: Vec<ValueOperation>) -> Outcome {
    if !session.device.profile.has_stream_memory_operations {
        return Err(CUresult::CUDA_ERROR_NOT_SUPPORTED);
    }
    let batch = Batch::new(operations);
    if session.is_capturing(stream)? {
        return capture::append(&mut session, stream, Operation::Values(batch));
    }
    session.enqueue(stream, Action::Values(batch)).map(drop)
}

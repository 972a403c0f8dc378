//! Streams that write a word, or wait for one.

use std::ffi::c_uint;

use gpu_sync_sys::driver::CUstreamWaitValue_flags;

use super::argument::INVALID_VALUE;
use super::call::{Call, Session};
use crate::device::{Action, Handle, Outcome, WordValue};

pub(super) fn write(
    call: Call,
    stream: Handle,
    address: u64,
    value: u64,
    flags: c_uint,
) -> Outcome {
    let mut session = call.in_context_of(stream)?;
    if flags != 0 {
        return Err(session.unsupported(format_args!("the write flags {flags:#x}")));
    }
    let write = operands(&mut session, address as usize, value)?;
    session.enqueue(stream, Action::WriteValue(write)).map(drop)
}

pub(super) fn wait(call: Call, stream: Handle, address: u64, value: u64, flags: c_uint) -> Outcome {
    let mut session = call.in_context_of(stream)?;
    if flags != CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_GEQ.0 {
        return Err(session.unsupported(format_args!("the wait flags {flags:#x}")));
    }
    let awaited = operands(&mut session, address as usize, value)?;
    session.enqueue(stream, Action::AwaitValue(awaited)).map(drop)
}

fn operands(session: &mut Session, address: usize, value: u64) -> Outcome<WordValue> {
    let is_allocated = matches!(session.memory.owner(address, size_of::<u64>()), Ok(Some(_)));
    WordValue::new(address, value).filter(|_| is_allocated).ok_or_else(|| {
        let why = format_args!("{address:#x} is not an aligned word of pinned or device memory");
        session.refuse(INVALID_VALUE, why)
    })
}

//! Stream memory operations: `cuStreamWriteValue64`, `cuStreamWaitValue64` and batches of them.

use std::ffi::c_uint;
use std::slice;

use gpu_sync_sys::driver::{
    CUresult, CUstreamBatchMemOpParams, CUstreamBatchMemOpType, CUstreamWaitValue_flags,
};

use super::capture;
use crate::address_space::MemoryKind;
use crate::base::{DriverResult, Handle};
use crate::device::memory::{MemOp, MemOpBatch, MemOpOperands};
use crate::device::objects::Operation;
use crate::device::work::Command;
use crate::driver::call::argument::{INVALID_VALUE, require};
use crate::driver::call::{Call, DeviceGuard};

const MAX_BATCH: c_uint = 255;

pub(crate) fn write(
    call: Call,
    stream: Handle,
    address: u64,
    value: u64,
    flags: c_uint,
) -> DriverResult {
    let mut guard = call.in_context_of(stream)?;
    let write = checked_write(&mut guard, address, value, flags)?;
    submit(guard, stream, vec![write])
}

pub(crate) fn wait(
    call: Call,
    stream: Handle,
    address: u64,
    value: u64,
    flags: c_uint,
) -> DriverResult {
    let mut guard = call.in_context_of(stream)?;
    let wait = checked_wait(&mut guard, address, value, flags)?;
    submit(guard, stream, vec![wait])
}

/// # Safety
///
/// `array` is null, or holds `count` operations. Each holds the union member that its `operation`
/// selects.
pub(crate) unsafe fn batch(
    call: Call,
    stream: Handle,
    count: c_uint,
    array: *mut CUstreamBatchMemOpParams,
    flags: c_uint,
) -> DriverResult {
    let mut guard = call.in_context_of(stream)?;
    require((1..=MAX_BATCH).contains(&count) && !array.is_null() && flags == 0)?;
    // SAFETY: `array` is not null, so it holds `count` operations.
    let array = unsafe { slice::from_raw_parts(array, count as usize) };
    // SAFETY: each operation of a batch holds the union member that its `operation` selects.
    let operations = array.iter().map(|raw| unsafe { read(&mut guard, raw) });
    let operations = operations.collect::<DriverResult<_>>()?;
    submit(guard, stream, operations)
}

/// # Safety
///
/// `raw` holds the union member that its `operation` selects.
unsafe fn read(guard: &mut DeviceGuard, raw: &CUstreamBatchMemOpParams) -> DriverResult<MemOp> {
    // SAFETY: every member of the union starts with `operation`, and each arm reads the member that
    // this selects.
    unsafe {
        match raw.operation {
            CUstreamBatchMemOpType::CU_STREAM_MEM_OP_WRITE_VALUE_64 => {
                let write = &raw.writeValue;
                checked_write(guard, write.address, write.__bindgen_anon_1.value64, write.flags)
            }
            CUstreamBatchMemOpType::CU_STREAM_MEM_OP_WAIT_VALUE_64 => {
                let wait = &raw.waitValue;
                checked_wait(guard, wait.address, wait.__bindgen_anon_1.value64, wait.flags)
            }
            other => Err(guard.unsupported(format_args!("memory operation {}", other.0))),
        }
    }
}

fn checked_write(
    guard: &mut DeviceGuard,
    address: u64,
    value: u64,
    flags: c_uint,
) -> DriverResult<MemOp> {
    if flags != 0 {
        return Err(guard.unsupported(format_args!("the write flags {flags:#x}")));
    }
    operands(guard, address as usize, value).map(MemOp::Write)
}

fn checked_wait(
    guard: &mut DeviceGuard,
    address: u64,
    value: u64,
    flags: c_uint,
) -> DriverResult<MemOp> {
    if flags != CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_GEQ.0 {
        return Err(guard.unsupported(format_args!("the wait flags {flags:#x}")));
    }
    operands(guard, address as usize, value).map(MemOp::Wait)
}

fn operands(guard: &mut DeviceGuard, address: usize, value: u64) -> DriverResult<MemOpOperands> {
    let kind = MemoryKind::at(address, size_of::<u64>());
    let is_allocated =
        matches!(kind, Ok(Some(MemoryKind::Pinned | MemoryKind::Unpooled | MemoryKind::Variable)));
    MemOpOperands::new(address, value).filter(|_| is_allocated).ok_or_else(|| {
        let why = format_args!("{address:#x} is not an aligned word of pinned or unpooled memory");
        guard.refuse(INVALID_VALUE, why)
    })
}

fn submit(mut guard: DeviceGuard, stream: Handle, operations: Vec<MemOp>) -> DriverResult {
    if !guard.device.profile.has_stream_memory_operations {
        return Err(CUresult::CUDA_ERROR_NOT_SUPPORTED);
    }
    let batch = MemOpBatch::new(operations);
    if guard.is_capturing(stream)? {
        return capture::append(&mut guard, stream, Operation::MemOps(batch));
    }
    guard.enqueue(stream, Command::MemOps(batch)).map(drop)
}

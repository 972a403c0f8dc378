//! Queries about the driver and its devices.

use std::ffi::{c_char, c_int, c_uint};

use gpu_sync_sys::driver::{CUDA_VERSION, CUdevice_attribute};

use crate::base::DriverResult;
use crate::device::Device;
use crate::driver::call::Call;
use crate::driver::call::argument::{INVALID_VALUE, Out, require, write_array};
use crate::hardware::profile::{self, Profile};

const L2_BYTES: u32 = 4 << 20;

pub(crate) fn init(_: Call, flags: c_uint) -> DriverResult {
    require(flags == 0)
}

pub(crate) fn driver_version(_: Call, out: Out<c_int>) -> DriverResult {
    out.set(CUDA_VERSION as c_int)
}

pub(crate) fn device_count(_: Call, out: Out<c_int>) -> DriverResult {
    out.set(Device::count() as c_int)
}

pub(crate) fn device(call: Call, out: Out<c_int>, ordinal: c_int) -> DriverResult {
    call.on_ordinal(ordinal)?;
    out.set(ordinal)
}

/// # Safety
///
/// `buffer` is writable for `length` bytes.
pub(crate) unsafe fn name(
    call: Call,
    buffer: *mut c_char,
    length: c_int,
    device: c_int,
) -> DriverResult {
    let name = call.on_ordinal(device)?.device.name();
    let capacity = usize::try_from(length.saturating_sub(1)).map_err(|_| INVALID_VALUE)?;
    let text = name.bytes().take(capacity).chain([0]);
    // SAFETY: `buffer` is writable for `length` bytes, which is `capacity + 1`.
    unsafe { write_array(buffer.cast(), capacity + 1, text) }.map(drop)
}

pub(crate) fn total_memory(call: Call, out: Out<usize>, device: c_int) -> DriverResult {
    out.set(call.on_ordinal(device)?.device.profile.memory_bytes)
}

pub(crate) fn attribute(
    call: Call,
    out: Out<c_int>,
    attribute: CUdevice_attribute,
    device: c_int,
) -> DriverResult {
    let mut guard = call.on_ordinal(device)?;
    let value = value_of(attribute, &guard.device.profile)
        .ok_or_else(|| guard.unsupported(format_args!("device attribute {}", attribute.0)))?;
    out.set(value as c_int)
}

fn value_of(attribute: CUdevice_attribute, profile: &Profile) -> Option<u32> {
    use CUdevice_attribute as A;

    let on_hopper =
        |value, otherwise| if profile.has_hopper_features() { value } else { otherwise };
    Some(match attribute {
        A::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => profile.compute_capability.0,
        A::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => profile.compute_capability.1,
        A::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => profile.sms(),
        A::CU_DEVICE_ATTRIBUTE_WARP_SIZE => profile::WARP_SIZE,
        A::CU_DEVICE_ATTRIBUTE_CLOCK_RATE => 1_000_000,

        A::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK => profile::MAX_THREADS_PER_BLOCK,
        A::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X => profile::MAX_BLOCK_SIZE[0],
        A::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y => profile::MAX_BLOCK_SIZE[1],
        A::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z => profile::MAX_BLOCK_SIZE[2],
        A::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X => profile::MAX_GRID_SIZE[0],
        A::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y => profile::MAX_GRID_SIZE[1],
        A::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z => profile::MAX_GRID_SIZE[2],

        A::CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR => profile.blocks_per_sm,
        A::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR => {
            profile.warps_per_sm * profile::WARP_SIZE
        }
        A::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK
        | A::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR => profile::REGISTERS_PER_SM,
        A::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK => profile::DEFAULT_SHARED_BYTES,
        A::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => {
            profile.max_shared_bytes_per_block()
        }
        A::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR => {
            profile.shared_bytes_per_sm()
        }
        A::CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK => profile.reserved_shared_bytes,

        A::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE => L2_BYTES,
        A::CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE => on_hopper(L2_BYTES / 2, 0),
        A::CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE => profile.max_access_window_bytes(),
        A::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH => on_hopper(1, 0),
        A::CU_DEVICE_ATTRIBUTE_MEM_SYNC_DOMAIN_COUNT => on_hopper(4, 1),
        A::CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED => profile.has_host_atomics.into(),
        A::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED => profile.has_memory_pools.into(),
        A::CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS => {
            profile.has_stream_memory_operations.into()
        }
        A::CU_DEVICE_ATTRIBUTE_MPS_ENABLED => profile.is_under_mps.into(),

        A::CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY
        | A::CU_DEVICE_ATTRIBUTE_COMPUTE_PREEMPTION_SUPPORTED
        | A::CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS
        | A::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH
        | A::CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED
        | A::CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING => 1,

        A::CU_DEVICE_ATTRIBUTE_COMPUTE_MODE
        | A::CU_DEVICE_ATTRIBUTE_INTEGRATED
        | A::CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT
        | A::CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY
        | A::CU_DEVICE_ATTRIBUTE_TCC_DRIVER => 0,

        _ => return None,
    })
}

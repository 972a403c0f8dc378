//! Granting one device access to another's memory.

use std::ffi::{c_int, c_uint};
use std::slice;

use gpu_sync_sys::driver::{
    CUmemAccess_flags, CUmemAccessDesc_v1, CUmemLocation_v1, CUmemLocationType, CUresult,
};

use crate::address_space::Grant;
use crate::base::{DriverResult, Handle};
use crate::device::Device;
use crate::driver::call::Call;
use crate::driver::call::argument::{INVALID_VALUE, Out, require};

const INVALID_DEVICE: CUresult = CUresult::CUDA_ERROR_INVALID_DEVICE;
const NONE: CUmemAccess_flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_NONE;
const READ_WRITE: CUmemAccess_flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;

fn are_peers(first: &Device, second: &Device) -> bool {
    first.ordinal != second.ordinal && first.profile.has_peer_path && second.profile.has_peer_path
}

fn device_at(location: &CUmemLocation_v1) -> DriverResult<&'static Device> {
    require(location.type_ == CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE)?;
    Device::get(location.id).ok_or(INVALID_DEVICE)
}

pub(crate) fn can_access(
    call: Call,
    out: Out<c_int>,
    accessor: c_int,
    owner: c_int,
) -> DriverResult {
    let guard = call.on_ordinal(accessor)?;
    out.set(are_peers(guard.device, Device::get(owner).ok_or(INVALID_DEVICE)?).into())
}

/// Gives the current context access to all of `context`'s unpooled device memory.
pub(crate) fn enable(call: Call, context: Handle, flags: c_uint) -> DriverResult {
    let guard = call.in_current_context()?;
    require(flags == 0)?;
    let owner = context.ordinal().and_then(Device::get);
    let owner = owner.ok_or(CUresult::CUDA_ERROR_INVALID_CONTEXT)?;
    if !are_peers(guard.device, owner) {
        return Err(CUresult::CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    }
    let grant = Grant { scope: owner.primary_context(), accessor: guard.device.ordinal };
    grant.insert().then_some(()).ok_or(CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
}

/// # Safety
///
/// `location` is null or readable.
pub(crate) unsafe fn pool_access(
    call: Call,
    out: Out<CUmemAccess_flags>,
    pool: Handle,
    location: *mut CUmemLocation_v1,
) -> DriverResult {
    let mut guard = call.in_context_of(pool)?;
    guard.pools.get(pool)?;
    // SAFETY: `location` is null or readable throughout this call.
    let accessor = device_at(unsafe { location.as_ref() }.ok_or(INVALID_VALUE)?)?.ordinal;
    let has_access = accessor == guard.device.ordinal || Grant { scope: pool, accessor }.exists();
    out.set(if has_access { READ_WRITE } else { NONE })
}

/// # Safety
///
/// `array` is null, or holds `count` descriptions.
pub(crate) unsafe fn set_pool_access(
    call: Call,
    pool: Handle,
    array: *const CUmemAccessDesc_v1,
    count: usize,
) -> DriverResult {
    let mut guard = call.in_context_of(pool)?;
    guard.pools.get(pool)?;
    require(!array.is_null())?;
    // SAFETY: `array` is not null, so it holds `count` descriptions.
    for description in unsafe { slice::from_raw_parts(array, count) } {
        let accessor = device_at(&description.location)?;
        let grant = Grant { scope: pool, accessor: accessor.ordinal };
        match description.flags {
            // A pool's own device always has access.
            flags if accessor.ordinal == guard.device.ordinal => require(flags == READ_WRITE)?,
            READ_WRITE if are_peers(accessor, guard.device) => _ = grant.insert(),
            READ_WRITE => return Err(guard.refuse(INVALID_DEVICE, "the devices are not peers")),
            NONE => grant.revoke(),
            _ => return Err(guard.unsupported("read-only access to a pool")),
        }
    }
    Ok(())
}

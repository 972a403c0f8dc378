//! SM resources: querying, splitting and combining the SMs from which green contexts are made.

use std::ffi::{c_int, c_uint};
use std::{array, slice};

use gpu_sync_sys::driver::{
    CUdevResource, CUdevResourceDesc, CUdevResourceType, CUdevSmResource,
    CUdevSmResourceSplit_flags, CUresult,
};

use crate::base::{DriverResult, Handle};
use crate::device::objects::SmResource;
use crate::driver::call::argument::{INVALID_VALUE, Out, require, write_array};
use crate::driver::call::{Call, DeviceGuard};
use crate::hardware::partition::Partition;

const BAD_CONFIGURATION: CUresult = CUresult::CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION;
const IGNORE_COSCHEDULING: c_uint =
    CUdevSmResourceSplit_flags::CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING.0;

pub(crate) fn of_device(
    call: Call,
    device: c_int,
    out: Out<CUdevResource>,
    kind: CUdevResourceType,
) -> DriverResult {
    let guard = call.on_ordinal(device)?;
    let primary = guard.device.primary_context();
    of_context(guard, primary, out, kind)
}

pub(crate) fn of_context(
    mut guard: DeviceGuard,
    context: Handle,
    out: Out<CUdevResource>,
    kind: CUdevResourceType,
) -> DriverResult {
    require_sms(kind)?;
    let partition = Partition::clone(&*guard.partition(context)?);
    out.set(to_raw(&mut guard, SmResource { partition, split: None }))
}

/// # Safety
///
/// `count` is null or valid. `array` is null, or writable for that many elements.
pub(crate) unsafe fn split(
    call: Call,
    array: *mut CUdevResource,
    count: *mut c_uint,
    input: Option<&CUdevResource>,
    remainder: Out<CUdevResource>,
    flags: c_uint,
    min_sms: c_uint,
) -> DriverResult {
    let input = handle_of(input.ok_or(INVALID_VALUE)?)?;
    let mut guard = call.in_context_of(input)?;
    // SAFETY: `count` is null, or readable and writable throughout this call.
    let count = unsafe { count.as_mut() }.ok_or(INVALID_VALUE)?;
    let SmResource { partition, split: None } = guard.resources.get(input)?.clone() else {
        return Err(guard.refuse(BAD_CONFIGURATION, "a split's result cannot be split again"));
    };
    require(min_sms <= partition.sm_count())?;
    let partition = match flags {
        0 => partition,
        IGNORE_COSCHEDULING => partition.without_coscheduling(),
        _ => return Err(guard.unsupported(format_args!("the split flags {flags:#x}"))),
    };
    if array.is_null() {
        *count = partition.split(min_sms, usize::MAX).0.len() as c_uint;
        return Ok(());
    }
    let (groups, rest) = partition.split(min_sms, *count as usize);
    let split = Some(guard.new_handle());
    let mut to_raw = |partition| to_raw(&mut guard, SmResource { partition, split });
    remainder.set_if_wanted(to_raw(rest));
    // SAFETY: `array` is writable for the number of elements that `count` held on entry.
    *count =
        unsafe { write_array(array, *count as usize, groups.into_iter().map(to_raw)) }? as c_uint;
    Ok(())
}

/// # Safety
///
/// `array` is null, or readable for `count` elements.
pub(crate) unsafe fn describe(
    call: Call,
    out: Out<CUdevResourceDesc>,
    array: *mut CUdevResource,
    count: c_uint,
) -> DriverResult {
    require(!array.is_null())?;
    // SAFETY: `array` is not null, so it is readable for `count` elements.
    let resources = unsafe { slice::from_raw_parts(array, count as usize) };
    let (first, others) = resources.split_first().ok_or(INVALID_VALUE)?;
    let first = handle_of(first)?;
    let mut guard = call.in_context_of(first)?;
    let SmResource { mut partition, split } = guard.resources.get(first)?.clone();
    for other in others {
        match guard.resources.get(handle_of(other)?) {
            Ok(other) if split.is_some() && other.split == split => {
                partition.merge(&other.partition)
            }
            _ => {
                return Err(guard.refuse(BAD_CONFIGURATION, "the resources are not of one split"));
            }
        }
    }
    out.set_with(|| Ok(guard.add(|state| &mut state.descriptors, partition).pointer()))
}

/// Registers a resource, and returns a `CUdevResource` with its handle in the private bytes. An
/// empty set of SMs gives an invalid resource.
fn to_raw(guard: &mut DeviceGuard, resource: SmResource) -> CUdevResource {
    let mut raw = CUdevResource::default();
    let sms = resource.partition.sm_count();
    let granularity = resource.partition.granularity();
    if sms > 0 {
        let handle = guard.add(|state| &mut state.resources, resource).to_bytes();
        raw.type_ = CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM;
        raw._internal_padding[..handle.len()].copy_from_slice(&handle);
        raw.__bindgen_anon_1.sm = CUdevSmResource {
            smCount: sms,
            minSmPartitionSize: granularity,
            smCoscheduledAlignment: granularity,
        };
    }
    raw
}

fn handle_of(raw: &CUdevResource) -> DriverResult<Handle> {
    require_sms(raw.type_)?;
    Ok(Handle::from_bytes(array::from_fn(|index| raw._internal_padding[index])))
}

fn require_sms(kind: CUdevResourceType) -> DriverResult {
    let is_sms = kind == CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM;
    is_sms.then_some(()).ok_or(CUresult::CUDA_ERROR_INVALID_RESOURCE_TYPE)
}

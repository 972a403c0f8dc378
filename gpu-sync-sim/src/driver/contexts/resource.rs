//! SM resources: naming, splitting and combining the SMs from which green contexts are made.

use std::ffi::{c_int, c_uint};
use std::{array, slice};

use gpu_sync_sys::driver::{
    CUdevResource, CUdevResourceDesc, CUdevResourceType, CUdevSmResource,
    CUdevSmResourceSplit_flags, CUresult,
};

use crate::base::{Handle, Outcome};
use crate::device::objects::Resource;
use crate::driver::call::argument::{INVALID_VALUE, Out, require, write_array};
use crate::driver::call::{Call, Session};
use crate::hardware::partition::Partition;

const BAD_CONFIGURATION: CUresult = CUresult::CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION;
const IGNORE_COSCHEDULING: c_uint =
    CUdevSmResourceSplit_flags::CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING.0;

pub(crate) fn of_device(
    call: Call,
    device: c_int,
    out: Out<CUdevResource>,
    kind: CUdevResourceType,
) -> Outcome {
    let session = call.on_ordinal(device)?;
    let primary = session.device.primary_context();
    of_context(session, primary, out, kind)
}

pub(crate) fn of_context(
    mut session: Session,
    context: Handle,
    out: Out<CUdevResource>,
    kind: CUdevResourceType,
) -> Outcome {
    require_sms(kind)?;
    let partition = Partition::clone(&*session.partition(context)?);
    out.set(publish(&mut session, Resource { partition, split: None }))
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
    least_sms: c_uint,
) -> Outcome {
    let input = handle_of(input.ok_or(INVALID_VALUE)?)?;
    let mut session = call.in_context_of(input)?;
    // SAFETY: the caller's condition.
    let count = unsafe { count.as_mut() }.ok_or(INVALID_VALUE)?;
    let Resource { partition, split: None } = session.resources.get(input)?.clone() else {
        return Err(session.refuse(BAD_CONFIGURATION, "a split's result cannot be split again"));
    };
    require(least_sms <= partition.sm_count())?;
    let partition = match flags {
        0 => partition,
        IGNORE_COSCHEDULING => partition.without_coscheduling(),
        _ => return Err(session.unsupported(format_args!("the split flags {flags:#x}"))),
    };
    if array.is_null() {
        *count = partition.split(least_sms, usize::MAX).0.len() as c_uint;
        return Ok(());
    }
    let (groups, rest) = partition.split(least_sms, *count as usize);
    let split = Some(session.new_handle());
    let mut publish = |partition| publish(&mut session, Resource { partition, split });
    remainder.set_if_wanted(publish(rest));
    // SAFETY: the caller's condition.
    *count =
        unsafe { write_array(array, *count as usize, groups.into_iter().map(publish)) }? as c_uint;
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
) -> Outcome {
    require(!array.is_null())?;
    // SAFETY: the caller's condition.
    let resources = unsafe { slice::from_raw_parts(array, count as usize) };
    let (first, others) = resources.split_first().ok_or(INVALID_VALUE)?;
    let first = handle_of(first)?;
    let mut session = call.in_context_of(first)?;
    let Resource { mut partition, split } = session.resources.get(first)?.clone();
    for other in others {
        match session.resources.get(handle_of(other)?) {
            Ok(other) if split.is_some() && other.split == split => {
                partition.merge(&other.partition)
            }
            _ => {
                return Err(session.refuse(BAD_CONFIGURATION, "the resources are not of one split"));
            }
        }
    }
    out.set_with(|| Ok(session.add(|state| &mut state.descriptors, partition).pointer()))
}

/// The caller's form of a resource, with our handle in its private bytes. No SMs make no resource.
fn publish(session: &mut Session, resource: Resource) -> CUdevResource {
    let mut public = CUdevResource::default();
    let (sms, granularity) = (resource.partition.sm_count(), resource.partition.granularity());
    if sms > 0 {
        let handle = session.add(|state| &mut state.resources, resource).to_bytes();
        public.type_ = CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM;
        public._internal_padding[..handle.len()].copy_from_slice(&handle);
        public.__bindgen_anon_1.sm = CUdevSmResource {
            smCount: sms,
            minSmPartitionSize: granularity,
            smCoscheduledAlignment: granularity,
        };
    }
    public
}

fn handle_of(public: &CUdevResource) -> Outcome<Handle> {
    require_sms(public.type_)?;
    Ok(Handle::from_bytes(array::from_fn(|index| public._internal_padding[index])))
}

fn require_sms(kind: CUdevResourceType) -> Outcome {
    let is_sms = kind == CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM;
    is_sms.then_some(()).ok_or(CUresult::CUDA_ERROR_INVALID_RESOURCE_TYPE)
}

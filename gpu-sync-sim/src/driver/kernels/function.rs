//! Kernels: their loading, attributes and occupancy.

use std::ffi::{c_char, c_int};

use gpu_sync_sys::driver::{CUfunction_attribute, CUlaunchConfig, CUmodule};

use super::config;
use super::config::LaunchConfig;
use crate::base::{DriverResult, Handle};
use crate::device::objects::Function;
use crate::driver::call::argument::{INVALID_VALUE, Out, require};
use crate::driver::call::{Call, DeviceGuard};

/// Returns the function, after loading it if this is its first use. As with the real driver's lazy
/// loading, that waits for all of the device's work to end.
pub(crate) fn loaded(guard: &mut DeviceGuard, handle: Handle) -> DriverResult<&mut Function> {
    if !guard.functions.get(handle)?.is_loaded {
        guard.drain()?;
    }
    let function = guard.functions.get(handle)?;
    function.is_loaded = true;
    Ok(function)
}

pub(crate) fn load(call: Call, function: Handle) -> DriverResult {
    loaded(&mut call.in_context_of(function)?, function).map(drop)
}

pub(crate) fn name(call: Call, out: Out<*const c_char>, function: Handle) -> DriverResult {
    out.set(call.in_context_of(function)?.functions.get(function)?.kernel.symbol.as_ptr())
}

pub(crate) fn module(call: Call, out: Out<CUmodule>, function: Handle) -> DriverResult {
    out.set(call.in_context_of(function)?.functions.get(function)?.module.pointer())
}

pub(crate) fn parameter(
    call: Call,
    function: Handle,
    index: usize,
    offset: Out<usize>,
    size: Out<usize>,
) -> DriverResult {
    let mut guard = call.in_context_of(function)?;
    let parameters = &guard.functions.get(function)?.kernel.program.parameters;
    let parameter = parameters.get(index).ok_or(INVALID_VALUE)?;
    size.set_if_wanted(parameter.len());
    offset.set(parameter.start as usize)
}

pub(crate) fn attribute(
    call: Call,
    out: Out<c_int>,
    attribute: CUfunction_attribute,
    function: Handle,
) -> DriverResult {
    use CUfunction_attribute as A;

    let mut guard = call.in_context_of(function)?;
    let (major, minor) = guard.device.profile.compute_capability;
    let function = loaded(&mut guard, function)?;
    let bounds = function.kernel.program.bounds;
    let cluster = bounds.cluster.unwrap_or_default();
    let value = match attribute {
        A::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK => function.max_threads(),
        A::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES => function.kernel.program.static_shared_bytes(),
        A::CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES => function.local_bytes,
        A::CU_FUNC_ATTRIBUTE_NUM_REGS => function.registers,
        A::CU_FUNC_ATTRIBUTE_PTX_VERSION => {
            function.kernel.program.architecture.min(major * 10 + minor)
        }
        A::CU_FUNC_ATTRIBUTE_BINARY_VERSION => major * 10 + minor,
        A::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => function.max_dynamic_shared_bytes,
        A::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => {
            function.carveout_percent.unwrap_or((-1_i32).cast_unsigned())
        }
        A::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED => {
            function.allows_large_clusters.into()
        }
        A::CU_FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET => bounds.needs_cluster.into(),
        A::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH => cluster[0],
        A::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT => cluster[1],
        A::CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH => cluster[2],
        _ => return Err(guard.unsupported(format_args!("reading attribute {}", attribute.0))),
    };
    out.set(value.cast_signed())
}

pub(crate) fn set_attribute(
    call: Call,
    function: Handle,
    attribute: CUfunction_attribute,
    value: c_int,
) -> DriverResult {
    let mut guard = call.in_context_of(function)?;
    let max_shared = guard.device.profile.max_shared_bytes_per_block();
    let function = loaded(&mut guard, function)?;
    match attribute {
        CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => {
            let bytes = u32::try_from(value).map_err(|_| INVALID_VALUE)?;
            require(bytes + function.kernel.program.static_shared_bytes() <= max_shared)?;
            function.max_dynamic_shared_bytes = bytes;
        }
        CUfunction_attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => {
            function.carveout_percent = config::carveout_percent(value)?;
        }
        CUfunction_attribute::CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED => {
            function.allows_large_clusters = value != 0;
        }
        _ => return Err(guard.unsupported(format_args!("setting attribute {}", attribute.0))),
    }
    Ok(())
}

pub(crate) fn blocks_per_sm(
    call: Call,
    out: Out<c_int>,
    function: Handle,
    threads: c_int,
    dynamic_shared_bytes: usize,
) -> DriverResult {
    let mut guard = call.in_context_of(function)?;
    let profile = &guard.device.profile;
    require(threads > 0)?;
    let shared_bytes = dynamic_shared_bytes.try_into().unwrap_or(u32::MAX);
    let block =
        loaded(&mut guard, function)?.footprint(profile, threads as u32, shared_bytes, None);
    out.set(block.map_or(0, |block| block.blocks_per_sm(profile)) as c_int)
}

/// # Safety
///
/// As for [`LaunchConfig::read`].
pub(crate) unsafe fn clusters(
    call: Call,
    out: Out<c_int>,
    function: Handle,
    config: Option<&CUlaunchConfig>,
) -> DriverResult {
    let mut guard = call.in_context_of(function)?;
    let profile = &guard.device.profile;
    // SAFETY: the attributes in `config` are as many, and of the types, that it declares.
    let mut config = unsafe { LaunchConfig::read(&mut guard, config) }?;
    let function = loaded(&mut guard, function)?;
    config.settle_cluster(function)?;
    let size = config.shape.cluster_blocks();
    // The real driver ignores the launch's carve-out in this query.
    let config = LaunchConfig { carveout_percent: None, ..config };
    let block = config.footprint(profile, function);
    out.set(block.map_or(0, |block| block.clusters(profile, &config.partition, size)) as c_int)
}

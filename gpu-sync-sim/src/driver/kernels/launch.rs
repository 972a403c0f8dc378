//! Launching a kernel.

use std::ffi::c_void;
use std::sync::Arc;

use gpu_sync_sys::driver::{
    CUlaunchAttribute, CUlaunchAttributeID, CUlaunchAttributeValue, CUlaunchConfig, CUlimit,
    CUresult,
};

use super::config::{LaunchConfig, LaunchEvent, LaunchPhase};
use super::function;
use crate::base::{DriverResult, Handle};
use crate::device::objects::{AttributeValue, EventState, Function, KernelNode, Launch, Operation};
use crate::device::work::{Command, Grid};
use crate::driver::call::argument::{INVALID_VALUE, require};
use crate::driver::call::{Call, DeviceGuard};
use crate::driver::streams::capture;
use crate::execution::{Parameters, Shape};
use crate::hardware::occupancy::{self, Footprint};
use crate::hardware::profile::{MAX_THREADS_PER_BLOCK, Profile};

/// # Safety
///
/// `config` is as [`LaunchConfig::read`] needs it, and `parameters` holds the addresses of values
/// of the kernel's parameters.
pub(crate) unsafe fn launch(
    call: Call,
    config: Option<&CUlaunchConfig>,
    handle: Handle,
    parameters: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> DriverResult {
    let mut guard = call.in_context_of(handle)?;
    // SAFETY: the attributes in `config` are as many, and of the types, that it declares.
    let mut config = unsafe { LaunchConfig::read(&mut guard, config) }?;
    let function = function::loaded(&mut guard, handle)?.clone();
    // SAFETY: `parameters` is null, or points to a value for each parameter of `handle`.
    let parameters = unsafe { copy_parameters(&mut guard, handle, parameters, extra) }?;
    let launch = check(&mut guard, &mut config, handle, parameters)?;
    if guard.is_capturing(config.stream)? {
        capture::append(
            &mut guard,
            config.stream,
            Operation::Kernel(kernel_node(&config, launch)),
        )?;
        for LaunchEvent { event, .. } in config.events {
            guard.events.get(event)?.record = EventState::Captured;
        }
        return Ok(());
    }
    prepare_context(&mut guard, &function)?;
    guard.wait_for_slot(config.stream, true)?;
    let stream = guard.streams.get(config.stream)?;
    stream.launches += 1;
    let grid = Grid::new(launch, stream.launches, stream.work_done.clone(), None);
    submit(&mut guard, &config, grid)
}

/// Checks a launch of the function `handle`.
fn check(
    guard: &mut DeviceGuard,
    config: &mut LaunchConfig,
    handle: Handle,
    parameters: Arc<Parameters>,
) -> DriverResult<Launch> {
    let function = function::loaded(guard, handle)?.clone();
    config.settle_cluster(&function)?;
    require(
        function.kernel.program.bounds.block.is_none_or(|required| required == config.shape.block),
    )?;
    Ok(Launch {
        function: handle,
        kernel: function.kernel.clone(),
        context: config.context,
        partition: Arc::clone(&config.partition),
        shape: config.shape,
        parameters,
        footprint: check_fits(&guard.device.profile, &function, config)?,
        is_cooperative: config.is_cooperative,
        is_dependent: config.is_dependent,
        priority: config.priority.unwrap_or(guard.streams.get(config.stream)?.priority),
    })
}

/// Checks a kernel node that is not captured, as if it were launched in the current context.
///
/// # Safety
///
/// Each attribute holds the union member that its id selects.
pub(crate) unsafe fn uncaptured_node(
    guard: &mut DeviceGuard,
    function: Handle,
    shape: Shape,
    attributes: &[CUlaunchAttribute],
    parameters: Arc<Parameters>,
) -> DriverResult<KernelNode> {
    let mut raw = CUlaunchConfig {
        sharedMemBytes: shape.dynamic_shared_bytes,
        attrs: attributes.as_ptr().cast_mut(),
        numAttrs: attributes.len() as u32,
        ..Default::default()
    };
    [raw.gridDimX, raw.gridDimY, raw.gridDimZ] = shape.grid;
    [raw.blockDimX, raw.blockDimY, raw.blockDimZ] = shape.block;
    // SAFETY: `raw` points to that many attributes, and the caller guarantees their members.
    let mut config = unsafe { LaunchConfig::read(guard, Some(&raw)) }?;
    let launch = check(guard, &mut config, function, parameters)?;
    Ok(kernel_node(&config, launch))
}

/// # Safety
///
/// `parameters` is null, or holds the address of a value for each of the function's parameters.
pub(crate) unsafe fn copy_parameters(
    guard: &mut DeviceGuard,
    function: Handle,
    parameters: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> DriverResult<Arc<Parameters>> {
    if !extra.is_null() {
        return Err(guard.unsupported("parameters in `extra`"));
    }
    let program = &guard.functions.get(function)?.kernel.program;
    require(!parameters.is_null() || program.parameters.is_empty())?;
    let fill = |index, target: &mut [u8]| {
        // SAFETY: `parameters` is not null, so it has an element for each of the kernel's
        // parameters.
        let value = unsafe { parameters.add(index).read_unaligned() };
        require(!value.is_null())?;
        // SAFETY: `value` points to that parameter, which is as long as `target`.
        unsafe { target.as_mut_ptr().copy_from(value.cast(), target.len()) };
        Ok(())
    };
    Parameters::new(program, fill).ok_or(CUresult::CUDA_ERROR_OUT_OF_MEMORY)?.map(Arc::new)
}

/// Checks that the launch fits its partition, and returns the resources of one block.
fn check_fits(
    profile: &Profile,
    function: &Function,
    config: &LaunchConfig,
) -> DriverResult<Footprint> {
    let shape = config.shape;
    let by_registers = occupancy::max_threads(function.registers);
    if (by_registers + 1..=MAX_THREADS_PER_BLOCK).contains(&shape.threads()) {
        return Err(CUresult::CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
    }
    let preferred = config.footprint(profile, function).ok_or(INVALID_VALUE)?;

    let size = shape.cluster_blocks();
    let (clusters, refusal) = match config.is_cooperative {
        true => {
            (shape.blocks() / u64::from(size), CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE)
        }
        false => (1, CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE),
    };
    // The real driver checks a launch without its preferred carve-out, and so accepts some grids
    // that can never start.
    let unhinted = function.footprint(profile, shape.threads(), shape.dynamic_shared_bytes, None);
    let fits = unhinted
        .is_some_and(|block| clusters <= block.clusters(profile, &config.partition, size).into());
    if fits { Ok(preferred) } else { Err(refusal) }
}

/// Sets up device-side system calls and grows the stack limit, if the kernel is the first to need
/// that. Either waits for all of the device's work to end.
pub(crate) fn prepare_context(guard: &mut DeviceGuard, function: &Function) -> DriverResult {
    const STACK: CUlimit = CUlimit::CU_LIMIT_STACK_SIZE;

    if function.kernel.program.makes_syscalls && !guard.has_syscalls {
        guard.drain()?;
        guard.has_syscalls = true;
    }
    let stack_bytes = function.local_bytes as usize;
    if guard.limits.get(&STACK).is_some_and(|&limit| limit < stack_bytes) {
        guard.drain()?;
        guard.limits.entry(STACK).and_modify(|limit| *limit = stack_bytes.max(*limit));
    }
    Ok(())
}

fn submit(guard: &mut DeviceGuard, config: &LaunchConfig, grid: Grid) -> DriverResult {
    let can_overlap = guard.device.profile.has_hopper_features();
    let stream = guard.streams.get(config.stream)?;
    let early = stream.triggered.clone().filter(|_| config.is_dependent);
    let after = early.unwrap_or_else(|| stream.work_done.clone());
    let started = grid.started.latch.clone();
    let triggered = grid.triggered.latch.clone();
    let end = guard.enqueue_after(config.stream, after, Command::Launch(Some(grid)))?;
    guard.streams.get(config.stream)?.triggered = can_overlap.then_some(triggered);

    for &LaunchEvent { event, phase } in &config.events {
        let latch = match phase {
            LaunchPhase::Started => started.clone(),
            LaunchPhase::Ended => end.clone(),
        };
        guard.events.get(event)?.record = EventState::Recorded(latch, None);
    }
    guard.finish_launch(&end)
}

fn kernel_node(config: &LaunchConfig, launch: Launch) -> KernelNode {
    let effective = CUlaunchAttribute {
        id: CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PRIORITY,
        value: CUlaunchAttributeValue { priority: launch.priority },
        ..Default::default()
    };
    let attributes = config.attributes.iter().chain([&effective]);
    KernelNode {
        launch,
        attributes: attributes
            .map(|attribute| (attribute.id, AttributeValue(attribute.value)))
            .collect(),
        records_events: !config.events.is_empty(),
        is_dependent: config.is_dependent,
    }
}

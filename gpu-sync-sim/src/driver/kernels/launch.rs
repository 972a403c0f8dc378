//! Launching a kernel.

use std::ffi::c_void;
use std::sync::Arc;

use gpu_sync_sys::driver::{
    CUlaunchAttribute, CUlaunchAttributeID, CUlaunchAttributeValue, CUlaunchConfig, CUlimit,
    CUresult,
};

use super::config::{Config, LaunchEvent, Moment};
use super::function;
use crate::base::{Handle, Outcome, RawBytes};
use crate::device::objects::{AttributeValue, Function, KernelNode, Launch, Operation, Record};
use crate::device::work::{Action, Grid};
use crate::driver::call::argument::{INVALID_VALUE, require};
use crate::driver::call::{Call, Session};
use crate::driver::streams::capture;
use crate::hardware::occupancy::{self, Footprint};
use crate::hardware::profile::{MAX_THREADS_PER_BLOCK, Profile};
use crate::image::abi::ParameterRecord;

/// # Safety
///
/// `config` is as [`Config::read`] needs it, and `parameters` holds the addresses of values with
/// which the kernel is sound to run.
pub(crate) unsafe fn launch(
    call: Call,
    config: Option<&CUlaunchConfig>,
    handle: Handle,
    parameters: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> Outcome {
    let mut session = call.in_context_of(handle)?;
    // SAFETY: the caller's condition.
    let config = unsafe { Config::read(&mut session, config) }?;
    let function = function::loaded(&mut session, handle)?.clone();
    let launch = Launch {
        has_host_atomics: session.device.profile.has_host_atomics,
        function: handle,
        kernel: Arc::clone(&function.kernel),
        context: config.context,
        partition: Arc::clone(&config.partition),
        shape: config.shape,
        // SAFETY: the caller's condition.
        parameters: unsafe { copy_parameters(&mut session, handle, parameters, extra) }?,
        footprint: admit(&session.device.profile, &function, &config)?,
        is_cooperative: config.is_cooperative,
        priority: config.priority.unwrap_or(session.streams.get(config.stream)?.priority),
    };
    if session.is_capturing(config.stream)? {
        capture::append(&mut session, config.stream, kernel_node(&config, launch))?;
        for LaunchEvent { event, .. } in config.events {
            session.events.get(event)?.record = Record::Captured;
        }
        return Ok(());
    }
    prepare_context(&mut session, &function)?;
    session.wait_for_room(config.stream, true)?;
    let stream = session.streams.get(config.stream)?;
    stream.launches += 1;
    let grid = Grid::new(launch, stream.launches, stream.idle.clone(), None);
    submit(&mut session, &config, grid)
}

/// # Safety
///
/// `parameters` is null, or holds the address of a value for each of the function's parameters.
pub(crate) unsafe fn copy_parameters(
    session: &mut Session,
    function: Handle,
    parameters: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> Outcome<Arc<RawBytes>> {
    if !extra.is_null() {
        return Err(session.unsupported("parameters in `extra`"));
    }
    let kernel = &session.functions.get(function)?.kernel;
    require(!parameters.is_null() || kernel.parameters.is_empty())?;
    let length = kernel.record.parameter_bytes as usize;
    let copy = RawBytes::new(length).ok_or(CUresult::CUDA_ERROR_OUT_OF_MEMORY)?;
    for (index, &ParameterRecord { offset, size }) in kernel.parameters.iter().enumerate() {
        // SAFETY: the caller's condition.
        let value = unsafe { parameters.add(index).read_unaligned() };
        require(!value.is_null())?;
        // SAFETY: the caller vouches for the value, and each parameter lies within `length`.
        unsafe { copy.as_ptr().add(offset as usize).copy_from(value.cast(), size as usize) };
    }
    Ok(Arc::new(copy))
}

/// Checks that the launch can run, and returns what each of its blocks takes.
fn admit(profile: &Profile, function: &Function, config: &Config) -> Outcome<Footprint> {
    let shape = config.shape;
    let by_registers = occupancy::max_threads(function.registers);
    if (by_registers + 1..=MAX_THREADS_PER_BLOCK).contains(&shape.threads()) {
        return Err(CUresult::CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
    }
    let preferred = config.footprint(profile, function).ok_or(INVALID_VALUE)?;
    config.check_cluster(function)?;

    let size = shape.cluster_blocks();
    let (clusters, refusal) = match config.is_cooperative {
        true => {
            (shape.blocks() / u64::from(size), CUresult::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE)
        }
        false => (1, CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE),
    };
    // The driver checks a launch without its carve-out, so it admits grids that never start.
    let unhinted = function.footprint(profile, shape.threads(), shape.dynamic_shared_bytes, None);
    let fits = unhinted
        .is_some_and(|block| clusters <= block.clusters(profile, &config.partition, size).into());
    if fits { Ok(preferred) } else { Err(refusal) }
}

/// Sets up what the kernel is the first to need, which only an idle device allows.
pub(crate) fn prepare_context(session: &mut Session, function: &Function) -> Outcome {
    const STACK: CUlimit = CUlimit::CU_LIMIT_STACK_SIZE;

    if function.kernel.needs.services && !session.has_services {
        session.drain()?;
        session.has_services = true;
    }
    let stack_bytes = function.local_bytes as usize;
    if session.limits.get(&STACK).is_some_and(|&limit| limit < stack_bytes) {
        session.drain()?;
        session.limits.entry(STACK).and_modify(|limit| *limit = stack_bytes.max(*limit));
    }
    Ok(())
}

fn submit(session: &mut Session, config: &Config, grid: Grid) -> Outcome {
    let can_overlap = session.device.profile.has_hopper_features();
    let stream = session.streams.get(config.stream)?;
    let early = stream.released.clone().filter(|_| config.is_dependent);
    let after = early.unwrap_or_else(|| stream.idle.clone());
    let (started, released) = (grid.started.signal.clone(), grid.released.signal.clone());
    let end = session.enqueue_after(config.stream, after, Action::Launch(Some(grid)))?;
    session.streams.get(config.stream)?.released = can_overlap.then_some(released);

    for &LaunchEvent { event, moment } in &config.events {
        let point = match moment {
            Moment::Started => started.clone(),
            Moment::Ended => end.clone(),
        };
        session.events.get(event)?.record = Record::Point(point, None);
    }
    session.finish_launch(&end)
}

fn kernel_node(config: &Config, launch: Launch) -> Operation {
    let effective = CUlaunchAttribute {
        id: CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PRIORITY,
        value: CUlaunchAttributeValue { priority: launch.priority },
        ..Default::default()
    };
    let attributes = config.attributes.iter().chain([&effective]);
    Operation::Kernel(KernelNode {
        launch,
        attributes: attributes.map(|it| (it.id, AttributeValue(it.value))).collect(),
        records_events: !config.events.is_empty(),
    })
}

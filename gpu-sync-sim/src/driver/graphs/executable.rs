//! Updating and launching executable graphs.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpu_sync_sys::driver::CUDA_KERNEL_NODE_PARAMS_v2;

use crate::base::{DriverResult, Handle};
use crate::device::objects::Launch;
use crate::device::work::{Command, Replay};
use crate::driver::call::argument::INVALID_VALUE;
use crate::driver::call::thread_state::current_context;
use crate::driver::call::{Call, DeviceGuard};
use crate::driver::kernels::launch::{copy_parameters, prepare_context};

/// Replays that are already queued still run.
pub(crate) fn destroy(call: Call, executable: Handle) -> DriverResult {
    let mut guard = call.in_context_of(executable)?;
    let removed = guard.executables.remove(executable)?;
    for context in removed.contexts {
        guard.stream_pool(context).used -= removed.graph.streams;
    }
    Ok(())
}

/// # Safety
///
/// The parameters in `new` hold the addresses of values with which the kernel is sound to run.
pub(crate) unsafe fn set_parameters(
    call: Call,
    executable: Handle,
    node: Handle,
    new: Option<&CUDA_KERNEL_NODE_PARAMS_v2>,
) -> DriverResult {
    let mut guard = call.in_context_of(executable)?;
    let new = new.ok_or(INVALID_VALUE)?;
    guard.nodes.get(node)?;
    let old = guard.executables.get(executable)?.launches.get(&node).ok_or(INVALID_VALUE)?.clone();
    if current_context()? != Some(old.context) {
        return Err(guard.refuse(INVALID_VALUE, "the node's own context must be current"));
    }
    if !keeps_function_and_shape(new, &old) {
        return Err(guard.unsupported("changing a node's function or shape"));
    }
    // SAFETY: `kernelParams` is null, or points to a value for each parameter of `new.func`, which
    // was just checked to be `old.function`.
    let parameters =
        unsafe { copy_parameters(&mut guard, old.function, new.kernelParams, new.extra) }?;
    let launches = Arc::make_mut(&mut guard.executables.get(executable)?.launches);
    launches.insert(node, Launch { parameters, ..old });
    Ok(())
}

fn keeps_function_and_shape(new: &CUDA_KERNEL_NODE_PARAMS_v2, old: &Launch) -> bool {
    Handle::from_pointer(new.func) == old.function
        && [new.gridDimX, new.gridDimY, new.gridDimZ] == old.shape.grid
        && [new.blockDimX, new.blockDimY, new.blockDimZ] == old.shape.block
        && new.sharedMemBytes == old.shape.dynamic_shared_bytes
}

/// Does the set-up that would otherwise make the first launch block.
pub(crate) fn upload(call: Call, executable: Handle, stream: Handle) -> DriverResult {
    let mut guard = call.in_context_of(stream)?;
    prepare(&mut guard, executable, stream).map(drop)
}

/// Sets up what the executable's kernels need, and returns their launches.
fn prepare(
    guard: &mut DeviceGuard,
    executable: Handle,
    stream: Handle,
) -> DriverResult<Arc<BTreeMap<Handle, Launch>>> {
    guard.forbid_capture(stream)?;
    let launches = Arc::clone(&guard.executables.get(executable)?.launches);
    for launch in launches.values() {
        let function = guard.functions.get(launch.function)?.clone();
        prepare_context(guard, &function)?;
    }
    Ok(launches)
}

pub(crate) fn launch(call: Call, executable: Handle, stream: Handle) -> DriverResult {
    let mut guard = call.in_context_of(stream)?;
    let launches = prepare(&mut guard, executable, stream)?;
    guard.wait_for_slot(stream, true)?;

    // The lock is held from here until the replay is queued, so these checks stay true.
    for launch in launches.values() {
        guard.partition(launch.context)?;
        guard.functions.get(launch.function)?;
    }
    guard.streams.get(stream)?.launches += 1;
    let seed = guard.device.schedule_seed(guard.streams.get(stream)?.launches);
    let replay = Replay::new(guard.executables.get(executable)?, seed);
    let mut after = guard.streams.get(stream)?.work_done.clone();
    if let Some((last_stream, last_end)) = guard.executables.get(executable)?.last_run.clone()
        && last_stream != stream
        && !last_end.has_fired()
    {
        after = guard.enqueue_after(stream, after, Command::Await(last_end))?;
    }
    let end = guard.enqueue_after(stream, after, Command::Graph(replay))?;
    guard.executables.get(executable)?.last_run = Some((stream, end.clone()));
    guard.finish_launch(&end)
}

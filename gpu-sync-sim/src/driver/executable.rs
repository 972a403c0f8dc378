//! Instantiating, updating and launching graphs of parallel kernel nodes.

use fastrand::Rng;
use gpu_sync_sys::driver::{CUDA_KERNEL_NODE_PARAMS_v2, CUgraphExec};

use super::argument::{INVALID_VALUE, Out};
use super::call::{Call, Session, current_context};
use super::launch::{copy_parameters, prepare_context};
use crate::device::{Action, Executable, Grid, Handle, Launch, Node, Outcome};

/// `CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY`. Nodes keep their priorities either way.
const USE_NODE_PRIORITY: u64 = 8;

pub(super) fn instantiate(call: Call, out: Out<CUgraphExec>, graph: Handle, flags: u64) -> Outcome {
    let mut session = call.in_context_of(graph)?;
    let graph = session.graphs.get(graph)?.clone();
    if flags & !USE_NODE_PRIORITY != 0 {
        return Err(session.unsupported(format_args!("the instantiation flags {flags:#x}")));
    }
    if graph.has_edges {
        return Err(session.unsupported("running a graph with edges: capture each launch apart"));
    }
    let copy = |node| match session.nodes.get(node)? {
        Node::Kernel(kernel) if !kernel.records_events => Ok((node, kernel.launch.clone())),
        _ => Err(session.unsupported("running a graph with copies, fills or launch events")),
    };
    let launches = graph.nodes.into_iter().map(copy).collect::<Outcome<_>>()?;
    let executable = Executable { launches, last_run: None };
    out.set_with(|| Ok(session.add(|state| &mut state.executables, executable).pointer()))
}

/// Runs that are already queued go on.
pub(super) fn destroy(call: Call, executable: Handle) -> Outcome {
    call.in_context_of(executable)?.executables.remove(executable).map(drop)
}

/// # Safety
///
/// The parameters in `new` hold the address of a value with which the kernel is sound to run.
pub(super) unsafe fn set_parameters(
    call: Call,
    executable: Handle,
    node: Handle,
    new: Option<&CUDA_KERNEL_NODE_PARAMS_v2>,
) -> Outcome {
    let mut session = call.in_context_of(executable)?;
    let new = new.ok_or(INVALID_VALUE)?;
    session.nodes.get(node)?;
    let old =
        session.executables.get(executable)?.launches.get(&node).ok_or(INVALID_VALUE)?.clone();
    if current_context()? != Some(old.context) {
        return Err(session.refuse(INVALID_VALUE, "the node's own context must be current"));
    }
    if !keeps_function_and_shape(new, &old) {
        return Err(session.unsupported("changing a node's function or shape"));
    }
    // SAFETY: the caller's condition.
    let parameters =
        unsafe { copy_parameters(&mut session, old.function, new.kernelParams, new.extra) }?;
    session.executables.get(executable)?.launches.insert(node, Launch { parameters, ..old });
    Ok(())
}

fn keeps_function_and_shape(new: &CUDA_KERNEL_NODE_PARAMS_v2, old: &Launch) -> bool {
    Handle::from_pointer(new.func) == old.function
        && [new.gridDimX, new.gridDimY, new.gridDimZ] == old.shape.grid
        && [new.blockDimX, new.blockDimY, new.blockDimZ] == old.shape.block
        && new.sharedMemBytes == old.shape.dynamic_shared_bytes
}

pub(super) fn launch(call: Call, executable: Handle, stream: Handle) -> Outcome {
    let mut session = call.in_context_of(stream)?;
    session.forbid_capture(stream)?;
    let launches: Vec<_> =
        session.executables.get(executable)?.launches.values().cloned().collect();
    for launch in &launches {
        let function = session.functions.get(launch.function)?.clone();
        prepare_context(&mut session, &function)?;
    }
    session.wait_for_room(stream, true)?;

    // Nothing lets go of the lock from here until the nodes are queued.
    let grids = shuffled_grids(&mut session, launches, stream)?;
    let mut after = session.streams.get(stream)?.idle.clone();
    if let Some((last_stream, last_end)) = session.executables.get(executable)?.last_run.clone()
        && last_stream != stream
        && !last_end.has_fired()
    {
        after = session.enqueue_after(stream, after, Action::Await(last_end))?;
    }
    let end = session.enqueue_after(stream, after, Action::Graph(grids))?;
    session.executables.get(executable)?.last_run = Some((stream, end.clone()));
    session.finish_launch(&end)
}

/// The driver promises no order among parallel nodes, so the seed picks one.
fn shuffled_grids(
    session: &mut Session,
    mut launches: Vec<Launch>,
    stream: Handle,
) -> Outcome<Vec<Grid>> {
    let seed = session.device.schedule_seed(session.streams.get(stream)?.launches);
    Rng::with_seed(seed).shuffle(&mut launches);
    let grid = |launch: Launch| {
        session.partition(launch.context)?;
        let kernel = session.functions.get(launch.function)?.kernel.clone();
        Ok(Grid::new(launch, kernel, session.streams.get(stream)?))
    };
    launches.into_iter().map(grid).collect()
}

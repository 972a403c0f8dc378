//! Stream capture.

use std::ffi::c_uint;
use std::{ptr, slice, thread};

use gpu_sync_sys::driver::{
    CUgraph, CUgraphEdgeData, CUgraphNode, CUresult, CUstreamCaptureMode, CUstreamCaptureStatus,
    CUstreamUpdateCaptureDependencies_flags,
};

use crate::base::{DriverResult, Handle};
use crate::device::objects::{Capture, Operation};
use crate::driver::call::argument::{INVALID_VALUE, Out, require};
use crate::driver::call::thread_state::{CAPTURE_MODE, GLOBAL, RELAXED, THREAD_LOCAL};
use crate::driver::call::{Call, DeviceGuard};

const ILLEGAL_STATE: CUresult = CUresult::CUDA_ERROR_ILLEGAL_STATE;
const INVALIDATED: CUresult = CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;

/// Adds a node to the stream's capture, and makes it the only dependency of the next one.
pub(crate) fn append(
    guard: &mut DeviceGuard,
    stream: Handle,
    operation: Operation,
) -> DriverResult {
    let capture = active(guard, stream)?;
    let graph = capture.graph;
    let dependencies = capture.dependencies.clone();
    let indices = guard.node_indices(graph, &dependencies)?;
    let node = guard.add_node(graph, indices, operation)?;
    active(guard, stream)?.dependencies = vec![node];
    Ok(())
}

fn active(guard: &mut DeviceGuard, stream: Handle) -> DriverResult<&mut Capture> {
    let capture = guard.streams.get(stream)?.capture.as_mut().ok_or(ILLEGAL_STATE)?;
    if capture.is_invalid { Err(INVALIDATED) } else { Ok(capture) }
}

pub(crate) fn begin(call: Call, stream: Handle, mode: CUstreamCaptureMode) -> DriverResult {
    start(call.in_context_of(stream)?, stream, None, Vec::new(), mode)
}

/// # Safety
///
/// As for [`read_dependencies`].
pub(crate) unsafe fn begin_into(
    call: Call,
    stream: Handle,
    graph: Handle,
    nodes: *const CUgraphNode,
    edges: *const CUgraphEdgeData,
    count: usize,
    mode: CUstreamCaptureMode,
) -> DriverResult {
    let mut guard = call.in_context_of(stream)?;
    // SAFETY: `nodes` and `edges` are each null, or readable for `count` elements.
    let dependencies = unsafe { read_dependencies(&mut guard, nodes, edges, count) }?;
    guard.node_indices(graph, &dependencies)?;
    start(guard, stream, Some(graph), dependencies, mode)
}

fn start(
    mut guard: DeviceGuard,
    stream: Handle,
    graph: Option<Handle>,
    dependencies: Vec<Handle>,
    mode: CUstreamCaptureMode,
) -> DriverResult {
    check_mode(mode)?;
    if stream == Handle::NULL {
        let code = CUresult::CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
        return Err(guard.refuse(code, "the null stream cannot be captured"));
    }
    if guard.is_capturing(stream)? {
        return Err(ILLEGAL_STATE);
    }
    let capture = Capture {
        id: guard.new_handle(),
        owns_graph: graph.is_none(),
        graph: graph.unwrap_or_else(|| guard.add_graph(false)),
        dependencies,
        edges: Vec::new(),
        mode,
        thread: thread::current().id(),
        is_invalid: false,
    };
    guard.streams.get(stream)?.capture = Some(capture);
    Ok(())
}

/// # Safety
///
/// `nodes` is null, or readable for `count` elements.
pub(crate) unsafe fn update_dependencies(
    call: Call,
    stream: Handle,
    nodes: *mut CUgraphNode,
    count: usize,
    flags: c_uint,
) -> DriverResult {
    use CUstreamUpdateCaptureDependencies_flags as Flags;

    let mut guard = call.in_context_of(stream)?;
    let graph = active(&mut guard, stream)?.graph;
    // SAFETY: `nodes` is null or readable for `count` elements, and no edges are passed.
    let mut nodes = unsafe { read_dependencies(&mut guard, nodes, ptr::null(), count) }?;
    guard.node_indices(graph, &nodes)?;
    let dependencies = &mut active(&mut guard, stream)?.dependencies;
    match CUstreamUpdateCaptureDependencies_flags(flags) {
        Flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES => dependencies.clear(),
        Flags::CU_STREAM_ADD_CAPTURE_DEPENDENCIES => {
            nodes.retain(|node| !dependencies.contains(node))
        }
        _ => return Err(INVALID_VALUE),
    }
    dependencies.extend(nodes);
    Ok(())
}

pub(crate) fn is_capturing(
    call: Call,
    stream: Handle,
    out: Out<CUstreamCaptureStatus>,
) -> DriverResult {
    out.set(status_of(&mut call.in_context_of(stream)?, stream)?)
}

fn status_of(guard: &mut DeviceGuard, stream: Handle) -> DriverResult<CUstreamCaptureStatus> {
    use CUstreamCaptureStatus as Status;

    if stream == Handle::NULL && guard.captures_a_blocking_stream() {
        return Err(CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    }
    Ok(match guard.streams.get(stream)?.capture {
        None => Status::CU_STREAM_CAPTURE_STATUS_NONE,
        Some(Capture { is_invalid: true, .. }) => Status::CU_STREAM_CAPTURE_STATUS_INVALIDATED,
        Some(_) => Status::CU_STREAM_CAPTURE_STATUS_ACTIVE,
    })
}

/// The returned arrays stay valid until the next call on the stream.
#[allow(clippy::too_many_arguments, reason = "the driver's signature")]
pub(crate) fn info(
    call: Call,
    stream: Handle,
    status: Out<CUstreamCaptureStatus>,
    id: Out<u64>,
    graph: Out<CUgraph>,
    dependencies: Out<*const CUgraphNode>,
    edges: Out<*const CUgraphEdgeData>,
    count: Out<usize>,
) -> DriverResult {
    let mut guard = call.in_context_of(stream)?;
    status.set(status_of(&mut guard, stream)?)?;
    if let Ok(capture) = active(&mut guard, stream) {
        capture.edges.resize(capture.dependencies.len(), CUgraphEdgeData::default());
        id.set_if_wanted(capture.id.number());
        graph.set_if_wanted(capture.graph.pointer());
        dependencies.set_if_wanted(start_or_null(&capture.dependencies).cast());
        edges.set_if_wanted(start_or_null(&capture.edges));
        count.set_if_wanted(capture.dependencies.len());
    }
    Ok(())
}

fn start_or_null<T>(array: &[T]) -> *const T {
    if array.is_empty() { ptr::null() } else { array.as_ptr() }
}

pub(crate) fn end(call: Call, stream: Handle, out: Out<CUgraph>) -> DriverResult {
    let mut guard = call.in_context_of(stream)?;
    let capture = guard.streams.get(stream)?.capture.take().ok_or(ILLEGAL_STATE)?;
    if capture.is_invalid || capture.owns_graph && !out.is_wanted() {
        let code = if capture.is_invalid { INVALIDATED } else { INVALID_VALUE };
        out.set_if_wanted(Handle::NULL.pointer());
        return guard.abandon(capture).and(Err(code));
    }
    out.set_if_wanted(capture.graph.pointer());
    Ok(())
}

fn check_mode(mode: CUstreamCaptureMode) -> DriverResult {
    require([GLOBAL, THREAD_LOCAL, RELAXED].contains(&mode))
}

pub(crate) fn exchange_mode(_: Call, mode: Option<&mut CUstreamCaptureMode>) -> DriverResult {
    let mode = mode.ok_or(INVALID_VALUE)?;
    check_mode(*mode)?;
    *mode = CAPTURE_MODE.replace(*mode);
    Ok(())
}

/// Reads the dependency arrays that graph calls take. Only default edges are supported.
///
/// # Safety
///
/// Each of `nodes` and `edges` is null, or readable for `count` elements.
pub(crate) unsafe fn read_dependencies(
    guard: &mut DeviceGuard,
    nodes: *const CUgraphNode,
    edges: *const CUgraphEdgeData,
    count: usize,
) -> DriverResult<Vec<Handle>> {
    if count == 0 {
        return Ok(Vec::new());
    }
    let is_ordinary = |edge: &CUgraphEdgeData| [edge.from_port, edge.to_port, edge.type_] == [0; 3];
    // SAFETY: the slice is made only if `edges` is not null, and then it has `count` elements.
    if !edges.is_null() && !unsafe { slice::from_raw_parts(edges, count) }.iter().all(is_ordinary) {
        return Err(guard.unsupported("edges other than ordinary ones"));
    }
    require(!nodes.is_null())?;
    // SAFETY: `nodes` is not null, so it has `count` elements.
    let nodes = unsafe { slice::from_raw_parts(nodes, count) };
    Ok(nodes.iter().copied().map(Handle::from_pointer).collect())
}

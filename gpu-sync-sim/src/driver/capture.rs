//! Stream capture, far enough to read back what a launch asked for.

use std::ffi::c_int;

use gpu_sync_sys::driver::{
    CUgraph, CUgraphNode, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchAttributeValue, CUresult,
    CUstreamCaptureMode,
};

use super::argument::{INVALID_VALUE, Out, write_array};
use super::call::Call;
use super::config::Config;
use crate::device::{AttributeValue, Capture, Graph, Handle, Node, Outcome};

const ILLEGAL_STATE: CUresult = CUresult::CUDA_ERROR_ILLEGAL_STATE;

pub(super) fn kernel_node(config: &Config, priority: c_int) -> Node {
    let effective = CUlaunchAttribute {
        id: CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PRIORITY,
        value: CUlaunchAttributeValue { priority },
        ..Default::default()
    };
    let attributes = config.attributes.iter().chain([&effective]);
    Node::Kernel(attributes.map(|it| (it.id, AttributeValue(it.value))).collect())
}

pub(super) fn begin(call: Call, stream: Handle, _: CUstreamCaptureMode) -> Outcome {
    let mut session = call.in_context_of(stream)?;
    match &mut session.streams.get(stream)?.capture {
        Some(_) => return Err(ILLEGAL_STATE),
        idle => *idle = Some(Capture::default()),
    }
    Ok(())
}

pub(super) fn end(call: Call, stream: Handle, out: Out<CUgraph>) -> Outcome {
    let mut session = call.in_context_of(stream)?;
    let capture = session.streams.get(stream)?.capture.take().ok_or(ILLEGAL_STATE)?;
    if capture.is_invalid {
        out.set_if_wanted(Handle::NULL.pointer());
        return Err(CUresult::CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    }
    out.set_with(|| {
        let add = |node| session.add(|state| &mut state.nodes, node);
        let nodes = capture.nodes.into_iter().map(add).collect();
        Ok(session.add(|state| &mut state.graphs, Graph { nodes }).pointer())
    })
}

pub(super) fn destroy_graph(call: Call, graph: Handle) -> Outcome {
    let mut session = call.in_context_of(graph)?;
    let nodes = session.graphs.remove(graph)?.nodes;
    nodes.into_iter().try_for_each(|node| session.nodes.remove(node).map(drop))
}

/// # Safety
///
/// `count` is null or valid. `array` is null, or writable for that many elements.
pub(super) unsafe fn nodes(
    call: Call,
    graph: Handle,
    array: *mut CUgraphNode,
    count: *mut usize,
) -> Outcome {
    let mut session = call.in_context_of(graph)?;
    let nodes = session.graphs.get(graph)?.nodes.iter().map(|node| node.pointer());
    // SAFETY: the caller's condition.
    let count = unsafe { count.as_mut() }.ok_or(INVALID_VALUE)?;
    *count = match array.is_null() {
        true => nodes.len(),
        // SAFETY: the caller's condition.
        false => unsafe { write_array(array, *count, nodes) }?,
    };
    Ok(())
}

/// An attribute that the launch did not set reads as zero.
pub(super) fn node_attribute(
    call: Call,
    node: Handle,
    id: CUlaunchAttributeID,
    out: Out<CUlaunchAttributeValue>,
) -> Outcome {
    let mut session = call.in_context_of(node)?;
    let Node::Kernel(attributes) = session.nodes.get(node)? else { return Err(INVALID_VALUE) };
    out.set(attributes.get(&id).map_or_else(Default::default, |value| value.0))
}

//! Stream capture.

use gpu_sync_sys::driver::{
    CUgraph, CUgraphEdgeData, CUgraphNode, CUlaunchAttribute, CUlaunchAttributeID,
    CUlaunchAttributeValue, CUresult, CUstreamCaptureMode,
};

use super::argument::Out;
use super::call::{Call, Session};
use super::config::Config;
use crate::device::{AttributeValue, Capture, Graph, Handle, KernelNode, Launch, Node, Outcome};

const ILLEGAL_STATE: CUresult = CUresult::CUDA_ERROR_ILLEGAL_STATE;

pub(super) fn kernel_node(config: &Config, launch: Launch) -> Node {
    let effective = CUlaunchAttribute {
        id: CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PRIORITY,
        value: CUlaunchAttributeValue { priority: launch.priority },
        ..Default::default()
    };
    let attributes = config.attributes.iter().chain([&effective]);
    Node::Kernel(KernelNode {
        launch,
        attributes: attributes.map(|it| (it.id, AttributeValue(it.value))).collect(),
        records_events: !config.events.is_empty(),
    })
}

pub(super) fn begin(call: Call, stream: Handle, _: CUstreamCaptureMode) -> Outcome {
    start(call.in_context_of(stream)?, stream, None)
}

pub(super) fn begin_into(
    call: Call,
    stream: Handle,
    graph: Handle,
    _dependencies: *const CUgraphNode,
    _edges: *const CUgraphEdgeData,
    dependency_count: usize,
    _: CUstreamCaptureMode,
) -> Outcome {
    let mut session = call.in_context_of(stream)?;
    session.graphs.get(graph)?;
    if dependency_count > 0 {
        return Err(session.unsupported("a capture with dependencies"));
    }
    start(session, stream, Some(graph))
}

fn start(mut session: Session, stream: Handle, graph: Option<Handle>) -> Outcome {
    match &mut session.streams.get(stream)?.capture {
        Some(_) => return Err(ILLEGAL_STATE),
        idle => *idle = Some(Capture { graph, ..Capture::default() }),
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
        let new_graph = || session.add(|state| &mut state.graphs, Graph::default());
        let graph = capture.graph.unwrap_or_else(new_graph);
        session.graphs.get(graph)?.has_edges |= capture.nodes.len() > 1;
        for node in capture.nodes {
            let node = session.add(|state| &mut state.nodes, node);
            session.graphs.get(graph)?.nodes.push(node);
        }
        Ok(graph.pointer())
    })
}

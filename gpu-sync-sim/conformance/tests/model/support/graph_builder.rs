//! Building graphs as the library does: each node by a capture of its own.

use std::{ptr, slice};

use gpu_sync_sys::driver::*;

use crate::support::fixture::{Fixture, Launch};

pub(crate) const GLOBAL: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
pub(crate) const THREAD_LOCAL: CUstreamCaptureMode =
    CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
pub(crate) const RELAXED: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;

pub(crate) type Nodes = Vec<CUgraphNode>;

/// The status of a stream's capture, and the nodes that its next node would depend on.
pub(crate) fn capture_info(stream: CUstream) -> (u32, Nodes) {
    let mut status = CUstreamCaptureStatus_enum(9);
    let mut nodes = ptr::null();
    let mut count = 0;
    let id = ptr::null_mut();
    let graph = ptr::null_mut();
    let edges = ptr::null_mut();
    cu!(cuStreamGetCaptureInfo(stream, &mut status, id, graph, &mut nodes, edges, &mut count));
    // SAFETY: the array lasts until the next call on the stream.
    let nodes = if count == 0 { &[] } else { unsafe { slice::from_raw_parts(nodes, count) } };
    (status.0, nodes.to_vec())
}

/// The result of ending a stream's capture.
pub(crate) fn try_end_capture(stream: CUstream) -> u32 {
    code!(cuStreamEndCapture(stream, &mut ptr::null_mut()))
}

/// Adds nodes to a graph or to a conditional node's body.
#[derive(Clone, Copy)]
pub(crate) struct GraphBuilder(pub(crate) CUgraph);

impl GraphBuilder {
    pub(crate) fn new() -> Self {
        Self(get!(cuGraphCreate(0)))
    }

    /// Begins a capture into a new graph, and returns that graph.
    pub(crate) fn begin_capture(stream: CUstream, mode: CUstreamCaptureMode) -> Self {
        cu!(cuStreamBeginCapture(stream, mode));
        let mut status = CUstreamCaptureStatus_enum(9);
        let mut graph = ptr::null_mut();
        let id = ptr::null_mut();
        let dependencies = ptr::null_mut();
        let edges = ptr::null_mut();
        cu!(cuStreamGetCaptureInfo(
            stream,
            &mut status,
            id,
            &mut graph,
            dependencies,
            edges,
            &mut 0
        ));
        Self(graph)
    }

    /// Adds what `queue` puts in `stream`, and returns the last node of that.
    pub(crate) fn capture(
        self,
        stream: CUstream,
        after: &[CUgraphNode],
        queue: impl FnOnce(),
    ) -> Nodes {
        let nodes = after.as_ptr();
        let count = after.len();
        cu!(cuStreamBeginCaptureToGraph(stream, self.0, nodes, ptr::null(), count, RELAXED));
        queue();
        let (status, dependencies) = capture_info(stream);
        let mut returned = ptr::null_mut();
        cu!(cuStreamEndCapture(stream, &mut returned));
        assert_eq!((status, returned), (1, self.0));
        dependencies
    }

    pub(crate) fn kernel(self, after: &[CUgraphNode], launch: &Launch) -> Nodes {
        self.capture(launch.stream, after, || launch.start())
    }

    /// Moves `child` into a node.
    pub(crate) fn child(self, after: &[CUgraphNode], child: Self) -> Nodes {
        let mut parameters = CUgraphNodeParams {
            type_: CUgraphNodeType::CU_GRAPH_NODE_TYPE_GRAPH,
            ..Default::default()
        };
        parameters.__bindgen_anon_1.graph.graph = child.0;
        let node = self.add(after, &mut parameters);
        cu!(cuGraphDestroy(child.0));
        node
    }

    pub(crate) fn condition(self, default: u32) -> u64 {
        let context = get!(cuCtxGetCurrent());
        let flags = CU_GRAPH_COND_ASSIGN_DEFAULT;
        get!(cuGraphConditionalHandleCreate(self.0, context, default, flags))
    }

    pub(crate) fn conditional<const BODIES: usize>(
        self,
        after: &[CUgraphNode],
        type_: CUgraphConditionalNodeType,
        handle: u64,
    ) -> (Nodes, [Self; BODIES]) {
        let size = BODIES as u32;
        let ctx = get!(cuCtxGetCurrent());
        let mut parameters = CUgraphNodeParams {
            type_: CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL,
            ..Default::default()
        };
        parameters.__bindgen_anon_1.conditional =
            CUDA_CONDITIONAL_NODE_PARAMS { handle, type_, size, phGraph_out: ptr::null_mut(), ctx };
        let node = self.add(after, &mut parameters);
        // SAFETY: the call has pointed that member at an array of `size` graphs.
        let bodies: [CUgraph; BODIES] =
            unsafe { *parameters.__bindgen_anon_1.conditional.phGraph_out.cast() };
        (node, bodies.map(Self))
    }

    pub(crate) fn instantiate(self) -> CUgraphExec {
        get!(cuGraphInstantiateWithFlags(self.0, 0))
    }

    pub(crate) fn try_instantiate(self) -> u32 {
        code!(cuGraphInstantiateWithFlags(&mut ptr::null_mut(), self.0, 0))
    }

    pub(crate) fn start(self, fixture: &Fixture) {
        cu!(cuGraphLaunch(self.instantiate(), fixture.stream));
    }

    fn add(self, after: &[CUgraphNode], parameters: &mut CUgraphNodeParams) -> Nodes {
        vec![get!(cuGraphAddNode(self.0, after.as_ptr(), ptr::null(), after.len(), parameters))]
    }
}

/// The dependencies of a node that has none.
pub(crate) const ROOT: &[CUgraphNode] = &[];

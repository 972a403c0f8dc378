//! Graphs of launches that have no order among them.

use std::ptr;

use gpu_sync_sys::driver::{
    CUDA_KERNEL_NODE_PARAMS_v2, CUgraph, CUgraphExec, CUgraphInstantiate_flags, CUgraphNode,
    CUstreamCaptureMode,
};

use super::{Current, LaunchConfig, RawFunction, RawStream};
use crate::error::Result;

/// Its nodes are numbered in the order in which they were added.
#[derive(Debug)]
pub(crate) struct RawGraph {
    graph: CUgraph,
    nodes: Vec<CUgraphNode>,
    /// Null until it is instantiated.
    executable: CUgraphExec,
}

// SAFETY: a graph belongs to no thread. Calls on one must not overlap, so each takes `&mut`.
unsafe impl Send for RawGraph {}

impl Current<'_> {
    pub(crate) fn create_graph(&self) -> Result<RawGraph> {
        let mut graph = ptr::null_mut();
        // SAFETY: `graph` is writable.
        unsafe { call!(self, cuGraphCreate(&mut graph, 0)) }?;
        Ok(RawGraph { graph, nodes: Vec::new(), executable: ptr::null_mut() })
    }

    /// Adds the one launch that `launch` makes on `stream`, which nothing else is using. The node
    /// keeps that stream's partition and priority.
    pub(crate) fn add_node(
        &self,
        graph: &mut RawGraph,
        stream: &RawStream,
        launch: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (mode, none) = (CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED, ptr::null());
        // SAFETY: both handles are valid, and there are no dependencies to read.
        unsafe {
            call!(
                self,
                cuStreamBeginCaptureToGraph(stream.0, graph.graph, none, ptr::null(), 0, mode)
            )
        }?;
        let launched = launch();
        let mut same_graph = ptr::null_mut();
        // SAFETY: the stream is being captured, and the result is writable.
        launched.and(unsafe { call!(self, cuStreamEndCapture(stream.0, &mut same_graph)) })?;

        let mut count = graph.nodes.len() + 1;
        let mut nodes = vec![ptr::null_mut(); count];
        // SAFETY: there is room for `count` handles.
        unsafe { call!(self, cuGraphGetNodes(graph.graph, nodes.as_mut_ptr(), &mut count)) }?;
        let new = nodes.into_iter().find(|node| !graph.nodes.contains(node));
        graph.nodes.push(new.unwrap_or(ptr::null_mut()));
        Ok(())
    }

    pub(crate) fn instantiate(&self, graph: &mut RawGraph) -> Result<()> {
        let mut executable = ptr::null_mut();
        let flags =
            CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY.0.into();
        // SAFETY: the handle is valid, and the result is writable.
        unsafe { call!(self, cuGraphInstantiateWithFlags(&mut executable, graph.graph, flags)) }?;
        graph.executable = executable;
        Ok(())
    }

    /// Sets a node's parameter for later launches. Its partition's context must be the current one.
    ///
    /// # Safety
    ///
    /// `parameter` is at least the size of the function's, which takes one.
    pub(crate) unsafe fn set_parameter(
        &self,
        graph: &mut RawGraph,
        node: usize,
        (function, config): (&RawFunction, LaunchConfig<'_>),
        parameter: &[u8],
    ) -> Result<()> {
        let mut parameters = [parameter.as_ptr().cast_mut().cast()];
        let (grid, threads) = (config.grid.extents(), config.threads.extents());
        let launch = CUDA_KERNEL_NODE_PARAMS_v2 {
            func: function.0,
            gridDimX: grid[0],
            gridDimY: grid[1],
            gridDimZ: grid[2],
            blockDimX: threads[0],
            blockDimY: threads[1],
            blockDimZ: threads[2],
            sharedMemBytes: config.dynamic_shared_memory,
            kernelParams: parameters.as_mut_ptr(),
            ..Default::default()
        };
        let node = graph.nodes[node];
        // SAFETY: the driver checks the handles, and copies the parameter before it returns.
        unsafe { call!(self, cuGraphExecKernelNodeSetParams(graph.executable, node, &launch)) }
    }

    /// # Safety
    ///
    /// Each node, with the parameter that it now has, meets the conditions of a launch.
    pub(crate) unsafe fn launch_graph(
        &self,
        graph: &mut RawGraph,
        stream: &RawStream,
    ) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { call!(self, cuGraphLaunch(graph.executable, stream.0)) }
    }

    /// After this, any other call on the graph fails. It may be repeated if it fails itself.
    pub(crate) fn destroy_graph(&self, graph: &mut RawGraph) -> Result<()> {
        if !graph.executable.is_null() {
            // SAFETY: the handle is valid, and is forgotten once destroyed.
            unsafe { call!(self, cuGraphExecDestroy(graph.executable)) }?;
            graph.executable = ptr::null_mut();
        }
        // SAFETY: as above.
        unsafe { call!(self, cuGraphDestroy(graph.graph)) }?;
        graph.graph = ptr::null_mut();
        graph.nodes.clear();
        Ok(())
    }
}

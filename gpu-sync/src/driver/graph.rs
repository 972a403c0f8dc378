//! Graphs. Kernels are added as nodes, and other work by capturing the calls that a stream would be
//! given.

use std::{ptr, slice};

use gpu_sync_sys::driver::{
    CU_GRAPH_COND_ASSIGN_DEFAULT, CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
    CUDA_CONDITIONAL_NODE_PARAMS, CUDA_KERNEL_NODE_PARAMS_v2, CUDA_KERNEL_NODE_PARAMS_v3, CUgraph,
    CUgraphConditionalNodeType, CUgraphDependencyType, CUgraphEdgeData, CUgraphExec,
    CUgraphInstantiate_flags, CUgraphNode, CUgraphNodeParams, CUgraphNodeType, CUstreamCaptureMode,
};
use smallvec::SmallVec;

use super::{Context, Current, LaunchConfig, RawFunction, RawStream, missing_function, output};
use crate::error::Result;

const RELAXED: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;

/// A graph, whose nodes and bodies are numbered in the order in which they were added. The default
/// value holds no graph.
#[derive(Debug, Default)]
pub(crate) struct RawGraph {
    /// The graph itself, and then the bodies of its conditionals, which it owns.
    bodies: Vec<CUgraph>,
    nodes: Vec<CUgraphNode>,
    /// For each node, whether no later one continues its branch.
    ends_branch: Vec<bool>,
    /// It holds a copy of another graph, which may have any number of branches.
    has_child: bool,
    /// Null until it is instantiated.
    executable: CUgraphExec,
}

// SAFETY: a graph belongs to no thread.
unsafe impl Send for RawGraph {}
// SAFETY: calls that change a graph take `&mut`, and `launch_graph`'s caller keeps launches apart.
unsafe impl Sync for RawGraph {}

/// A handle to an instantiated graph, for work that may be submitted later.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Executable(CUgraphExec);

/// A handle to one node of an instantiated graph.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ExecutableNode(CUgraphExec, CUgraphNode);

// SAFETY: a graph belongs to no thread, and every call that takes one of these is unsafe.
unsafe impl Send for Executable {}
// SAFETY: as for `Executable`.
unsafe impl Send for ExecutableNode {}

/// Where a new node goes: in which body, and after which of that body's nodes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position<'a> {
    pub(crate) body: usize,
    pub(crate) after: &'a [usize],
    /// It is a kernel that may start once the kernels in `after` have released their dependents. A
    /// captured launch says so by its own attribute.
    pub(crate) is_programmatic: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Branching {
    If,
    While,
    Switch,
}

impl RawGraph {
    fn new(graph: CUgraph) -> Self {
        Self { bodies: vec![graph], ..Self::default() }
    }

    #[inline]
    pub(crate) fn executable(&self) -> Executable {
        Executable(self.executable)
    }

    pub(crate) fn executable_node(&self, node: usize) -> ExecutableNode {
        ExecutableNode(self.executable, self.nodes[node])
    }

    /// The nodes that have been added, where a chain counts as one.
    pub(crate) fn len(&self) -> usize {
        self.nodes.len()
    }

    /// A number of chains that cover its nodes. No more of them can run in parallel.
    pub(crate) fn branches(&self) -> usize {
        let ends = self.ends_branch.iter().filter(|&&ends| ends);
        if self.has_child { usize::MAX } else { ends.count() }
    }

    pub(crate) fn exists(&self) -> bool {
        !self.bodies.is_empty()
    }

    fn resolve(&self, position: Position<'_>) -> (CUgraph, SmallVec<[CUgraphNode; 4]>) {
        (self.bodies[position.body], position.after.iter().map(|&node| self.nodes[node]).collect())
    }

    /// Describes a node that is a copy of this graph.
    pub(super) fn as_node(&mut self) -> CUgraphNodeParams {
        let mut node = node_of_type(CUgraphNodeType::CU_GRAPH_NODE_TYPE_GRAPH);
        node.__bindgen_anon_1.graph.graph = self.bodies[0];
        node
    }

    fn push(&mut self, node: CUgraphNode, after: &[usize]) -> usize {
        if let Some(&continued) = after.iter().find(|&&earlier| self.ends_branch[earlier]) {
            self.ends_branch[continued] = false;
        }
        self.ends_branch.push(true);
        self.nodes.push(node);
        self.nodes.len() - 1
    }
}

impl Current<'_> {
    pub(crate) fn create_graph(&self) -> Result<RawGraph> {
        // SAFETY: `graph` is writable.
        output(|graph| unsafe { call!(self, cuGraphCreate(graph, 0)) }).map(RawGraph::new)
    }

    /// Adds a launch in the primary context. It ignores the stream in `config`, whose attributes
    /// must be ones that a node can have.
    ///
    /// # Safety
    ///
    /// `parameter` holds all of the function's parameters.
    pub(crate) unsafe fn add_kernel(
        &self,
        graph: &mut RawGraph,
        position: Position<'_>,
        (function, config): (&RawFunction, LaunchConfig<'_>),
        parameter: &[u8],
    ) -> Result<usize> {
        let grid = config.grid.extents();
        let threads = config.threads.extents();
        let index = function.with_addresses_in(parameter, |parameters| {
            let mut node = node_of_type(CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL);
            node.__bindgen_anon_1.kernel = CUDA_KERNEL_NODE_PARAMS_v3 {
                func: function.handle(),
                gridDimX: grid[0],
                gridDimY: grid[1],
                gridDimZ: grid[2],
                blockDimX: threads[0],
                blockDimY: threads[1],
                blockDimZ: threads[2],
                sharedMemBytes: config.dynamic_shared_memory,
                kernelParams: parameters,
                ..Default::default()
            };
            self.add_node(graph, position, &mut node)
        })?;
        let node = graph.nodes[index];
        for attribute in config.attributes.iter().filter(|attribute| !attribute.is_default()) {
            let attribute = &attribute.0;
            // SAFETY: the node is a kernel's, and the value is of the type that the id selects.
            unsafe {
                call!(self, cuGraphKernelNodeSetAttribute(node, attribute.id, &attribute.value))
            }?;
        }
        Ok(index)
    }

    /// Captures the calls that `record` makes on `stream` as a chain of nodes, and returns the
    /// last. `record` makes at least one, and nothing else uses the stream. A kernel keeps that
    /// stream's partition and priority. After a failure there may be no graph left.
    pub(crate) fn add_chain(
        &self,
        graph: &mut RawGraph,
        position: Position<'_>,
        stream: &RawStream,
        record: impl FnOnce() -> Result<()>,
    ) -> Result<usize> {
        let (body, after) = graph.resolve(position);
        let first = start_of(&after);
        let count = after.len();
        // SAFETY: the handles are valid, and there are `count` dependencies.
        unsafe {
            call!(
                self,
                cuStreamBeginCaptureToGraph(stream.0, body, first, ptr::null(), count, RELAXED)
            )
        }?;
        let last = record().and_then(|()| self.capture_of(stream));
        let last = last.map(|capture| capture?.leaves.first().copied());
        // SAFETY: the stream is being captured, and the result is writable.
        let ended = unsafe { call!(self, cuStreamEndCapture(stream.0, &mut ptr::null_mut())) };
        if ended.is_err() {
            // Another thread's `cuCtxSynchronize` invalidates any capture, and the driver may then
            // have freed the graph.
            *graph = RawGraph::default();
        }
        last.and_then(|last| ended.map(|()| graph.push(last.unwrap_or_default(), position.after)))
    }

    /// Makes a graph of whatever `record` does with `stream`, which nothing else is using.
    pub(crate) fn capture<T>(
        &self,
        stream: &RawStream,
        record: impl FnOnce() -> T,
    ) -> Result<(T, Result<RawGraph>)> {
        // SAFETY: the handle is valid.
        unsafe { call!(self, cuStreamBeginCapture(stream.0, RELAXED)) }?;
        let recorded = record();
        // SAFETY: the handle is valid, and `graph` is writable.
        let graph = output(|graph| unsafe { call!(self, cuStreamEndCapture(stream.0, graph)) });
        Ok((recorded, graph.map(RawGraph::new)))
    }

    /// Counts the nodes that depend on no other.
    pub(crate) fn count_roots(&self, graph: &RawGraph) -> Result<usize> {
        let graph = graph.bodies[0];
        // SAFETY: the handle is valid, and with no array the driver writes only `count`.
        output(|count| unsafe { call!(self, cuGraphGetRootNodes(graph, ptr::null_mut(), count)) })
    }

    /// Adds a copy of `child` as one node.
    pub(crate) fn add_child(
        &self,
        graph: &mut RawGraph,
        position: Position<'_>,
        child: &mut RawGraph,
    ) -> Result<usize> {
        graph.has_child = true;
        self.add_node(graph, position, &mut child.as_node())
    }

    /// Makes a conditional handle, which each launch of the graph resets to `initial`.
    pub(crate) fn create_condition(&self, graph: &mut RawGraph, initial: u32) -> Result<u64> {
        let graph = graph.bodies[0];
        let context = self.context.raw;
        let flags = CU_GRAPH_COND_ASSIGN_DEFAULT;
        // SAFETY: the handles are valid, and `handle` is writable.
        output(|handle| unsafe {
            call!(self, cuGraphConditionalHandleCreate(handle, graph, context, initial, flags))
        })
    }

    /// Returns the node, and the first of its new bodies.
    pub(crate) fn add_conditional(
        &self,
        graph: &mut RawGraph,
        position: Position<'_>,
        (branching, handle, size): (Branching, u64, u32),
    ) -> Result<(usize, usize)> {
        let type_ = match branching {
            Branching::If => CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_IF,
            Branching::While => CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_WHILE,
            Branching::Switch => CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_SWITCH,
        };
        let ctx = self.context.raw;
        let mut node = node_of_type(CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL);
        node.__bindgen_anon_1.conditional =
            CUDA_CONDITIONAL_NODE_PARAMS { handle, type_, size, phGraph_out: ptr::null_mut(), ctx };
        let index = self.add_node(graph, position, &mut node)?;
        let first = graph.bodies.len();
        // SAFETY: the driver has pointed that field at `size` graphs, which the node owns.
        graph.bodies.extend(unsafe {
            slice::from_raw_parts(node.__bindgen_anon_1.conditional.phGraph_out, size as usize)
        });
        Ok((index, first))
    }

    fn add_node(
        &self,
        graph: &mut RawGraph,
        position: Position<'_>,
        parameters: &mut CUgraphNodeParams,
    ) -> Result<usize> {
        let (body, after) = graph.resolve(position);
        let programmatic = CUgraphEdgeData {
            from_port: CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8,
            type_: CUgraphDependencyType::CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC.0 as u8,
            ..Default::default()
        };
        let edge = position.is_programmatic.then_some(programmatic);
        self.add_node_to(body, &after, edge, parameters)
            .map(|node| graph.push(node, position.after))
    }

    /// Each of its edges has the data `edge`, or else is a full dependency.
    pub(super) fn add_node_to(
        &self,
        body: CUgraph,
        after: &[CUgraphNode],
        edge: Option<CUgraphEdgeData>,
        parameters: &mut CUgraphNodeParams,
    ) -> Result<CUgraphNode> {
        let first = start_of(after);
        let edges = edge.map_or_else(Vec::new, |edge| vec![edge; after.len()]);
        // SAFETY: the handles are valid, each array is null or that long, and `node` is writable.
        output(|node| unsafe {
            call!(
                self,
                cuGraphAddNode(node, body, first, start_of(&edges), after.len(), parameters)
            )
        })
    }

    /// Instantiates and uploads the graph, so that its first launch has no setup to do. It can be a
    /// synchronising call: the driver may make streams for the branches, and memory for the
    /// kernels' stacks, `printf` and `malloc`.
    pub(crate) fn instantiate(&self, graph: &mut RawGraph, stream: &RawStream) -> Result<()> {
        let flags =
            CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY.0.into();
        // SAFETY: the handle is valid, and `executable` is writable.
        graph.executable = output(|executable| unsafe {
            call!(self, cuGraphInstantiateWithFlags(executable, graph.bodies[0], flags))
        })?;
        // SAFETY: the handles are valid.
        unsafe { call!(self, cuGraphUpload(graph.executable, stream.0)) }?;
        self.synchronize(stream)
    }

    /// Sets a node's parameter for later launches. Its partition's context must be the current one.
    ///
    /// # Safety
    ///
    /// `parameter` holds all of the function's parameters. The graph still exists, and no other
    /// thread is changing or launching it.
    pub(crate) unsafe fn set_parameter(
        &self,
        ExecutableNode(executable, node): ExecutableNode,
        (function, config): (&RawFunction, LaunchConfig<'_>),
        parameter: &[u8],
    ) -> Result<()> {
        let grid = config.grid.extents();
        let threads = config.threads.extents();
        let launch = CUDA_KERNEL_NODE_PARAMS_v2 {
            func: function.handle(),
            gridDimX: grid[0],
            gridDimY: grid[1],
            gridDimZ: grid[2],
            blockDimX: threads[0],
            blockDimY: threads[1],
            blockDimZ: threads[2],
            sharedMemBytes: config.dynamic_shared_memory,
            ..Default::default()
        };
        function.with_addresses_in(parameter, |parameters| {
            let launch = CUDA_KERNEL_NODE_PARAMS_v2 { kernelParams: parameters, ..launch };
            // SAFETY: the driver checks the handles, and copies the parameter before it returns.
            unsafe { call!(self, cuGraphExecKernelNodeSetParams(executable, node, &launch)) }
        })
    }

    /// Leaves `graph` empty. After a failure, it can be called again.
    pub(crate) fn destroy_graph(&self, graph: &mut RawGraph) -> Result<()> {
        if !graph.executable.is_null() {
            // SAFETY: the handle is valid, and is forgotten once destroyed.
            unsafe { call!(self, cuGraphExecDestroy(graph.executable)) }?;
            graph.executable = ptr::null_mut();
        }
        if let Some(&raw) = graph.bodies.first() {
            // SAFETY: the handle is valid, and is forgotten below once destroyed.
            unsafe { call!(self, cuGraphDestroy(raw)) }?;
        }
        *graph = RawGraph::default();
        Ok(())
    }
}

/// The driver takes an empty list of dependencies only as a null pointer.
fn start_of<T>(list: &[T]) -> *const T {
    if list.is_empty() { ptr::null() } else { list.as_ptr() }
}

fn node_of_type(type_: CUgraphNodeType) -> CUgraphNodeParams {
    CUgraphNodeParams { type_, ..Default::default() }
}

impl Context {
    /// # Safety
    ///
    /// The graph still exists, and no other thread is launching it. Each node, with the parameter
    /// that it now has, meets the conditions of a launch.
    #[inline]
    pub(crate) unsafe fn launch_graph(&self, graph: Executable, stream: &RawStream) -> Result<()> {
        let launch = self.api.table().cuGraphLaunch().map_err(missing_function)?;
        // SAFETY: the handles are valid, and the caller vouches for the nodes and for exclusion.
        self.launch_on(stream, "cuGraphLaunch", || unsafe { launch(graph.0, stream.0) })
    }
}

//! Raw graphs.

use std::ffi::c_void;
use std::ptr;

use gpu_sync::Stream;
use gpu_sync_examples::Failure;
use gpu_sync_sys::driver::{
    CUDA_KERNEL_NODE_PARAMS_v3, CUgraph, CUgraphExec, CUgraphNode, CUgraphNodeParams,
    CUgraphNodeType, CUstreamCaptureMode, Driver,
};

use super::{Stock, StockKernel};

pub(crate) struct StockGraph {
    driver: &'static Driver,
    stream: Stream,
    template: CUgraph,
    executable: CUgraphExec,
    first_node: CUgraphNode,
}

/// A graph that is being made node by node.
pub(crate) struct StockGraphBuilder {
    driver: &'static Driver,
    template: CUgraph,
}

impl StockGraphBuilder {
    /// # Safety
    ///
    /// The arguments are the kernel's, and `after` are nodes of this graph.
    pub(crate) unsafe fn add(
        &self,
        kernel: &StockKernel,
        arguments: &mut [*mut c_void],
        after: &[CUgraphNode],
    ) -> Result<CUgraphNode, Failure> {
        let launch = kernel.as_node(arguments);
        let type_ = CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL;
        let mut parameters = CUgraphNodeParams { type_, ..Default::default() };
        parameters.__bindgen_anon_1.kernel = CUDA_KERNEL_NODE_PARAMS_v3 {
            func: launch.func,
            gridDimX: launch.gridDimX,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: launch.blockDimX,
            blockDimY: 1,
            blockDimZ: 1,
            kernelParams: launch.kernelParams,
            ..Default::default()
        };
        let graph = self.template;
        let first = after.first().map_or(ptr::null(), |_| after.as_ptr());
        let mut node = ptr::null_mut();
        // SAFETY: the graph is alive, `node` is writable, and the caller guarantees the arguments and
        // the dependencies, which the driver copies during the call.
        unsafe {
            call!(
                self.driver,
                cuGraphAddNode(&mut node, graph, first, ptr::null(), after.len(), &mut parameters)
            )
        }?;
        Ok(node)
    }
}

impl Stock {
    /// Makes a graph, for `stream`, of the nodes that `add_nodes` adds.
    pub(crate) fn build(
        &self,
        stream: &Stream,
        add_nodes: impl FnOnce(&StockGraphBuilder) -> Result<(), Failure>,
    ) -> Result<StockGraph, Failure> {
        let mut template = ptr::null_mut();
        // SAFETY: `template` is writable.
        unsafe { call!(self.driver, cuGraphCreate(&mut template, 0)) }?;
        add_nodes(&StockGraphBuilder { driver: self.driver, template })?;
        // SAFETY: the graph is new, and nothing else has it.
        unsafe { self.instantiate(stream, template) }
    }

    /// Makes a graph of the launches that `record` makes on `stream`.
    pub(crate) fn capture(
        &self,
        stream: &Stream,
        record: impl FnOnce() -> Result<(), Failure>,
    ) -> Result<StockGraph, Failure> {
        let driver = self.driver;
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        let mut template = ptr::null_mut();
        // SAFETY: the stream is alive. Each result is writable, and is used only after success.
        unsafe { call!(driver, cuStreamBeginCapture(stream.as_raw(), mode)) }?;
        let recorded = record();
        // SAFETY: the stream is capturing, and `template` is writable and is used only after success.
        unsafe {
            recorded.and(call!(driver, cuStreamEndCapture(stream.as_raw(), &mut template)))?;
            self.instantiate(stream, template)
        }
    }

    /// # Safety
    ///
    /// `template` is a graph that nothing else uses or destroys.
    unsafe fn instantiate(
        &self,
        stream: &Stream,
        template: CUgraph,
    ) -> Result<StockGraph, Failure> {
        let driver = self.driver;
        let mut executable = ptr::null_mut();
        let mut first_node = ptr::null_mut();
        let mut nodes = 1;
        // SAFETY: the graph is alive, each result is writable and is used only after success, and
        // there is room for the one node that is asked for.
        unsafe {
            call!(driver, cuGraphGetNodes(template, &mut first_node, &mut nodes))?;
            call!(driver, cuGraphInstantiateWithFlags(&mut executable, template, 0))?;
        }
        Ok(StockGraph { driver, stream: stream.clone(), template, executable, first_node })
    }
}

impl StockGraph {
    /// # Safety
    ///
    /// The memory that its kernels name outlasts them.
    #[inline]
    pub(crate) unsafe fn launch(&self) -> Result<(), Failure> {
        // SAFETY: the graph and the stream are alive, and the caller keeps the kernels' memory
        // alive.
        unsafe { call!(self.driver, cuGraphLaunch(self.executable, self.stream.as_raw())) }
    }

    /// # Safety
    ///
    /// `kernel` is the graph's only node, and the arguments are its own.
    pub(crate) unsafe fn update(
        &self,
        kernel: &StockKernel,
        arguments: &mut [*mut c_void],
    ) -> Result<(), Failure> {
        let node = self.first_node;
        let launch = kernel.as_node(arguments);
        // SAFETY: the graph is alive. The caller guarantees that its only node runs `kernel` and
        // that the arguments match it, and the driver copies them during the call.
        unsafe {
            call!(self.driver, cuGraphExecKernelNodeSetParams(self.executable, node, &launch))
        }
    }
}

impl Drop for StockGraph {
    fn drop(&mut self) {
        // SAFETY: both are ours, and are not used again. The driver lets queued replays finish.
        unsafe {
            let _ = self.driver.cuGraphExecDestroy().map(|destroy| destroy(self.executable));
            let _ = self.driver.cuGraphDestroy().map(|destroy| destroy(self.template));
        }
    }
}

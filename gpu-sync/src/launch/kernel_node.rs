//! A plan as a node of a graph, with barrier state of its own.

#![allow(unsafe_code)]

use smallvec::SmallVec;

use super::{Call, LaunchSpec, Plan};
use crate::base::abi::{self, Flag};
use crate::base::sync::Arc;
use crate::driver::{
    Attribute, Current, ExecutableNode, LaunchConfig, Pattern, Position, RawAttribute, RawGraph,
    RawStream,
};
use crate::error::Result;
use crate::primitives::barrier::{GridState, Ready};
use crate::runtime::memory::{Allocation, Buffer};
use crate::runtime::stream::{Reporting, Stream};

#[derive(Debug)]
pub(crate) struct KernelNode {
    pub(crate) spec: Arc<LaunchSpec>,
    /// The plan's stream, which gives the kernel its partition and its priority.
    pub(crate) stream: Stream,
    pub(crate) header: abi::Launch,
    _grid_state: Option<GridState>,
    blocks_started: Option<Buffer<u8>>,
}

impl KernelNode {
    /// Makes a node that reports to `stream`. The caller keeps it until its launches have ended.
    pub(crate) fn new(plan: &Plan, stream: &Stream, ready: Ready) -> Result<Self> {
        stream.gpu().check_owns("plan", plan.stream().gpu())?;
        let (header, grid_state) = plan.spec().header_on(stream, ready)?;
        let spec = Arc::clone(plan.spec());
        let stream = plan.stream().clone();
        Ok(Self { spec, stream, header, _grid_state: grid_state, blocks_started: None })
    }

    /// Makes a node for a kernel that is in no group, and so must count its own started blocks.
    pub(crate) fn standalone(plan: &Plan, stream: &Stream, ready: Ready) -> Result<Self> {
        let mut kernel = Self::new(plan, stream, ready)?;
        if kernel.spec.counts_started_blocks() {
            // Nodes may run together, so they cannot share the stream's counter.
            let counter = kernel.blocks_started.insert(stream.upload_state(&[0; 8], ready)?);
            kernel.header.counters = counter.as_raw();
        }
        Ok(kernel)
    }

    /// What each of its replays adds to the stream's count. See [`abi::COUNTED_REPLAY`].
    pub(crate) fn counting_blocks(&self) -> u64 {
        match self.header.sequence {
            abi::COUNTED_REPLAY => {
                abi::COUNTING_BLOCKS.min(self.spec.geometry.grid.extents()[0].into())
            }
            _ => 0,
        }
    }

    pub(crate) fn is_in_partition(&self) -> bool {
        self.stream.timeline().stream_pool.green().is_some()
    }

    /// Writes the header into a call's parameter bytes. `sequence` is `None` for a replay.
    pub(crate) fn write_header(&self, parameter: &mut [u8], sequence: Option<u64>) {
        let sequence = sequence.unwrap_or(self.header.sequence);
        self.spec.layout().write_header(&abi::Launch { sequence, ..self.header }, parameter);
    }

    /// Whether it launches kernels itself.
    pub(crate) fn is_parent(&self) -> bool {
        self.spec.layout().has(Flag::Launcher)
    }

    pub(crate) fn waits(&self) -> bool {
        self.spec.layout().has(Flag::Waits)
    }

    /// Whether a programmatic edge may start at it. Behind a waiter, the dependent's blocks would
    /// hold SMs that admission has not counted. CUDA does not say how such an edge treats a
    /// cooperative grid, or a parent's descendants.
    pub(crate) fn can_release_dependents(&self) -> bool {
        !(self.waits() || self.spec.settings.size.is_cooperative() || self.is_parent())
    }

    /// Whether a programmatic edge may end at it. A kernel that looks for a failure as it starts
    /// would miss its predecessor's, and one that sets a condition could race with that.
    fn can_start_early(&self) -> bool {
        let layout = self.spec.layout();
        self.spec.geometry.attributes.iter().any(RawAttribute::is_dependent)
            && layout.reporting == Reporting::None
            && !(self.waits() || layout.has(Flag::Condition))
    }

    /// Whether its edge from `predecessor` may be programmatic.
    pub(crate) fn can_overlap(&self, predecessor: &Self) -> bool {
        let partition_of = |kernel: &Self| kernel.spec.geometry.demand.partition;
        self.can_start_early()
            && predecessor.can_release_dependents()
            && partition_of(self) == partition_of(predecessor)
    }

    /// The plan's attributes, with its priority even if that is only its stream's.
    fn attributes(&self, is_dependent: bool) -> SmallVec<[RawAttribute; 8]> {
        let geometry = &self.spec.geometry;
        let planned = geometry.attributes.iter().copied();
        let priority = Attribute::Priority { level: geometry.priority_level };
        let priority = self.spec.settings.priority.is_none().then(|| priority.into());
        planned
            .filter(|attribute| is_dependent || !attribute.is_dependent())
            .chain(priority)
            .collect()
    }

    /// Adds kernels to a graph side by side, and returns their nodes.
    ///
    /// # Safety
    ///
    /// Each call is of the plan of the kernel with the same index.
    pub(crate) unsafe fn add_all(
        current: &Current<'_>,
        kernels: &[Self],
        calls: &mut [Call<'_>],
        graph: &mut RawGraph,
        position: Position<'_>,
    ) -> Result<Vec<usize>> {
        let add = |(kernel, call): (&Self, &mut Call<'_>)| {
            kernel.write_header(&mut call.packed.bytes, None);
            // SAFETY: the call is of this kernel's plan, so its bytes have the right size.
            unsafe { kernel.add_to(current, graph, position, &call.packed.bytes) }
        };
        kernels.iter().zip(calls).map(add).collect()
    }

    /// Adds the kernel to a graph, and returns its node.
    ///
    /// # Safety
    ///
    /// `parameter` is at least as large as the kernel's parameters.
    pub(crate) unsafe fn add_to(
        &self,
        current: &Current<'_>,
        graph: &mut RawGraph,
        position: Position<'_>,
        parameter: &[u8],
    ) -> Result<usize> {
        if self.is_in_partition() {
            // Only a capture is known to put a node in a green context. It is slower: each one
            // takes the driver time in proportion to the graph's size.
            let private = self.stream.lease_for_capture()?;
            // SAFETY: the stream is being captured, and the caller guarantees the parameter's size.
            let launch =
                || unsafe { self.launch_on(&private, position.is_programmatic, parameter) };
            return current.add_chain(graph, position, &private, launch);
        }
        let (function, config) = self.spec.launch_on(&self.stream.timeline().raw);
        let config = LaunchConfig { attributes: &self.attributes(false), ..config };
        // SAFETY: the caller guarantees the size of `parameter`.
        unsafe { current.add_kernel(graph, position, (function, config), parameter) }
    }

    /// Adds the kernel to someone else's capture, as a dependent launch if it can start early.
    ///
    /// # Safety
    ///
    /// `captured` is being captured, and `call` is of this kernel's plan.
    pub(crate) unsafe fn capture(&self, captured: &RawStream, call: &mut Call<'_>) -> Result<()> {
        self.write_header(&mut call.packed.bytes, None);
        // SAFETY: the caller guarantees the capture, and the call's bytes have the right size.
        unsafe { self.launch_on(captured, self.can_start_early(), &call.packed.bytes) }
    }

    /// # Safety
    ///
    /// `captured` is being captured. `parameter` is at least as large as the kernel's parameters.
    unsafe fn launch_on(
        &self,
        captured: &RawStream,
        is_dependent: bool,
        parameter: &[u8],
    ) -> Result<()> {
        let (function, config) = self.spec.launch_on(captured);
        let config = LaunchConfig { attributes: &self.attributes(is_dependent), ..config };
        // SAFETY: the launch is only captured, and the caller guarantees the size of `parameter`.
        unsafe { self.stream.gpu().context().launch(function, &config, parameter) }
    }
}

impl LaunchSpec {
    /// Sets a kernel node's parameter for later launches.
    ///
    /// # Safety
    ///
    /// `node` is that of a [`KernelNode`] with this spec and stream, in a graph that still exists and
    /// that no other thread is using. `parameter` is at least as large as the kernel's parameters.
    pub(crate) unsafe fn update_node(
        &self,
        stream: &Stream,
        node: ExecutableNode,
        parameter: &[u8],
    ) -> Result<()> {
        let timeline = stream.timeline();
        let current = timeline.gpu.context().enter_green(timeline.stream_pool.green())?;
        // SAFETY: the caller guarantees the node and the size of `parameter`, and the rest is as it
        // was planned.
        unsafe { current.set_parameter(node, self.launch_on(&timeline.raw), parameter) }
    }
}

/// Adds a fill of `scratch` to follow parent kernels, and returns its node. With driver 580, a
/// replay whose last node is a parent ends before the parent's descendants do.
///
/// # Safety
///
/// `scratch` has 4 bytes, and is kept until the graph's last replay has ended.
pub(crate) unsafe fn add_fill_after_parents(
    current: &Current<'_>,
    graph: &mut RawGraph,
    position: Position<'_>,
    stream: &Stream,
    scratch: &Allocation,
) -> Result<usize> {
    let private = stream.lease_for_capture()?;
    // SAFETY: the caller guarantees that those 4 bytes outlast every replay.
    let fill = || unsafe { current.fill(scratch.address(), 4, Pattern::Word(0), &private) };
    current.add_chain(graph, position, &private, fill)
}

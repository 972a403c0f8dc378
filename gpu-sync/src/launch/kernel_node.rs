//! A plan as a node of a graph, with barrier state of its own.

#![allow(unsafe_code)]

use std::mem;
use std::ops::{Deref, DerefMut};

use super::{LaunchSpec, Plan};
use crate::base::abi;
use crate::base::sync::Arc;
use crate::driver::{Current, LaunchConfig, Position, RawAttribute, RawGraph};
use crate::error::Result;
use crate::primitives::barrier::{GridState, Ready};
use crate::runtime::device::{Gpu, Retired};
use crate::runtime::memory::Buffer;
use crate::runtime::stream::Stream;

#[derive(Debug)]
pub(crate) struct KernelNode {
    pub(crate) spec: Arc<LaunchSpec>,
    /// The plan's, for its partition and its priority.
    stream: Stream,
    pub(crate) header: abi::Launch,
    _grid_state: Option<GridState>,
    blocks_started: Option<Buffer<u8>>,
}

impl KernelNode {
    /// The caller keeps it until its launches on `stream` have ended.
    pub(crate) fn new(plan: &Plan, stream: &Stream, ready: Ready) -> Result<Self> {
        stream.gpu().check_owns("plan", plan.stream().gpu())?;
        let (header, grid_state) = plan.spec().header_on(stream, ready)?;
        let spec = Arc::clone(plan.spec());
        Ok(Self {
            spec,
            stream: plan.stream().clone(),
            header,
            _grid_state: grid_state,
            blocks_started: None,
        })
    }

    /// The same for a kernel that is in no group. A group counts its members' blocks itself.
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
            abi::COUNTED_REPLAY => self.spec.geometry.grid.count().min(abi::COUNTING_BLOCKS),
            _ => 0,
        }
    }

    pub(crate) fn is_in_partition(&self) -> bool {
        self.stream.timeline().stream_pool.green().is_some()
    }

    /// Completes the parameter of a call of its plan. A replay has no sequence number.
    pub(crate) fn write_header(&self, parameter: &mut [u8], sequence: Option<u64>) {
        let sequence = sequence.unwrap_or(self.header.sequence);
        if !self.spec.layout().is_foreign {
            abi::Launch { sequence, ..self.header }.write(parameter);
        }
    }

    /// Adds it to a graph, and returns the node.
    ///
    /// # Safety
    ///
    /// `parameter` has room for all of the kernel's.
    pub(crate) unsafe fn add_to(
        &self,
        graph: &mut RawGraph,
        position: Position<'_>,
        parameter: &[u8],
    ) -> Result<usize> {
        let (gpu, private) = (self.stream.gpu(), self.stream.lease_for_capture()?);
        let (function, config) = self.spec.launch_on(&private);
        // An edge makes it wait for the whole of its predecessor.
        let attributes: Vec<RawAttribute> = config
            .attributes
            .iter()
            .copied()
            .filter(|attribute| !attribute.is_dependent())
            .collect();
        let config = LaunchConfig { attributes: &attributes, ..config };
        // SAFETY: the launch is only captured, and the caller vouches for the size.
        let launch = || unsafe { gpu.context().launch(function, &config, parameter) };
        gpu.enter()?.add_chain(graph, position, &private, launch)
    }

    /// Sets its node's parameter for later launches.
    ///
    /// # Safety
    ///
    /// As for [`add_to`](Self::add_to).
    pub(crate) unsafe fn update(
        &self,
        graph: &mut RawGraph,
        node: usize,
        parameter: &[u8],
    ) -> Result<()> {
        let timeline = self.stream.timeline();
        let current = timeline.gpu.context().enter_green(timeline.stream_pool.green())?;
        // SAFETY: the caller's promise is the same.
        unsafe { current.set_parameter(graph, node, self.spec.launch_on(&timeline.raw), parameter) }
    }
}

/// A driver's graph. It is dropped only when no launch of it is queued.
#[derive(Debug)]
pub(crate) struct OwnedGraph {
    gpu: Gpu,
    raw: RawGraph,
}

impl OwnedGraph {
    pub(crate) fn new(gpu: Gpu, raw: RawGraph) -> Self {
        Self { gpu, raw }
    }

    /// Leaves no graph behind, for an owner that is being dropped.
    pub(crate) fn take(&mut self) -> Self {
        Self::new(self.gpu, mem::take(&mut self.raw))
    }
}

impl Deref for OwnedGraph {
    type Target = RawGraph;

    #[inline]
    fn deref(&self) -> &RawGraph {
        &self.raw
    }
}

impl DerefMut for OwnedGraph {
    fn deref_mut(&mut self) -> &mut RawGraph {
        &mut self.raw
    }
}

impl Drop for OwnedGraph {
    fn drop(&mut self) {
        if self.raw.exists() {
            self.gpu.retire(mem::take(&mut self.raw));
        }
    }
}

impl Retired for RawGraph {
    fn release(&mut self, current: &Current<'_>) -> Result<bool> {
        current.destroy_graph(self).map(|()| true)
    }
}

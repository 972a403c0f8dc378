//! Executable graphs. Each is a copy, and outlives the graph from which it was instantiated.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::graph::Condition;
use super::launch::Launch;
use super::user_object::UserObject;
use crate::base::{Handle, Latch};
use crate::device::memory::{MemOpBatch, Transfer};

/// A `CUgraphExec`.
#[derive(Debug)]
pub(crate) struct Executable {
    pub(crate) graph: Arc<ExecGraph>,
    /// Each kernel node's launch, by the node's handle in the original graph. An update copies the
    /// map, so replays that are already queued keep the old parameters.
    pub(crate) launches: Arc<BTreeMap<Handle, Launch>>,
    /// Those whose streams it has taken for its branches.
    pub(crate) contexts: BTreeSet<Handle>,
    /// Each conditional handle, with its value at the start of a replay.
    pub(crate) conditions: Vec<(u64, u32)>,
    /// The stream and the completion latch of the latest replay, which the next one must wait for.
    pub(crate) last_run: Option<(Handle, Latch)>,
}

/// The instantiated nodes of a graph, a child graph or a conditional node's body.
#[derive(Debug)]
pub(crate) struct ExecGraph {
    /// In topological order.
    pub(crate) nodes: Vec<ExecNode>,
    /// The hardware queues that the graph takes while it waits behind other work: the most nodes of
    /// one depth that each need a queue, plus one if there is a conditional node.
    pub(crate) branches: usize,
    /// The driver's streams that it takes: the most nodes of one depth.
    pub(crate) streams: usize,
    /// Kept here because a replay holds its `ExecGraph` until it ends.
    _user_objects: Vec<Arc<UserObject>>,
}

impl ExecGraph {
    pub(crate) fn new(nodes: Vec<ExecNode>, user_objects: Vec<Arc<UserObject>>) -> Self {
        let mut levels = vec![0; nodes.len()];
        let mut widths = vec![0; nodes.len()];
        // The device itself follows an edge between two nodes that run on SMs, so such a successor
        // needs no queue.
        let mut needs_queue: Vec<_> = nodes.iter().map(|node| node.dependencies == 0).collect();
        for (index, node) in nodes.iter().enumerate() {
            let level = levels[index];
            let is_kernel_or_transfer =
                matches!(node.operation, ExecOperation::Kernel { .. } | ExecOperation::Transfer(_));
            if needs_queue[index] || !is_kernel_or_transfer {
                widths[level] += node.operation.branches();
            }
            for &successor in &node.successors {
                levels[successor] = levels[successor].max(level + 1);
                needs_queue[successor] |= !node.operation.runs_on_sms();
            }
        }
        let mut counts = vec![0; nodes.len()];
        levels.iter().for_each(|&level| counts[level] += 1);
        let streams = counts.into_iter().max().unwrap_or(0);
        let has_conditional =
            nodes.iter().any(|node| matches!(node.operation, ExecOperation::Conditional(..)));
        let branches = widths.into_iter().max().unwrap_or(0) + usize::from(has_conditional);
        Self { nodes, branches, streams, _user_objects: user_objects }
    }
}

#[derive(Debug)]
pub(crate) struct ExecNode {
    pub(crate) operation: ExecOperation,
    /// The number of nodes that this one has edges from.
    pub(crate) dependencies: usize,
    pub(crate) successors: Vec<usize>,
    /// Its edges from kernels are programmatic: it may begin once those have triggered.
    pub(crate) is_dependent: bool,
}

#[derive(Debug)]
pub(crate) enum ExecOperation {
    Kernel {
        node: Handle,
        /// No work depends on the node, in its own graph or in any that encloses it.
        is_leaf: bool,
    },
    Transfer(Arc<Transfer>),
    MemOps(MemOpBatch),
    Child(Arc<ExecGraph>),
    Conditional(Condition, Vec<Arc<ExecGraph>>),
}

impl ExecOperation {
    fn runs_on_sms(&self) -> bool {
        match self {
            Self::Kernel { .. } => true,
            Self::Transfer(transfer) => transfer.runs_on_sms(),
            Self::MemOps(_) | Self::Child(_) | Self::Conditional(..) => false,
        }
    }

    fn branches(&self) -> usize {
        match self {
            Self::Child(graph) => graph.branches,
            // A conditional node counts once, because the device itself starts the nodes of its
            // body.
            _ => 1,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        let Self::Child(graph) = self else { return false };
        graph.nodes.iter().all(|node| node.operation.is_empty())
    }
}

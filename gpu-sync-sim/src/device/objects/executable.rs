//! Instantiated graphs. They need nothing of the graphs from which they were made.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::graph::Condition;
use super::launch::Launch;
use super::user_object::UserObject;
use crate::base::{Handle, Latch};
use crate::device::memory::{MemOpBatch, Transfer};

#[derive(Debug)]
pub(crate) struct Executable {
    pub(crate) graph: Arc<ExecGraph>,
    /// By the node from which each was copied. Queued replays share them until an update.
    pub(crate) launches: Arc<BTreeMap<Handle, Launch>>,
    /// Each conditional handle, with its value at the start of a replay.
    pub(crate) conditions: Vec<(u64, u32)>,
    /// The stream and the end of its latest run, which the next one must follow.
    pub(crate) last_run: Option<(Handle, Latch)>,
}

/// The nodes of one graph or body.
#[derive(Debug)]
pub(crate) struct ExecGraph {
    /// Each comes after all that it follows.
    pub(crate) nodes: Vec<ExecNode>,
    /// The most nodes that wait in hardware queues side by side, at one distance from the start.
    pub(crate) branches: usize,
    /// Held here, since a replay keeps its plan until it ends.
    _user_objects: Vec<Arc<UserObject>>,
}

impl ExecGraph {
    pub(crate) fn new(nodes: Vec<ExecNode>, user_objects: Vec<Arc<UserObject>>) -> Self {
        let mut levels = vec![0; nodes.len()];
        let mut widths = vec![0; nodes.len()];
        // The device itself follows the edges between nodes that run on its SMs.
        let mut needs_queue: Vec<_> = nodes.iter().map(|node| node.dependencies == 0).collect();
        for (index, node) in nodes.iter().enumerate() {
            let level = levels[index];
            if needs_queue[index]
                || !matches!(
                    node.operation,
                    ExecOperation::Kernel { .. } | ExecOperation::Transfer(_)
                )
            {
                widths[level] += node.operation.branches();
            }
            for &successor in &node.successors {
                levels[successor] = levels[successor].max(level + 1);
                needs_queue[successor] |= !node.operation.runs_on_sms();
            }
        }
        let has_conditional =
            nodes.iter().any(|node| matches!(node.operation, ExecOperation::Conditional(..)));
        let branches = widths.into_iter().max().unwrap_or(0) + usize::from(has_conditional);
        Self { nodes, branches, _user_objects: user_objects }
    }
}

#[derive(Debug)]
pub(crate) struct ExecNode {
    pub(crate) operation: ExecOperation,
    /// How many steps it follows.
    pub(crate) dependencies: usize,
    pub(crate) successors: Vec<usize>,
}

#[derive(Debug)]
pub(crate) enum ExecOperation {
    Kernel {
        node: Handle,
        /// No work follows it, at any level of the graph.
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
            // The device starts the nodes of a conditional's body.
            _ => 1,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        matches!(self, Self::Child(graph) if graph.nodes.iter().all(|node| node.operation.is_empty()))
    }
}

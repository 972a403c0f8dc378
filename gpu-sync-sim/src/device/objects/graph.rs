//! Graphs and their nodes, before instantiation.

use std::collections::HashMap;
use std::sync::Arc;

use gpu_sync_sys::driver::{CUlaunchAttributeID, CUlaunchAttributeValue};

use super::launch::Launch;
use super::user_object::UserObject;
use crate::base::Handle;
use crate::device::memory::{MemOpBatch, Transfer};

#[derive(Clone, Debug, Default)]
pub(crate) struct Graph {
    /// In order of creation, which is also a topological order.
    pub(crate) nodes: Vec<Handle>,
    /// The graph's conditional handles, each with its value at the start of a replay.
    pub(crate) conditions: Vec<(u64, u32)>,
    pub(crate) user_objects: Vec<Arc<UserObject>>,
    /// The graph is a child graph or a conditional's body, and is destroyed with the node that
    /// holds it.
    pub(crate) is_nested: bool,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) graph: Handle,
    /// The node's index in [`Graph::nodes`].
    pub(crate) index: usize,
    /// The indices of the nodes that this one depends on.
    pub(crate) dependencies: Vec<usize>,
    pub(crate) operation: Operation,
}

/// What a node does.
#[derive(Clone)]
pub(crate) enum Operation {
    Kernel(KernelNode),
    Transfer(Arc<Transfer>),
    MemOps(MemOpBatch),
    Child(Handle),
    Conditional { condition: Condition, bodies: Arc<[Handle]> },
}

#[derive(Clone)]
pub(crate) struct KernelNode {
    pub(crate) launch: Launch,
    pub(crate) attributes: HashMap<CUlaunchAttributeID, AttributeValue>,
    pub(crate) records_events: bool,
    /// Its edges from other kernel nodes are programmatic.
    pub(crate) is_dependent: bool,
}

/// A launch attribute, stored only so that `cuGraphKernelNodeGetAttribute` can return it.
#[derive(Clone)]
pub(crate) struct AttributeValue(pub(crate) CUlaunchAttributeValue);

// SAFETY: the union may hold pointers, but the simulator never dereferences them.
unsafe impl Send for AttributeValue {}

/// The kind of a conditional node, and the handle whose value selects its body.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Condition {
    pub(crate) kind: ConditionalKind,
    pub(crate) handle: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ConditionalKind {
    If,
    While,
    Switch,
}

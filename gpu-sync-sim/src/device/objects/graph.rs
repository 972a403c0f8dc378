//! Graphs as they are built, and the captures that build them.

use std::collections::HashMap;
use std::sync::Arc;

use gpu_sync_sys::driver::{CUlaunchAttributeID, CUlaunchAttributeValue};

use super::launch::Launch;
use super::user_object::UserObject;
use crate::base::Handle;
use crate::device::memory::{MemOpBatch, Transfer};

#[derive(Clone, Debug, Default)]
pub(crate) struct Graph {
    /// In order of creation, so each comes after all that it depends on.
    pub(crate) nodes: Vec<Handle>,
    /// The conditional handles that were created on it, with the value that a launch gives each.
    pub(crate) conditions: Vec<(u64, u32)>,
    pub(crate) user_objects: Vec<Arc<UserObject>>,
    /// It is part of a node, and is destroyed with that.
    pub(crate) is_nested: bool,
}

#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) graph: Handle,
    /// Its place among that graph's nodes.
    pub(crate) index: usize,
    /// The places of the nodes that it follows.
    pub(crate) dependencies: Vec<usize>,
    pub(crate) operation: Operation,
}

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
}

/// A launch attribute, kept to be handed back.
#[derive(Clone)]
pub(crate) struct AttributeValue(pub(crate) CUlaunchAttributeValue);

// SAFETY: the pointers that it may hold are never followed.
unsafe impl Send for AttributeValue {}

/// How a conditional node chooses a body.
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

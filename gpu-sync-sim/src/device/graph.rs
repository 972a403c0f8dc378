//! Graphs, from capture to executable. Only those of parallel kernel nodes can run.

use std::collections::{BTreeMap, HashMap};

use gpu_sync_sys::driver::{CUlaunchAttributeID, CUlaunchAttributeValue};

use super::{Handle, Launch};
use crate::signal::Signal;

/// A stream's capture in progress.
#[derive(Default)]
pub(crate) struct Capture {
    /// The graph that gains the nodes, unless they are to make a new one.
    pub(crate) graph: Option<Handle>,
    /// Each follows the one before.
    pub(crate) nodes: Vec<Node>,
    pub(crate) is_invalid: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Graph {
    /// In order of creation.
    pub(crate) nodes: Vec<Handle>,
    pub(crate) has_edges: bool,
}

pub(crate) enum Node {
    Kernel(KernelNode),
    Transfer,
}

pub(crate) struct KernelNode {
    pub(crate) launch: Launch,
    pub(crate) attributes: HashMap<CUlaunchAttributeID, AttributeValue>,
    pub(crate) records_events: bool,
}

/// A launch attribute, kept to be handed back.
pub(crate) struct AttributeValue(pub(crate) CUlaunchAttributeValue);

// SAFETY: the pointers that it may hold are never followed.
unsafe impl Send for AttributeValue {}

/// An instantiated graph.
#[derive(Clone, Debug)]
pub(crate) struct Executable {
    /// By the node from which each was copied.
    pub(crate) launches: BTreeMap<Handle, Launch>,
    /// The stream and the end of its latest run, which the next one must follow.
    pub(crate) last_run: Option<(Handle, Signal)>,
}

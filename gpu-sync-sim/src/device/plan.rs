//! Instantiated graphs. They need nothing of the graphs from which they were made.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Batch, Control, Handle, Launch, Transfer, UserObject};
use crate::signal::Signal;

#[derive(Debug)]
pub(crate) struct Executable {
    pub(crate) plan: Arc<Plan>,
    /// By the node from which each was copied. Queued replays share them until an update.
    pub(crate) launches: Arc<BTreeMap<Handle, Launch>>,
    /// Each conditional handle, with its value at the start of a replay.
    pub(crate) conditions: Vec<(u64, u32)>,
    /// The stream and the end of its latest run, which the next one must follow.
    pub(crate) last_run: Option<(Handle, Signal)>,
}

/// The nodes of one graph or body.
#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) steps: Vec<Step>,
    /// Held here, since a replay keeps its plan until it ends.
    pub(crate) _user_objects: Vec<Arc<UserObject>>,
}

#[derive(Debug)]
pub(crate) struct Step {
    pub(crate) task: Task,
    /// How many steps it follows.
    pub(crate) dependencies: usize,
    pub(crate) successors: Vec<usize>,
}

#[derive(Debug)]
pub(crate) enum Task {
    Kernel {
        node: Handle,
        /// No work follows it, at any level of the graph.
        is_leaf: bool,
    },
    Transfer(Arc<Transfer>),
    Values(Batch),
    Child(Arc<Plan>),
    Conditional(Control, Vec<Arc<Plan>>),
}

impl Task {
    pub(crate) fn is_empty(&self) -> bool {
        matches!(self, Self::Child(plan) if plan.steps.iter().all(|step| step.task.is_empty()))
    }
}

//! Instantiated graphs. They need nothing of the graphs from which they were made.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::graph::Control;
use super::launch::Launch;
use super::user_object::UserObject;
use crate::base::{Handle, Signal};
use crate::device::memory::{Batch, Transfer};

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
    /// Each comes after all that it follows.
    pub(crate) steps: Vec<Step>,
    /// The most nodes that wait in hardware queues side by side, at one distance from the start.
    pub(crate) branches: usize,
    /// Held here, since a replay keeps its plan until it ends.
    _user_objects: Vec<Arc<UserObject>>,
}

impl Plan {
    pub(crate) fn new(steps: Vec<Step>, user_objects: Vec<Arc<UserObject>>) -> Self {
        let mut levels = vec![0; steps.len()];
        let mut widths = vec![0; steps.len()];
        // The device itself follows the edges between nodes that run on its SMs.
        let mut needs_queue: Vec<_> = steps.iter().map(|step| step.dependencies == 0).collect();
        for (index, step) in steps.iter().enumerate() {
            let level = levels[index];
            if needs_queue[index] || !matches!(step.task, Task::Kernel { .. } | Task::Transfer(_)) {
                widths[level] += step.task.branches();
            }
            for &successor in &step.successors {
                levels[successor] = levels[successor].max(level + 1);
                needs_queue[successor] |= !step.task.runs_on_sms();
            }
        }
        let has_conditional = steps.iter().any(|step| matches!(step.task, Task::Conditional(..)));
        let branches = widths.into_iter().max().unwrap_or(0) + usize::from(has_conditional);
        Self { steps, branches, _user_objects: user_objects }
    }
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
    fn runs_on_sms(&self) -> bool {
        match self {
            Self::Kernel { .. } => true,
            Self::Transfer(transfer) => transfer.runs_on_sms(),
            Self::Values(_) | Self::Child(_) | Self::Conditional(..) => false,
        }
    }

    fn branches(&self) -> usize {
        match self {
            Self::Child(plan) => plan.branches,
            // The device starts the nodes of a conditional's body.
            _ => 1,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        matches!(self, Self::Child(plan) if plan.steps.iter().all(|step| step.task.is_empty()))
    }
}

//! What each replay of a graph needs, worked out once.

use super::node::NodeInfo;
use super::order::Order;
use super::queues;
use super::steps::Steps;
use crate::base::sync::Arc;
use crate::driver::trace;
use crate::error::{Error, Hazard, Result};
use crate::launch::KernelNode;
use crate::runtime::admission::{self, Demand, Urgency, WaitKey, WaitSet};
use crate::runtime::memory::{self, Allocation};
use crate::runtime::stream::{Access, AccessTracker, ReleaseThreads, Waits};

/// A replay takes an entry in its stream's queue for each node, up to about this many.
const MAX_OPERATIONS: usize = 64;

pub(super) struct Summary {
    memory: Vec<(Arc<Allocation>, Access)>,
    pub(super) waits: Waits,
    pub(super) steps: Steps,
    /// Present if there are host steps.
    pub(super) release_threads: Option<ReleaseThreads>,
    /// What a replay takes if it stands behind a waiter.
    pub(super) demand: Demand,
    /// Its kernels or admission must know which replay is running. That takes two more driver
    /// calls.
    pub(super) is_numbered: bool,
    /// What each replay adds to the count that tells which replay a plain kernel's report is from.
    pub(super) counting_blocks: u64,
    pub(super) prints: bool,
    pub(super) urgency: Option<Arc<Urgency>>,
}

impl Summary {
    pub(super) fn uses(&self) -> impl Iterator<Item = (&AccessTracker, Access)> + Clone {
        self.memory.iter().map(|(memory, access)| (&memory.uses, *access))
    }

    pub(super) fn of(nodes: &[NodeInfo], order: &Order) -> Result<Self> {
        let node_waits = nodes.iter().map(NodeInfo::waits).collect::<Result<Vec<_>>>()?;
        let endpoints = node_waits.iter().flat_map(|waits| waits.endpoints.clone()).collect();
        let wait_sets: Vec<_> = node_waits.into_iter().map(|waits| waits.set).collect();
        check_waits(&wait_sets, order)?;
        let steps: Steps = nodes.iter().filter_map(|node| node.step.clone()).collect();
        let waits = |index: usize| wait_sets[index].waits || nodes[index].step.is_some();
        let waiting: Vec<_> = (0..nodes.len()).filter(|&index| waits(index)).collect();
        let mut follows_waiter = vec![false; nodes.len()];
        for index in 0..nodes.len() {
            let is_blocked = |&earlier: &usize| follows_waiter[earlier] || waits(earlier);
            // No edge leaves a conditional's body, but all that comes after the body follows it.
            follows_waiter[index] = order.of(index).after.iter().any(is_blocked)
                || waiting.first().is_some_and(|&first| order.of(index).follows(first));
        }
        let queues = queues::blocked_by(nodes, order, |index| follows_waiter[index], waits);
        let mut wait_set = WaitSet { queues, ..WaitSet::default() };
        for (index, mut own) in wait_sets.into_iter().enumerate() {
            // All nodes that can run beside a waiter count as one node, whose grids must fit
            // together.
            let is_beside_waiter = waiting.iter().any(|&other| !order.are_ordered(index, other));
            let node = if is_beside_waiter { usize::MAX } else { index };
            own.grids.iter_mut().for_each(|demand| demand.node = node);
            wait_set.absorb(own);
        }
        wait_set.grids.sort_by_key(|demand| demand.node);
        if !wait_set.waits {
            wait_set.name = "Graph::replay";
            wait_set.caller = steps.first().map_or(wait_set.caller, |(step, _)| step.caller);
        }
        wait_set.waits |= !steps.is_empty();
        wait_set.operations = nodes.len().min(MAX_OPERATIONS) as u64 + 2;

        let kernels = || nodes.iter().flat_map(|node| &node.kernels).map(|launch| &*launch.kernel);
        let is_numbered = wait_set.waits
            || nodes.iter().any(|node| !node.bodies.is_empty())
            || kernels().any(|kernel| !kernel.spec.layout().is_plain());
        // Threads start here, since a replay holds locks and so cannot wait for one to start.
        is_numbered.then(admission::monitor_thread).transpose()?;
        let release_threads = (!steps.is_empty()).then(ReleaseThreads::get).transpose()?;
        let uses = nodes.iter().flat_map(|node| &node.shared_uses);
        Ok(Self {
            memory: memory::merge_uses(uses.map(|used| (&used.memory, used.access))),
            is_numbered,
            urgency: Urgency::of(
                nodes
                    .iter()
                    .map(|node| node.kernels.iter().map(|launch| launch.kernel.spec.demand())),
            ),
            prints: nodes.iter().any(|node| node.prints),
            counting_blocks: kernels().map(KernelNode::counting_blocks).sum(),
            demand: Demand {
                queues: queues::blocked_by(nodes, order, |_| true, |_| false),
                // A numbered replay's wait set counts its operations.
                operations: if is_numbered { 0 } else { wait_set.operations },
            },
            release_threads,
            waits: Waits { set: wait_set, endpoints },
            steps,
        })
    }
}

/// Only a group's members are sure to run together. So what a node waits for must come from outside
/// the graph, or from a node that it follows.
fn check_waits(wait_sets: &[WaitSet], order: &Order) -> Result<()> {
    for (index, waiter) in wait_sets.iter().enumerate() {
        for key in waiter.needs().filter(|key| matches!(key, WaitKey::Value(_))) {
            let notifiers =
                || wait_sets.iter().enumerate().filter(|(_, set)| set.notified.contains(key));
            let is_supplied = notifiers().any(|(other, _)| order.of(index).follows(other));
            if let Some((_, notifier)) = notifiers().next().filter(|_| !is_supplied) {
                let hazard = Hazard::HiddenWait { waiter: waiter.name };
                let work = Some(notifier.name);
                return Err(trace::refused(Error::WouldStall { work, hazard }));
            }
        }
    }
    Ok(())
}

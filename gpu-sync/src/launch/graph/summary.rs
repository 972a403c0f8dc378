//! What each replay of a graph needs, whatever the arguments of its kernels are.

use std::collections::HashSet;
use std::time::Duration;

use super::node::NodeInfo;
use super::order::Order;
use super::queues;
use super::steps::Steps;
use crate::base::sync::Arc;
use crate::error::Result;
use crate::launch::KernelNode;
use crate::occupancy::GridDemand;
use crate::runtime::admission::{self, Demand, Urgency, WaitSet};
use crate::runtime::stream::{ReleaseThreads, Reporting, Waits};

/// A replay takes an entry in its stream's queue for each node, up to about this many.
const MAX_OPERATIONS: usize = 64;

pub(super) struct Summary {
    /// It lacks what the kernels' endpoints add.
    pub(super) wait_set: WaitSet,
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
    pub(super) fn of(nodes: &[NodeInfo], order: &Order) -> Result<Self> {
        let steps: Steps = nodes.iter().filter_map(|node| node.step.clone()).collect();
        let kernels = || nodes.iter().flat_map(NodeInfo::kernels);
        let is_numbered = nodes.iter().any(|node| node.is_waiter() || !node.bodies.is_empty())
            || kernels()
                .any(|kernel| !kernel.spec.layout().is_plain() || kernel.spec.layout().is_bounded);
        let operations = nodes.len().min(MAX_OPERATIONS) as u64 + 2;
        let mut wait_set =
            if is_numbered { wait_set_of(nodes, order)? } else { WaitSet::default() };
        if !wait_set.waits {
            wait_set.name = "Graph::replay";
            wait_set.caller = steps.first().map_or(wait_set.caller, |(step, _)| step.caller);
        }
        wait_set.waits |= !steps.is_empty();
        wait_set.operations = operations;
        wait_set.start_limit = kernels()
            .filter(|kernel| kernel.spec.layout().reporting == Reporting::Kernel)
            .map(|kernel| kernel.spec.start_limit())
            .max_by_key(|limit| limit.deadline.duration().unwrap_or(Duration::MAX));

        // Threads start here, since a replay holds locks and so cannot wait for one to start.
        is_numbered.then(admission::monitor_thread).transpose()?;
        let release_threads = (!steps.is_empty()).then(ReleaseThreads::get).transpose()?;
        Ok(Self {
            wait_set,
            is_numbered,
            urgency: Urgency::of(
                nodes.iter().map(|node| node.kernels().map(|kernel| kernel.spec.demand())),
            ),
            prints: nodes.iter().any(|node| node.prints),
            counting_blocks: kernels().map(KernelNode::counting_blocks).sum(),
            demand: Demand {
                queues: queues::blocked_by(nodes, order, |_| true, |_| false),
                // A numbered replay's wait set counts its operations.
                operations: if is_numbered { 0 } else { operations },
            },
            release_threads,
            steps,
        })
    }

    /// All that a replay awaits and notifies, with the arguments that `nodes` have now.
    pub(super) fn waits(&self, nodes: &[NodeInfo]) -> Waits {
        let mut all = Waits::from(self.wait_set.clone());
        let mut awaited = Vec::new();
        let mut notified = Vec::new();
        for launch in nodes.iter().flat_map(|node| &node.launches) {
            let mut own = Waits::default();
            own.set.waits = launch.kernel.waits();
            launch.endpoints.iter().for_each(|endpoint| endpoint.add_to(&mut own));
            all.set.polls_host |= own.set.polls_host;
            all.set.publishes |= own.set.publishes;
            awaited.extend_from_slice(&own.set.awaited);
            notified.extend_from_slice(&own.set.notified);
            all.set.partners.absorb(own.set.partners);
            all.endpoints.append(&mut own.endpoints);
        }
        // All at once, since each extension sorts the keys.
        all.set.awaited.extend(awaited);
        all.set.notified.extend(notified);
        all
    }
}

/// The wait set of the kernels, without their endpoints.
fn wait_set_of(nodes: &[NodeInfo], order: &Order) -> Result<WaitSet> {
    let waits = |index: usize| nodes[index].is_waiter();
    let first_waiter = nodes.iter().position(NodeInfo::is_waiter);
    let mut follows_waiter = vec![false; nodes.len()];
    for index in 0..nodes.len() {
        let is_blocked = |&earlier: &usize| follows_waiter[earlier] || waits(earlier);
        // No edge leaves a conditional's body, but all that comes after the body follows it.
        follows_waiter[index] = order.predecessors(index).iter().any(is_blocked)
            || first_waiter.is_some_and(|first| order.follows_all_through(index, first));
    }
    let queues = queues::blocked_by(nodes, order, |index| follows_waiter[index], waits);

    let mut wait_set = WaitSet { queues, ..WaitSet::default() };
    // Admission compares each set of grids with each of other work's, so alike ones count once.
    let mut known_sets = HashSet::new();
    let mut beside_waiters = Vec::new();
    for (index, (node, is_beside_waiter)) in nodes.iter().zip(order.runs_beside(waits)).enumerate()
    {
        let mut own = node.wait_set_with(|_| &[])?;
        if is_beside_waiter {
            beside_waiters.extend(own.grids.drain(..));
        } else if !known_sets.insert(own.grids.clone()) {
            own.grids.clear();
        }
        own.grids.iter_mut().for_each(|grid| grid.node = index);
        wait_set.absorb(own);
    }
    // All nodes that can run beside a waiter count as one node, whose grids must fit together.
    let as_one_node = |grid| GridDemand { node: usize::MAX, ..grid };
    wait_set.grids.extend(beside_waiters.into_iter().map(as_one_node));
    Ok(wait_set)
}

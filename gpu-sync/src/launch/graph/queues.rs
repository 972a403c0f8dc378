//! How many hardware queues a replay occupies while it is blocked behind a waiter.
//!
//! Measured with driver 580: the device itself follows an edge between two nodes that run on the
//! SMs, which kernels, copies within the device and large fills do. Any other node waits in a
//! queue, as does one with no edge. Nodes that follow each other share a queue, and all of a
//! graph's conditionals together take one more.

use super::node::NodeInfo;
use super::order::Order;
use crate::runtime::admission::Queues;

/// No process has more hardware queues, so there is no need to count further.
const MAX_QUEUES: usize = 32;

/// The queues that are occupied by the nodes that are blocked, and by those that wait themselves.
/// Both closures take a node's index.
pub(super) fn blocked_by(
    nodes: &[NodeInfo],
    order: &Order,
    is_blocked: impl Fn(usize) -> bool,
    waits: impl Fn(usize) -> bool,
) -> Queues {
    let count = |queues_of: &dyn Fn(usize) -> usize, of_waiter: usize| {
        let weigh = |index: usize| {
            // The device starts the nodes of a conditional's body.
            let blocked =
                if nodes[index].body == 0 && is_blocked(index) { queues_of(index) } else { 0 };
            if waits(index) { blocked.max(of_waiter) } else { blocked }
        };
        order.width(weigh, MAX_QUEUES)
    };
    let compute = |index: usize| {
        let node = &nodes[index];
        let earlier = order.predecessors(index);
        let is_copy = node.queues.copy != [0; 2] && node.queues.compute <= 1;
        let is_started_by_device = (node.runs_on_sms || is_copy)
            && !node.follows_failure_copy
            && !earlier.is_empty()
            && earlier.iter().all(|&earlier| nodes[earlier].runs_on_sms);
        if is_started_by_device { 0 } else { node.queues.compute.max(1) }
    };
    let copy = |direction: usize| count(&|index| nodes[index].queues.copy[direction], 0);
    let compute = count(&compute, 1);
    let has_conditional = compute > 0 && nodes.iter().any(|node| !node.bodies.is_empty());
    Queues { compute: compute + usize::from(has_conditional), copy: [0, 1].map(copy) }
}

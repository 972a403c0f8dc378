//! Nodes that launch kernels, and changing their arguments.

#![allow(unsafe_code)]

use super::builder::{Needs, invalid};
use super::node::{KernelLaunch, NodeInfo};
use super::{GraphBuilder, Node};
use crate::base::abi::{self, Flag};
use crate::base::sync::Arc;
use crate::driver::Position;
#[cfg(doc)]
use crate::error::Error;
use crate::error::Result;
use crate::launch::{Call, KernelNode, add_fill_after_parents};
use crate::primitives::barrier::Ready;
use crate::runtime::admission::Queues;
use crate::runtime::device::KeepAlive;
use crate::runtime::memory::{self, Allocation, SharedUse};
use crate::runtime::stream::{Access, Reporting, Stream};

impl GraphBuilder {
    /// Adds a launch. It has the partition and the priority of the stream that it was planned on,
    /// and barrier state of its own.
    ///
    /// A kernel that takes `Predecessor` gets a programmatic edge, and so may start early, if its
    /// only edge is from one kernel in the same partition. It starts once its predecessors have
    /// ended if it is in a conditional's body, if either kernel waits, or if it takes a `Notifier`,
    /// an `Atomic` or a `Condition`. It does so too behind a kernel that is cooperative or launches
    /// kernels.
    ///
    /// # Errors
    ///
    /// - [`Error::InvalidPlan`] for a kernel that takes `Group`, or one in a conditional's body
    ///   that is in a partition or launches kernels.
    /// - [`Error::Invalid`] for a call with a launch event, or with another graph's condition.
    /// - [`Error::WrongDevice`] for another device's plan or memory.
    pub fn launch(&mut self, call: Call<'_>) -> Result<Node> {
        call.plan.spec().check_outside_group()?;
        let mut kernel = KernelNode::standalone(call.plan, &self.stream, Ready::InStreamOrder)?;
        // Counting replays needs the host to know how often the kernel runs. In a conditional's
        // body, it does not.
        let layout = kernel.spec.layout();
        if self.body == 0 && layout.is_plain() && !layout.is_foreign && !layout.is_bounded {
            kernel.header.sequence = abi::COUNTED_REPLAY;
        }
        self.add_kernels(vec![kernel], vec![call], None)
    }

    pub(crate) fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Adds kernels that start together. There is one call of each kernel's plan. The graph keeps
    /// `kept` alive.
    pub(crate) fn add_kernels(
        &mut self,
        kernels: Vec<KernelNode>,
        mut calls: Vec<Call<'_>>,
        kept: Option<Box<dyn KeepAlive>>,
    ) -> Result<Node> {
        check_calls(self.id, kernels.iter(), &calls)?;
        if !kernels.iter().all(|kernel| kernel.spec.layout().is_plain()) {
            Call::waits_of_all(&calls)?;
        }
        kernels.iter().try_for_each(|kernel| self.check_placement(kernel))?;
        let names: Vec<_> = kernels.iter().map(|kernel| kernel.spec.name()).collect();
        let reports = |kernel: &KernelNode| kernel.spec.layout().reporting == Reporting::Kernel;
        let needs = if kernels.iter().any(reports) { Needs::HostFailure } else { Needs::Buffers };
        let new_word = || Allocation::on_device(&self.stream, 4, memory::Initialization::Unset);
        let scratch = kernels.iter().any(KernelNode::is_parent).then(new_word).transpose()?;

        let info = NodeInfo {
            label: names.join(" + "),
            shared_uses: uses_of(&calls)
                .map(|(memory, access)| SharedUse::new(memory, access))
                .collect(),
            conditions: calls.iter().flat_map(|call| call.packed.conditions.clone()).collect(),
            queues: Queues::compute(kernels.len()),
            // A parent is followed by a small fill, which does not run on the SMs.
            runs_on_sms: scratch.is_none() && !kernels.iter().any(KernelNode::is_in_partition),
            prints: kernels.iter().any(|kernel| kernel.spec.function.prints),
            _kept: kept,
            ..NodeInfo::default()
        };
        self.add(info, needs, |cursor, info| {
            // CUDA does not say that a conditional's body may have programmatic edges.
            let is_programmatic = matches!(
                (cursor.predecessor, &kernels[..]),
                (Some(earlier), [only]) if cursor.body == 0 && only.can_overlap(earlier)
            );
            cursor.add(|current, graph, position| {
                let position = Position { is_programmatic, ..position };
                // SAFETY: `check_calls` has matched each call with its kernel's plan.
                let nodes =
                    unsafe { KernelNode::add_all(current, &kernels, &mut calls, graph, position) }?;
                for ((kernel, call), &node) in kernels.into_iter().zip(calls).zip(&nodes) {
                    let endpoints = call.packed.endpoints.into_vec();
                    let conditions = call.packed.conditions;
                    info.launches.push(KernelLaunch { kernel, node, endpoints, conditions });
                }
                Ok(nodes)
            })?;
            let Some(scratch) = scratch else { return Ok(()) };
            let stream = cursor.stream;
            // SAFETY: `scratch` has 4 bytes, and the node keeps it for every replay.
            cursor.add(|current, graph, position| unsafe {
                Ok(vec![add_fill_after_parents(current, graph, position, stream, &scratch)?])
            })?;
            info._kept = Some(Box::new(scratch));
            Ok(())
        })
    }

    fn check_placement(&self, kernel: &KernelNode) -> Result<()> {
        let reason = match kernel.is_parent() {
            _ if kernel.spec.layout().has(Flag::Condition) && kernel.is_in_partition() => {
                "a condition cannot be set from a partition"
            }
            _ if self.body == 0 => return Ok(()),
            true => "a kernel that launches kernels cannot be in a conditional's body",
            false if kernel.is_in_partition() => "a conditional's body cannot run in a partition",
            false => return Ok(()),
        };
        kernel.spec.refuse(reason)
    }
}

pub(super) fn uses_of<'a>(
    calls: &[Call<'a>],
) -> impl Iterator<Item = (&'a Arc<Allocation>, Access)> {
    calls.iter().flat_map(|call| call.packed.uses.iter().copied())
}

pub(super) fn check_calls<'a>(
    graph: u64,
    kernels: impl ExactSizeIterator<Item = &'a KernelNode>,
    calls: &[Call<'_>],
) -> Result<()> {
    Call::check_all(kernels.map(|kernel| &kernel.spec), calls, "graph")?;
    if calls
        .iter()
        .flat_map(|call| &call.packed.conditions)
        .any(|condition| condition.graph != graph)
    {
        return Err(invalid("a kernel was given another graph's condition"));
    }
    for (index, call) in calls.iter().enumerate() {
        let shares = |other: &&Call<'_>| {
            other.packed.conditions.iter().any(|id| call.packed.conditions.contains(id))
        };
        if let Some(other) = calls[..index].iter().find(shares) {
            let first = other.plan.spec().name();
            let second = call.plan.spec().name();
            return Err(invalid(format!(
                "`{first}` and `{second}` run together in a group, so they could set their \
                 condition at the same time. Give it to only one of them"
            )));
        }
    }
    Ok(())
}

//! Nodes that launch kernels, and changing their arguments.

#![allow(unsafe_code)]

use std::mem;

use super::builder::{Needs, invalid};
use super::node::{self, KernelLaunch, NodeInfo};
use super::summary::Summary;
use super::{Graph, GraphBuilder, Node};
use crate::base::abi::{self, Flag};
use crate::driver::Pattern;
#[cfg(doc)]
use crate::error::Error;
use crate::error::Result;
use crate::launch::{Call, KernelNode, waits_of};
use crate::primitives::barrier::Ready;
use crate::primitives::endpoint::EndpointArg;
use crate::runtime::admission::Queues;
use crate::runtime::device::KeepAlive;
use crate::runtime::memory::{self, Allocation, SharedUse};
use crate::runtime::stream::{Reporting, Stream};

impl GraphBuilder {
    /// Adds a launch. It has the partition and the priority of the stream that it was planned on,
    /// and barrier state of its own. A kernel that takes `Predecessor` starts only once that has
    /// ended.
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
        // The host must know how often it runs, which it does not in a conditional's body.
        if self.body == 0 && kernel.spec.layout().is_plain() && !kernel.spec.layout().is_foreign {
            kernel.header.sequence = abi::COUNTED_REPLAY;
        }
        self.add_kernels(vec![kernel], vec![call], None)
    }

    pub(crate) fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Adds kernels that start together. There is one call of each member's plan.
    pub(crate) fn add_kernels(
        &mut self,
        kernels: Vec<KernelNode>,
        calls: Vec<Call<'_>>,
        kept: Option<Box<dyn KeepAlive>>,
    ) -> Result<Node> {
        let endpoints = check_calls(self.id, kernels.iter(), &calls)?;
        kernels.iter().try_for_each(|kernel| self.check_placement(kernel))?;
        let names: Vec<_> = kernels.iter().map(|it| it.spec.name()).collect();
        let layouts = || kernels.iter().map(|it| it.spec.layout());
        let needs = if layouts().any(|layout| layout.reporting == Reporting::Kernel) {
            Needs::HostFailure
        } else {
            Needs::Buffers
        };
        let new_word = || Allocation::on_device(&self.stream, 4, memory::Initialization::Unset);
        let scratch =
            layouts().any(|layout| layout.has(Flag::Launcher)).then(new_word).transpose()?;

        let info = NodeInfo {
            label: names.join(" + "),
            shared_uses: shared_uses_of(&calls),
            conditions: calls.iter().flat_map(|call| call.packed.conditions.clone()).collect(),
            queues: Queues::compute(kernels.len()),
            // A parent is followed by a small fill.
            runs_on_sms: scratch.is_none() && !kernels.iter().any(KernelNode::is_in_partition),
            prints: kernels.iter().any(|kernel| kernel.spec.function.prints),
            _kept: kept,
            ..NodeInfo::default()
        };
        self.add(info, needs, |cursor, info| {
            cursor.add(|_, graph, position| {
                for ((kernel, mut call), endpoints) in kernels.into_iter().zip(calls).zip(endpoints)
                {
                    kernel.write_header(&mut call.packed.bytes, None);
                    // SAFETY: the call is of this member's plan, so its parameter has the right
                    // size.
                    let node = unsafe { kernel.add_to(graph, position, &call.packed.bytes) }?;
                    info.kernels.push(KernelLaunch {
                        kernel,
                        node,
                        endpoints,
                        conditions: call.packed.conditions,
                    });
                }
                Ok(info.kernels.iter().map(|it| it.node).collect())
            })?;
            // With driver 580, a replay whose last node is a parent ends before its descendants do.
            let Some(scratch) = scratch else { return Ok(()) };
            // SAFETY: it is that large, and the graph keeps it for each replay.
            cursor.chain(|current, stream| unsafe {
                current.fill(scratch.address(), 4, Pattern::Word(0), stream)
            })?;
            info._kept = Some(Box::new(scratch));
            Ok(())
        })
    }

    fn check_placement(&self, kernel: &KernelNode) -> Result<()> {
        let layout = kernel.spec.layout();
        let reason = match layout.has(Flag::Launcher) {
            _ if layout.has(Flag::Condition) && kernel.is_in_partition() => {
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

impl Graph {
    /// Gives a launch new arguments for later replays. `calls` has one call of its plan, or one of
    /// each member's if it is a group. Replays that are queued keep the old ones.
    ///
    /// # Errors
    ///
    /// - [`Error::Invalid`] if the calls are not those, if they have other conditions, or if a new
    ///   buffer would need an order between nodes that the graph lacks.
    /// - [`Error::WouldStall`] if a node would wait for one that it does not follow.
    ///
    /// After any of those the graph is unchanged.
    #[doc(alias = "cuGraphExecKernelNodeSetParams")]
    pub fn update<'a>(
        &mut self,
        node: Node,
        calls: impl IntoIterator<Item = Call<'a>>,
    ) -> Result<()> {
        let (index, calls) = (node.index_in(self.id)?, Vec::from_iter(calls));
        let (kernels, mut shared_uses) = (&self.nodes[index].kernels, shared_uses_of(&calls));
        if kernels.is_empty() {
            return Err(invalid(format!("its node `{}` is no launch", self.nodes[index].label)));
        }
        let mut endpoints =
            check_calls(self.id, kernels.iter().map(|shared| &shared.kernel), &calls)?;
        if kernels.iter().zip(&calls).any(|(old, new)| old.conditions != new.packed.conditions) {
            return Err(invalid("an update cannot change a kernel's conditions"));
        }
        shared_uses
            .iter()
            .try_for_each(|shared| shared.memory.check_retainable(self.stream.gpu()))?;
        let is_racing = |(other, its): &(usize, &NodeInfo)| {
            !self.order.are_ordered(index, *other) && node::conflict(&its.shared_uses, &shared_uses)
        };
        if let Some((_, other)) = self.nodes.iter().enumerate().find(is_racing) {
            let (ours, its) = (&self.nodes[index].label, &other.label);
            return Err(invalid(format!(
                "`{ours}` would share a buffer with `{its}`, which runs beside it"
            )));
        }

        let mut exchange = |info: &mut NodeInfo| {
            mem::swap(&mut info.shared_uses, &mut shared_uses);
            info.kernels
                .iter_mut()
                .zip(&mut endpoints)
                .for_each(|(it, endpoints)| mem::swap(&mut it.endpoints, endpoints));
        };
        exchange(&mut self.nodes[index]);
        match Summary::of(&self.nodes, &self.order) {
            Ok(summary) => self.summary = summary,
            Err(refusal) => {
                exchange(&mut self.nodes[index]);
                return Err(refusal);
            }
        }
        let raw = &mut self.raw;
        let updated =
            self.nodes[index].kernels.iter().zip(calls).try_for_each(|(kernel, mut call)| {
                kernel.kernel.write_header(&mut call.packed.bytes, None);
                // SAFETY: the call is of this member's plan, so its parameter has the right size.
                unsafe { kernel.kernel.update(raw, kernel.node, &call.packed.bytes) }
            });
        // The driver's node may still name the old buffers, which are no longer held.
        updated.inspect_err(|error| self.failure = Some(error.clone()))
    }
}

fn shared_uses_of(calls: &[Call<'_>]) -> Vec<SharedUse> {
    calls
        .iter()
        .flat_map(|call| &call.packed.uses)
        .map(|&(memory, access)| SharedUse::new(memory, access))
        .collect()
}

fn check_calls<'a>(
    graph: u64,
    kernels: impl ExactSizeIterator<Item = &'a KernelNode> + Clone,
    calls: &[Call<'_>],
) -> Result<Vec<Vec<EndpointArg>>> {
    Call::check_all(kernels.clone().map(|it| &it.spec), calls, "graph")?;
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
            let [first, second] = [other, call].map(|call| call.plan.spec().name());
            return Err(invalid(format!(
                "`{first}` and `{second}` run together in a group, so they could set their \
                 condition at the same time. Give it to only one of them"
            )));
        }
    }
    let endpoints: Vec<_> = calls.iter().map(|call| call.packed.endpoints.to_vec()).collect();
    waits_of(kernels.zip(&endpoints).map(|(kernel, endpoints)| (&*kernel.spec, &endpoints[..])))?;
    Ok(endpoints)
}

//! Nodes that launch kernels, and changing their arguments.

#![allow(unsafe_code)]

use std::mem;

use super::builder::{Needs, invalid};
use super::node::{KernelLaunch, NodeInfo, conflict};
use super::summary::Summary;
use super::{Graph, GraphBuilder, Node};
use crate::base::abi::{self, Flag};
use crate::base::sync::Arc;
use crate::driver::ExecutableNode;
#[cfg(doc)]
use crate::error::Error;
use crate::error::Result;
use crate::launch::{Call, KernelNode, add_fill_after_parents};
use crate::primitives::barrier::Ready;
use crate::runtime::admission::Queues;
use crate::runtime::device::KeepAlive;
use crate::runtime::memory::{self, Allocation, SharedUse};
use crate::runtime::stream::{Reporting, Stream, Work};

impl GraphBuilder {
    /// Adds a launch. It has the partition and the priority of the stream that it was planned on,
    /// and barrier state of its own. A kernel that takes `Predecessor` starts only once its
    /// predecessor has ended.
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
        if self.body == 0 && kernel.spec.layout().is_plain() && !kernel.spec.layout().is_foreign {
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
        kernels.iter().try_for_each(|kernel| self.check_placement(kernel))?;
        let names: Vec<_> = kernels.iter().map(|kernel| kernel.spec.name()).collect();
        let reports = |kernel: &KernelNode| kernel.spec.layout().reporting == Reporting::Kernel;
        let needs = if kernels.iter().any(reports) { Needs::HostFailure } else { Needs::Buffers };
        let new_word = || Allocation::on_device(&self.stream, 4, memory::Initialization::Unset);
        let scratch = kernels.iter().any(KernelNode::is_parent).then(new_word).transpose()?;

        let info = NodeInfo {
            label: names.join(" + "),
            shared_uses: shared_uses_of(&calls),
            conditions: calls.iter().flat_map(|call| call.packed.conditions.clone()).collect(),
            queues: Queues::compute(kernels.len()),
            // A parent is followed by a small fill, which does not run on the SMs.
            runs_on_sms: scratch.is_none() && !kernels.iter().any(KernelNode::is_in_partition),
            prints: kernels.iter().any(|kernel| kernel.spec.function.prints),
            _kept: kept,
            ..NodeInfo::default()
        };
        self.add(info, needs, |cursor, info| {
            cursor.add(|_, graph, position| {
                // SAFETY: `check_calls` has matched each call with its kernel's plan.
                let nodes = unsafe { KernelNode::add_all(&kernels, &mut calls, graph, position) }?;
                for ((kernel, call), &node) in kernels.into_iter().zip(calls).zip(&nodes) {
                    let endpoints = call.packed.endpoints.into_vec();
                    let conditions = call.packed.conditions;
                    let kernel = Arc::new(kernel);
                    info.kernels.push(KernelLaunch { kernel, node, endpoints, conditions });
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

impl Graph {
    /// Gives a launch new arguments for later replays. `calls` has one call of its plan, or one of
    /// each member's if it is a group. Replays that are queued keep the old ones.
    ///
    /// ```
    /// # use gpu_sync::Blocks;
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let mut x = stream.upload(&[1.0])?;
    /// let scale = kernels.scale.plan(&stream, Blocks::new(1).threads(32))?;
    /// let mut builder = stream.graph()?;
    /// let node = builder.launch(scale.call(2.0, &mut x))?;
    /// let mut graph = builder.finish()?;
    /// graph.replay()?;
    /// graph.update(node, [scale.call(10.0, &mut x)])?;
    /// graph.replay()?;
    /// assert_eq!(stream.download(&x)?, [20.0]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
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
        let index = node.index_in(self.id)?;
        let calls = Vec::from_iter(calls);
        let NodeInfo { kernels, label, .. } = &self.nodes[index];
        let mut shared_uses = shared_uses_of(&calls);
        if kernels.is_empty() {
            return Err(invalid(format!("its node `{label}` is no launch")));
        }
        check_calls(self.id, kernels.iter().map(|launch| &*launch.kernel), &calls)?;
        if kernels.iter().zip(&calls).any(|(old, new)| old.conditions != new.packed.conditions) {
            return Err(invalid("an update cannot change a kernel's conditions"));
        }
        shared_uses.iter().try_for_each(|used| used.memory.check_retainable(self.stream.gpu()))?;
        for (other, info) in self.nodes.iter().enumerate() {
            if !self.order.are_ordered(index, other) && conflict(&info.shared_uses, &shared_uses) {
                let rival = &info.label;
                let reason =
                    format!("`{label}` would share a buffer with `{rival}`, which runs beside it");
                return Err(invalid(reason));
            }
        }

        let mut endpoints = Vec::from_iter(calls.iter().map(|call| call.packed.endpoints.to_vec()));
        let mut exchange = |info: &mut NodeInfo| {
            mem::swap(&mut info.shared_uses, &mut shared_uses);
            for (launch, endpoints) in info.kernels.iter_mut().zip(&mut endpoints) {
                mem::swap(&mut launch.endpoints, endpoints);
            }
        };
        exchange(&mut self.nodes[index]);
        let summary = Summary::of(&self.nodes, &self.order);
        self.summary = summary.inspect_err(|_| exchange(&mut self.nodes[index]))?;

        for (launch, mut call) in self.nodes[index].kernels.iter().zip(calls) {
            launch.kernel.write_header(&mut call.packed.bytes, None);
            let node = self.raw.executable_node(launch.node);
            let updated = self.update_after_held_replays(&launch.kernel, node, &call.packed.bytes);
            // After a failure, the driver's node may name the old buffers, which nothing keeps.
            updated.inspect_err(|error| drop(self.failure.set(error.clone())))?;
        }
        Ok(())
    }

    /// Replays that are held back must keep the old parameter, so the change is held behind them.
    fn update_after_held_replays(
        &self,
        kernel: &Arc<KernelNode>,
        node: ExecutableNode,
        parameter: &[u8],
    ) -> Result<()> {
        let timeline = self.stream.timeline();
        if timeline.accepted() <= timeline.submitted() || timeline.is_borrowed() {
            // SAFETY: the parameter is from a call of the kernel's plan. No replay is held, and the
            // caller's `&mut` keeps out new ones.
            return unsafe { kernel.update(node, parameter) };
        }
        let kernel = Arc::clone(kernel);
        let parameter = parameter.to_vec();
        let failure = Arc::clone(&self.failure);
        let update = self.stream.submit(Work::bare(), move |_| {
            // SAFETY: as above, but the stream's lock keeps out replays. The graph is kept until
            // this work has ended.
            let updated = unsafe { kernel.update(node, &parameter) };
            updated.inspect_err(|error| drop(failure.set(error.clone())))
        });
        update.map(drop)
    }
}

fn shared_uses_of(calls: &[Call<'_>]) -> Vec<SharedUse> {
    let uses = calls.iter().flat_map(|call| &call.packed.uses);
    uses.map(|&(memory, access)| SharedUse::new(memory, access)).collect()
}

fn check_calls<'a>(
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
    Call::waits_of_all(calls).map(drop)
}

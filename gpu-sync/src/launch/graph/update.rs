//! Changing a launch's arguments. The work depends on what changes, and not on the graph's size.

#![allow(unsafe_code)]

use smallvec::SmallVec;

use super::builder::invalid;
use super::kernels::{check_calls, uses_of};
use super::node::NodeInfo;
use super::{Graph, Node};
use crate::base::sync::Arc;
use crate::driver::ExecutableNode;
#[cfg(doc)]
use crate::error::Error;
use crate::error::Result;
use crate::launch::{Call, KernelNode};
use crate::primitives::endpoint::EndpointArg;
use crate::runtime::memory::{Allocation, SharedUse};
use crate::runtime::stream::{Access, Work, WorkKind};

impl Graph {
    /// Gives a launch new arguments for later replays. `calls` has one call of its plan, or one of
    /// each member's if it is a group. Replays that are queued keep the old ones. Its cost
    /// does not depend on the size of the graph, except that a new buffer or signal is checked
    /// against the nodes that read it or wait for it.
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
        let mut calls = SmallVec::<[_; 1]>::from_iter(calls);
        let NodeInfo { launches, label, .. } = &self.nodes[index];
        if launches.is_empty() {
            return Err(invalid(format!("its node `{label}` is no launch")));
        }
        check_calls(self.id, self.nodes[index].kernels(), &calls)?;
        if launches.iter().zip(&calls).any(|(old, new)| old.conditions != new.packed.conditions) {
            return Err(invalid("an update cannot change a kernel's conditions"));
        }
        self.check_uses(index, &calls)?;
        if self.may_have_held_replays() {
            // This waits until the stream can hold more.
            self.stream.submit(Work::bare(), |_| Ok(()))?;
        }
        // This is the last step that can refuse, and it changes nothing if it does.
        self.replace_endpoints(index, &calls)?;
        self.replace_uses(index, &calls);

        for (launch, call) in self.nodes[index].launches.iter().zip(&mut calls) {
            launch.kernel.write_header(&mut call.packed.bytes, None);
            let node = self.raw.executable_node(launch.node);
            let updated = self.update_after_held_replays(&launch.kernel, node, &call.packed.bytes);
            // After a failure, the driver's node may name the old buffers, which nothing keeps.
            updated.inspect_err(|error| drop(self.failure.set(error.clone())))?;
        }
        Ok(())
    }

    /// Fails unless the graph can keep the calls' new memory, and orders it with its other uses.
    fn check_uses(&self, index: usize, calls: &[Call<'_>]) -> Result<()> {
        let info = &self.nodes[index];
        for (position, (memory, access)) in uses_of(calls).enumerate() {
            if is_unchanged(info, position, memory, access) {
                continue;
            }
            memory.check_retainable(self.stream.gpu())?;
            let mut conflicts = self.memory_users.conflicts(index, memory, access);
            if let Some(other) = conflicts.find(|&other| !self.order.are_ordered(index, other)) {
                let label = &info.label;
                let rival = &self.nodes[other].label;
                let reason =
                    format!("`{label}` would share a buffer with `{rival}`, which runs beside it");
                return Err(invalid(reason));
            }
        }
        Ok(())
    }

    fn replace_endpoints(&mut self, index: usize, calls: &[Call<'_>]) -> Result<()> {
        let info = &mut self.nodes[index];
        let mut pairs = info.launches.iter().zip(calls);
        if pairs.all(|(old, new)| are_same_endpoints(&old.endpoints, &new.packed.endpoints)) {
            return Ok(());
        }
        let new = Call::waits_of_all(calls)?.set;
        self.signal_users.replace(&self.order, index, &info.wait_set()?, &new)?;
        for (launch, call) in info.launches.iter_mut().zip(calls) {
            launch.endpoints.clear();
            launch.endpoints.extend_from_slice(&call.packed.endpoints);
        }
        self.waits.take();
        Ok(())
    }

    fn replace_uses(&mut self, index: usize, calls: &[Call<'_>]) {
        let info = &mut self.nodes[index];
        let mut count = 0;
        for (position, (memory, access)) in uses_of(calls).enumerate() {
            count += 1;
            if is_unchanged(info, position, memory, access) {
                continue;
            }
            let new = SharedUse::new(memory, access);
            match info.shared_uses.get_mut(position) {
                Some(old) => {
                    self.memory_users.remove(index, position, &old.memory, old.access);
                    *old = new;
                }
                None => info.shared_uses.push(new),
            }
            self.memory_users.add(index, position, memory, access);
        }
        for (position, old) in (count..).zip(info.shared_uses.drain(count..)) {
            self.memory_users.remove(index, position, &old.memory, old.access);
        }
    }

    fn may_have_held_replays(&self) -> bool {
        let timeline = self.stream.timeline();
        timeline.accepted() > timeline.submitted() && !timeline.is_borrowed()
    }

    /// Replays that are held back must keep the old parameter, so the change is held behind them.
    fn update_after_held_replays(
        &self,
        KernelNode { spec, stream, .. }: &KernelNode,
        node: ExecutableNode,
        parameter: &[u8],
    ) -> Result<()> {
        if !self.may_have_held_replays() {
            // SAFETY: the parameter is from a call of the kernel's plan. No replay is held, and the
            // caller's `&mut` keeps out new ones.
            return unsafe { spec.update_node(stream, node, parameter) };
        }
        let spec = Arc::clone(spec);
        let stream = stream.clone();
        let parameter = parameter.to_vec();
        let failure = Arc::clone(&self.failure);
        let work = Work { kind: WorkKind::Remainder, ..Work::bare() };
        let update = self.stream.submit(work, move |_| {
            // SAFETY: as above, but the stream's lock keeps out replays. The graph is kept until
            // this work has ended.
            let updated = unsafe { spec.update_node(&stream, node, &parameter) };
            updated.inspect_err(|error| drop(failure.set(error.clone())))
        });
        update.map(drop)
    }
}

/// Whether the node has that use at `position` already.
fn is_unchanged(
    info: &NodeInfo,
    position: usize,
    memory: &Arc<Allocation>,
    access: Access,
) -> bool {
    let is_same = |old: &SharedUse| Arc::ptr_eq(&old.memory, memory) && old.access == access;
    info.shared_uses.get(position).is_some_and(is_same)
}

fn are_same_endpoints(old: &[EndpointArg], new: &[EndpointArg]) -> bool {
    let identity = |endpoint: &EndpointArg| {
        let tracked = endpoint.tracked.as_ref().map(|tracked| Arc::as_ptr(tracked).addr());
        (endpoint.awaits, endpoint.notifies, endpoint.publishes, endpoint.is_system_scope, tracked)
    };
    old.iter().map(identity).eq(new.iter().map(identity))
}

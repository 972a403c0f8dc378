//! What a graph knows of each of its nodes, and keeps alive for it.

use smallvec::SmallVec;

use super::order::Nodes;
use crate::base::sync::Arc;
use crate::error::Result;
use crate::launch::host_step::Step;
use crate::launch::{KernelNode, waits_of};
use crate::primitives::endpoint::EndpointArg;
use crate::primitives::parameter::ConditionId;
use crate::runtime::admission::{Queues, WaitSet};
use crate::runtime::device::KeepAlive;
use crate::runtime::memory::{Allocation, SharedUse};

#[derive(Debug, Default)]
pub(super) struct NodeInfo {
    pub(super) label: String,
    /// The number of its body in the driver's graph.
    pub(super) body: usize,
    /// The driver's nodes that later ones must follow.
    pub(super) leaves: Nodes,
    /// These two are inline, since cache misses are most of what an update costs.
    pub(super) shared_uses: SmallVec<[SharedUse; 3]>,
    pub(super) launches: SmallVec<[KernelLaunch; 1]>,
    /// The conditions that its kernels may set.
    pub(super) conditions: Vec<ConditionId>,
    /// Its host step, and the words through which the stream and the host signal each other.
    pub(super) step: Option<(Arc<Step>, Arc<Allocation>)>,
    /// The most hardware queues that it waits in.
    pub(super) queues: Queues,
    /// It is known to hold only work that runs on the SMs: kernels outside partitions, large fills,
    /// and copies within the device.
    pub(super) runs_on_sms: bool,
    /// It holds another library's calls.
    pub(super) is_captured: bool,
    /// It may call `printf`.
    pub(super) prints: bool,
    /// A conditional's bodies, with their labels.
    pub(super) bodies: Vec<(usize, String)>,
    /// It is or follows a host step, and the host-failed byte has not been copied to the device
    /// since.
    pub(super) host_may_have_failed: bool,
    /// A copy of the host-failed byte comes just before it.
    pub(super) follows_failure_copy: bool,
    pub(super) _kept: Option<Box<dyn KeepAlive>>,
}

#[derive(Debug)]
pub(super) struct KernelLaunch {
    pub(super) kernel: KernelNode,
    /// Its node in the driver's graph.
    pub(super) node: usize,
    pub(super) endpoints: Vec<EndpointArg>,
    pub(super) conditions: Vec<ConditionId>,
}

impl NodeInfo {
    pub(super) fn kernels(&self) -> impl ExactSizeIterator<Item = &KernelNode> {
        self.launches.iter().map(|launch| &launch.kernel)
    }

    pub(super) fn is_waiter(&self) -> bool {
        self.step.is_some() || self.kernels().any(KernelNode::waits)
    }

    /// Drops the endpoints, buffers and closure, which queued replays keep alive themselves. So
    /// channels close and closures are dropped as soon as those replays end, and not at a later
    /// collection.
    pub(super) fn release_uses(&mut self) {
        self.shared_uses.clear();
        self.launches.iter_mut().for_each(|launch| launch.endpoints.clear());
        if let Some((_, words)) = self.step.take() {
            self._kept = Some(Box::new(words));
        }
    }

    /// Whether uploading it may wait for running kernels. Other libraries' kernels may need their
    /// first-launch setup, and so may those that the driver adds for a conditional.
    pub(super) fn needs_gap(&self) -> bool {
        self.is_captured || !self.bodies.is_empty()
    }

    pub(super) fn wait_set(&self) -> Result<WaitSet> {
        self.wait_set_with(|launch| &launch.endpoints)
    }

    /// The wait set that it would have if its kernels had those endpoints.
    pub(super) fn wait_set_with(
        &self,
        endpoints_of: fn(&KernelLaunch) -> &[EndpointArg],
    ) -> Result<WaitSet> {
        let launches = self.launches.iter();
        Ok(waits_of(launches.map(|launch| (&*launch.kernel.spec, endpoints_of(launch))))?.set)
    }
}

//! What a graph knows of each of its nodes, and keeps alive for it.

use crate::base::sync::Arc;
use crate::error::Result;
use crate::launch::host_step::Step;
use crate::launch::{KernelNode, waits_of};
use crate::primitives::endpoint::EndpointArg;
use crate::primitives::parameter::ConditionId;
use crate::runtime::admission::Queues;
use crate::runtime::device::KeepAlive;
use crate::runtime::memory::{Allocation, SharedUse};
use crate::runtime::stream::{Access, Waits};

/// Whether the two use the same memory, and at least one writes it.
pub(super) fn conflict(ours: &[SharedUse], theirs: &[SharedUse]) -> bool {
    ours.iter().any(|our| {
        let mut same = theirs.iter().filter(|their| Arc::ptr_eq(&our.memory, &their.memory));
        same.any(|their| our.access == Access::Write || their.access == Access::Write)
    })
}

#[derive(Debug, Default)]
pub(super) struct NodeInfo {
    pub(super) label: String,
    /// The number of its body in the driver's graph.
    pub(super) body: usize,
    /// The driver's nodes that later ones must follow.
    pub(super) leaves: Vec<usize>,
    pub(super) shared_uses: Vec<SharedUse>,
    pub(super) kernels: Vec<KernelLaunch>,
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
    pub(super) kernel: Arc<KernelNode>,
    /// Its node in the driver's graph.
    pub(super) node: usize,
    pub(super) endpoints: Vec<EndpointArg>,
    pub(super) conditions: Vec<ConditionId>,
}

impl NodeInfo {
    /// Whether the two must not run at once. CUDA leaves racing sets of a condition undefined.
    pub(super) fn conflicts_with(&self, other: &Self) -> bool {
        conflict(&self.shared_uses, &other.shared_uses)
            || self.conditions.iter().any(|condition| other.conditions.contains(condition))
    }

    /// Drops the endpoints, buffers and closure, which queued replays keep alive themselves. So
    /// channels close and closures are dropped as soon as those replays end, and not at a later
    /// collection.
    pub(super) fn release_uses(&mut self) {
        self.shared_uses.clear();
        self.kernels.iter_mut().for_each(|kernel| kernel.endpoints.clear());
        if let Some((_, words)) = self.step.take() {
            self._kept = Some(Box::new(words));
        }
    }

    /// Whether uploading it may wait for running kernels. Other libraries' kernels may need their
    /// first-launch setup, and so may those that the driver adds for a conditional.
    pub(super) fn needs_gap(&self) -> bool {
        self.is_captured || !self.bodies.is_empty()
    }

    pub(super) fn waits(&self) -> Result<Waits> {
        waits_of(self.kernels.iter().map(|launch| (&*launch.kernel.spec, &launch.endpoints[..])))
    }
}

//! The values that a [`Config`](super::Config) takes.

use bytemuck::Pod;

use crate::base::shape::Shape;
use crate::driver::{Address, Attribute, Caching, ClusterPolicy};
use crate::error::Bytes;
use crate::occupancy::Violation;
use crate::runtime::device::Gpu;
use crate::runtime::memory::Slice;

/// Blocks that are resident together on neighbouring SMs, and can reach each other's shared
/// memory. It needs compute capability 9.0.
///
/// ```
/// # use gpu_sync::{Blocks, Cluster, Error};
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let config = Blocks::new(4).threads(32).cluster(Cluster::new(2));
/// match kernels.scale.plan(&stream, config) {
///     Ok(plan) => assert_eq!(plan.blocks(), 4),
///     Err(error) => assert!(matches!(error, Error::Unsupported { .. })), // An older device.
/// }
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cluster {
    pub(super) shape: Shape,
    pub(super) policy: ClusterPolicy,
}

impl Cluster {
    /// Clusters of that shape, which must divide the grid's. Every device with clusters allows 8
    /// blocks in one, and some allow 16.
    pub fn new(blocks: impl Into<Shape>) -> Self {
        Self { shape: blocks.into(), policy: ClusterPolicy::Default }
    }

    /// How the device places a cluster's blocks.
    #[must_use]
    pub fn policy(self, policy: ClusterPolicy) -> Self {
        Self { policy, ..self }
    }
}

/// A memory sync domain, which decides the writes that a kernel's fences wait for.
///
/// A kernel that writes to slow, remote memory can be kept from delaying other kernels' fences by
/// putting it in a domain of its own. Kernels in different domains that talk to each other need
/// system scope, which [`Mapped`](crate::Mapped) words have. Before compute capability 9.0 there
/// is only one domain, and the choice has no effect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SyncDomain {
    /// Where kernels are unless they ask.
    #[default]
    Default,
    /// For kernels that write to the host or to other devices.
    Remote,
}

/// A hint on how the L2 cache should treat a kernel's accesses to part of a buffer. It needs
/// compute capability 8.0.
///
/// It does not borrow the buffer or keep it alive: a stale hint changes no result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AccessWindow {
    pub(super) gpu: Gpu,
    start: Address,
    bytes: usize,
    caching: Caching,
    fraction: f32,
}

impl AccessWindow {
    /// A window over `memory`, of at most [`Limits::access_window`](crate::Limits::access_window).
    pub fn new<'a, T: Pod>(memory: impl Into<Slice<'a, T>>, caching: Caching) -> Self {
        let region = memory.into().region();
        let gpu = region.allocation.gpu;
        Self { gpu, start: region.address(), bytes: region.bytes, caching, fraction: 1.0 }
    }

    /// Treats only this fraction of the window that way, from 0 to 1, so that a window larger than
    /// the cache does not evict itself. The rest of a persisting window streams.
    #[must_use]
    pub fn fraction(self, fraction: f32) -> Self {
        Self { fraction, ..self }
    }

    pub(super) fn attribute(self) -> Result<Attribute<'static>, Violation> {
        let Self { start, bytes, caching: hit, fraction: ratio, .. } = self;
        let most = self.gpu.limits().access_window;
        if bytes > most {
            let bytes = Bytes(bytes as u64);
            let most = Bytes(most as u64);
            return Err(format!("its access window covers {bytes}, but the device allows {most}"));
        }
        if !(0.0..=1.0).contains(&ratio) {
            return Err(format!("its access window's fraction is {ratio}, not from 0 to 1"));
        }
        let miss = if hit == Caching::Persisting { Caching::Streaming } else { Caching::Normal };
        Ok(Attribute::AccessWindow { start, bytes, ratio, hit, miss })
    }
}

//! Sets of a device's SMs.

use std::fmt;

use crate::base::sync::Arc;
use crate::error::Result;
use crate::runtime::device::{Gpu, SplitGuard, StreamPool, split_unit};
use crate::runtime::stream::{Priority, Stream};

/// Some of a device's SMs, which no other partition of the same [split](Gpu::partition) has.
/// Clones are handles to the same SMs.
///
/// Kernels on its streams run only there, and their plans are checked against it. Buffers, signals
/// and channels work across partitions. Streams of the whole device may still use any SM.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let ([small], _rest) = gpu.partition([2])?;
/// let stream = small.stream()?;
/// assert_eq!(stream.sms(), small.sms());
///
/// let mut x = stream.upload(&[1.0, 2.0])?;
/// kernels.scale.plan(&stream, gpu_sync::Blocks::new(1).threads(32))?.launch(3.0, &mut x)?;
/// assert_eq!(stream.download(&x)?, [3.0, 6.0]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias("green context", "CUgreenCtx"))]
pub struct Partition {
    gpu: Gpu,
    stream_pool: Arc<StreamPool>,
    split_guard: Arc<SplitGuard>,
}

/// The steps in which a device's SMs can be [partitioned](Gpu::partition).
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let step = gpu.partition_granularity()?.sms();
/// let ([smallest], _rest) = gpu.partition([1])?;
/// assert_eq!(smallest.sms(), step);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Granularity {
    sms: u32,
    sms_with_clusters: u32,
}

impl Granularity {
    pub(super) fn of(gpu: Gpu) -> Result<Self> {
        Ok(Self { sms: split_unit(gpu, false)?, sms_with_clusters: split_unit(gpu, true)? })
    }

    /// Each size is rounded up to a multiple of this: 2 on Hopper.
    pub fn sms(&self) -> u32 {
        self.sms
    }

    /// Unless each size is a multiple of this, no partition runs clusters of more than 2 blocks: 8
    /// on Hopper.
    pub fn sms_with_clusters(&self) -> u32 {
        self.sms_with_clusters
    }
}

impl Partition {
    /// A partition of each size, and then one of the remaining SMs.
    pub(crate) fn split_all(gpu: Gpu, sizes: &[u32]) -> Result<Vec<Self>> {
        let (split_guard, stream_pools) = gpu.splits().split(gpu, sizes)?;
        let partition =
            |stream_pool| Self { gpu, stream_pool, split_guard: Arc::clone(&split_guard) };
        Ok(stream_pools.into_iter().map(partition).collect())
    }

    pub(super) fn split<const N: usize>(gpu: Gpu, sizes: [u32; N]) -> Result<([Self; N], Self)> {
        let all = Self::split_all(gpu, &sizes)?;
        let partition = |index: usize| all[index].clone();
        Ok((std::array::from_fn(partition), partition(N)))
    }

    /// The device that it is part of.
    pub fn gpu(&self) -> Gpu {
        self.gpu
    }

    /// The SMs granted.
    pub fn sms(&self) -> u32 {
        self.stream_pool.limits.sms
    }

    /// Makes a stream whose kernels run in it.
    ///
    /// # Errors
    ///
    /// As for [`Gpu::stream`].
    #[doc(alias = "cuGreenCtxStreamCreate")]
    pub fn stream(&self) -> Result<Stream> {
        self.stream_with_priority(Priority::NORMAL)
    }

    /// Makes a stream of that priority, whose kernels run in this partition.
    ///
    /// # Errors
    ///
    /// As for [`Gpu::stream`].
    pub fn stream_with_priority(&self, priority: Priority) -> Result<Stream> {
        Stream::new(self.gpu, &self.stream_pool, Some(Arc::clone(&self.split_guard) as _), priority)
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partition").field("gpu", &self.gpu).field("sms", &self.sms()).finish()
    }
}

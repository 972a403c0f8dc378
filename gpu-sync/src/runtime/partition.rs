//! Disjoint sets of a device's SMs.

use std::fmt;

use crate::base::sync::Arc;
use crate::error::Result;
use crate::runtime::device::{Gpu, SplitGuard, StreamPool};
use crate::runtime::stream::{Priority, Stream};

/// Some of a device's SMs, which no other partition has. Clones are handles to the same SMs.
///
/// Kernels on its streams run only there, and their plans are checked against it. Buffers, signals
/// and channels work across partitions. Streams of the whole device may still use any SM.
#[derive(Clone)]
#[doc(alias("green context", "CUgreenCtx"))]
pub struct Partition {
    gpu: Gpu,
    stream_pool: Arc<StreamPool>,
    claim: Arc<SplitGuard>,
}

/// The steps in which a device's SMs can be [partitioned](Gpu::partition).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Granularity {
    sms: u32,
    sms_with_clusters: u32,
}

impl Granularity {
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

impl Gpu {
    /// Asks the driver what sizes of partition it grants. It makes none.
    ///
    /// # Errors
    ///
    /// Only if the driver fails.
    #[doc(alias = "cuDevSmResourceSplitByCount")]
    pub fn partition_granularity(self) -> Result<Granularity> {
        Ok(Granularity { sms: self.split_unit(false)?, sms_with_clusters: self.split_unit(true)? })
    }

    /// Splits the device into a partition of each size, and one of all the SMs left.
    ///
    /// Sizes are rounded up to [what the device can grant](Self::partition_granularity).
    ///
    /// ```no_run
    /// let ([transfer], compute) = gpu_sync::Gpu::open(0)?.partition([20])?;
    /// assert_eq!((transfer.sms(), compute.sms()), (20, 112));
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`Error::Partition`](crate::Error::Partition) if no SM would be left, or if an earlier
    ///   call's partitions, or their streams, plans or work, still exist, or if the process has
    ///   loaded a kernel that launches kernels.
    /// - [`Error::WaiterLive`](crate::Error::WaiterLive) while a waiter is queued or running.
    #[doc(alias("cuDevSmResourceSplitByCount", "cuGreenCtxCreate"))]
    pub fn partition<const N: usize>(self, sizes: [u32; N]) -> Result<([Partition; N], Partition)> {
        let (claim, stream_pools) = self.split(&sizes)?;
        let partition = |index: usize| Partition {
            gpu: self,
            stream_pool: Arc::clone(&stream_pools[index]),
            claim: Arc::clone(&claim),
        };
        Ok((std::array::from_fn(partition), partition(N)))
    }
}

impl Partition {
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

    /// The same, with a priority.
    ///
    /// # Errors
    ///
    /// As for [`Gpu::stream`].
    pub fn stream_with_priority(&self, priority: Priority) -> Result<Stream> {
        Stream::new(self.gpu, &self.stream_pool, Some(Arc::clone(&self.claim)), priority)
    }
}

impl fmt::Debug for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Partition").field("gpu", &self.gpu).field("sms", &self.sms()).finish()
    }
}

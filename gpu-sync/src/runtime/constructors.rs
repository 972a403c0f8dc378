//! The methods of [`Gpu`] that make streams, host memory, events and partitions.

use bytemuck::Pod;

use crate::base::sync::Arc;
use crate::error::{MemoryKind, Result};
use crate::runtime::device::Gpu;
use crate::runtime::event::LaunchEvent;
use crate::runtime::memory::{Allocation, Buffer, Initialization, Mapped, Pinned, Word, bytes_for};
use crate::runtime::partition::{Granularity, Partition};
use crate::runtime::stream::{Priority, Stream};

impl Gpu {
    /// Makes a stream of normal priority. It does not synchronise with the null stream.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let other = gpu.stream()?;
    /// let x = stream.upload(&[1, 2, 3])?;
    /// // The download waits for the upload, although that is on another stream.
    /// assert_eq!(other.download(&x)?, [1, 2, 3]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::WaiterLive`](crate::Error::WaiterLive) if no stream is spare, and a
    /// [waiter](crate#waiters) does not end in time. Loading an image that has a waiter, or making
    /// host signals, sets aside 136 streams of normal priority, and 8 of each other priority.
    #[doc(alias = "cuStreamCreate")]
    pub fn stream(self) -> Result<Stream> {
        self.stream_with_priority(Priority::NORMAL)
    }

    /// Makes a stream whose kernels have that priority, unless their plans give another.
    ///
    /// # Errors
    ///
    /// As for [`stream`](Self::stream).
    #[doc(alias = "cuStreamCreateWithPriority")]
    pub fn stream_with_priority(self, priority: Priority) -> Result<Stream> {
        Stream::new(self, self.whole_device(), None, priority)
    }

    /// Allocates `len` zeroed elements of pinned host memory.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory).
    #[doc(alias = "cuMemHostAlloc")]
    pub fn pinned<T: Pod>(self, len: usize) -> Result<Buffer<T, Pinned>> {
        let bytes = bytes_for::<T>(len, MemoryKind::Pinned)?;
        Ok(Buffer::new(Allocation::pinned(self, bytes, Initialization::Zeroed)?, len))
    }

    /// Allocates `len` zeroed words that the host and kernels share.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory).
    pub fn mapped<T: Word>(self, len: usize) -> Result<Mapped<T>> {
        Mapped::new(self, len)
    }

    /// Makes an event that can be given to one launch after another.
    ///
    /// # Errors
    ///
    /// Only if the driver fails.
    pub fn launch_event(self) -> Result<LaunchEvent> {
        let raw = Arc::new(self.lease_event(&self.enter()?, false)?);
        Ok(LaunchEvent { gpu: self, raw, in_held_work: Arc::default(), after: None })
    }

    /// Asks the driver what sizes of partition it grants. It makes none.
    ///
    /// # Errors
    ///
    /// Only if the driver fails.
    #[doc(alias = "cuDevSmResourceSplitByCount")]
    pub fn partition_granularity(self) -> Result<Granularity> {
        Granularity::of(self)
    }

    /// Splits the device into a partition of each size, and one of all the SMs left.
    ///
    /// Sizes are rounded up to [what the device can grant](Self::partition_granularity).
    ///
    /// Each call makes a new *split*, and any number may exist. The partitions of one split share
    /// no SM, but those of two splits do. So a [waiter](crate#waiters) is held back while one in
    /// another split is live, unless the two are sure to fit together.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let ([transfer], compute) = gpu.partition([2])?;
    /// assert!(transfer.sms() >= 2);
    /// assert_eq!(transfer.sms() + compute.sms(), gpu.limits().sms());
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`Error::Partition`](crate::Error::Partition) if no SM would be left, or if the process
    ///   has loaded a kernel that launches kernels.
    /// - [`Error::WaiterLive`](crate::Error::WaiterLive) if a waiter does not end in time.
    #[doc(alias("cuDevSmResourceSplitByCount", "cuGreenCtxCreate"))]
    pub fn partition<const N: usize>(self, sizes: [u32; N]) -> Result<([Partition; N], Partition)> {
        Partition::split(self, sizes)
    }
}

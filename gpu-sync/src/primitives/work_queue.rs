//! A queue that a grid's threads both feed and drain. The device's side is `work_queue.cuh`.

use bytemuck::{Pod, Zeroable};

use crate::base::abi::{self, RawTagged};
use crate::base::sync::Arc;
use crate::error::{Error, Result};
use crate::primitives::endpoint::{Endpoint, EndpointArg, endpoint_type};
use crate::primitives::parameter::{Argument, Parameter, ParameterType};
use crate::primitives::tagged::TaggedMemory;
use crate::runtime::stream::Stream;

/// Kernels count the waiting items in a signed 32-bit number.
const MAX_CAPACITY: usize = 1 << 30;
const STAMP_BYTES: u64 = 8;

endpoint_type! {
    /// Items that any thread of a cooperative grid adds, and that the grid's threads handle until
    /// none is left. Clones are handles to the same queue.
    ///
    /// Every launch or replay starts with it empty, however the last one ended. Launches that take
    /// the same queue run one after another, as if it were a buffer that they write. Only one
    /// member of a [`Group`](crate::Group) can take it.
    ///
    /// ```cpp
    /// __device__ void count_leaves(Grid& grid, WorkQueue<uint32_t> queue, uint32_t height,
    ///                              Span<uint32_t> leaves) {
    ///   if (is_first_thread()) queue.push(height);
    ///   const auto visit = [&](uint32_t node_height) {
    ///     if (node_height == 0) return (void)atomicAdd(&leaves[0], 1);
    ///     queue.push(node_height - 1);
    ///     queue.push(node_height - 1);
    ///   };
    ///   (void)queue.drain(grid, visit);
    /// }
    /// ```
    ///
    /// ```
    /// # use gpu_sync::Cooperative;
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let queue = stream.work_queue::<u32>(64)?;
    /// let mut leaves = stream.zeroed(1)?;
    /// let count = kernels.count_leaves.plan(&stream, Cooperative::blocks(2).threads(32))?;
    /// count.launch(&queue, 6, &mut leaves)?;
    /// assert_eq!(stream.download(&leaves)?, [64]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    WorkQueue<T> { items: TaggedMemory }, capacity
}

impl<T> WorkQueue<T> {
    /// The most items that may be waiting at once. One more fails the launch with
    /// [`Error::Overflow`].
    pub fn capacity(&self) -> usize {
        self.items.size()
    }
}

// SAFETY: it sends a `RawTagged`, and lists the queue's memory.
#[allow(unsafe_code)]
unsafe impl<'a, T: Pod> Parameter<'a> for &'a WorkQueue<T> {
    fn describe() -> ParameterType {
        ParameterType::new::<RawTagged, T>("&WorkQueue<{}>")
    }

    #[inline]
    fn argument(&self) -> Argument<'a, '_> {
        self.items.argument_with(*self)
    }
}

impl<T> Endpoint for WorkQueue<T> {
    fn arg(&self) -> EndpointArg {
        EndpointArg { work_queue: Some(self.items.address()), ..EndpointArg::default() }
    }
}

impl Stream {
    /// Makes a [`WorkQueue`]. It takes 8 bytes and a `T` for each of `capacity` items.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] unless `capacity` is from 1 to 2³⁰, or [`Error::OutOfMemory`].
    pub fn work_queue<T: Pod>(&self, capacity: usize) -> Result<WorkQueue<T>> {
        self.work_queue_of_size(size_of::<T>(), capacity)
    }

    /// Makes a queue whose items have `item_size` bytes. `T` is only a marker.
    pub(crate) fn work_queue_of_size<T>(
        &self,
        item_size: usize,
        capacity: usize,
    ) -> Result<WorkQueue<T>> {
        if !(1..=MAX_CAPACITY).contains(&capacity) {
            let reason = format!("its capacity is {capacity}, not 1 to {MAX_CAPACITY}");
            return Err(Error::Invalid { what: "work queue", reason });
        }
        let size = capacity as u32;
        let bytes = (u64::from(size) * STAMP_BYTES).next_multiple_of(abi::ITEM_ALIGNMENT);
        let layout = RawTagged { bytes, size, ..RawTagged::zeroed() };
        let item_bytes = (item_size as u64).saturating_mul(size.into());
        TaggedMemory::new(self, layout, item_bytes).map(WorkQueue::new)
    }
}

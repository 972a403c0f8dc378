//! Typed memory whose uses the library orders across streams.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;

use bytemuck::Pod;

use super::{Allocation, Slice, SliceMut, as_bytes, as_bytes_mut, span, zeroed_vec};
use crate::base::sync::Arc;
use crate::error::Result;
use crate::runtime::completion::{Completion, wait_until_ended};
use crate::runtime::device::Gpu;
use crate::runtime::stream::Access;

/// Marks a [`Buffer`] in the device's own memory.
#[derive(Debug)]
pub enum OnDevice {}

/// Marks a [`Buffer`] in host memory that the device can reach. Copies to and from it need no
/// staging, and kernels can use it directly, across the bus.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let mut staging = gpu.pinned::<u32>(3)?;
/// staging.write_at(0, &[1, 2, 3])?;
/// let mut on_device = stream.zeroed(3)?;
/// stream.copy(&staging, &mut on_device)?;
/// assert_eq!(stream.download(&on_device)?, staging.to_vec()?);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Debug)]
pub enum Pinned {}

/// An array that kernels and copies use.
///
/// Work borrows it only while being queued, and the library keeps the order: on any streams, a
/// write follows all earlier uses, and a read follows earlier writes. It may be dropped at any
/// time, without waiting. Its memory is used again once that work has ended.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let mut x = stream.upload(&[1.0, 2.0])?;
/// kernels.scale.plan(&stream, gpu_sync::Blocks::new(1).threads(32))?.launch(3.0, &mut x)?;
/// assert_eq!(stream.download(&x)?, [3.0, 6.0]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
pub struct Buffer<T, Location = OnDevice> {
    allocation: Arc<Allocation>,
    len: usize,
    element: PhantomData<fn() -> (T, Location)>,
}

impl<T: Pod, Location> Buffer<T, Location> {
    pub(crate) fn new(allocation: Arc<Allocation>, len: usize) -> Self {
        Self { allocation, len, element: PhantomData }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The device that it belongs to.
    pub fn gpu(&self) -> Gpu {
        self.allocation.gpu
    }

    /// Its address on the device, or 0 if it is empty. The library does not know of work that is
    /// given this address, so it neither orders that work nor keeps the buffer alive for it:
    /// [`Stream::lend`](crate::Stream::lend) does both.
    #[doc(alias = "CUdeviceptr")]
    pub fn as_raw(&self) -> u64 {
        Slice::from(self).region().address()
    }

    /// Part of it, to be read.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`](crate::Error::OutOfRange) beyond the end.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Slice<'_, T>> {
        Slice::from(self).slice(range)
    }

    /// Part of it, to be written.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`](crate::Error::OutOfRange) beyond the end.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<SliceMut<'_, T>> {
        SliceMut::from(self).slice(range)
    }

    /// The elements before `middle`, and the rest.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let mut x = stream.upload(&[1, 2, 0, 0])?;
    /// let (front, back) = x.split_at_mut(2)?;
    /// stream.copy(front, back)?;
    /// assert_eq!(stream.download(&x)?, [1, 2, 1, 2]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`](crate::Error::OutOfRange) beyond the end.
    pub fn split_at_mut(&mut self, middle: usize) -> Result<(SliceMut<'_, T>, SliceMut<'_, T>)> {
        SliceMut::from(self).split_at(middle)
    }
}

/// The host works on copies: a reference could be held while the device writes.
#[allow(unsafe_code)]
impl<T: Pod> Buffer<T, Pinned> {
    /// Waits for the work that writes the buffer, and copies the elements from `start` on into
    /// `target`.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let mut pinned = gpu.pinned::<u32>(4)?;
    /// stream.fill(&mut pinned, 7)?;
    /// let mut last = [0];
    /// pinned.read_at(3, &mut last)?;
    /// assert_eq!(last, [7]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The elements are out of range, that work failed, or a job or a service writes the buffer.
    pub fn read_at(&self, start: usize, target: &mut [T]) -> Result<()> {
        let source = self.slice(span(start, target.len()))?;
        let _reserved = self.allocation.reserve(Access::Read)?;
        for writer in self.allocation.uses.conflicts(Access::Read) {
            match writer.epoch.timeline.is_private() {
                true => wait_until_ended(&writer)?,
                false => Completion::from(writer).wait()?,
            }
        }
        // SAFETY: the buffer is pinned and was zeroed, and its writers have ended. A new writer
        // needs `&mut self`, or is a graph replay, which the reservation keeps out.
        unsafe { source.region().read_on_host(as_bytes_mut(target)) };
        Ok(())
    }

    /// All of it, as [`read_at`](Self::read_at) gives it.
    ///
    /// # Errors
    ///
    /// As for [`read_at`](Self::read_at), or [`Error::OutOfMemory`](crate::Error::OutOfMemory).
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = zeroed_vec(self.len)?;
        self.read_at(0, &mut values).map(|()| values)
    }

    /// Waits for all the work that uses the buffer, and copies `values` in from `start` on.
    ///
    /// # Errors
    ///
    /// The elements are out of range, or a job or a service has the buffer.
    pub fn write_at(&mut self, start: usize, values: &[T]) -> Result<()> {
        let target = self.slice(span(start, values.len()))?;
        let _reserved = self.allocation.reserve(Access::Write)?;
        for user in self.allocation.uses.conflicts(Access::Write) {
            wait_until_ended(&user)?;
        }
        // SAFETY: the buffer is pinned, and its users have ended. `&mut self` keeps out new ones,
        // and the reservation keeps out graph replays.
        unsafe { target.region().write_on_host(as_bytes(values)) };
        Ok(())
    }
}

impl<'a, T: Pod, Location> From<&'a Buffer<T, Location>> for Slice<'a, T> {
    #[inline]
    fn from(buffer: &'a Buffer<T, Location>) -> Self {
        Self::whole(&buffer.allocation, buffer.len)
    }
}

impl<'a, T: Pod, Location> From<&'a mut Buffer<T, Location>> for Slice<'a, T> {
    #[inline]
    fn from(buffer: &'a mut Buffer<T, Location>) -> Self {
        Self::from(&*buffer)
    }
}

impl<'a, T: Pod, Location> From<&'a mut Buffer<T, Location>> for SliceMut<'a, T> {
    #[inline]
    fn from(buffer: &'a mut Buffer<T, Location>) -> Self {
        Self(buffer.into())
    }
}

impl<T, Location> fmt::Debug for Buffer<T, Location> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(std::any::type_name::<Self>())
            .field("len", &self.len)
            .field("gpu", &self.allocation.gpu)
            .finish()
    }
}

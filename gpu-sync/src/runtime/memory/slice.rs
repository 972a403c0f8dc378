//! Borrowed parts of buffers.

use std::marker::PhantomData;
use std::ops::RangeBounds;

use bytemuck::Pod;

use super::{Allocation, Region, resolve};
use crate::base::sync::Arc;
use crate::error::Result;

/// Part of a [`Buffer`](crate::Buffer), to be read. `&buffer` converts to one.
///
/// Uses are ordered for the whole buffer, even if two streams use different parts of it.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let x = stream.upload(&[1, 2, 3, 4])?;
/// assert_eq!(stream.download(x.slice(1..3)?)?, [2, 3]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Slice<'a, T> {
    allocation: &'a Arc<Allocation>,
    start: usize,
    len: usize,
    element: PhantomData<fn() -> T>,
}

impl<'a, T: Pod> Slice<'a, T> {
    #[inline]
    pub(crate) fn whole(allocation: &'a Arc<Allocation>, len: usize) -> Self {
        Self { allocation, start: 0, len, element: PhantomData }
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Part of it.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`](crate::Error::OutOfRange) beyond the end.
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = resolve(range, self.len)?;
        Ok(Self { start: self.start + range.start, len: range.len(), ..self })
    }

    #[inline]
    pub(crate) fn region(self) -> Region<'a> {
        self.allocation.region(self.start * size_of::<T>(), self.len * size_of::<T>())
    }
}

/// Part of a [`Buffer`](crate::Buffer), to be written. `&mut buffer` converts to one, and so does
/// `&mut slice`, which lets it be used again.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let mut x = stream.zeroed::<u32>(4)?;
/// stream.fill(x.slice_mut(2..)?, 9)?;
/// assert_eq!(stream.download(&x)?, [0, 0, 9, 9]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Debug)]
pub struct SliceMut<'a, T>(pub(crate) Slice<'a, T>);

impl<T: Pod> SliceMut<'_, T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Part of it.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`](crate::Error::OutOfRange) beyond the end.
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        self.0.slice(range).map(Self)
    }

    /// The elements before `middle`, and the rest.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`](crate::Error::OutOfRange) beyond the end.
    pub fn split_at(self, middle: usize) -> Result<(Self, Self)> {
        Ok((Self(self.0.slice(..middle)?), Self(self.0.slice(middle..)?)))
    }
}

impl<'a, T: Pod> From<SliceMut<'a, T>> for Slice<'a, T> {
    fn from(slice: SliceMut<'a, T>) -> Self {
        slice.0
    }
}

impl<'a, T: Pod> From<&'a SliceMut<'_, T>> for Slice<'a, T> {
    fn from(slice: &'a SliceMut<'_, T>) -> Self {
        slice.0
    }
}

impl<'a, T: Pod> From<&'a mut SliceMut<'_, T>> for SliceMut<'a, T> {
    fn from(slice: &'a mut SliceMut<'_, T>) -> Self {
        Self(slice.0)
    }
}

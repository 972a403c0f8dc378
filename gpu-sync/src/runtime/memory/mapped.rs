//! Words that the host and running kernels share. The device's side is `mapped.cuh`.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::RangeBounds;

use super::{
    Allocation, Initialization, Region, Word, bytes_for, check_lengths, resolve, span, zeroed_vec,
};
use crate::base::sync::{Arc, Ordering};
use crate::driver::fork;
use crate::error::{MemoryKind, Result};
use crate::runtime::device::Gpu;

/// Words in host memory that the host and kernels can use at the same time.
///
/// Unlike a [`Buffer`](crate::Buffer), it puts no work in order, and no call on it waits or enters
/// the driver. Loads acquire and stores release, a word at a time. There is no read-modify-write,
/// because over PCIe the two sides would lose each other's updates: for that, see
/// [`Atomic`](crate::Atomic).
///
/// Clones are handles to the same words.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let words = gpu.mapped::<u32>(2)?;
/// let echo = kernels.echo.plan(&stream, gpu_sync::Blocks::new(1).threads(32))?.launch(&words)?;
/// words.store(0, 7)?; // The running kernel waits for this, and copies it to word 1.
/// echo.wait()?;
/// assert_eq!(words.load(1)?, 7);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Debug)]
#[doc(alias = "zero-copy")]
pub struct Mapped<T> {
    allocation: Arc<Allocation>,
    start: usize,
    len: usize,
    element: PhantomData<fn() -> T>,
}

impl<T: Word> Mapped<T> {
    pub(crate) fn new(gpu: Gpu, len: usize) -> Result<Self> {
        let bytes = bytes_for::<T>(len, MemoryKind::Pinned)?;
        let allocation = Allocation::pinned(gpu, bytes, Initialization::Zeroed)?;
        Ok(Self { allocation, start: 0, len, element: PhantomData })
    }

    /// The number of words.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no words.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A handle to some of the words.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let words = gpu.mapped::<u32>(4)?;
    /// words.slice(2..)?.fill(9);
    /// assert_eq!(words.to_vec()?, [0, 0, 9, 9]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`](crate::Error::OutOfRange) beyond the end.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = resolve(range, self.len)?;
        Ok(Self { start: self.start + range.start, len: range.len(), ..self.clone() })
    }

    /// Reads a word.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`](crate::Error::OutOfRange) beyond the end.
    pub fn load(&self, index: usize) -> Result<T> {
        self.word(index).map(|word| T::load(word, Ordering::Acquire))
    }

    /// Writes a word.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfRange`](crate::Error::OutOfRange) beyond the end.
    pub fn store(&self, index: usize, value: T) -> Result<()> {
        self.word(index).map(|word| value.store(word, Ordering::Release))
    }

    /// Reads every word, first to last.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory).
    pub fn to_vec(&self) -> Result<Vec<T>> {
        fork::check()?;
        let mut values = zeroed_vec(self.len)?;
        for (value, word) in values.iter_mut().zip(self.words()) {
            *value = T::load(word, Ordering::Acquire);
        }
        Ok(values)
    }

    /// Writes every word, first to last.
    ///
    /// # Errors
    ///
    /// [`Error::LengthMismatch`](crate::Error::LengthMismatch) unless there is one value for each
    /// word.
    pub fn write(&self, values: &[T]) -> Result<()> {
        fork::check()?;
        check_lengths(values.len(), self.len)?;
        for (value, word) in values.iter().zip(self.words()) {
            value.store(word, Ordering::Release);
        }
        Ok(())
    }

    /// Writes `value` to every word, first to last.
    pub fn fill(&self, value: T) {
        self.words().iter().for_each(|word| value.store(word, Ordering::Release));
    }

    #[inline]
    pub(crate) fn region(&self) -> Region<'_> {
        self.allocation.region(self.start * size_of::<T>(), self.len * size_of::<T>())
    }

    fn word(&self, index: usize) -> Result<&T::Atomic> {
        fork::check()?;
        resolve(span(index, 1), self.len).map(|_| &self.words()[index])
    }

    fn words(&self) -> &[T::Atomic] {
        let Some(start) = self.region().host_start() else { return &[] };
        // SAFETY: the region holds `len` aligned words that were zeroed. The host uses only
        // atomics, kernels use whole aligned words, and `self` keeps them allocated.
        unsafe { std::slice::from_raw_parts(start.cast().as_ptr(), self.len) }
    }
}

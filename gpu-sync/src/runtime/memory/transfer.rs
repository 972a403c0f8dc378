//! The methods of [`Stream`] that allocate, copy and fill buffers.
//!
//! The driver never sees a caller's slice. It would block on pageable memory, and a borrow cannot
//! cover a copy that is still queued, so data passes through pinned memory of our own.

#![allow(unsafe_code)]

use bytemuck::Pod;
use smallvec::SmallVec;

use super::{
    Allocation, Buffer, Initialization, Region, Slice, SliceMut, as_bytes, as_bytes_mut, bytes_for,
    check_lengths, zeroed_vec,
};
use crate::driver::Pattern;
use crate::error::{Error, MemoryKind, Result, Side};
use crate::runtime::completion::Completion;
use crate::runtime::stream::{Access, CHUNK, Stream, Work, WorkKind};

impl Stream {
    /// Allocates `len` zeroed elements on the device. Any stream can use them.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let x = stream.zeroed::<u32>(3)?;
    /// assert_eq!(stream.download(&x)?, [0; 3]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`].
    #[doc(alias("cuMemAlloc", "cuMemAllocAsync"))]
    pub fn zeroed<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.allocate(len, Initialization::Zeroed)
    }

    /// Allocates a buffer on the device, and queues a copy of `values` into it.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let x = stream.upload(&[1.0, 2.0])?;
    /// assert_eq!(stream.download(&x)?, [1.0, 2.0]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`].
    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer<T>> {
        let _current = self.gpu().enter()?; // For both calls.
        let mut buffer = self.allocate(values.len(), Initialization::Unset)?;
        self.write(values, &mut buffer).map(|_| buffer)
    }

    /// Waits for the work queued so far, and returns the elements of `source`.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let mut x = stream.upload(&[1.0, 2.0])?;
    /// kernels.scale.plan(&stream, gpu_sync::Blocks::new(1).threads(32))?.launch(2.0, &mut x)?;
    /// assert_eq!(stream.download(&x)?, [2.0, 4.0]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`read`](Self::read), or [`Error::OutOfMemory`].
    pub fn download<'a, T: Pod>(&self, source: impl Into<Slice<'a, T>>) -> Result<Vec<T>> {
        let source = source.into();
        let mut values = zeroed_vec(source.len())?;
        self.read(source, &mut values).map(|()| values)
    }

    /// Queues a copy of `values` into `target`, which has the same length. It does not wait for
    /// earlier work. If it is refused, nothing is written.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let mut x = stream.zeroed::<u32>(3)?;
    /// stream.write(&[4, 5], x.slice_mut(1..)?)?;
    /// assert_eq!(stream.download(&x)?, [0, 4, 5]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`copy`](Self::copy).
    #[doc(alias = "cuMemcpyHtoDAsync")]
    pub fn write<'a, T: Pod>(
        &self,
        values: &[T],
        target: impl Into<SliceMut<'a, T>>,
    ) -> Result<Completion> {
        let target = target.into().0;
        check_lengths(values.len(), target.len())?;
        let target = self.checked_region(target)?;
        self.write_region(as_bytes(values), target, Access::Write)
    }

    /// Waits for the work queued so far, and copies `source` into `target`, which has the same
    /// length.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let x = stream.upload(&[1, 2, 3])?;
    /// let mut values = [0; 3];
    /// stream.read(&x, &mut values)?;
    /// assert_eq!(values, [1, 2, 3]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Completion::wait`]: output of failed work is never delivered.
    #[doc(alias = "cuMemcpyDtoH")]
    pub fn read<'a, T: Pod>(
        &self,
        source: impl Into<Slice<'a, T>>,
        target: &mut [T],
    ) -> Result<()> {
        let source = source.into();
        check_lengths(source.len(), target.len())?;
        let source = self.checked_region(source)?;
        let target = as_bytes_mut(target);
        let _reserved = source.allocation.reserve(Access::Read)?;
        if self.gpu().admission().may_have_waiter() {
            // A copy behind a waiter would take one of the device's few hardware queues, so wait on
            // the host first. A writer's failure is ignored here, since the copy inherits it.
            self.completion().wait()?;
            for writer in source.allocation.uses.conflicts(Access::Read) {
                if let Err(expired @ Error::Expired { side: Side::Host, .. }) =
                    Completion::from(writer).wait()
                {
                    return Err(expired);
                }
            }
        }
        if source.bytes > 0 && source.host_start().is_none() {
            return self.read_through_staging(source, target);
        }
        let work = Work::new(WorkKind::Transfer, [(&source.allocation.uses, Access::Read)]);
        Completion::from(self.submit(work, |_| Ok(()))?).wait()?;
        // SAFETY: the source is pinned or empty, and its writers have ended. The borrow and the
        // reservation keep out new ones.
        unsafe { source.read_on_host(target) };
        Ok(())
    }

    /// Queues a copy between buffers of the same length, on the device or pinned.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let source = stream.upload(&[1, 2, 3])?;
    /// let mut target = stream.zeroed(3)?;
    /// stream.copy(&source, &mut target)?;
    /// assert_eq!(stream.download(&target)?, [1, 2, 3]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// - [`Error::LengthMismatch`] unless the two are of one length.
    /// - [`Error::WrongDevice`] for another device's memory.
    /// - [`Error::InUse`] if a job, a service or a bound plan has it.
    #[doc(alias = "cuMemcpyAsync")]
    pub fn copy<'a, T: Pod>(
        &self,
        source: impl Into<Slice<'a, T>>,
        target: impl Into<SliceMut<'a, T>>,
    ) -> Result<Completion> {
        let source = source.into();
        let target = target.into().0;
        check_lengths(source.len(), target.len())?;
        self.copy_region(self.checked_region(source)?, self.checked_region(target)?, Access::Write)
    }

    /// Queues a write of `value` to every element of `target`.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let mut x = stream.zeroed::<f32>(3)?;
    /// stream.fill(&mut x, 1.5)?;
    /// assert_eq!(stream.download(&x)?, [1.5; 3]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::WrongDevice`] for another device's memory, or [`Error::InUse`].
    #[doc(alias("cuMemsetD8Async", "cuMemsetD32Async"))]
    pub fn fill<'a, T: Pod>(
        &self,
        target: impl Into<SliceMut<'a, T>>,
        value: T,
    ) -> Result<Completion> {
        let target = self.checked_region(target.into().0)?;
        let value = bytemuck::bytes_of(&value);
        if target.bytes == 0 {
            return Ok(self.completion());
        }
        let Some(pattern) = pattern_for(target, value) else {
            return self.fill_by_copying(target, value);
        };
        let address = target.address();
        let bytes = target.bytes;
        let work = Work::new(WorkKind::Transfer, [(&target.allocation.uses, Access::Write)]);
        // SAFETY: the use keeps the memory until the fill has ended, and `pattern_for` has checked
        // the region's alignment.
        let point = self.submit(work, move |submission| unsafe {
            submission.enter()?.fill(address, bytes, pattern, submission.stream())
        });
        point.map(Completion::from)
    }

    /// Queues a copy of `bytes` into a region of this device's that has as many.
    pub(crate) fn write_region(
        &self,
        bytes: &[u8],
        target: Region<'_>,
        access: Access,
    ) -> Result<Completion> {
        // Staging may take long. This has replays wait for it with no lock held.
        let _reserved = target.allocation.reserve(access)?;
        if target.bytes == 0 {
            return Ok(self.completion());
        }
        self.write_all(bytes, target, access, &[]).map(Completion::from)
    }

    /// Queues a copy between regions of this device's that have one size.
    pub(crate) fn copy_region(
        &self,
        source: Region<'_>,
        target: Region<'_>,
        access: Access,
    ) -> Result<Completion> {
        source.check_apart(target)?;
        let bounce = match source.host_start() {
            Some(_) => self.bounce_buffer_for(target, target.bytes)?,
            None => None,
        };
        let point = match bounce.as_ref().map(|bounce| bounce.region(0, target.bytes)) {
            Some(bounce) => self.copy_all(&[(source, bounce), (bounce, target)], access, false),
            None => self.copy_all(&[(source, target)], access, false),
        };
        point.map(Completion::from)
    }

    fn allocate<T: Pod>(&self, len: usize, contents: Initialization) -> Result<Buffer<T>> {
        let bytes = bytes_for::<T>(len, MemoryKind::Device)?;
        Ok(Buffer::new(Allocation::on_device(self, bytes, contents)?, len))
    }

    /// The slice's bytes, if they belong to this stream's device.
    pub(crate) fn checked_region<'a, T: Pod>(&self, slice: Slice<'a, T>) -> Result<Region<'a>> {
        let region = slice.region();
        self.gpu().check_owns("buffer", region.allocation.gpu).map(|()| region)
    }

    fn read_through_staging(&self, source: Region<'_>, target: &mut [u8]) -> Result<()> {
        // Both staging blocks are allocated first, so that running out of memory leaves `target` as
        // it was.
        let sizes = target.chunks(CHUNK).take(2).map(<[u8]>::len);
        let blocks =
            sizes.map(|bytes| Allocation::pinned(self.gpu(), bytes, Initialization::Unset));
        let blocks = blocks.collect::<Result<SmallVec<[_; 2]>>>()?;
        let mut chunks = target.chunks_mut(CHUNK).enumerate().map(|(index, chunk)| {
            let staging = &blocks[index % 2];
            let part = source.part(index * CHUNK, chunk.len());
            let pair = (part, staging.region(0, chunk.len()));
            let copied = self.copy_all(&[pair], Access::Write, source.bytes > CHUNK)?;
            Ok((Completion::from(copied), staging, chunk))
        });
        let mut next: Option<Result<_>> = chunks.next();
        while let Some((copied, staging, chunk)) = next.transpose()? {
            next = chunks.next();
            copied.wait()?;
            // SAFETY: the block is pinned, the copy has filled it, and its next copy is not yet
            // queued.
            unsafe { staging.region(0, chunk.len()).read_on_host(chunk) };
        }
        Ok(())
    }

    /// Writes the first elements, then doubles what is filled.
    fn fill_by_copying(&self, target: Region<'_>, value: &[u8]) -> Result<Completion> {
        let seed = seed_for(target, value);
        let bounce = self.bounce_buffer_for(target, target.bytes)?;
        let bounce = bounce.as_ref().map(|bounce| bounce.region(0, target.bytes));
        let on_device = bounce.unwrap_or(target);
        let mut rest = Vec::from_iter(doublings(on_device, seed.len()));
        rest.extend(bounce.map(|bounce| (bounce, target)));
        self.write_all(&seed, on_device.part(0, seed.len()), Access::Write, &rest)
            .map(Completion::from)
    }
}

/// The first elements of a fill that no pattern can make. `value` is not empty.
pub(crate) fn seed_for(target: Region<'_>, value: &[u8]) -> Vec<u8> {
    const SEED: usize = 64 << 10;
    value.repeat(target.bytes.min(SEED).div_ceil(value.len()))
}

/// The copies that spread the first `filled` bytes, at least one, over all of `target`.
pub(crate) fn doublings(
    target: Region<'_>,
    filled: usize,
) -> impl Iterator<Item = (Region<'_>, Region<'_>)> {
    let starts = std::iter::successors(Some(filled), |start| start.checked_mul(2));
    starts.take_while(move |&start| start < target.bytes).map(move |start| {
        let bytes = start.min(target.bytes - start);
        (target.part(0, bytes), target.part(start, bytes))
    })
}

/// The widest pattern that `value` repeats and `target` is aligned for, since wider fills are no
/// slower.
pub(crate) fn pattern_for(target: Region<'_>, value: &[u8]) -> Option<Pattern> {
    fn repeated<const N: usize>(target: Region<'_>, value: &[u8]) -> Option<[u8; N]> {
        let ((chunks, []), 0) = (value.as_chunks::<N>(), target.address() % N as u64) else {
            return None;
        };
        chunks.first().copied().filter(|first| chunks.iter().all(|chunk| chunk == first))
    }
    (repeated(target, value).map(|word| Pattern::Word(u32::from_ne_bytes(word))))
        .or_else(|| repeated(target, value).map(|half| Pattern::Half(u16::from_ne_bytes(half))))
        .or_else(|| repeated(target, value).map(|[byte]| Pattern::Byte(byte)))
}

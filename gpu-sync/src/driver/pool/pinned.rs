//! A pool of pinned memory: host memory that the device can reach.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ptr::NonNull;

use crate::base::sync::{Mutex, rank};
use crate::driver::{Address, Current, fork};
use crate::error::{Error, MemoryKind, Result};

/// The least size of a block, and the alignment of every one.
const SMALLEST: usize = 256;
/// Smaller blocks are cut from an allocation of this size.
const SLAB: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Start(NonNull<u8>);

// SAFETY: it is plain memory, and each block has one owner at a time.
unsafe impl Send for Start {}
// SAFETY: a shared block gives out only its address.
unsafe impl Sync for Start {}

#[derive(Debug, Default)]
pub(crate) struct PinnedPool {
    by_size: Mutex<rank::PinnedPool, BTreeMap<usize, SizeClass>>,
}

/// The blocks of one size.
#[derive(Debug, Default)]
struct SizeClass {
    allocations: Vec<Start>,
    free: Vec<Start>,
}

impl SizeClass {
    fn add(&mut self, allocation: Start, size: usize) {
        // SAFETY: each offset is within the allocation.
        let block = |offset| Start(unsafe { allocation.0.add(offset) });
        self.free.extend((0..allocation_size(size)).step_by(size).map(block));
        self.allocations.push(allocation);
        fork::note_pinned(allocation.0.addr().get(), allocation_size(size));
    }

    /// Takes out the allocations whose blocks are all free.
    fn take_unused(&mut self, size: usize) -> Vec<Start> {
        let Self { allocations, free } = self;
        free.sort_unstable();
        let is_unused = |first: &mut Start| {
            let end = first.0.addr().get() + allocation_size(size);
            let own = free.partition_point(|block| block < first)
                ..free.partition_point(|block| block.0.addr().get() < end);
            (own.len() * size == allocation_size(size)).then(|| free.drain(own)).is_some()
        };
        allocations.extract_if(.., is_unused).collect()
    }
}

fn allocation_size(block_size: usize) -> usize {
    block_size.max(SLAB)
}

/// A power of two for a small block. A large one wastes at most an eighth.
fn size_class(bytes: usize) -> Option<usize> {
    let power = bytes.max(SMALLEST).checked_next_power_of_two()?;
    let size = if power <= 16 * SLAB { power } else { bytes.next_multiple_of(power / 16) };
    isize::try_from(size).is_ok().then_some(size)
}

impl PinnedPool {
    /// A block whose contents are not initialised.
    pub(crate) fn take(&'static self, current: &Current<'_>, bytes: usize) -> Result<PinnedBlock> {
        let too_large = Error::OutOfMemory { memory: MemoryKind::Pinned, bytes: bytes as u64 };
        let size = size_class(bytes).ok_or(too_large)?;
        loop {
            if let Some(start) = self.with_class(size, |class| class.free.pop()) {
                return Ok(PinnedBlock { start, size, pool: self });
            }
            let allocation = Start(current.allocate_pinned(allocation_size(size))?);
            self.with_class(size, |class| class.add(allocation, size));
        }
    }

    /// A block whose first `bytes` are zero.
    pub(crate) fn take_zeroed(
        &'static self,
        current: &Current<'_>,
        bytes: usize,
    ) -> Result<PinnedBlock> {
        let block = self.take(current, bytes)?;
        // SAFETY: the block is at least that large, and nothing else uses it yet.
        unsafe { block.start().write_bytes(0, bytes) };
        Ok(block)
    }

    /// The bytes that the pool holds, in use or not.
    pub(crate) fn size(&self) -> u64 {
        let bytes =
            |(&size, class): (_, &SizeClass)| class.allocations.len() * allocation_size(size);
        self.by_size.lock().iter().map(bytes).sum::<usize>() as u64
    }

    /// Frees the allocations that have no block in use. A synchronising call.
    pub(crate) fn trim(&self, current: &Current<'_>) -> Result<()> {
        let unused: Vec<_> = (self.by_size.lock().iter_mut())
            .flat_map(|(&size, class)| {
                class.take_unused(size).into_iter().map(move |allocation| (allocation, size))
            })
            .collect();
        let free = |(allocation, size): (Start, _)| {
            fork::forget_pinned(allocation.0.addr().get());
            // SAFETY: it is a whole allocation, and none of its blocks has a user or is in the
            // pool.
            let freed = unsafe { current.free_pinned(allocation.0) };
            freed.inspect_err(|_| self.with_class(size, |class| class.add(allocation, size)))
        };
        unused.into_iter().map(free).fold(Ok(()), Result::and)
    }

    fn with_class<T>(&self, size: usize, change: impl FnOnce(&mut SizeClass) -> T) -> T {
        change(self.by_size.lock().entry(size).or_default())
    }
}

/// Memory from the pool. Dropping it lets others use the memory at once, so keep it until the
/// device has finished with it.
#[derive(Debug)]
pub(crate) struct PinnedBlock {
    start: Start,
    size: usize,
    pool: &'static PinnedPool,
}

impl PinnedBlock {
    #[inline]
    pub(crate) fn start(&self) -> NonNull<u8> {
        self.start.0
    }

    #[inline]
    pub(crate) fn address(&self) -> Address {
        self.start.0.as_ptr().expose_provenance() as Address
    }
}

impl Drop for PinnedBlock {
    fn drop(&mut self) {
        if !fork::is_child() {
            self.pool.with_class(self.size, |class| class.free.push(self.start));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_size_class_holds_the_request_and_wastes_little(shift in 0..64u32, bits: usize) {
            let bytes = bits >> shift;
            match size_class(bytes) {
                Some(size) if size < SLAB => prop_assert!(size >= bytes && SLAB.is_multiple_of(size)),
                Some(size) => prop_assert!(size - bytes <= (bytes / 8).max(8 * SLAB)),
                None => prop_assert!(bytes > isize::MAX as usize / 2),
            }
        }
    }
}

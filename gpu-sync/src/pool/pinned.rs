//! Host memory that the device can reach.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ptr::NonNull;

use crate::driver::{Address, Current};
use crate::error::{Error, Result};
use crate::sync::{AtomicU64, Mutex, Ordering};

/// The least size of a block, and the alignment of every one.
const SMALLEST: usize = 256;
/// Smaller blocks are cut from an allocation of this size, which is never freed.
const SLAB: usize = 64 << 10;

#[derive(Clone, Copy, Debug)]
struct Start(NonNull<u8>);

// SAFETY: it is plain memory, and each block has one owner at a time.
unsafe impl Send for Start {}
// SAFETY: a shared block gives out only its address.
unsafe impl Sync for Start {}

#[derive(Debug, Default)]
pub(crate) struct PinnedPool {
    free_by_size: Mutex<BTreeMap<usize, Vec<Start>>>,
    held: AtomicU64,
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
        let too_large = Error::OutOfMemory { memory: "pinned", bytes: bytes as u64 };
        let size = size_class(bytes).ok_or(too_large)?;
        let spare = self.free_by_size.lock().get_mut(&size).and_then(Vec::pop);
        let start = spare.map_or_else(|| self.grow(current, size), Ok)?;
        Ok(PinnedBlock { start, size, pool: self })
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

    fn grow(&self, current: &Current<'_>, size: usize) -> Result<Start> {
        let total = size.max(SLAB);
        let first = current.allocate_pinned(total)?;
        self.held.fetch_add(total as u64, Ordering::Relaxed);
        // SAFETY: each offset is below `total`.
        let others = (size..total).step_by(size).map(|offset| Start(unsafe { first.add(offset) }));
        self.free_by_size.lock().entry(size).or_default().extend(others);
        Ok(Start(first))
    }

    /// The bytes that the pool holds, in use or not.
    pub(crate) fn size(&self) -> u64 {
        self.held.load(Ordering::Relaxed)
    }

    /// Frees the unused blocks that are whole allocations. May stall beside a waiting kernel.
    pub(crate) fn trim(&self, current: &Current<'_>) -> Result<()> {
        let pop = || {
            let mut free = self.free_by_size.lock();
            free.range_mut(SLAB..).find_map(|(&size, blocks)| Some((size, blocks.pop()?)))
        };
        while let Some((size, start)) = pop() {
            // SAFETY: a block this large is a whole allocation, and a free one has no user.
            if let Err(error) = unsafe { current.free_pinned(start.0) } {
                self.put(size, start);
                return Err(error);
            }
            self.held.fetch_sub(size as u64, Ordering::Relaxed);
        }
        Ok(())
    }

    fn put(&self, size: usize, start: Start) {
        self.free_by_size.lock().entry(size).or_default().push(start);
    }
}

/// Dropping it lets others use the memory at once, so its owner must outlast the device's use.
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
        self.pool.put(self.size, self.start);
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

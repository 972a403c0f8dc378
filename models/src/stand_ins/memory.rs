//! Pinned memory, as words that loom tracks.

use std::ops::Range;
use std::ptr::NonNull;

use crate::device::{Address, Current};
use crate::error::Result;
use crate::stream::{Access, AccessTracker, Stream};
use crate::sync::{Arc, AtomicU64};

pub(crate) struct PinnedPool;

impl PinnedPool {
    pub(crate) fn take_zeroed(&self, _: &Current<'_>, bytes: usize) -> Result<PinnedBlock> {
        Ok(PinnedBlock::new(bytes))
    }
}

#[derive(Debug)]
pub(crate) struct PinnedBlock(Vec<AtomicU64>);

impl PinnedBlock {
    fn new(bytes: usize) -> Self {
        Self((0..bytes / 8).map(|_| 0.into()).collect())
    }

    pub(crate) fn start(&self) -> NonNull<AtomicU64> {
        NonNull::from(&self.0[..]).cast()
    }

    pub(crate) fn address(&self) -> Address {
        self.0.as_ptr().expose_provenance() as Address
    }
}

/// A word of the block at `address`, as a kernel finds it.
///
/// # Safety
///
/// The block lasts for `'a`, and has that offset.
#[allow(unsafe_code)]
pub(crate) unsafe fn word_at<'a>(address: Address, offset: usize) -> &'a AtomicU64 {
    // SAFETY: the caller guarantees that the block lasts for `'a`, and has a word at `offset`.
    unsafe { &*std::ptr::with_exposed_provenance::<AtomicU64>(address as usize).add(offset / 8) }
}

pub(crate) enum Initialization {
    Unset,
}

#[derive(Debug)]
pub(crate) struct Allocation {
    pub(crate) uses: AccessTracker,
    on_host: PinnedBlock,
}

impl Allocation {
    pub(crate) fn pinned(bytes: usize) -> Arc<Self> {
        Arc::new(Self { uses: AccessTracker::default(), on_host: PinnedBlock::new(bytes) })
    }

    pub(crate) fn on_device(_: &Stream, _: usize, _: Initialization) -> Result<Arc<Self>> {
        Ok(Self::pinned(0))
    }

    pub(crate) fn with_host_part(_: &Stream, _: usize, host_bytes: usize) -> Result<Arc<Self>> {
        Ok(Self::pinned(host_bytes))
    }

    pub(crate) fn address(&self) -> Address {
        0
    }

    pub(crate) fn host_address(&self) -> Address {
        self.on_host.address()
    }

    pub(crate) fn host_words(&self, words: Range<usize>) -> &[AtomicU64] {
        &self.on_host.0[words]
    }

    pub(crate) fn host_word(&self, offset: usize) -> &AtomicU64 {
        &self.on_host.0[offset / 8]
    }
}

pub(crate) fn merge_uses<'a>(
    uses: impl Iterator<Item = (&'a Arc<Allocation>, Access)>,
) -> Vec<(Arc<Allocation>, Access)> {
    uses.map(|(memory, access)| (Arc::clone(memory), access)).collect()
}

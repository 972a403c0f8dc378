//! The device's heap, from which kernels `malloc`.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::address_space::{MemoryKind, OwnedRegion};

#[derive(Debug, Default)]
pub(crate) struct Heap(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// Each is a region of its own, so that it has bounds of its own.
    blocks: HashMap<u64, OwnedRegion>,
    used: usize,
    limit: usize,
}

impl Heap {
    pub(crate) fn set_limit(&self, bytes: usize) {
        self.0.lock().limit = bytes;
    }

    /// Returns `None` if the heap is full.
    pub(super) fn allocate(&self, bytes: usize, device: u32) -> Option<u64> {
        let mut state = self.0.lock();
        let used = state.used.checked_add(bytes.max(1)).filter(|&used| used <= state.limit)?;
        let block = OwnedRegion::unwritten(bytes.max(1), MemoryKind::Heap, device)?;
        let address = block.start as u64;
        state.used = used;
        state.blocks.insert(address, block);
        Some(address)
    }

    /// Returns `None` if no block starts at `address`.
    pub(super) fn free(&self, address: u64) -> Option<()> {
        let mut state = self.0.lock();
        state.used -= state.blocks.remove(&address)?.length;
        Some(())
    }
}

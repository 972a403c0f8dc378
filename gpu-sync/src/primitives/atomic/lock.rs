//! The host's side of Peterson's lock, which needs only loads and stores. `Atomic` in `atomic.cuh`
//! is the other side.

use std::mem::offset_of;

use crate::base::abi::{AtomicRecord, BY_DEVICE, BY_HOST};
use crate::base::sync::{AtomicU64, Ordering};
use crate::runtime::memory::Allocation;

/// One thread's request for the lock. Dropping it unlocks, or withdraws the request.
pub(super) struct LockRequest<'a> {
    host_wants: &'a AtomicU64,
    device_wants: &'a AtomicU64,
    victim: &'a AtomicU64,
    has_set_flag: bool,
}

impl<'a> LockRequest<'a> {
    pub(super) fn new(record: &'a Allocation) -> Self {
        let wants = |side: usize| record.host_word(offset_of!(AtomicRecord, wants) + 8 * side);
        Self {
            host_wants: wants(BY_HOST),
            device_wants: wants(BY_DEVICE),
            victim: record.host_word(offset_of!(AtomicRecord, victim)),
            has_set_flag: false,
        }
    }

    /// Returns whether this thread has the lock. Call it until it does.
    pub(super) fn try_acquire(&mut self) -> bool {
        // Our stores must come before our load of the device's flag.
        const ORDER: Ordering = Ordering::SeqCst;
        // The device never writes the host's flag, so the flag is also a lock among host threads.
        if !self.has_set_flag && self.host_wants.compare_exchange(0, 1, ORDER, ORDER).is_ok() {
            self.has_set_flag = true;
            self.victim.store(BY_HOST as u64, ORDER);
        }
        self.has_set_flag
            && (self.device_wants.load(ORDER) == 0 || self.victim.load(ORDER) != BY_HOST as u64)
    }
}

impl Drop for LockRequest<'_> {
    fn drop(&mut self) {
        if self.has_set_flag {
            self.host_wants.store(0, Ordering::Release);
        }
    }
}

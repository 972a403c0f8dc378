//! A memory pool's accounts.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use crate::base::Handle;

/// In bytes. Its memory is never reused, so that freed memory stays poisoned.
#[derive(Debug, Default)]
pub(crate) struct Pool {
    pub(crate) release_threshold: u64,
    pub(crate) used: u64,
    pub(crate) reserved: u64,
    /// Each stream's frees, in order, that no synchronisation has covered. The driver may keep
    /// such memory, and so we do.
    unsynchronized_frees: BTreeMap<Handle, VecDeque<(Instant, u64)>>,
    unsynchronized_bytes: u64,
}

impl Pool {
    pub(crate) fn free(&mut self, bytes: u64, stream: Handle) {
        self.used -= bytes;
        self.unsynchronized_bytes += bytes;
        self.unsynchronized_frees.entry(stream).or_default().push_back((Instant::now(), bytes));
    }

    /// The host has waited for all that was queued in `stream` by `time`.
    pub(crate) fn synchronize_frees(&mut self, stream: Handle, time: Instant) {
        if let Some(frees) = self.unsynchronized_frees.get_mut(&stream) {
            let seen = frees.partition_point(|&(queued, _)| queued <= time);
            self.unsynchronized_bytes -= frees.drain(..seen).map(|(_, bytes)| bytes).sum::<u64>();
        }
        self.trim(self.release_threshold);
    }

    /// Gives back unused memory until at most `keep` bytes are reserved.
    pub(crate) fn trim(&mut self, keep: u64) {
        self.reserved = self.reserved.min(keep.max(self.used + self.unsynchronized_bytes));
    }
}

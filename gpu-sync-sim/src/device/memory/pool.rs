//! The byte counts of a memory pool.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use crate::base::Handle;

/// All sizes are in bytes. A pool never reuses memory, so that freed memory stays poisoned.
#[derive(Debug, Default)]
pub(crate) struct Pool {
    pub(crate) release_threshold: u64,
    pub(crate) used: u64,
    pub(crate) reserved: u64,
    /// The time and size of each stream's frees that the host has not yet synchronised with, oldest
    /// first. The real driver may keep such memory reserved, so the simulator does.
    unsynchronized_frees: BTreeMap<Handle, VecDeque<(Instant, u64)>>,
    unsynchronized_bytes: u64,
}

impl Pool {
    pub(crate) fn free(&mut self, bytes: u64, stream: Handle) {
        self.used -= bytes;
        self.unsynchronized_bytes += bytes;
        self.unsynchronized_frees.entry(stream).or_default().push_back((Instant::now(), bytes));
    }

    /// Notes that the host has waited for everything that was queued in `stream` up to `time`.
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

//! Room for the branches of graphs, in the driver's own pool of streams.
//!
//! Each context has such a pool. A stream takes one entry, and an executable graph one for each
//! parallel branch. The pool never shrinks, but growing it waits for every running kernel. So it is
//! grown ahead of time, by creating streams and destroying them again.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::base::sync::{Arc, Mutex, rank};
use crate::driver::{Current, RawStream};
use crate::error::Result;

#[derive(Debug)]
pub(crate) struct BranchReserve {
    size: usize,
    /// At least so many entries are free. A refill starts a new count, since earlier leases may
    /// have taken fewer entries than they would give back.
    free: Mutex<rank::HandlePool, Arc<AtomicUsize>>,
}

/// The entries of one graph. Drop it once that is destroyed.
#[derive(Debug)]
pub(crate) struct BranchLease {
    free: Arc<AtomicUsize>,
    branches: usize,
}

impl BranchReserve {
    pub(super) fn new(size: usize) -> Self {
        Self { size, free: Mutex::default() }
    }

    pub(crate) fn lease(&self, branches: usize) -> Option<BranchLease> {
        let free = Arc::clone(&self.free.lock());
        let take = |free: usize| free.checked_sub(branches);
        free.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).ok()?;
        Some(BranchLease { free, branches })
    }

    /// Notes that entries have been taken with no lease.
    pub(crate) fn use_up(&self, entries: usize) {
        let take = |free: usize| Some(free.saturating_sub(entries));
        let _ = self.free.lock().fetch_update(Ordering::Relaxed, Ordering::Relaxed, take);
    }

    pub(crate) fn is_low(&self) -> bool {
        self.free.lock().load(Ordering::Relaxed) < self.size / 2
    }

    /// Frees a whole reserve of entries, if it is low. This is a synchronising call.
    pub(super) fn refill(
        &self,
        current: &Current<'_>,
        create: impl Fn() -> Result<RawStream>,
    ) -> Result<()> {
        if !self.is_low() {
            return Ok(());
        }
        let mut streams = Vec::new();
        let created = (0..self.size).try_for_each(|_| create().map(|stream| streams.push(stream)));
        let destroyed = streams.into_iter().map(|stream| current.destroy_stream(stream));
        destroyed.fold(created, Result::and)?;
        *self.free.lock() = Arc::new(AtomicUsize::new(self.size));
        Ok(())
    }
}

impl Drop for BranchLease {
    fn drop(&mut self) {
        self.free.fetch_add(self.branches, Ordering::Relaxed);
    }
}

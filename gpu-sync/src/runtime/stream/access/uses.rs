//! Each stream's last use of a resource, and the set of them for streams that have no slot.

use std::collections::BTreeMap;

use super::{Access, Epoch, Submission};
use crate::base::sync::{Arc, AtomicU64, Ordering};

/// The last use of a resource on one stream. Only the thread that holds that stream's lock updates
/// it.
#[derive(Debug)]
pub(super) struct Use {
    pub(super) epoch: Arc<Epoch>,
    /// The sequence number of the last read or write.
    pub(super) used: AtomicU64,
    /// The sequence number of the last write, or 0 if the stream has only read.
    written: AtomicU64,
    /// For a use in a slot: the last work of the other slot's stream that this stream has been
    /// ordered after.
    pub(super) followed: AtomicU64,
}

impl Use {
    pub(super) fn new(epoch: &Arc<Epoch>, used: u64, written: u64) -> Self {
        let epoch = Arc::clone(epoch);
        Self { epoch, used: used.into(), written: written.into(), followed: 0.into() }
    }

    pub(super) fn is_pending(&self) -> bool {
        !self.epoch.timeline.has_ended(self.used())
    }

    #[inline]
    pub(super) fn is_of(&self, submission: &Submission<'_>) -> bool {
        Arc::ptr_eq(&self.epoch, &submission.queue.epoch)
    }

    #[inline]
    pub(super) fn used(&self) -> u64 {
        self.used.load(Ordering::Relaxed)
    }

    #[inline]
    pub(super) fn written(&self) -> u64 {
        self.written.load(Ordering::Relaxed)
    }

    #[inline]
    pub(super) fn record(&self, sequence: u64, access: Access) {
        self.used.store(sequence, Ordering::Relaxed);
        if access.writes() {
            self.written.store(sequence, Ordering::Relaxed);
        }
    }

    /// Whether no later work need wait for it or fail with it.
    fn is_obsolete(&self, every_use_writes: bool) -> bool {
        let last_write = if every_use_writes { self.used() } else { self.written() };
        let epoch = &self.epoch;
        !self.is_pending()
            && (last_write == 0
                || !(epoch.passes_on_failure() || (every_use_writes && !epoch.is_closed()))
                || epoch.outcome(last_write).is_ok())
    }

    #[inline]
    pub(super) fn last_conflicting(&self, access: Access) -> u64 {
        match access {
            Access::Read | Access::VolatileWrite => self.written(),
            Access::Write => self.used(),
            Access::UnorderedWrite | Access::UnorderedRead => 0,
        }
    }

    /// Whether `submission` comes after this use, and fails with its write.
    fn is_followed_by(&self, submission: &Submission<'_>) -> bool {
        submission.has_followed(&self.epoch, self.used(), self.written())
    }
}

/// Uses, by the address of their epoch. A read must look only at the writers, however many streams
/// have read the resource.
#[derive(Debug, Default)]
pub(super) struct Overflow {
    readers: BTreeMap<usize, Use>,
    writers: BTreeMap<usize, Use>,
    /// Writers that a later write has followed. That write passes on their failures, until its own
    /// epoch, `superseded_by`, is acknowledged.
    superseded: BTreeMap<usize, Use>,
    superseded_by: Option<Arc<Epoch>>,
    /// How many more uses are added before the obsolete ones are looked for.
    adds_until_pruned: usize,
}

impl Overflow {
    pub(super) fn is_empty(&self) -> bool {
        self.readers.is_empty() && self.writers.is_empty()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Use> {
        self.readers.values().chain(self.writers.values())
    }

    pub(super) fn conflicting(&self, access: Access) -> impl Iterator<Item = &Use> {
        let readers = (access == Access::Write).then(|| self.readers.values());
        let writers = (access != access.unordered()).then(|| self.writers.values());
        let acknowledged = self.superseded_by.iter().filter(|epoch| epoch.is_closed());
        let superseded = acknowledged.map(|_| self.superseded.values());
        readers.into_iter().chain(writers).chain(superseded).flatten()
    }

    /// Sets aside the uses that a write follows, here and in `slots`. Whoever follows that write
    /// follows them too.
    pub(super) fn supersede<'a>(
        &mut self,
        slots: impl Iterator<Item = &'a Use>,
        write: &Submission<'_>,
    ) {
        let mut set_aside = |entry: &Use| {
            let is_followed = entry.is_followed_by(write);
            if let written @ 1.. = entry.written()
                && is_followed
            {
                let writer = Use::new(&entry.epoch, written, written);
                self.superseded.insert(Arc::as_ptr(&entry.epoch).addr(), writer);
            }
            is_followed
        };
        self.readers.retain(|_, entry| !set_aside(entry));
        self.writers.retain(|_, entry| !set_aside(entry));
        for slot in slots.filter(|slot| set_aside(slot)) {
            slot.written.store(0, Ordering::Relaxed);
            slot.used.store(0, Ordering::Relaxed);
        }
        self.superseded_by = Some(Arc::clone(&write.queue.epoch));
    }

    /// Adds a use, or with `written` a write, unless the stream has a later one.
    pub(super) fn add(&mut self, epoch: &Arc<Epoch>, used: u64, written: u64) {
        let key = Arc::as_ptr(epoch).addr();
        let new = || Use::new(epoch, 0, 0);
        let entry = match written > 0 || self.writers.contains_key(&key) {
            true => self
                .writers
                .entry(key)
                .or_insert_with(|| self.readers.remove(&key).unwrap_or_else(new)),
            false => self.readers.entry(key).or_insert_with(new),
        };
        entry.used.fetch_max(used, Ordering::Relaxed);
        entry.written.fetch_max(written, Ordering::Relaxed);
    }

    /// Drops the obsolete uses now and then, at a constant cost for each call.
    pub(super) fn prune(&mut self, every_use_writes: bool) {
        self.adds_until_pruned = self.adds_until_pruned.checked_sub(1).unwrap_or_else(|| {
            let mut kept = 0_usize;
            for uses in [&mut self.readers, &mut self.writers, &mut self.superseded] {
                uses.retain(|_, entry| !entry.is_obsolete(every_use_writes));
                kept += uses.len();
            }
            kept.saturating_sub(1)
        });
    }
}

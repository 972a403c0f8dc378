//! The queue of resources that have been dropped, but that queued work may still use.

use std::time::{Duration, Instant};
use std::{fmt, mem};

use crate::base::sync::{Mutex, rank};
use crate::driver::Current;
use crate::error::Result;

/// A resource in the queue.
pub(crate) trait Retired: Send + fmt::Debug {
    /// Tries to release it, and says whether it may be dropped. This may block only on a full
    /// launch queue.
    fn release(&mut self, current: &Current<'_>) -> Result<bool>;

    /// Gives up what it keeps for reuse. If it has queued a free, and the work ahead of that has
    /// ended, this waits for the free, but not beyond `until`.
    fn trim(&self, _current: &Current<'_>, _until: Instant) -> Result<()> {
        Ok(())
    }
}

/// A value that is held only so that it is not dropped yet.
pub(crate) trait KeepAlive: Send + Sync + fmt::Debug {}

impl<T: Send + Sync + fmt::Debug> KeepAlive for T {}

/// After a scan of the backlog, the next is put off for this many times as long as the scan took,
/// so that a long backlog does not make every allocation slow.
const PAUSE_FACTOR: u32 = 10;

/// The timeout for all the frees that seem to be next in their streams. They may in fact be behind
/// work that the library does not know of, which may never end.
const FREE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct RetiredQueue {
    /// Retired since the last collection. `Drop` takes only this lock.
    fresh: Mutex<rank::Retired, Vec<Box<dyn Retired>>>,
    backlog: Mutex<rank::RetiredBacklog, Backlog>,
}

/// The items that a collection has found still in use.
#[derive(Debug, Default)]
struct Backlog {
    items: Vec<Box<dyn Retired>>,
    paused_until: Option<Instant>,
}

impl RetiredQueue {
    pub(super) fn push(&self, item: Box<dyn Retired>) {
        self.fresh.lock().push(item);
    }

    /// See [`Retired::trim`].
    pub(super) fn trim(&self, current: &Current<'_>) -> Result<()> {
        let backlog = self.backlog.lock();
        let until = Instant::now() + FREE_TIMEOUT;
        backlog.items.iter().try_for_each(|item| item.trim(current, until))
    }

    /// Releases what is no longer in use. An item whose release fails stays queued.
    pub(super) fn collect(&self, current: &Current<'_>, skips_nothing: bool) -> Result<()> {
        let mut backlog = self.backlog.lock();
        let mut result = Ok(());
        let mut is_kept = |item: &mut Box<dyn Retired>| match item.release(current) {
            Ok(released) => !released,
            Err(error) => {
                result = Err(error);
                true
            }
        };

        if !backlog.items.is_empty() {
            let start = Instant::now();
            if skips_nothing || backlog.paused_until.is_none_or(|until| start >= until) {
                backlog.items.retain_mut(&mut is_kept);
                backlog.paused_until = Some(start + start.elapsed() * (PAUSE_FACTOR + 1));
            }
        }
        // Dropping one item may retire others.
        loop {
            let mut fresh = mem::take(&mut *self.fresh.lock());
            if fresh.is_empty() {
                return result;
            }
            fresh.retain_mut(&mut is_kept);
            backlog.items.append(&mut fresh);
        }
    }
}

//! Streams that another library owns.

use super::{Ownership, Shared, Stream, Timeline, Work, keep_alive};
use crate::base::sync::{Arc, Mutex, Weak, rank};
use crate::driver::pool::Lease;
use crate::driver::{RawStream, fork};
use crate::error::{Error, Result};
use crate::runtime::device::{Gpu, KeepAlive, Owner, StreamPool};

/// A raw stream that is borrowed twice gets the same [`Shared`]. With two, admission would take its
/// work for that of two independent streams.
static BORROWED: Mutex<rank::BorrowedStreams, Vec<Borrowed>> = Mutex::new(Vec::new());

struct Borrowed {
    gpu: Gpu,
    identity: usize,
    shared: Weak<Shared>,
    /// This outlasts the handles, until the stream's work has ended.
    timeline: Weak<Timeline>,
}

impl Borrowed {
    fn is(&self, gpu: Gpu, raw: &RawStream) -> bool {
        self.gpu == gpu && self.identity == raw.identity()
    }
}

/// The timelines of all that the library may still have queued on another library's stream.
#[cfg(feature = "cudarc")]
pub(crate) fn borrowed_timelines(gpu: Gpu, raw: &RawStream) -> Vec<Arc<Timeline>> {
    let borrowed = BORROWED.lock();
    let known = borrowed.iter().filter(|entry| entry.is(gpu, raw));
    known.filter_map(|entry| entry.timeline.upgrade()).collect()
}

/// Holds the owner that one borrowing call was given. Once that call's handles are all dropped, the
/// owner is kept until the work queued so far has ended.
pub(super) struct OwnerGuard {
    timeline: Arc<Timeline>,
    owner: Option<Arc<Owner>>,
}

impl Drop for OwnerGuard {
    fn drop(&mut self) {
        keep_alive(&self.timeline, self.owner.take());
    }
}

impl Stream {
    /// A handle to another library's stream, whose priority is `level`. `owner` keeps `raw` valid.
    pub(crate) fn borrowed(
        gpu: Gpu,
        stream_pool: &Arc<StreamPool>,
        raw: RawStream,
        level: u32,
        owner: Arc<Owner>,
    ) -> Result<Self> {
        let mut borrowed = BORROWED.lock();
        borrowed.retain(|entry| entry.timeline.strong_count() > 0);
        let mut known = borrowed.iter().filter(|entry| entry.is(gpu, &raw));
        let shared = match known.find_map(|entry| entry.shared.upgrade()) {
            Some(shared) => shared,
            None => {
                let identity = raw.identity();
                let raw = Lease::unpooled(raw);
                let timeline = Timeline::new(gpu, stream_pool, raw, Ownership::Borrowed)?;
                // Opening locks the new stream, which no other thread can have yet.
                let Stream(shared, _) = rank::unchecked(|| Stream::open(timeline, level, None))?;
                borrowed.push(Borrowed {
                    gpu,
                    identity,
                    shared: Arc::downgrade(&shared),
                    timeline: Arc::downgrade(&shared.timeline),
                });
                shared
            }
        };
        let owner_guard = OwnerGuard { timeline: Arc::clone(&shared.timeline), owner: Some(owner) };
        Ok(Stream(shared, Some(Arc::new(owner_guard))))
    }

    /// What keeps its green context usable, if it has one.
    pub(super) fn partition_guard(&self) -> Option<Arc<dyn KeepAlive>> {
        let owner = self.1.as_ref().filter(|_| self.timeline().stream_pool.green().is_some());
        match owner {
            Some(guard) => guard.owner.clone().map(|owner| owner as _),
            None => self.0.partition_guard.clone(),
        }
    }

    #[inline(never)]
    pub(super) fn check_not_captured(&self) -> Result<()> {
        if self.gpu().enter()?.is_captured(&self.timeline().raw)? {
            let reason = "its owner is capturing it. Use `record` to add a launch to that graph";
            return Err(Error::Invalid {
                what: "use of the borrowed stream",
                reason: reason.into(),
            });
        }
        Ok(())
    }

    /// Makes all that others have queued so far, through the driver's handle, count as work of ours.
    pub(crate) fn include_foreign_work(&self) -> Result<()> {
        fork::check()?;
        if self.timeline().is_borrowed() || self.0.queue.lock().is_handle_exposed {
            self.accept(Work::bare())?.note_printf(true);
        }
        Ok(())
    }
}

//! Streams that another library owns.

#![allow(unsafe_code)]

use super::{Ownership, Shared, Stream, Timeline, keep_alive};
use crate::base::sync::{Arc, Mutex, Weak};
use crate::driver::pool::Lease;
use crate::driver::{CUstream, RawStream};
use crate::error::{Error, Result};
use crate::runtime::device::{Gpu, Owner};

/// Were one stream borrowed as two, the gate would think them independent.
static BORROWED: Mutex<Vec<Borrowed>> = Mutex::new(Vec::new());

struct Borrowed {
    gpu: Gpu,
    identity: usize,
    shared: Weak<Shared>,
    /// It outlasts the handles, until its work has ended.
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

/// The owner that one call was given, for the handles that came of that call.
pub(super) struct Lender {
    timeline: Arc<Timeline>,
    owner: Option<Owner>,
}

impl Drop for Lender {
    fn drop(&mut self) {
        keep_alive(&self.timeline, self.owner.take());
    }
}

impl Gpu {
    /// Queues work on another library's stream, or on the null stream. `raw` may also be a
    /// `cudaStream_t`.
    ///
    /// The owner may go on using it, and may capture it: see [`Call::record`](crate::Call::record).
    /// For that, each piece of work also costs a query and an event. Borrowing it again gives
    /// another handle to the same queue.
    ///
    /// `owner` is kept until the result has been dropped and its work has ended. A later
    /// [`synchronize`](Stream::synchronize), [`reclaim`](Self::reclaim), call that takes an owner
    /// or allocation that finds memory short drops it, when no waiter is live. Its `Drop` may free
    /// or unload, but must not call this library.
    ///
    /// # Safety
    ///
    /// The stream is valid for as long as `owner` exists. Nobody begins to capture it during a call
    /// that queues work on it.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for the per-thread stream, a stream that is being captured, or one that
    /// is not of this device's primary context, such as a green context's.
    #[doc(alias("CU_STREAM_LEGACY", "cudaStream_t", "null stream"))]
    pub unsafe fn borrow_stream(self, raw: CUstream, owner: impl Send + 'static) -> Result<Stream> {
        let owner = Owner::new(self, owner);
        let invalid =
            |reason: &str| Error::Invalid { what: "borrowed stream", reason: reason.into() };
        // SAFETY: the stream keeps the owner until its work has ended, and makes no call after
        // that.
        let (current, borrow) = (self.enter()?, || unsafe { RawStream::borrow(raw) });
        if borrow().is_per_thread() {
            return Err(invalid("the per-thread stream is another one on each thread"));
        }
        if current.is_captured(&borrow())? {
            return Err(invalid("it is being captured. Borrow it before that begins"));
        }
        if current.is_green(&borrow())? {
            return Err(invalid(
                "it belongs to a green context, whose SMs admission cannot count. Take a stream \
                 from `Gpu::partition`, and give the other library its handle",
            ));
        }
        let Some(level) = current.level_of(&borrow())? else {
            return Err(invalid(&format!("it is not of the primary context of {self}")));
        };
        self.collect_with_owners()?;
        let mut borrowed = BORROWED.lock();
        borrowed.retain(|entry| entry.timeline.strong_count() > 0);
        let mut known = borrowed.iter().filter(|entry| entry.is(self, &borrow()));
        let shared = match known.find_map(|entry| entry.shared.upgrade()) {
            Some(shared) => shared,
            None => {
                let timeline = Timeline::new(
                    self,
                    self.whole_device(),
                    Lease::unpooled(borrow()),
                    Ownership::Borrowed,
                )?;
                let Stream(shared, _) = Stream::open(timeline, level, None)?;
                borrowed.push(Borrowed {
                    gpu: self,
                    identity: borrow().identity(),
                    shared: Arc::downgrade(&shared),
                    timeline: Arc::downgrade(&shared.timeline),
                });
                shared
            }
        };
        let lender = Lender { timeline: Arc::clone(&shared.timeline), owner: Some(owner) };
        Ok(Stream(shared, Some(Arc::new(lender))))
    }
}

impl Stream {
    /// Makes all that a borrowed stream's owner has queued so far count as work of ours.
    pub(crate) fn take_in_owners_work(&self) -> Result<()> {
        if self.timeline().is_borrowed() {
            self.begin().map(|work| work.note_printer(true))
        } else {
            Ok(())
        }
    }
}

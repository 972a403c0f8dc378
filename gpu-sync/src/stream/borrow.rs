//! Streams that another library owns.

#![allow(unsafe_code)]

use super::{Stream, Tenure, Timeline};
use crate::device::{Gpu, Owner};
use crate::driver::{CUstream, RawStream};
use crate::error::{Error, Result};
use crate::pool::Lease;

impl Gpu {
    /// Queues work on another library's stream, or on the null stream. `raw` may also be a
    /// `cudaStream_t`.
    ///
    /// The owner may go on using it, and may capture it: see [`Call::record`](crate::Call::record).
    /// For that, each piece of work also costs a query and an event.
    ///
    /// `owner` is kept until the result has been dropped and its work has ended. A later
    /// [`synchronize`](Stream::synchronize), [`reclaim`](Self::reclaim), or call that takes an owner
    /// drops it, when no waiter is live. Its `Drop` may free or unload, but must not call this library.
    ///
    /// # Safety
    ///
    /// The stream is valid for as long as `owner` exists. Nobody begins to capture it during a call
    /// that queues work on it.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for the per-thread stream, a stream that is being captured, or one that is
    /// not of this device's primary context.
    #[doc(alias("CU_STREAM_LEGACY", "cudaStream_t", "null stream"))]
    pub unsafe fn borrow_stream(self, raw: CUstream, owner: impl Send + 'static) -> Result<Stream> {
        let owner = Owner::new(self, owner);
        let invalid =
            |reason: &str| Error::Invalid { what: "borrowed stream", reason: reason.into() };
        // SAFETY: the stream keeps the owner until its work has ended, and makes no call after that.
        let (current, borrow) = (self.enter()?, || unsafe { RawStream::borrow(raw) });
        if borrow().is_per_thread() {
            return Err(invalid("the per-thread stream is another one on each thread"));
        }
        if current.is_captured(&borrow())? {
            return Err(invalid("it is being captured. Borrow it before that begins"));
        }
        let Some(level) = current.level_of(&borrow())? else {
            return Err(invalid(&format!("it is not of the primary context of {self}")));
        };
        self.collect_with_owners()?;
        let new = || Timeline::new(self, self.whole(), Lease::unpooled(borrow()), Tenure::Borrowed);
        Stream::open(self.allocating(new)?, level, None, Some(owner))
    }
}

impl Stream {
    /// Makes all that a borrowed stream's owner has queued so far count as work of ours.
    pub(crate) fn take_in_owners_work(&self) -> Result<()> {
        if self.timeline().is_borrowed() { self.begin().map(drop) } else { Ok(()) }
    }
}

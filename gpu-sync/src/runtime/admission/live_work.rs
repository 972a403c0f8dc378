//! Work that the driver has been given, and that waits or is waited for.

use std::time::Instant;

use super::WaitSet;
use crate::base::sync::{Arc, OnceLock, Weak};
use crate::error::Result;
use crate::runtime::status_page::StatusPage;

/// Identifies a piece of work by its stream's status page, and its sequence number.
pub(crate) type StreamPosition<'a> = (&'a Arc<StatusPage>, u64);

/// A stream with work that does not tell the host when it ends.
pub(crate) trait QueryStream: Send + Sync {
    /// Asks the driver whether the work has ended, and notes the answer in the stream's status
    /// page.
    fn query(&self, sequence: u64) -> Result<()>;
}

/// Queued work that has a wait set. It is live until its stream's status page shows that it has
/// ended.
#[derive(Clone, Debug)]
pub(crate) struct LiveWork {
    pub(super) wait_set: Arc<WaitSet>,
    pub(super) status_page: Arc<StatusPage>,
    pub(super) sequence: u64,
    pub(super) stream_to_query: Option<Weak<dyn QueryStream>>,
    pub(super) queued_at: Instant,
    /// When a call first waited for it to end, while it was running.
    pub(super) awaited_since: OnceLock<Instant>,
}

impl LiveWork {
    pub(super) fn new(
        (status_page, sequence): StreamPosition<'_>,
        wait_set: &Arc<WaitSet>,
        stream_to_query: Option<Weak<dyn QueryStream>>,
    ) -> Self {
        let wait_set = Arc::clone(wait_set);
        let status_page = Arc::clone(status_page);
        Self {
            wait_set,
            status_page,
            sequence,
            stream_to_query,
            queued_at: Instant::now(),
            awaited_since: OnceLock::new(),
        }
    }

    /// Whether it has ended. This asks the driver only about work that does not report that.
    pub(crate) fn query_end(&self) -> Result<bool> {
        if let Some(stream) = self.stream_to_query.as_ref().and_then(Weak::upgrade) {
            stream.query(self.sequence)?;
        }
        Ok(self.status_page.has_ended(self.sequence))
    }

    /// A pair of numbers that no other live work has.
    pub(super) fn id(&self) -> (usize, u64) {
        (Arc::as_ptr(&self.status_page).addr(), self.sequence)
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        self.is_at(other.position())
    }

    pub(super) fn is_at(&self, (status_page, sequence): StreamPosition<'_>) -> bool {
        self.sequence == sequence && self.is_on(status_page)
    }

    pub(super) fn is_on(&self, stream: &Arc<StatusPage>) -> bool {
        Arc::ptr_eq(&self.status_page, stream)
    }

    pub(super) fn position(&self) -> StreamPosition<'_> {
        (&self.status_page, self.sequence)
    }

    pub(super) fn has_started(&self) -> bool {
        self.status_page.started() >= self.sequence
    }
}

//! Frees device memory in stream order, and then synchronises with that free. The driver may keep a
//! pool's memory until the host has done so, and the library's other waits only poll.

#![allow(unsafe_code)]

use std::time::Instant;

use crate::base::backoff;
use crate::base::sync::Arc;
use crate::driver::pool::Lease;
use crate::driver::{Current, RawEvent};
use crate::error::Result;
use crate::runtime::device::{DeviceBlock, Retired};
use crate::runtime::stream::Timeline;

/// Frees the block in the stream's order, if that can be done now, and says whether it did.
///
/// # Safety
///
/// Every use of it that has not ended is on that stream.
pub(super) unsafe fn free_in_order(
    block: &mut DeviceBlock,
    timeline: &Arc<Timeline>,
    current: &Current<'_>,
) -> Result<bool> {
    // On a borrowed stream, the free could land in a capture that the owner has begun.
    if timeline.is_borrowed() {
        return Ok(false);
    }
    // SAFETY: the caller guarantees that every use has ended or is ahead on this stream.
    let free = || unsafe { block.free(current, &timeline.raw) };
    let is_freed = timeline.gpu.admission().ahead_of_waiters(free).transpose()?.is_some();
    if is_freed {
        timeline.gpu.retire(PendingFree { timeline: Arc::clone(timeline), end: None });
    }
    Ok(is_freed)
}

/// A free that has been queued, and that the host has yet to synchronise with.
#[derive(Debug)]
struct PendingFree {
    timeline: Arc<Timeline>,
    end: Option<FreeEvent>,
}

/// An event behind the free.
#[derive(Debug)]
struct FreeEvent {
    event: Lease<RawEvent>,
    /// The last work known to be ahead of it.
    follows: u64,
}

impl FreeEvent {
    fn record(timeline: &Timeline, current: &Current<'_>) -> Result<Self> {
        let event = timeline.gpu.lease_event(current, false)?;
        current.record(&event, &timeline.raw)?;
        Ok(Self { event, follows: timeline.submitted() })
    }
}

impl Retired for PendingFree {
    fn release(&mut self, current: &Current<'_>) -> Result<bool> {
        if self.end.is_none() {
            let record = || FreeEvent::record(&self.timeline, current);
            self.end = self.timeline.gpu.admission().ahead_of_waiters(record).transpose()?;
        }
        match &self.end {
            Some(FreeEvent { event, .. }) if current.has_fired(event)? => {
                current.synchronize_event(event).map(|()| true)
            }
            _ => Ok(false),
        }
    }

    fn await_free(&self, current: &Current<'_>, until: Instant) -> Result<()> {
        let Some(end) = self.end.as_ref().filter(|end| self.timeline.has_ended(end.follows)) else {
            return Ok(());
        };
        backoff::wait_until(|| Ok(current.has_fired(&end.event)? || Instant::now() > until))
    }
}

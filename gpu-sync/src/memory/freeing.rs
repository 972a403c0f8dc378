//! Frees memory behind queued work, and follows that to its end. The driver may keep a pool's memory
//! until the host has synchronised with its free, and the library's other waits do not do that.

#![allow(unsafe_code)]

use crate::device::{DeviceBlock, Retired};
use crate::driver::{Current, RawEvent};
use crate::error::Result;
use crate::pool::Lease;
use crate::stream::Timeline;
use crate::sync::Arc;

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
    // It could land in its owner's capture.
    if timeline.is_borrowed() {
        return Ok(false);
    }
    let gpu = timeline.gpu;
    let freed = gpu.gate().ahead_of_waiters(|| {
        let end = gpu.lease_event(current, false)?;
        // SAFETY: the caller's promise is the same.
        unsafe { block.free(current, &timeline.raw) }?;
        current.record(&end, &timeline.raw)?;
        gpu.retire(Freeing { end, _timeline: Arc::clone(timeline) });
        Ok(())
    });
    Ok(freed.transpose()?.is_some())
}

#[derive(Debug)]
struct Freeing {
    end: Lease<RawEvent>,
    /// Keeps the stream, and so its partition.
    _timeline: Arc<Timeline>,
}

impl Retired for Freeing {
    fn release(&mut self, current: &Current<'_>) -> Result<bool> {
        if !current.has_fired(&self.end)? {
            return Ok(false);
        }
        self.await_free(current).map(|()| true)
    }

    fn await_free(&self, current: &Current<'_>) -> Result<()> {
        current.synchronize_event(&self.end)
    }
}

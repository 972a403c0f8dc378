//! Device memory that was dropped after its last use on one stream.
//!
//! That stream's next allocation can have it at once, with no driver call, even if that use is held
//! or stands behind a waiter. Other streams get it through the driver's pool, once it is freed.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::mem;
use std::time::Instant;

use super::{Shared, Stream, Submission, Timeline, Work};
use crate::base::backoff;
use crate::base::sync::{Arc, Mutex, Weak, rank};
use crate::driver::pool::Lease;
use crate::driver::{Current, RawEvent};
use crate::error::Result;
use crate::runtime::device::{DeviceBlock, Retired};

/// A stream keeps spare blocks for itself while they are within both limits.
const KEPT_BYTES: usize = 1 << 20;
const KEPT_BLOCKS: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct Spares(Mutex<rank::Spares, State>);

#[derive(Debug, Default)]
struct State {
    /// By size, each with the last work that uses it.
    blocks: BTreeMap<usize, Vec<(DeviceBlock, u64)>>,
    count: usize,
    bytes: usize,
    /// An event behind the last free in stream order, and the work that is ahead of that. The
    /// driver may keep a pool's memory until the host has synchronised with its free.
    last_free: Option<(Lease<RawEvent>, u64)>,
    /// The stream, once it has allocated.
    stream: Weak<Shared>,
    /// The stream has been dropped, so nothing is kept for it.
    is_closed: bool,
    /// A [`Release`] is in the device's queue of retired resources.
    is_retired: bool,
}

impl State {
    fn is_over_limit(&self) -> bool {
        self.is_closed || self.bytes > KEPT_BYTES || self.count > KEPT_BLOCKS
    }

    /// Offers each block to `free`, with its last use. That says whether it has freed it.
    fn free_if(
        &mut self,
        mut free: impl FnMut(&mut DeviceBlock, u64) -> Result<bool>,
    ) -> Result<()> {
        let mut result = Ok(());
        self.blocks.retain(|&size, blocks| {
            let before = blocks.len();
            blocks.retain_mut(|(block, last_use)| {
                !free(block, *last_use).unwrap_or_else(|error| {
                    result = Err(error);
                    false
                })
            });
            self.count -= before - blocks.len();
            self.bytes -= size * (before - blocks.len());
            !blocks.is_empty()
        });
        result
    }

    /// Frees the blocks that are no longer in use.
    fn free_unused(&mut self, timeline: &Timeline, current: &Current<'_>) -> Result<()> {
        // Blocks are in no order of use, so this saves asking about each.
        let mut first_unended = u64::MAX;
        self.free_if(|block, last_use| {
            if last_use >= first_unended || !timeline.poll(current, last_use)? {
                first_unended = first_unended.min(last_use);
                return Ok(false);
            }
            // SAFETY: the block's last use has ended.
            unsafe { block.free(current, timeline.gpu.utility_stream()) }.map(|()| true)
        })
    }
}

impl Spares {
    pub(super) fn close(&self) {
        self.0.lock().is_closed = true;
    }
}

impl Timeline {
    /// Takes a block that has been dropped.
    ///
    /// # Safety
    ///
    /// Its allocation and every use have ended, or are this stream's work up to `last_use`.
    pub(crate) unsafe fn add_spare(self: &Arc<Self>, block: DeviceBlock, last_use: u64) {
        let mut state = self.spares.0.lock();
        state.count += 1;
        state.bytes += block.bytes();
        state.blocks.entry(block.bytes()).or_default().push((block, last_use));
        if !mem::replace(&mut state.is_retired, true) {
            self.gpu.retire(Release(Arc::clone(self)));
        }
    }
}

impl Stream {
    /// A spare block of at least `bytes`, for the stream's next work. It is larger only if the
    /// stream `is_obstructed`, and so cannot free what it has.
    fn take_spare(&self, bytes: usize, is_obstructed: bool) -> Option<DeviceBlock> {
        let most = if is_obstructed { bytes.saturating_mul(2) } else { bytes };
        let mut state = self.timeline().spares.0.lock();
        if state.stream.strong_count() == 0 {
            state.stream = Arc::downgrade(&self.0);
        }
        let (block, _) =
            state.blocks.range_mut(bytes..=most).find_map(|(_, blocks)| blocks.pop())?;
        state.count -= 1;
        state.bytes -= block.bytes();
        Some(block)
    }

    /// Allocates device memory, as a piece of work that the caller completes. The memory exists
    /// once the stream has reached that work.
    pub(crate) fn allocate_block(
        &self,
        current: &Current<'_>,
        bytes: usize,
    ) -> Result<(Submission<'_>, DeviceBlock)> {
        let gpu = self.gpu();
        // The block is taken first, so that its last use comes before this work.
        let is_obstructed = !self.0.queue.lock().is_unobstructed();
        if let Some(block) = self.take_spare(bytes, is_obstructed) {
            return match self.accept(Work::bare()) {
                Ok(submission) => Ok((submission, block)),
                Err(refusal) => {
                    // SAFETY: it was this stream's spare a moment ago.
                    unsafe { self.timeline().add_spare(block, self.timeline().accepted()) };
                    Err(refusal)
                }
            };
        }
        gpu.collect_in(current)?;
        gpu.retrying(|| {
            let submission = self.accept(Work::bare())?;
            if submission.queue.is_unobstructed() {
                submission.free_spares(current)?;
                let block = DeviceBlock::new(gpu, current, bytes, submission.stream())?;
                return Ok((submission, block));
            }
            let block = DeviceBlock::new(gpu, current, bytes, gpu.utility_stream())?;
            current.synchronize(gpu.utility_stream())?;
            Ok((submission, block))
        })
    }
}

impl Submission<'_> {
    /// Frees the stream's spare blocks in stream order if it has too many, so that the driver can
    /// give their memory to an allocation of another size. The stream is not obstructed.
    fn free_spares(&self, current: &Current<'_>) -> Result<()> {
        let mut state = self.timeline.spares.0.lock();
        if !state.is_over_limit() {
            return Ok(());
        }
        // Freeing may block, and other threads' drops must not wait for that.
        let mut taken = State {
            blocks: mem::take(&mut state.blocks),
            count: mem::take(&mut state.count),
            bytes: mem::take(&mut state.bytes),
            ..State::default()
        };
        drop(state);
        // SAFETY: the stream holds no work, so each block's last use is ahead in it.
        let freed =
            taken.free_if(|block, _| unsafe { block.free(current, self.stream()) }.map(|()| true));
        let timeline = &self.queue.epoch.timeline;
        for (block, last_use) in taken.blocks.into_values().flatten() {
            // SAFETY: it was this stream's spare a moment ago.
            unsafe { timeline.add_spare(block, last_use) };
        }
        let event = timeline.gpu.lease_event(current, false)?;
        current.record(&event, self.stream())?;
        let mut state = timeline.spares.0.lock();
        state.last_free = Some((event, self.sequence - 1));
        if !mem::replace(&mut state.is_retired, true) {
            timeline.gpu.retire(Release(Arc::clone(timeline)));
        }
        freed
    }
}

/// Frees a stream's spare blocks once they are no longer in use.
#[derive(Debug)]
struct Release(Arc<Timeline>);

impl Release {
    /// Frees the blocks on their own stream if that is idle, and has too many. The driver takes
    /// three times as long to allocate memory that another stream has freed.
    fn free_on_idle_stream(&self, current: &Current<'_>) -> Result<()> {
        let state = self.0.spares.0.lock();
        let stream = state.is_over_limit().then(|| state.stream.upgrade()).flatten();
        drop(state);
        let Some(queue) = stream.as_ref().and_then(|stream| stream.queue.try_lock()) else {
            return Ok(());
        };
        let submission = Submission::new(&self.0, queue);
        let is_idle = self.0.has_ended(self.0.accepted());
        if is_idle && submission.can_hold() { submission.free_spares(current) } else { Ok(()) }
    }
}

impl Retired for Release {
    fn release(&mut self, current: &Current<'_>) -> Result<bool> {
        self.free_on_idle_stream(current)?;
        let mut state = self.0.spares.0.lock();
        if state.is_over_limit() {
            state.free_unused(&self.0, current)?;
        }
        if let Some((event, _)) = &state.last_free
            && current.has_fired(event)?
        {
            current.synchronize_event(event)?;
            state.last_free = None;
        }
        state.is_retired = state.count > 0 || state.last_free.is_some();
        Ok(!state.is_retired)
    }

    fn trim(&self, current: &Current<'_>, until: Instant) -> Result<()> {
        self.0.spares.0.lock().free_unused(&self.0, current)?;
        backoff::wait_until(|| match &self.0.spares.0.lock().last_free {
            Some((event, follows)) if self.0.has_ended(*follows) => {
                Ok(current.has_fired(event)? || Instant::now() > until)
            }
            _ => Ok(true),
        })
    }
}

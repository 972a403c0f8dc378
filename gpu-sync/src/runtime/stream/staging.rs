//! The pinned memory that a stream's writes pass through.

use std::collections::VecDeque;
use std::time::Instant;

use super::{Shared, Stream, Submission, Timeline};
use crate::base::sync::{Arc, Weak};
use crate::driver::pool::{Lease, PinnedBlock};
use crate::driver::{Address, Current, RawEvent};
use crate::error::{Error, Result};
use crate::runtime::device::Retired;
use crate::runtime::threads::copy_bytes;

/// The most bytes that are staged at once. The host fills one chunk while the device copies another.
pub(crate) const CHUNK: usize = 4 << 20;
/// Smaller writes share a chunk of this size.
const SMALLEST_CHUNK: usize = 64 << 10;
/// The most that one stream has in flight.
const LIMIT: usize = 32 << 20;
const ALIGNMENT: usize = 256;

/// The chunks that queued copies may still read, oldest first.
#[derive(Debug, Default)]
pub(super) struct Staging {
    chunks: VecDeque<Chunk>,
    bytes: usize,
    /// A [`Release`] is in the device's queue of retired resources.
    is_retired: bool,
}

#[derive(Debug)]
struct Chunk {
    block: PinnedBlock,
    size: usize,
    used: usize,
    /// The last work that reads it.
    sequence: u64,
    /// Behind its copy, if more of the same work follows that.
    copied: Option<Lease<RawEvent>>,
}

impl Staging {
    /// Gives the chunks that have been copied back to the pool.
    fn release(&mut self, timeline: &Timeline, current: &Current<'_>) -> Result<()> {
        while let Some(Chunk { size, sequence, copied, .. }) = self.chunks.front() {
            let is_copied = match copied {
                Some(event) => current.has_fired(event)?,
                None => timeline.poll(current, *sequence)?,
            };
            if !is_copied {
                break;
            }
            self.bytes -= size;
            self.chunks.pop_front();
        }
        Ok(())
    }
}

impl Stream {
    /// Copies `bytes`, at most a [`CHUNK`], to pinned memory that lasts until the submission's work
    /// has ended. Gives `None` if earlier copies must end first. With `may_exceed_limit`, that is
    /// only when the host has no more pinned memory.
    #[allow(unsafe_code)]
    pub(crate) fn stage(
        &self,
        submission: &mut Submission<'_>,
        current: &Current<'_>,
        bytes: &[u8],
        may_exceed_limit: bool,
    ) -> Result<Option<Address>> {
        let sequence = submission.sequence;
        let staging = &mut submission.queue.staging;
        let has_room = |last: &Chunk| last.copied.is_none() && last.used + bytes.len() <= last.size;
        if !staging.chunks.back().is_some_and(has_room) {
            if let Some(last) = staging.chunks.back_mut().filter(|last| last.sequence == sequence)
                && last.copied.is_none()
            {
                let event = self.gpu().lease_event(current, false)?;
                current.record(&event, &self.timeline().raw)?;
                last.copied = Some(event);
            }
            staging.release(self.timeline(), current)?;
            let size = bytes.len().next_power_of_two().max(SMALLEST_CHUNK);
            if staging.bytes + size > LIMIT && !may_exceed_limit {
                return Ok(None);
            }
            let block = match self.gpu().pinned_pool().take(current, size) {
                Err(Error::OutOfMemory { .. }) if !staging.chunks.is_empty() => return Ok(None),
                taken => taken?,
            };
            staging.chunks.push_back(Chunk { block, size, used: 0, sequence, copied: None });
            staging.bytes += size;
        }
        if !std::mem::replace(&mut staging.is_retired, true) {
            self.gpu().retire(Release(Arc::downgrade(&self.0)));
        }
        let index = staging.chunks.len() - 1;
        let chunk = &mut staging.chunks[index];
        let offset = chunk.used;
        chunk.used = (offset + bytes.len()).next_multiple_of(ALIGNMENT);
        chunk.sequence = sequence;
        // SAFETY: the chunk has room for the bytes, and no copy reads that part of it yet.
        unsafe {
            copy_bytes(bytes.as_ptr(), chunk.block.start().add(offset).as_ptr(), bytes.len())
        };
        Ok(Some(chunk.block.address() + offset as Address))
    }
}

/// Releases the chunks of a stream that has stopped writing. A dropped stream releases its own.
#[derive(Debug)]
struct Release(Weak<Shared>);

impl Release {
    /// Says whether the stream has no chunk left. If it `keeps_last`, a lone small one is left alone,
    /// since the stream's next write can add to it.
    fn release_chunks(&self, current: &Current<'_>, keeps_last: bool) -> Result<bool> {
        let Some(shared) = self.0.upgrade() else { return Ok(true) };
        let Some(mut queue) = shared.queue.try_lock() else { return Ok(false) };
        let staging = &mut queue.staging;
        if !(keeps_last && staging.bytes == SMALLEST_CHUNK) {
            staging.release(&shared.timeline, current)?;
        }
        // Only a collection drops this, and that keeps the last chunk.
        staging.is_retired = !(keeps_last && staging.chunks.is_empty());
        Ok(!staging.is_retired)
    }
}

impl Retired for Release {
    fn release(&mut self, current: &Current<'_>) -> Result<bool> {
        self.release_chunks(current, true)
    }

    fn trim(&self, current: &Current<'_>, _: Instant) -> Result<()> {
        self.release_chunks(current, false).map(drop)
    }
}

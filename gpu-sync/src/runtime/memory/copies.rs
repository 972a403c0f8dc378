//! Queueing several copies as one piece of work: all of them, or none.

#![allow(unsafe_code)]

use std::collections::VecDeque;

use super::{Allocation, Initialization, Region};
use crate::base::sync::Arc;
use crate::driver::RawEvent;
use crate::driver::pool::Lease;
use crate::error::{Error, Result};
use crate::runtime::admission::{Demand, Direction};
use crate::runtime::stream::{Access, Stream, Submission};

/// The host copies one chunk of this size while the device copies another.
pub(super) const CHUNK: usize = 4 << 20;

/// A source and a target of one size that do not overlap.
pub(super) type Pair<'a> = (Region<'a>, Region<'a>);

fn direction_of((source, target): Pair<'_>) -> Option<Direction> {
    Direction::between(source.host_start(), target.host_start())
}

/// Copies that have been admitted, and are being given to the driver.
struct Copies<'a> {
    submission: Submission<'a>,
    has_begun: bool,
}

impl<'a> Copies<'a> {
    /// # Safety
    ///
    /// The uses of both regions have been added to the submission.
    unsafe fn queue(&mut self, (source, target): Pair<'_>) -> Result<()> {
        if target.bytes == 0 {
            return Ok(());
        }
        let stream = self.submission.stream();
        let current = self.submission.enter()?;
        // SAFETY: the caller has added the uses, which keep both allocations until the copy has
        // ended. No Rust reference ever covers an allocation.
        unsafe { current.copy(source.address(), target.address(), target.bytes, stream) }?;
        self.has_begun = true;
        Ok(())
    }

    /// Calls `queue` to queue the copies. Once one has been queued, only the driver can fail. The
    /// target may then be half written, so the stream fails too.
    fn run(
        submission: Submission<'a>,
        queue: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Submission<'a>> {
        let mut copies = Self { submission, has_begun: false };
        let queued = queue(&mut copies);
        if let (Err(error), true) = (&queued, copies.has_begun) {
            copies.submission.fail(error.clone());
        }
        queued.map(|()| copies.submission)
    }
}

impl Stream {
    /// Queues the copies in order. None is from the host to the host.
    pub(super) fn copy_all(&self, pairs: &[Pair<'_>]) -> Result<Submission<'_>> {
        let uses = pairs.iter().flat_map(|(source, target)| {
            [(&source.allocation.uses, Access::Read), (&target.allocation.uses, Access::Write)]
        });
        let sized = pairs.iter().copied().filter(|(_, target)| target.bytes > 0);
        let mut submission = self.begin()?;
        submission.add_uses(uses, Demand::of_copies(sized.map(direction_of)))?;
        Copies::run(submission, |copies| {
            // SAFETY: every region's use has just been added.
            pairs.iter().try_for_each(|&pair| unsafe { copies.queue(pair) })
        })
    }

    /// A bounce buffer on the device, for `bytes` on their way from the host to `target`, if that
    /// is on the host too. The driver would make a direct copy only by blocking.
    pub(super) fn bounce_buffer_for(
        &self,
        target: Region<'_>,
        bytes: usize,
    ) -> Result<Option<Arc<Allocation>>> {
        let allocate = |_| Allocation::on_device(self, bytes, Initialization::Unset);
        target.host_start().map(allocate).transpose()
    }

    /// Queues a copy of `bytes`, which are not empty, through pinned chunks.
    pub(super) fn write_in_chunks(
        &self,
        bytes: &[u8],
        target: Region<'_>,
    ) -> Result<Submission<'_>> {
        let size = bytes.len().min(CHUNK);
        let bounce = self.bounce_buffer_for(target, size)?;
        let mut staging = Staging::starting_with(self, &bytes[..size])?;

        let chunks = bytes.len().div_ceil(CHUNK);
        let hops = [Some(Direction::FromHost), Some(Direction::ToHost)];
        let hops = &hops[..1 + usize::from(bounce.is_some())];
        let demand = Demand::of_copies((0..chunks).flat_map(|_| hops.iter().copied()));
        let uses = [target.allocation]
            .into_iter()
            .chain(&bounce)
            .map(|memory| (&memory.uses, Access::Write));
        let mut submission = self.begin()?;
        // Behind a waiter no copy ends, so no chunk can be reused. They are all allocated first,
        // while running out of memory can still leave the target untouched.
        let is_behind_waiter =
            chunks > 1 && submission.precheck(&Vec::from_iter(uses.clone()), demand, None)?;
        if is_behind_waiter {
            staging.reserve(self, chunks - 1)?;
        }
        submission.add_uses(uses, demand)?;
        submission.unlock_replays();

        Copies::run(submission, |copies| {
            for (index, chunk) in bytes.chunks(CHUNK).enumerate() {
                let block = staging.take(self)?;
                let source = block.region(0, chunk.len());
                if index > 0 {
                    // SAFETY: the block is pinned, and `take` gives one that is new or whose last
                    // copy has ended.
                    unsafe { source.write_on_host(chunk) };
                }
                block.uses.add(&mut copies.submission, Access::Read)?;
                let target = target.part(index * CHUNK, chunk.len());
                // SAFETY: the uses of the block, the bounce buffer and the target have all been
                // added.
                unsafe {
                    match bounce.as_ref().map(|bounce| bounce.region(0, chunk.len())) {
                        Some(bounce) => copies
                            .queue((source, bounce))
                            .and_then(|()| copies.queue((bounce, target))),
                        None => copies.queue((source, target)),
                    }
                }?;
                if !is_behind_waiter && index + 1 < chunks {
                    staging.recycle(block, &copies.submission)?;
                }
            }
            Ok(())
        })
    }
}

/// The pinned chunks of one write.
struct Staging {
    free: Vec<Arc<Allocation>>,
    /// Oldest first, each with an event behind its copy.
    in_flight: VecDeque<(Arc<Allocation>, Lease<RawEvent>)>,
}

impl Staging {
    /// The first block to be taken holds `chunk` already, so a small write copies nothing under the
    /// stream's lock.
    fn starting_with(stream: &Stream, chunk: &[u8]) -> Result<Self> {
        let first = Allocation::pinned(stream.gpu(), chunk.len(), Initialization::Unset)?;
        // SAFETY: the block is pinned, and nothing else has it yet.
        unsafe { first.region(0, chunk.len()).write_on_host(chunk) };
        Ok(Self { free: vec![first], in_flight: VecDeque::new() })
    }

    fn reserve(&mut self, stream: &Stream, chunks: usize) -> Result<()> {
        for _ in 0..chunks {
            self.free.push(Allocation::staging(stream.gpu(), CHUNK)?);
        }
        self.free.reverse();
        Ok(())
    }

    fn take(&mut self, stream: &Stream) -> Result<Arc<Allocation>> {
        if let Some(block) = self.free.pop() {
            return Ok(block);
        }
        let current = stream.gpu().enter()?;
        let (oldest, copied) =
            self.in_flight.pop_front().expect("each chunk is reserved or recycled");
        if !current.has_fired(&copied)? {
            match Allocation::staging(stream.gpu(), CHUNK) {
                Err(Error::OutOfMemory { .. }) => current.synchronize_event(&copied)?,
                new => {
                    self.in_flight.push_front((oldest, copied));
                    return new;
                }
            }
        }
        Ok(oldest)
    }

    fn recycle(&mut self, block: Arc<Allocation>, submission: &Submission<'_>) -> Result<()> {
        let current = submission.enter()?;
        let copied = submission.timeline.gpu.lease_event(&current, false)?;
        current.record(&copied, submission.stream())?;
        self.in_flight.push_back((block, copied));
        Ok(())
    }
}

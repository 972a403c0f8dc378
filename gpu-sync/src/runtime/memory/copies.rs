//! Queueing several copies as one piece of work: all of them, or none.

#![allow(unsafe_code)]

use smallvec::SmallVec;

use super::{Allocation, Initialization, Region};
use crate::base::backoff;
use crate::base::sync::Arc;
use crate::driver::{Address, Current};
use crate::error::{Error, MemoryKind, Result};
use crate::runtime::admission::{Demand, Direction};
use crate::runtime::stream::{Access, CHUNK, Stream, Submission, SyncPoint, Work, WorkKind};
use crate::runtime::threads::Poll;

/// A source and a target of one size that do not overlap.
pub(super) type Pair<'a> = (Region<'a>, Region<'a>);

fn direction_of((source, target): Pair<'_>) -> Option<Direction> {
    Direction::between(source.host_start(), target.host_start())
}

/// The copies of one piece of work, and how far they have got. The work's uses keep all the memory
/// that they name.
#[derive(Default)]
struct Copies {
    /// Where bytes from the host go next, and a buffer on the device that they pass through.
    write_target: Address,
    bounce: Option<Address>,
    /// The copies that come after those, each with its source, its target and its size.
    rest: SmallVec<[(Address, Address, usize); 2]>,
    has_begun: bool,
}

impl Copies {
    fn of(pairs: &[Pair<'_>]) -> Self {
        let sized = pairs.iter().filter(|(_, target)| target.bytes > 0);
        let rest = sized.map(|(source, target)| (source.address(), target.address(), target.bytes));
        Self { rest: rest.collect(), ..Self::default() }
    }

    /// Calls `queue` to queue copies. Once one has been queued, only the driver can fail. The target
    /// may then be half written, so the stream fails too.
    fn run<T>(
        &mut self,
        submission: &mut Submission<'_>,
        queue: impl FnOnce(&mut Self, &mut Submission<'_>, &Current<'_>) -> Result<T>,
    ) -> Result<T> {
        let queued = submission.enter().and_then(|current| queue(self, submission, &current));
        if let (Err(error), true) = (&queued, self.has_begun) {
            submission.fail(error.clone());
        }
        queued
    }

    fn copy(
        &mut self,
        submission: &Submission<'_>,
        current: &Current<'_>,
        (source, target, bytes): (Address, Address, usize),
    ) -> Result<()> {
        // SAFETY: the work's uses, or its stream's staging, keep both ranges until the copy has
        // ended. No Rust reference ever covers either.
        unsafe { current.copy(source, target, bytes, submission.stream()) }?;
        self.has_begun = true;
        Ok(())
    }

    fn copy_rest(&mut self, submission: &mut Submission<'_>, current: &Current<'_>) -> Result<()> {
        (0..self.rest.len()).try_for_each(|index| self.copy(submission, current, self.rest[index]))
    }

    /// Queues the first chunk of `bytes`, and the other copies if that is the last. Returns the
    /// bytes queued, which are none if the stream has no pinned memory to spare.
    fn write_chunk(
        &mut self,
        stream: &Stream,
        submission: &mut Submission<'_>,
        bytes: &[u8],
    ) -> Result<usize> {
        self.run(submission, |copies, submission, current| {
            let chunk = &bytes[..bytes.len().min(CHUNK)];
            // Behind a waiter no copy ends, so a stream that cannot hold the rest must stage it.
            let must_stage = !submission.can_hold() && submission.may_be_blocked();
            let Some(staged) = stream.stage(submission, current, chunk, must_stage)? else {
                return Ok(0);
            };
            let target = copies.write_target;
            copies.copy(
                submission,
                current,
                (staged, copies.bounce.unwrap_or(target), chunk.len()),
            )?;
            if let Some(bounce) = copies.bounce {
                copies.copy(submission, current, (bounce, target, chunk.len()))?;
            }
            copies.write_target += chunk.len() as Address;
            if chunk.len() == bytes.len() {
                copies.copy_rest(submission, current)?;
            }
            Ok(chunk.len())
        })
    }

    /// Queues as much of `bytes` as can go now, and holds a copy of the rest on the heap.
    fn write(
        mut self,
        stream: &Stream,
        submission: &mut Submission<'_>,
        mut bytes: &[u8],
    ) -> Result<()> {
        if !submission.is_held() {
            backoff::wait_until(|| {
                loop {
                    let queued = self.write_chunk(stream, submission, bytes)?;
                    bytes = &bytes[queued..];
                    if bytes.is_empty() || queued == 0 {
                        return Ok::<_, Error>(bytes.is_empty() || submission.can_hold());
                    }
                }
            })?;
            if bytes.is_empty() {
                return Ok(());
            }
        }
        let mut held = Vec::new();
        let too_large = Error::OutOfMemory { memory: MemoryKind::Heap, bytes: bytes.len() as u64 };
        self.run(submission, |_, _, _| held.try_reserve_exact(bytes.len()).map_err(|_| too_large))?;
        held.extend_from_slice(bytes);
        let mut done = 0;
        let own_stream = stream.clone();
        stream.hold_rest(submission, bytes.len(), move |submission| {
            let queued = self.write_chunk(&own_stream, submission, &held[done..])?;
            done += queued;
            Ok(match queued {
                0 => Poll::Pending,
                _ if done < held.len() => Poll::Progress,
                _ => Poll::Ready,
            })
        })
    }
}

impl Stream {
    /// Queues the copies in order. None is from the host to the host. With `is_marked`, their end
    /// can be waited for without waiting for later work.
    pub(super) fn copy_all(
        &self,
        pairs: &[Pair<'_>],
        access: Access,
        is_marked: bool,
    ) -> Result<SyncPoint> {
        let uses = pairs.iter().flat_map(|(source, target)| {
            [(&source.allocation.uses, Access::Read), (&target.allocation.uses, access)]
        });
        let sized = pairs.iter().copied().filter(|(_, target)| target.bytes > 0);
        let demand = Demand::of_copies(sized.map(direction_of));
        let mut copies = Copies::of(pairs);
        self.submit(Work { demand, ..Work::new(WorkKind::Transfer, uses) }, move |submission| {
            copies.run(submission, Copies::copy_rest)?;
            if is_marked { submission.mark() } else { Ok(()) }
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

    /// Queues a copy of `bytes`, which are not empty, into `target`, and then the copies of `rest`.
    /// Those read only what this writes.
    pub(super) fn write_all(
        &self,
        bytes: &[u8],
        target: Region<'_>,
        access: Access,
        rest: &[Pair<'_>],
    ) -> Result<SyncPoint> {
        let bounce = self.bounce_buffer_for(target, bytes.len().min(CHUNK))?;
        let hops = [Some(Direction::FromHost), Some(Direction::ToHost)];
        let hops = &hops[..1 + usize::from(bounce.is_some())];
        let of_chunks = bytes.chunks(CHUNK).flat_map(|_| hops.iter().copied());
        let demand = Demand::of_copies(of_chunks.chain(rest.iter().copied().map(direction_of)));
        let written = rest.iter().map(|(_, target)| target.allocation).chain(&bounce);
        let uses =
            [target.allocation].into_iter().chain(written).map(|memory| (&memory.uses, access));
        let write = || {
            let bounce = bounce.as_ref().map(|bounce| bounce.address());
            let copies = Copies { write_target: target.address(), bounce, ..Copies::of(rest) };
            let work = Work { demand, ..Work::new(WorkKind::Transfer, uses.clone()) };
            self.accept(work)?.enqueue_now(|submission| copies.write(self, submission, bytes))
        };
        self.gpu().retrying(write)
    }
}

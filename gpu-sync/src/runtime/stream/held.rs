//! Work that has been accepted, and that the driver has not been given yet.
//!
//! Work is held if it would overfill a queue of the device, if it is a waiter and a synchronising
//! call needs a gap, or if it follows work that is held. The launch thread submits each stream's
//! held work in order, as soon as admission lets it go.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::fmt;

use super::accept::Descriptor;
use super::{Order, Reporting, Stream, Submission};
use crate::base::sync::Ordering;
use crate::error::Result;
use crate::runtime::admission::{Denial, LiveWork};
use crate::runtime::status_page::Milestone;
use crate::runtime::threads::{Poll, PollThread};

/// A stream accepts no more work while it holds this many pieces, or this many bytes to write.
const MAX_PIECES: usize = 16_384;
const MAX_BYTES: usize = 1 << 30;
/// The launch thread serves every stream, so it must not block on one's full launch queue. It keeps
/// each within this many pieces of the device, and notes the device's progress by markers.
const MAX_AHEAD: u64 = 256;
const MARKER_INTERVAL: u64 = 64;
/// How many pieces it submits before it turns to the next stream.
const BATCH: usize = 64;

pub(super) type Enqueue = Box<dyn FnOnce(&mut Submission<'_>) -> Result<()> + Send>;
/// Makes more of a piece's driver calls, and is ready once it has made the last.
type Resume = Box<dyn FnMut(&mut Submission<'_>) -> Result<Poll> + Send>;

/// A stream's held work, oldest first.
#[derive(Default)]
pub(super) struct HeldQueue {
    pieces: VecDeque<Piece>,
    bytes: usize,
    /// The launch thread has a task that submits this work.
    is_scheduled: bool,
}

struct Piece {
    sequence: u64,
    /// The bytes that it keeps on the heap, to be written.
    bytes: usize,
    /// `None` once it has been admitted.
    admission: Option<Unadmitted>,
    resume: Option<Resume>,
    is_waiter: bool,
}

struct Unadmitted {
    descriptor: Descriptor,
    enqueue: Option<Enqueue>,
    /// The round of the gap in which it counts as new.
    accepted_in: u64,
    /// A waiter that it would stand behind. There is no need to ask again until that has ended.
    behind: Option<Box<LiveWork>>,
}

impl HeldQueue {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    pub(super) fn is_full(&self) -> bool {
        self.pieces.len() >= MAX_PIECES || self.bytes >= MAX_BYTES
    }

    /// The piece of a submission that is being accepted, or submitted by the launch thread.
    fn piece_mut(&mut self, sequence: u64) -> Option<&mut Piece> {
        match self.pieces.back() {
            Some(last) if last.sequence == sequence => self.pieces.back_mut(),
            _ => self.pieces.front_mut().filter(|first| first.sequence == sequence),
        }
    }
}

impl fmt::Debug for HeldQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HeldQueue").field("pieces", &self.pieces.len()).finish_non_exhaustive()
    }
}

impl Stream {
    /// Accepts the submission's work, to be held. Work that `is_needed` by a live waiter is not held
    /// for a gap, and neither is any that it follows.
    pub(super) fn hold(
        &self,
        submission: &mut Submission<'_>,
        descriptor: Descriptor,
        is_needed: bool,
    ) -> Result<()> {
        self.schedule(submission)?;
        submission.take_sequence_number();
        let sequence = submission.sequence;
        if is_needed {
            self.timeline().needed.fetch_max(sequence, Ordering::Relaxed);
        }
        let admission = self.gpu().admission();
        let waiter = descriptor.as_waiter();
        let is_waiter = waiter.is_some();
        let accepted_in =
            waiter.map_or(0, |wait_set| admission.note_held(submission.position(), wait_set));
        let admission = Some(Unadmitted { descriptor, enqueue: None, accepted_in, behind: None });
        let piece = Piece { sequence, bytes: 0, admission, resume: None, is_waiter };
        submission.queue.held.pieces.push_back(piece);
        Ok(())
    }

    /// Holds the rest of the submission's driver calls, which keep `bytes` on the heap. The stream
    /// [can hold](Submission::can_hold) work.
    pub(crate) fn hold_rest(
        &self,
        submission: &mut Submission<'_>,
        bytes: usize,
        resume: impl FnMut(&mut Submission<'_>) -> Result<Poll> + Send + 'static,
    ) -> Result<()> {
        self.schedule(submission)?;
        let sequence = submission.sequence;
        if !submission.is_held() {
            let piece =
                Piece { sequence, bytes: 0, admission: None, resume: None, is_waiter: false };
            submission.queue.held.pieces.push_back(piece);
        }
        submission.resume_later(bytes, Box::new(resume));
        Ok(())
    }

    fn schedule(&self, submission: &mut Submission<'_>) -> Result<()> {
        if !submission.queue.held.is_scheduled {
            let stream = self.clone();
            PollThread::for_launches()?.add(move || stream.submit_held());
            submission.queue.held.is_scheduled = true;
        }
        Ok(())
    }

    /// The launch thread's task.
    fn submit_held(&self) -> Poll {
        let mut submission = Submission::new(self.timeline(), self.0.queue.lock());
        let poll = submission.submit_batch();
        submission.queue.held.is_scheduled = poll != Poll::Ready;
        poll
    }

    /// Submits the held work that can go, without waiting for the launch thread. By then, another
    /// library's synchronising call might have blocked the driver behind a later waiter.
    pub(super) fn submit_held_now(&self) {
        let _ = Submission::new(self.timeline(), self.0.queue.lock()).submit_batch();
    }
}

impl Submission<'_> {
    /// Whether the work's driver calls must be left for later.
    #[inline]
    pub(crate) fn is_held(&self) -> bool {
        !self.queue.held.is_empty()
    }

    /// Whether work may be held. It may not if another library expects to find it in the stream.
    pub(crate) fn can_hold(&self) -> bool {
        !self.timeline.is_borrowed() && self.queue.loans == 0 && !self.queue.is_handle_exposed
    }

    /// Gives [held](Self::is_held) work its driver calls.
    #[cold]
    pub(super) fn enqueue_later(&mut self, enqueue: Enqueue) {
        let piece = self.queue.held.piece_mut(self.sequence);
        if let Some(unadmitted) = piece.and_then(|piece| piece.admission.as_mut()) {
            unadmitted.enqueue = Some(enqueue);
        }
    }

    /// Whether the work is a stream's wait for which the stream has no hardware queue. It then
    /// stays held while it waits, and `resume` ends it.
    pub(super) fn waits_on_host(&mut self) -> bool {
        self.queue.held.piece_mut(self.sequence).is_some_and(|piece| piece.resume.is_some())
    }

    fn resume_later(&mut self, bytes: usize, resume: Resume) {
        let held = &mut self.queue.held;
        if let Some(piece) = held.piece_mut(self.sequence) {
            piece.resume = Some(resume);
            piece.bytes = bytes;
            held.bytes += bytes;
        }
    }

    fn first_mut(&mut self) -> &mut Piece {
        &mut self.queue.held.pieces[0]
    }

    /// Submits some of the held work that can go. It is ready once none is left.
    fn submit_batch(&mut self) -> Poll {
        for done in 0..BATCH {
            let Some(first) = self.queue.held.pieces.front() else { return Poll::Ready };
            self.sequence = first.sequence;
            // In a dead context nothing can be submitted, and every wait fails.
            let poll = match self.timeline.gpu.context().loss() {
                Some(_) => Poll::Ready,
                None => self.submit_first().unwrap_or_else(|error| {
                    self.withdraw();
                    self.queue.epoch.fail(self.sequence, error);
                    let _ = self.stop_in_place();
                    Poll::Ready
                }),
            };
            match poll {
                Poll::Ready => self.pop_first(),
                Poll::Pending if done == 0 => return Poll::Pending,
                _ => break,
            }
        }
        Poll::Progress
    }

    /// Makes those driver calls of the oldest piece that can be made now.
    fn submit_first(&mut self) -> Result<Poll> {
        if let Some(mut unadmitted) = self.first_mut().admission.take() {
            if !self.try_admit(&mut unadmitted) {
                self.first_mut().admission = Some(unadmitted);
                // Nothing else may be calling the driver, to notice that the context is lost.
                let _ = self.timeline.gpu.check_alive_now_and_then();
                return Ok(Poll::Pending);
            }
            self.prepare_admitted(&unadmitted.descriptor)?;
            unadmitted.enqueue.map_or(Ok(()), |enqueue| enqueue(self))?;
        }
        let Some(mut resume) = self.first_mut().resume.take() else { return Ok(Poll::Ready) };
        let poll = resume(self);
        self.first_mut().resume = Some(resume);
        poll
    }

    /// Says whether the oldest piece has been admitted, and follows all that it must.
    fn try_admit(&mut self, piece: &mut Unadmitted) -> bool {
        let timeline = self.timeline;
        let sequence = self.sequence;
        let is_needed = timeline.needed.load(Ordering::Relaxed) >= sequence;
        for Order { timeline, submitted_first, .. } in
            piece.descriptor.orders.iter().filter(|_| is_needed)
        {
            timeline.needed.fetch_max(*submitted_first, Ordering::Relaxed);
        }
        if piece.behind.as_ref().is_some_and(|waiter| waiter.query_end() == Ok(false))
            || !piece.descriptor.orders.iter().all(Order::is_submitted)
            || (sequence > MAX_AHEAD && timeline.query(sequence - MAX_AHEAD) == Ok(false))
        {
            return false;
        }
        let accepted_in = (!is_needed).then_some(piece.accepted_in);
        if let Err(denial) = self.admit(&piece.descriptor, accepted_in, None) {
            piece.behind = match denial {
                Denial::Full(_, waiter) => waiter,
                Denial::Refusal(_) | Denial::Gap => None,
            };
            if piece.behind.is_some() || !self.admit_without_waiting(piece) {
                let _ = timeline.gpu.admission().query_unreported_work();
                return false;
            }
        } else if self.first_mut().is_waiter && piece.descriptor.as_waiter().is_some() {
            timeline.gpu.admission().forget_held(self.position());
        }
        self.queue.next_marker = self.queue.next_marker.min(sequence + MARKER_INTERVAL);
        // Later work relies on these waits, so the piece stays held until the driver takes them.
        let descriptor = &piece.descriptor;
        let mut orders = descriptor.orders[descriptor.own_orders..].iter();
        let followed = self.leave_earlier_work(descriptor).and_then(|()| {
            // SAFETY: the dependencies that were added on accepting the work keep those timelines.
            orders.try_for_each(|order| unsafe { self.wait_for(order) })
        });
        followed.inspect_err(|_| self.withdraw()).is_ok()
    }

    /// Admits a waiter as work that does not wait on the device, if it can be that: it has failed
    /// already, or it is a stream's wait, which the host can do.
    fn admit_without_waiting(&mut self, piece: &mut Unadmitted) -> bool {
        let is_stream_wait = piece.descriptor.reporting == Reporting::StreamWait;
        let has_failed = || self.queue.epoch.known_outcome(self.sequence).is_err();
        if piece.descriptor.as_waiter().is_none() || !(is_stream_wait || has_failed()) {
            return false;
        }
        let plain = Descriptor::only_ordered_as(&piece.descriptor);
        if self.admit(&plain, None, None).is_err() {
            return false;
        }
        piece.descriptor = plain;
        if is_stream_wait {
            self.resume_later(0, Box::new(|submission| submission.end_wait_if_opened()));
        } else {
            piece.enqueue = Some(Box::new(|submission| submission.stop_in_place()));
        }
        true
    }

    /// Stands in for failed work that is not run: later kernels find the stream stopped, and the
    /// host sees the work end.
    fn stop_in_place(&mut self) -> Result<()> {
        self.queue.is_stopped = true;
        self.timeline.stop(&self.enter()?)?;
        self.timeline.report([Milestone::Started, Milestone::Finished], self.sequence)
    }

    fn pop_first(&mut self) {
        if self.first_mut().is_waiter {
            self.timeline.gpu.admission().forget_held(self.position());
        }
        let held = &mut self.queue.held;
        held.bytes -= held.pieces.pop_front().map_or(0, |piece| piece.bytes);
        // Work that is only a sequence number has no piece.
        let next = held.pieces.front().map(|next| next.sequence);
        self.timeline.note_submitted(next.map_or(self.timeline.accepted(), |next| next - 1));
    }
}

//! Streams whose work tells the host when it ends, so that they need no markers.
//!
//! Accepting, holding and submitting work are gpu-sync's own.

#![allow(unsafe_code)]

#[path = "../../../gpu-sync/src/runtime/stream/accept.rs"]
mod accept;
#[path = "../../../gpu-sync/src/runtime/stream/access/mod.rs"]
mod access;
#[path = "../../../gpu-sync/src/runtime/stream/epoch.rs"]
mod epoch;
#[path = "../../../gpu-sync/src/runtime/stream/follow.rs"]
mod follow;
#[path = "../../../gpu-sync/src/runtime/stream/held.rs"]
mod held;
#[path = "../../../gpu-sync/src/runtime/stream/replays.rs"]
mod replays;
#[path = "../../../gpu-sync/src/runtime/stream/reporting.rs"]
mod reporting;
#[path = "../../../gpu-sync/src/runtime/stream/starts.rs"]
mod starts;
#[path = "../../../gpu-sync/src/runtime/stream/submission.rs"]
mod submission;
#[path = "../../../gpu-sync/src/runtime/stream/submit.rs"]
mod submit;

pub(crate) use self::access::{Access, AccessTracker};
pub(crate) use self::epoch::Epoch;
use self::follow::Order;
pub(crate) use self::reporting::Reporting;
use self::starts::Starts;
use self::submission::Queue;
pub(crate) use self::submission::{Submission, SyncPoint};
pub(crate) use self::submit::{Setup, Waits, Work, WorkKind};
use crate::admission::QueryStream;
use crate::device::{Current, Gpu, RawStream};
use crate::error::{Error, Result};
use crate::memory::{self, PinnedPool};
use crate::status_page::StatusPage;
use crate::sync::{Arc, AtomicU64, Mutex, Ordering, rank};
use crate::threads::Poll;

mod staging {
    #[derive(Debug, Default)]
    pub(super) struct Staging {}
}

#[derive(Debug)]
pub(crate) struct Timeline {
    pub(crate) gpu: Gpu,
    pub(crate) status_page: Arc<StatusPage>,
    raw: Box<RawStream>,
    accepted: AtomicU64,
    submitted: AtomicU64,
    needed: AtomicU64,
    starts: Starts,
}

#[derive(Debug)]
struct Marker;

impl Timeline {
    fn new_marker(&self, _: &Current<'_>, _: u64) -> Result<Marker> {
        Ok(Marker)
    }

    fn has_fired(&self, _: &Current<'_>, _: &Marker) -> Result<bool> {
        Ok(true)
    }

    /// A word of its `StatusRecord`, as a kernel finds it.
    pub(crate) fn word(&self, offset: usize) -> &AtomicU64 {
        assert!(offset < size_of::<crate::abi::StatusRecord>());
        // SAFETY: the status page keeps a block of that size.
        unsafe { memory::word_at(self.status_page.address(), offset) }
    }

    /// What a kernel's last block does.
    pub(crate) fn finish(&self, sequence: u64) {
        self.word(std::mem::offset_of!(crate::abi::StatusRecord, finished))
            .store(sequence, Ordering::Release);
    }

    pub(crate) fn has_ended(&self, sequence: u64) -> bool {
        self.status_page.has_ended(sequence)
    }

    pub(crate) fn poll(&self, _: &Current<'_>, sequence: u64) -> Result<bool> {
        self.query(sequence)
    }

    fn query(&self, sequence: u64) -> Result<bool> {
        Ok(self.has_ended(sequence))
    }

    pub(crate) fn accepted(&self) -> u64 {
        self.accepted.load(Ordering::Acquire)
    }

    fn note_accepted(&self, sequence: u64) {
        self.accepted.store(sequence, Ordering::Release);
    }

    pub(crate) fn submitted(&self) -> u64 {
        self.submitted.load(Ordering::Acquire)
    }

    fn note_submitted(&self, sequence: u64) {
        self.submitted.store(sequence, Ordering::Release);
    }

    /// An event that is recorded now would not come after work that is still held.
    ///
    /// # Safety
    ///
    /// None is needed.
    unsafe fn make_wait(&self, _: &Current<'_>, _: &RawStream, sequence: u64) -> Result<()> {
        assert!(sequence <= self.submitted(), "a stream was made to wait for held work");
        Ok(())
    }

    pub(crate) fn id(&self) -> usize {
        0
    }

    pub(crate) fn is_private(&self) -> bool {
        false
    }

    fn is_borrowed(&self) -> bool {
        false
    }

    fn note_waiter(&self, _: u64) {}

    fn mark(&self, _: &Current<'_>, _: u64) -> Result<()> {
        Ok(())
    }

    fn mark_borrowed(&self, _: u64, _: bool) -> Result<()> {
        Ok(())
    }

    fn pop_fired_markers(&self, _: &Current<'_>) -> Result<()> {
        Ok(())
    }

    fn stop(&self, _: &Current<'_>) -> Result<()> {
        Ok(())
    }
}

impl QueryStream for Timeline {
    fn query(&self, _: u64) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Stream(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// The only one, since no model acknowledges a failure.
    epoch: Arc<Epoch>,
    queue: Mutex<rank::StreamQueue, Queue>,
}

impl Stream {
    pub(crate) fn new() -> Self {
        let queue = Queue::new(Arc::new(Timeline {
            gpu: Gpu,
            status_page: Arc::new(StatusPage::new(&PinnedPool, &Current::default()).unwrap()),
            raw: Box::new(RawStream),
            accepted: 0.into(),
            submitted: 0.into(),
            needed: 0.into(),
            starts: Starts::new(),
        }));
        Self(Arc::new(Shared { epoch: Arc::clone(&queue.epoch), queue: Mutex::new(queue) }))
    }

    pub(crate) fn private_sibling(&self) -> Result<Self> {
        Ok(Self::new())
    }

    pub(crate) fn gpu(&self) -> Gpu {
        Gpu
    }

    pub(crate) fn epoch(&self) -> &Arc<Epoch> {
        &self.0.epoch
    }

    pub(crate) fn timeline(&self) -> &Arc<Timeline> {
        &self.epoch().timeline
    }

    pub(crate) fn tail(&self) -> SyncPoint {
        SyncPoint { epoch: Arc::clone(self.epoch()), sequence: self.timeline().accepted() }
    }

    /// Gives out a sequence number with no lock and no checks, which keeps the models of services
    /// small. They launch from one thread at a time.
    pub(crate) fn next_point(&self) -> SyncPoint {
        let sequence = self.timeline().accepted() + 1;
        self.timeline().note_accepted(sequence);
        SyncPoint { epoch: Arc::clone(self.epoch()), sequence }
    }

    fn begin_with<Uses>(&self, _: WorkKind, _: Uses) -> Result<Submission<'_>> {
        Ok(Submission::new(self.timeline(), self.0.queue.lock()))
    }

    pub(crate) fn fail<Outputs, Launches>(&self, error: Error, _: Outputs, _: Launches) {
        self.epoch().fail(self.tail().sequence + 1, error);
    }
}

/// No model tells a kernel of a failure, or has a stream wait for the host.
impl Submission<'_> {
    fn note_unchecked_input(&mut self) {}

    pub(crate) fn stop_if_input_fails(&mut self) -> Result<()> {
        Ok(())
    }

    fn forward_host_failure(&mut self) -> Result<()> {
        Ok(())
    }

    fn end_wait_if_opened(&mut self) -> Result<Poll> {
        Ok(Poll::Ready)
    }
}

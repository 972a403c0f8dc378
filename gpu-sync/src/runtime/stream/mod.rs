//! Streams: what is queued on each, how far each has got, and whether it succeeded.
//!
//! Start with `submit`, which takes a piece of work through every step. A [`Submission`] is the
//! locked stream meanwhile. The [`Timeline`] knows how far the stream has got, the [`Epoch`]
//! whether its work succeeded, and each resource's [`AccessTracker`] what new work must wait for.

mod accept;
mod access;
mod borrow;
mod epoch;
mod follow;
mod held;
mod inherit;
mod replays;
mod reporting;
mod spares;
mod staging;
mod starts;
mod submission;
mod submit;
mod timeline;
mod wait;

use std::convert::Infallible;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::{fmt, mem};

pub(crate) use self::access::{Access, AccessTracker, LOAN, Reservation};
use self::borrow::OwnerGuard;
#[cfg(feature = "cudarc")]
pub(crate) use self::borrow::borrowed_timelines;
pub(crate) use self::epoch::Epoch;
pub(crate) use self::follow::Order;
pub(crate) use self::reporting::Reporting;
pub(crate) use self::staging::CHUNK;
use self::staging::Staging;
use self::submission::Queue;
pub(crate) use self::submission::{Submission, SyncPoint};
pub(crate) use self::submit::{Setup, TrackedEndpoint, Waits, Work, WorkKind};
use self::timeline::Marker;
use self::timeline::Ownership;
pub(crate) use self::timeline::Timeline;
pub(crate) use self::wait::ReleaseThreads;
use crate::base::abi;
use crate::base::backoff;
use crate::base::sync::{Arc, Mutex, rank};
use crate::driver::pool::Lease;
use crate::driver::{Address, CUstream, Current, Pattern, RawStream, fork};
use crate::error::{Error, Result};
use crate::occupancy::Limits;
use crate::runtime::device::{Gpu, KeepAlive, Retired, StreamPool};

/// Which work gets an SM first when there is space on one. Running blocks are never displaced.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// use gpu_sync::Priority;
///
/// let urgent = gpu.stream_with_priority(Priority::HIGHEST)?;
/// assert!(urgent.priority() > stream.priority());
/// assert_eq!(stream.priority(), Priority::NORMAL);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Priority(u32);

impl Priority {
    /// The default, and the lowest.
    pub const NORMAL: Self = Self(0);
    /// The highest that the device has.
    pub const HIGHEST: Self = Self(u32::MAX);

    /// So many levels above normal. Beyond [`Limits::priority_levels`], it is the highest.
    pub const fn raised_by(levels: u32) -> Self {
        Self(levels)
    }

    pub(crate) fn level(self, limits: &Limits) -> u32 {
        self.0.min(limits.priority_levels - 1)
    }
}

/// A queue of work that runs in order. Clones are handles to the same queue.
///
/// Work on different streams may overlap, except where it uses the same buffer: a write then waits
/// for other streams' earlier uses, and a read for their earlier writes.
///
/// Dropping a stream does not wait, and does not cancel its work.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let other = gpu.stream()?;
/// let mut x = stream.upload(&[1.0, 2.0])?;
/// // The kernel waits for the upload, and the download for the kernel.
/// kernels.scale.plan(&other, gpu_sync::Blocks::new(1).threads(32))?.launch(2.0, &mut x)?;
/// assert_eq!(stream.download(&x)?, [2.0, 4.0]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone)]
pub struct Stream(Arc<Shared>, Option<Arc<OwnerGuard>>);

// No code of the user's runs under a stream's lock, so a panic leaves nothing half changed.
impl UnwindSafe for Stream {}
impl RefUnwindSafe for Stream {}

/// What the handles to one stream share.
struct Shared {
    timeline: Arc<Timeline>,
    priority: Priority,
    queue: Mutex<rank::StreamQueue, Queue>,
    /// The guard of its split, or the owner of the borrowed stream whose green context it is in.
    partition_guard: Option<Arc<dyn KeepAlive>>,
}

impl Stream {
    pub(crate) fn new(
        gpu: Gpu,
        stream_pool: &Arc<StreamPool>,
        partition_guard: Option<Arc<dyn KeepAlive>>,
        priority: Priority,
    ) -> Result<Self> {
        Self::lease(gpu, stream_pool, partition_guard, priority, Ownership::Own)
    }

    /// Makes a *private stream*, for a job's or a service's launches, with this one's partition and
    /// priority. Work that uses what it wrote waits for it, but does not fail with it.
    pub(crate) fn private_sibling(&self) -> Result<Self> {
        let Shared { timeline, priority, .. } = &*self.0;
        let Timeline { gpu, stream_pool, .. } = &**timeline;
        Self::lease(*gpu, stream_pool, self.partition_guard(), *priority, Ownership::Private)
    }

    fn lease(
        gpu: Gpu,
        stream_pool: &Arc<StreamPool>,
        partition_guard: Option<Arc<dyn KeepAlive>>,
        priority: Priority,
        ownership: Ownership,
    ) -> Result<Self> {
        let level = priority.level(gpu.limits());
        let new =
            || Timeline::new(gpu, stream_pool, stream_pool.lease_stream(gpu, level)?, ownership);
        Self::open(gpu.allocating(new)?, level, partition_guard)
    }

    fn open(
        timeline: Timeline,
        level: u32,
        partition_guard: Option<Arc<dyn KeepAlive>>,
    ) -> Result<Self> {
        let timeline = Arc::new(timeline);
        let queue = Mutex::new(Queue::new(Arc::clone(&timeline)));
        let priority = Priority(level);
        timeline.gpu.admission().count_streams(1);
        let stream = Stream(Arc::new(Shared { timeline, priority, queue, partition_guard }), None);
        stream.submit(Work::bare(), |submission| zero_states(submission))?;
        Ok(stream)
    }

    /// The device that it runs on.
    #[inline]
    pub fn gpu(&self) -> Gpu {
        self.0.timeline.gpu
    }

    /// The SMs that its kernels can use: the device's, or its [partition](crate::Partition)'s.
    pub fn sms(&self) -> u32 {
        self.0.timeline.stream_pool.limits.sms
    }

    /// Its priority, as limited by the device.
    pub fn priority(&self) -> Priority {
        self.0.priority
    }

    /// The driver's handle, which is also a `cudaStream_t`. It is valid while this stream exists.
    ///
    /// The library does not know of work that is queued through it: [`lend`](Self::lend) orders
    /// buffers for such work, and keeps them alive. Only a [borrowed](Gpu::borrow_stream) stream
    /// may be captured, since the library queries its own at any time.
    ///
    /// Such work must come after all that has been queued. So this waits until the stream has no
    /// [held work](crate#held-work), and from then on it holds none, as if it were borrowed. Call
    /// it before you launch a kernel that waits for this thread, or use `lend`, which can fail.
    pub fn as_raw(&self) -> CUstream {
        let is_clear = || {
            let mut queue = self.0.queue.lock();
            queue.is_handle_exposed = true;
            queue.held.is_empty()
        };
        let Ok(()) = backoff::wait_until(|| Ok::<_, Infallible>(fork::is_child() || is_clear()));
        self.0.timeline.raw.handle()
    }

    #[inline]
    pub(crate) fn timeline(&self) -> &Arc<Timeline> {
        &self.0.timeline
    }

    /// Locks the stream for one piece of work.
    #[inline]
    fn begin(&self) -> Result<Submission<'_>> {
        fork::check()?;
        let submission = Submission::new(&self.0.timeline, self.0.queue.lock());
        if self.0.timeline.is_borrowed() {
            self.check_not_captured()?;
        }
        Ok(submission)
    }

    /// As [`begin`](Self::begin), for work whose memory a graph may hold too. Any thread can replay
    /// that graph without borrowing the memory. So if any of a launch's `uses` is in a graph, this
    /// also takes the replay lock, and waits until no transfer's [`Reservation`] conflicts with them.
    #[inline(always)]
    fn begin_with<'u>(
        &self,
        kind: WorkKind,
        uses: impl Iterator<Item = (&'u AccessTracker, Access)> + Clone,
    ) -> Result<Submission<'_>> {
        if kind != WorkKind::Launch || !uses.clone().any(|(tracker, _)| tracker.is_in_graph()) {
            return self.begin();
        }
        let is_clear = || uses.clone().all(|(tracker, access)| tracker.admits_replay(access));
        loop {
            let mut submission = self.begin()?;
            submission.lock_replays();
            if is_clear() {
                return Ok(submission);
            }
            // No lock is held during the wait: the transfer may need this stream.
            drop(submission);
            backoff::wait_until(|| Ok::<_, Error>(is_clear()))?;
        }
    }

    /// Says that another library may queue work behind whatever is launched, until the result is
    /// dropped. Meanwhile no new work is held, and each waiter counts as having work behind it.
    pub(crate) fn begin_loan(&self) -> Result<LoanGuard<'_>> {
        fork::check()?;
        self.0.queue.lock().loans += 1;
        Ok(LoanGuard(self))
    }

    /// Makes work that others have queued on the stream count as a use of each resource.
    pub(crate) fn note_foreign_work<'u>(
        &self,
        uses: impl Iterator<Item = (&'u AccessTracker, Access)>,
    ) -> SyncPoint {
        let mut submission = Submission::new(&self.0.timeline, self.0.queue.lock());
        submission.take_sequence_number();
        submission.note_printf(true);
        uses.for_each(|(tracker, access)| tracker.add(&mut submission, access.unordered()));
        submission.point()
    }

    /// Leases a stream to capture on, with this one's partition and priority. This stream will not
    /// do, since any other use of it would spoil the capture. The caller keeps this one for as long
    /// as the lease.
    pub(crate) fn lease_for_capture(&self) -> Result<Lease<RawStream>> {
        self.timeline().stream_pool.lease_stream(self.gpu(), self.priority().0)
    }

    /// The last work queued.
    pub(crate) fn tail(&self) -> SyncPoint {
        if fork::is_child() {
            // The lock may have been held at the fork. Any point will do, since every use of it
            // fails.
            return SyncPoint { epoch: Epoch::new(Arc::clone(self.timeline())), sequence: 0 };
        }
        let queue = self.0.queue.lock();
        SyncPoint { epoch: Arc::clone(&queue.epoch), sequence: self.0.timeline.accepted() }
    }

    /// Fails the stream from here on, as if failed work had written `outputs`. That work is
    /// `private_launches`, on other streams. It makes no driver call.
    pub(crate) fn fail<'a>(
        &self,
        error: Error,
        outputs: impl Iterator<Item = &'a AccessTracker>,
        private_launches: impl Iterator<Item = SyncPoint>,
    ) {
        let mut submission = Submission::empty(&self.0.timeline, self.0.queue.lock());
        submission.fail(error);
        submission.queue.epoch.add_private_launches(private_launches);
        outputs.for_each(|tracker| tracker.add(&mut submission, Access::UnorderedWrite));
    }

    /// Keeps `value` until all the work queued so far has ended.
    pub(crate) fn keep_alive(&self, value: impl Send + fmt::Debug + 'static) {
        keep_alive(self.timeline(), value);
    }

    pub(crate) fn note_recording(&self) {
        self.0.queue.lock().has_recordings = true;
    }

    pub(crate) fn has_recordings(&self) -> bool {
        self.0.queue.lock().has_recordings
    }

    /// Has each restart zero that memory, or with `None` no longer.
    ///
    /// # Safety
    ///
    /// The memory stays allocated until this is called with `None`, and the work that has been
    /// queued by then has ended.
    #[allow(unsafe_code)]
    pub(crate) unsafe fn zero_on_restart(&self, address: Address, bytes: Option<usize>) {
        let states = &mut self.0.queue.lock().zeroed_on_restart;
        match bytes {
            Some(bytes) => states.insert(address, bytes),
            None => states.remove(&address),
        };
    }

    /// Starts a new epoch in place of `failed`, and returns its failure. Gives `None`, without
    /// waiting, if work is still queued or another thread has done it.
    pub(crate) fn restart(&self, failed: &Arc<Epoch>) -> Result<Option<Error>> {
        let mut submission = self.begin()?;
        let last = submission.sequence - 1;
        let is_current = Arc::ptr_eq(failed, &submission.queue.epoch);
        if !is_current || !self.timeline().poll(&submission.enter()?, last)? {
            return Ok(None);
        }
        let failure = failed.outcome_with_recorded(last).err();
        submission.take_sequence_number();
        zero_states(&submission)?;
        failed.close();
        submission.queue.epoch = Epoch::new(Arc::clone(self.timeline()));
        submission.queue.next_replay = Default::default();
        submission.queue.is_stopped = false;
        Ok(failure)
    }
}

/// See [`Stream::begin_loan`].
pub(crate) struct LoanGuard<'a>(&'a Stream);

impl Drop for LoanGuard<'_> {
    fn drop(&mut self) {
        if !fork::is_child() {
            self.0.0.queue.lock().loans -= 1;
        }
    }
}

#[allow(unsafe_code)]
fn zero_states(submission: &Submission<'_>) -> Result<()> {
    let own = (submission.timeline.status_state(), size_of::<abi::StatusState>());
    let others = submission.queue.zeroed_on_restart.iter().map(|(&state, &bytes)| (state, bytes));
    let current = submission.enter()?;
    // SAFETY: each state is that large. The timeline keeps its own until its work has ended, and the
    // caller of `zero_on_restart` keeps each of the others.
    others.chain([own]).try_for_each(|(state, bytes)| unsafe {
        current.fill(state, bytes, Pattern::Byte(0), submission.stream())
    })
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream")
            .field("gpu", &self.gpu())
            .field("priority", &self.priority())
            .finish_non_exhaustive()
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if !fork::is_child() {
            self.timeline.gpu.admission().count_streams(-1);
        }
        let queue = self.queue.get_mut();
        let epoch = Arc::clone(&queue.epoch);
        let _staging = mem::take(&mut queue.staging);
        self.timeline.gpu.retire(Draining {
            epoch,
            _staging,
            _partition_guard: self.partition_guard.take(),
        });
    }
}

/// The last epoch of a dropped stream, which is kept until the stream has drained.
#[derive(Debug)]
struct Draining {
    epoch: Arc<Epoch>,
    _staging: Staging,
    _partition_guard: Option<Arc<dyn KeepAlive>>,
}

impl Retired for Draining {
    fn release(&mut self, current: &Current<'_>) -> Result<bool> {
        let has_ended = self.epoch.timeline.has_drained(current)?;
        self.epoch.resolve_dependencies(|_| has_ended);
        self.epoch.timeline.spares.close();
        Ok(has_ended)
    }
}

fn keep_alive(timeline: &Arc<Timeline>, value: impl Send + fmt::Debug + 'static) {
    let sequence = timeline.accepted();
    timeline.gpu.retire(KeptAlive { sequence, timeline: Arc::clone(timeline), _value: value });
}

/// A value that is kept until the work at `sequence` has ended.
#[derive(Debug)]
struct KeptAlive<T> {
    timeline: Arc<Timeline>,
    sequence: u64,
    _value: T,
}

impl<T: Send + fmt::Debug> Retired for KeptAlive<T> {
    fn release(&mut self, current: &Current<'_>) -> Result<bool> {
        self.timeline.poll(current, self.sequence)
    }
}

//! Jobs: grids that can be shrunk, paused and resumed. The device's side is `preempt.cuh`.

mod budget;
mod inner;
mod mailbox;

use std::collections::BTreeSet;
use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::time::{Duration, Instant};

use self::inner::{Constraints, JobInner};
use crate::base::sync::Arc;
use crate::driver::fork;
use crate::error::{Error, Progress, Result, Unmet};
use crate::launch::{Footprint, Plan};
use crate::primitives::parameter::Argument;
use crate::runtime::completion::{Completion, Watchdog, ended_in_time};
use crate::runtime::deadline::Deadline;
use crate::runtime::host_wait::{self, Pending, Readiness};

/// A running grid of [`Items`](crate::Items) that can give up SMs and take them back. It is what
/// `launch` returns for a kernel that takes an `Item`.
///
/// Every item is completed exactly once, whatever the commands, and from whichever threads they
/// come. Blocks leave between items and at yield points. Pausing and cancelling are stores to
/// memory, so they work even while the driver is blocked. So is shrinking, from [`Footprint::All`]
/// or within one kind of footprint. Any other change may be a launch, and can fail as one does; the
/// job then launches again when it is waited for. Commands to a job that is over do nothing. While
/// it has blocks on the device, it is a [waiter](crate#waiters).
///
/// It starts after the work that is queued on its plan's stream, and runs on streams of its own
/// with that one's partition and priority. Until it has been waited for, any other use of a buffer
/// that it writes, or a write to one that it reads, is refused with [`Error::InUse`]. If it fails,
/// so does the plan's stream.
///
/// Dropping it before its last item is done [cancels](Self::cancel) it.
///
/// ```cpp
/// __device__ void square_ranks(Item<> item, Span<uint64_t> squares) {
///   if (thread_rank() == 0) squares[item.rank()] = item.rank() * item.rank();
/// }
/// ```
///
/// ```
/// # use gpu_sync::Items;
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let mut squares = stream.zeroed(4)?;
/// let plan = kernels.square_ranks.plan(&stream, Items::new(4).threads(32))?;
/// plan.launch(&mut squares)?.wait()?;
/// assert_eq!(stream.download(&squares)?, [0, 1, 4, 9]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[must_use = "dropping a job cancels it"]
pub struct Job(Arc<JobInner>);

impl Job {
    /// # Safety
    ///
    /// The kernel takes an `Item`. `arguments` are the declared ones, in order, and meet its
    /// preconditions.
    #[doc(hidden)]
    #[allow(unsafe_code)]
    pub unsafe fn launch_unchecked<'a>(
        plan: &'a Plan,
        arguments: &[Argument<'a, '_>],
    ) -> Result<Self> {
        // SAFETY: the caller guarantees that the kernel takes an `Item`, and these valid arguments.
        let job = Self(Arc::new(unsafe { JobInner::new(plan, arguments) }?));
        let inner = &job.0;
        // A launch that is refused has written nothing, so it must not fail the plan's stream.
        let give_up = |_: &Error| drop(inner.finish(Ok(())));
        let admission = plan.stream().gpu().admission();
        admission.add_job(Arc::downgrade(inner) as _).inspect_err(give_up)?;
        inner.update(|_| {}).inspect_err(give_up)?;
        // A job's channels close only once it is finished, and a thread that is draining them
        // cannot also wait for the job. So the launch thread polls a job that has channels.
        if inner.persistent.has_tracked_endpoints() {
            let launch_thread = inner.launch_thread;
            let inner = Arc::clone(inner);
            launch_thread.add(move || {
                let _ = inner.poll_end();
                inner.persistent.outcome().is_some()
            });
        }
        Ok(job)
    }

    /// Sets how much of the device it may use. This does not wait for blocks to come or go.
    ///
    /// ```
    /// # use gpu_sync::{Footprint, Items};
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let mut squares = stream.zeroed(100)?;
    /// let config = Items::new(100).threads(32).footprint(Footprint::Blocks(0));
    /// let job = kernels.square_ranks.plan(&stream, config)?.launch(&mut squares)?;
    /// assert_eq!(job.items_done(), 0);
    /// job.resize(Footprint::Sms(2))?;
    /// job.wait()?;
    /// assert_eq!(stream.download(&squares)?[99], 99 * 99);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Those of a launch, if it needs more blocks.
    #[doc(alias("shrink", "grow"))]
    pub fn resize(&self, footprint: Footprint) -> Result<()> {
        self.0.update(|constraints| constraints.footprint = footprint)
    }

    /// Tells every block to leave. A paused job has nothing on the device, so no driver call waits
    /// for it.
    ///
    /// ```
    /// # use gpu_sync::{Deadline, Items};
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let mut squares = stream.zeroed(100)?;
    /// let plan = kernels.square_ranks.plan(&stream, Items::new(100).threads(32))?;
    /// let job = plan.launch(&mut squares)?;
    /// job.pause();
    /// job.wait_for_room(Deadline::default())?;
    /// assert_eq!(job.live_blocks(), 0);
    /// job.resume()?;
    /// job.wait()?;
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    pub fn pause(&self) {
        self.0.set_budget(|constraints| constraints.is_paused = true);
    }

    /// Goes on after a pause, with the footprint that was last set.
    ///
    /// # Errors
    ///
    /// As for [`resize`](Self::resize).
    pub fn resume(&self) -> Result<()> {
        self.0.update(|constraints| constraints.is_paused = false)
    }

    /// Keeps the job within `footprint` while the work of `launch` runs, and then lets it grow
    /// back, even if that work fails. It waits for that work, and returns its outcome.
    ///
    /// The work is launched at once, and starts as blocks leave. Put it on a stream of higher
    /// priority, so that it comes before blocks of the job that have not started. Such work makes
    /// the job yield without this call, which is for choosing how much it yields.
    ///
    /// ```
    /// # use gpu_sync::{Blocks, Footprint, Items, Priority};
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let urgent_stream = gpu.stream_with_priority(Priority::raised_by(1))?;
    /// let urgent = kernels.scale.plan(&urgent_stream, Blocks::new(1).threads(32))?;
    /// let mut x = urgent_stream.upload(&[1.0])?;
    /// let mut squares = stream.zeroed(100)?;
    /// let plan = kernels.square_ranks.plan(&stream, Items::new(100).threads(32))?;
    ///
    /// let job = plan.launch(&mut squares)?;
    /// job.interrupt(Footprint::Blocks(0), || urgent.launch(2.0, &mut x))?;
    /// job.wait()?;
    /// assert_eq!(urgent_stream.download(&x)?, [2.0]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`resize`](Self::resize), or `launch`'s own.
    pub fn interrupt(
        &self,
        footprint: Footprint,
        launch: impl FnOnce() -> Result<Completion>,
    ) -> Result<()> {
        let new_generation =
            self.0.set_budget(|constraints| constraints.interrupts.push(footprint));
        let launched = panic::catch_unwind(AssertUnwindSafe(launch));
        // If this fails, the job has only shrunk further than it had to.
        let _ = self.0.launch_generation(new_generation);
        let outcome = launched.map(|urgent| urgent?.wait());
        let restored = self.0.update(|Constraints { interrupts, .. }| {
            let index = interrupts.iter().position(|&other| other == footprint);
            index.map(|index| interrupts.swap_remove(index));
        });
        outcome.unwrap_or_else(|payload| panic::resume_unwind(payload)).and(restored)
    }

    /// Ends the job with [`Error::Cancelled`], unless its last item is done. Waits in its items end
    /// too. This does not wait for the blocks to leave.
    pub fn cancel(&self) {
        if fork::is_child() {
            return;
        }
        let is_complete = self.0.is_complete();
        let outcome =
            if is_complete { self.0.persistent.input_outcome() } else { Err(Error::Cancelled) };
        let _ = self.0.finish(outcome);
    }

    /// The items in its grid.
    pub fn items(&self) -> u64 {
        self.0.items()
    }

    /// The items that have been completed. It never falls, and is exact once a paused job's blocks
    /// have left.
    #[doc(alias = "progress")]
    pub fn items_done(&self) -> u64 {
        self.0.items_done()
    }

    /// The blocks that it has on the device now.
    pub fn live_blocks(&self) -> u32 {
        self.0.live_blocks().count() as u32
    }

    /// The SMs that those blocks started on.
    pub fn live_sms(&self) -> u32 {
        self.0.live_blocks().collect::<BTreeSet<_>>().len() as u32
    }

    /// Waits until every block that has been told to leave has done so.
    ///
    /// # Errors
    ///
    /// [`Error::Expired`] at the deadline, with the number of live blocks.
    #[track_caller]
    pub fn wait_for_room(&self, deadline: impl Into<Deadline>) -> Result<()> {
        host_wait::wait(self.0.persistent.gpu(), deadline.into(), || Ok(poll_shrunk(&self.0)))
    }

    /// As [`wait_for_room`](Self::wait_for_room), for `.await`.
    #[must_use = "a future does nothing unless it is awaited"]
    #[track_caller]
    pub fn wait_for_room_async(&self, deadline: impl Into<Deadline>) -> Pending<()> {
        let inner = Arc::clone(&self.0);
        Pending::new(self.0.persistent.gpu(), deadline.into(), move || Ok(poll_shrunk(&inner)))
    }

    /// Waits for the last item. Nobody can resume the job after this call. So if it is paused, or
    /// its footprint allows no block, it first goes on with all the blocks that fit.
    ///
    /// # Errors
    ///
    /// As for [`Completion::wait`]. Soon after the first failure, no more items start.
    pub fn wait(self) -> Result<()> {
        self.wait_until_done()
    }

    /// As [`wait`](Self::wait), for a job that several threads share.
    ///
    /// # Errors
    ///
    /// As for [`wait`](Self::wait).
    pub fn wait_until_done(&self) -> Result<()> {
        self.resume_for_wait();
        self.wait_for(Duration::MAX)
    }

    /// Waits for the last item for at most `limit`, and leaves a paused job as it is.
    ///
    /// # Errors
    ///
    /// As for [`wait`](Self::wait), or [`Error::TimedOut`], which says whether the job is paused.
    pub fn wait_for(&self, limit: Duration) -> Result<()> {
        let start = Instant::now();
        let persistent = &self.0.persistent;
        let mut watchdog = Watchdog::default();
        host_wait::wait(persistent.gpu(), Deadline::CancelOnly, || {
            match poll_end(&self.0, &mut watchdog)? {
                Readiness::Unmet(_) if start.elapsed() >= limit => {
                    persistent.gpu().check_alive()?;
                    persistent.start().cancel_on_inherited_failure()?;
                    let kernel = Some(persistent.spec().name());
                    let long_wait = persistent.long_wait()?;
                    Err(Error::TimedOut {
                        kernel,
                        waited: limit,
                        progress: self.progress(),
                        long_wait,
                    })
                }
                readiness => Ok(readiness),
            }
        })
    }

    /// Whether the job is over.
    ///
    /// # Errors
    ///
    /// As for [`wait`](Self::wait).
    pub fn is_done(&self) -> Result<bool> {
        ended_in_time(self.wait_for(Duration::ZERO))
    }

    fn progress(&self) -> Progress {
        match self.live_blocks() {
            _ if self.0.is_paused() => Progress::Paused,
            0 if self.items_done() == 0 => Progress::Queued,
            _ => Progress::Running,
        }
    }

    /// Makes sure that the job can end with no further command.
    fn resume_for_wait(&self) {
        let resumed = self.0.update(|constraints| {
            if constraints.allow_no_block() {
                constraints.is_paused = false;
                constraints.footprint = Footprint::All;
            }
        });
        // The wait that follows finds the failure.
        let _ = resumed.or_else(|error| self.0.finish(Err(error)));
    }
}

fn poll_end(inner: &JobInner, watchdog: &mut Watchdog) -> Result<Readiness<()>> {
    let readiness = inner.poll_end()?;
    watchdog.check(&inner.persistent.first_launch()).map(|()| readiness)
}

fn poll_shrunk(inner: &JobInner) -> Readiness<()> {
    if inner.has_shrunk() {
        return Readiness::Ready(());
    }
    let live_blocks = inner.live_blocks().count() as u32;
    Readiness::Unmet(Unmet::Room { kernel: inner.persistent.spec().name(), live_blocks })
}

/// As [`wait`](Job::wait), for `.await`. Dropping the future cancels the job.
impl IntoFuture for Job {
    type Output = Result<()>;
    type IntoFuture = Pending<()>;

    fn into_future(self) -> Pending<()> {
        self.resume_for_wait();
        let mut watchdog = Watchdog::default();
        Pending::new(self.0.persistent.gpu(), Deadline::CancelOnly, move || {
            // The whole job is moved in here, so that dropping the future cancels it.
            let job = &self;
            poll_end(&job.0, &mut watchdog)
        })
    }
}

/// As [`wait_for`](Job::wait_for) with no timeout, for `.await`. Dropping the future leaves the job
/// as it is.
impl IntoFuture for &Job {
    type Output = Result<()>;
    type IntoFuture = Pending<()>;

    fn into_future(self) -> Pending<()> {
        let inner = Arc::clone(&self.0);
        let mut watchdog = Watchdog::default();
        let poll = move || poll_end(&inner, &mut watchdog);
        Pending::new(self.0.persistent.gpu(), Deadline::CancelOnly, poll)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.cancel();
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job")
            .field("kernel", &self.0.persistent.spec().name())
            .field("items", &self.items())
            .field("items_done", &self.items_done())
            .field("live_blocks", &self.live_blocks())
            .finish()
    }
}

//! Waiting on the host for queued work.

mod future;
mod poll;
mod watchdog;

use std::time::Duration;

use self::poll::CompletionPoll;
pub(crate) use self::watchdog::Watchdog;
use crate::base::backoff;
use crate::driver::fork;
use crate::error::{Error, FrontEnd, Progress, Result};
use crate::runtime::stream::{Reporting, Stream, SyncPoint, Work};

/// Queued work, and all that is ahead of it on its stream.
///
/// It can be waited for, polled, awaited on any executor, or given a [callback](Self::then). It
/// borrows nothing, and may be dropped: the work goes on, and if it fails, so does whatever
/// follows it.
///
/// Queueing work records no event, so waiting for work that is not the last on its stream may also
/// wait for some that follows it, though never for a [waiter](crate#waiters). Call
/// [`Stream::record_event`] to mark an exact point.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let mut x = stream.upload(&[1.0])?;
/// let plan = kernels.scale.plan(&stream, gpu_sync::Blocks::new(1).threads(32))?;
/// let launch = plan.launch(2.0, &mut x)?;
/// launch.wait()?;
/// assert!(launch.is_done()?);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Completion {
    point: SyncPoint,
    kernel: Option<&'static str>,
    /// The work reports its own start and end in the status page.
    is_reported: bool,
}

impl From<SyncPoint> for Completion {
    fn from(point: SyncPoint) -> Self {
        Self { point, kernel: None, is_reported: false }
    }
}

impl Completion {
    #[inline]
    pub(crate) fn of_launch(point: SyncPoint, kernel: &'static str, reporting: Reporting) -> Self {
        Self { point, kernel: Some(kernel), is_reported: reporting.is_immediate() }
    }

    pub(crate) fn point(&self) -> &SyncPoint {
        &self.point
    }

    /// Waits until the work has ended. It spins briefly, then sleeps between polls. What kernels
    /// have given to `printf` has been printed when it returns.
    ///
    /// # Errors
    ///
    /// - [`Error::Stalled`], [`Error::BadIndex`], [`Error::PartialBlock`] or [`Error::Cancelled`]
    ///   if this work failed, or work ahead of it, or work whose output it uses.
    /// - [`Error::ContextLost`] if a kernel faulted.
    /// - [`Error::Expired`] if it is, or follows, a foreign waiter that outlasts its plan's
    ///   deadline, or a kernel that cannot start within that.
    pub fn wait(&self) -> Result<()> {
        fork::check()?;
        self.block(CompletionPoll::for_blocking_wait(self), Duration::MAX)
    }

    /// Waits as [`wait`](Self::wait) does, for at most `timeout`.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// use std::time::Duration;
    /// use gpu_sync::{Blocks, Error};
    ///
    /// let (ready, listener) = stream.host_signals(1)?;
    /// let mut x = stream.upload(&[1.0])?;
    /// let plan = kernels.double_when_ready.plan(&stream, Blocks::new(1).threads(32))?;
    /// let launch = plan.launch(&listener, &mut x)?;
    /// assert!(matches!(launch.wait_for(Duration::from_millis(1)), Err(Error::TimedOut { .. })));
    ///
    /// // Nothing has failed, and the kernel is still waiting.
    /// ready.notify(0, 1)?;
    /// launch.wait()?;
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Also [`Error::TimedOut`], which says how far the work has got.
    pub fn wait_for(&self, timeout: Duration) -> Result<()> {
        fork::check()?;
        self.block(CompletionPoll::default(), timeout)
    }

    fn block(&self, mut poll: CompletionPoll, timeout: Duration) -> Result<()> {
        backoff::wait(timeout, |waited| {
            let is_last = waited >= timeout;
            match poll.poll(self, is_last)? {
                true => Ok(Some(())),
                false if is_last => self.time_out(timeout),
                false => FrontEnd::check_interrupt(waited).map(|()| None),
            }
        })
    }

    fn time_out<T>(&self, waited: Duration) -> Result<T> {
        // A caller that polls with short timeouts never waits long enough for the watchdog to act.
        self.point.cancel_on_inherited_failure()?;
        self.point.timeline().gpu.flush_printf();
        let long_wait = self.point.long_wait()?;
        Err(Error::TimedOut { kernel: self.kernel, waited, progress: self.progress()?, long_wait })
    }

    /// Whether the work has ended.
    ///
    /// # Errors
    ///
    /// As for [`wait`](Self::wait).
    #[doc(alias("cuStreamQuery", "cuEventQuery"))]
    pub fn is_done(&self) -> Result<bool> {
        ended_in_time(self.wait_for(Duration::ZERO))
    }

    /// Whether the work is already known to have ended, whether or not it failed. It makes no driver
    /// call, so it may go on giving false until something has waited for the work, or polled it.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let mut x = stream.zeroed::<u32>(1024)?;
    /// let fill = stream.fill(&mut x, 1)?;
    /// stream.synchronize()?;
    /// assert!(fill.is_known_to_have_ended());
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    #[inline]
    pub fn is_known_to_have_ended(&self) -> bool {
        self.point.has_ended()
    }

    /// The [status](Stream::status) of the work's stream, which counts later work too, up to the
    /// next [`acknowledge`](Stream::acknowledge). Unlike that call, it never waits for a thread that
    /// is queueing work.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let earlier = stream.completion();
    /// let config = gpu_sync::Blocks::new(1).threads(32);
    /// let too_short = stream.zeroed(1)?;
    /// let mut y = stream.zeroed(2)?;
    /// let launch = kernels.axpy.plan(&stream, config)?.launch(1.0, &too_short, &mut y)?;
    /// assert_eq!(launch.wait(), earlier.stream_status());
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// The stream's sticky failure.
    pub fn stream_status(&self) -> Result<()> {
        fork::check()?;
        self.point.epoch.known_outcome(u64::MAX)
    }

    /// Makes this work, and all that follows it on the stream, fail with [`Error::Cancelled`].
    /// Their kernels still run, until a wait notices and returns false. A wait that blocks checks
    /// every 20 µs, and waits that do not block check about once a millisecond. Work already seen
    /// to have ended is left as it is.
    ///
    /// This is one store to memory, so it works even while the driver is blocked.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let (_never_notified, listener) = stream.host_signals(1)?;
    /// let mut x = stream.upload(&[1.0])?;
    /// let plan = kernels.double_when_ready.plan(&stream, gpu_sync::Blocks::new(1).threads(32))?;
    /// let launch = plan.launch(&listener, &mut x)?;
    /// launch.cancel();
    /// assert_eq!(launch.wait(), Err(gpu_sync::Error::Cancelled));
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    pub fn cancel(&self) {
        if fork::is_child() {
            return;
        }
        let timeline = self.point.timeline();
        match timeline.gpu.admission().recordings.is_running_on(&timeline.status_page) {
            true => self.point.epoch.cancel_all(),
            false => self.point.epoch.cancel_from(self.point.sequence),
        }
    }

    fn progress(&self) -> Result<Progress> {
        let SyncPoint { ref epoch, sequence } = self.point;
        let has_started = || epoch.timeline.status_page.started() >= sequence;
        if sequence > epoch.timeline.submitted() && !has_started() {
            return Ok(Progress::Held);
        }
        if !self.is_reported {
            return Ok(Progress::Unknown);
        }
        let is_unblocked = epoch.is_unblocked(&epoch.timeline.gpu.enter()?, sequence)?;
        Ok(match (has_started(), is_unblocked) {
            (true, _) => Progress::Running,
            (false, true) => Progress::NeverStarted,
            (false, false) => Progress::Queued,
        })
    }
}

impl Stream {
    /// All the work that the library has queued so far.
    pub fn completion(&self) -> Completion {
        self.tail().into()
    }

    /// Waits for all the work queued so far. That includes a borrowed stream's owner's, and any that was
    /// queued through [`as_raw`](Self::as_raw).
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let mut x = stream.zeroed::<u32>(1024)?;
    /// let fill = stream.fill(&mut x, 1)?;
    /// stream.synchronize()?;
    /// assert!(fill.is_done()?);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`Completion::wait`].
    #[doc(alias = "cuStreamSynchronize")]
    pub fn synchronize(&self) -> Result<()> {
        self.include_foreign_work()?;
        self.completion().wait()?;
        self.gpu().collect_with_owners()
    }

    /// The sticky failure that is known so far, if any. It does not wait, and makes no driver call.
    ///
    /// This is how to learn of a stall in a launch that was [recorded](crate::Call::record) from
    /// one of the stream's plans into someone else's graph.
    ///
    /// # Errors
    ///
    /// That failure.
    pub fn status(&self) -> Result<()> {
        self.completion().stream_status()
    }

    /// Fails the stream with [`Error::Cancelled`], unless a kernel has failed it already. That ends
    /// the waits of all its work, as [`Completion::cancel`] does, and of the launches that take one
    /// of its [`Handle`](crate::Handle)s or were [recorded](crate::Call::record) from its plans.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let (_never_notified, listener) = stream.host_signals(1)?;
    /// let mut x = stream.upload(&[1.0])?;
    /// let plan = kernels.double_when_ready.plan(&stream, gpu_sync::Blocks::new(1).threads(32))?;
    /// plan.launch(&listener, &mut x)?;
    /// stream.cancel();
    /// assert_eq!(stream.acknowledge()?, Some(gpu_sync::Error::Cancelled));
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    pub fn cancel(&self) {
        if !fork::is_child() {
            self.tail().epoch.cancel_all();
        }
    }

    /// Makes later work on this stream wait for `other`, and fail if that does. Buffers do this by
    /// themselves; it is for work that shares none.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let other = gpu.stream()?;
    /// let mut x = stream.zeroed::<u32>(1024)?;
    /// let fill = stream.fill(&mut x, 1)?;
    /// other.after(&fill)?;
    /// other.synchronize()?;
    /// assert!(fill.is_done()?);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::WrongDevice`] if `other` is on another device.
    #[doc(alias = "cuStreamWaitEvent")]
    pub fn after(&self, other: &Completion) -> Result<()> {
        self.gpu().check_owns("work to wait for", other.point.timeline().gpu)?;
        self.accept(Work { after: Some(&other.point), ..Work::bare() }).map(drop)
    }

    /// Waits for the queued work to end, and returns its failure, if any. After that the stream
    /// and its plans work again.
    ///
    /// A stall, a bad index or a cancel is *sticky*, so that half-written output never passes for
    /// a result: until this call, all later work on the stream fails too, and so does work on
    /// other streams that uses what it wrote. Each of those streams is acknowledged by itself,
    /// and can then use that output. Buffers keep whatever the failed work left in them.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// use gpu_sync::{Blocks, Error};
    ///
    /// let mut y = stream.zeroed(2)?;
    /// let too_short = stream.zeroed(1)?;
    /// kernels.axpy.plan(&stream, Blocks::new(1).threads(32))?.launch(1.0, &too_short, &mut y)?;
    /// assert!(matches!(stream.download(&y), Err(Error::BadIndex(_))));
    /// assert!(stream.status().is_err());
    ///
    /// assert!(matches!(stream.acknowledge()?, Some(Error::BadIndex(_))));
    /// assert_eq!(stream.download(&y)?, [0.0, 0.0]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::ContextLost`], from which nothing recovers.
    pub fn acknowledge(&self) -> Result<Option<Error>> {
        // The stream is not locked during each wait: what another thread queues may be what ends
        // it.
        self.include_foreign_work()?;
        loop {
            let last = self.tail();
            wait_until_ended(&last)?;
            let SyncPoint { epoch, sequence } = last;
            if epoch.outcome_with_recorded(sequence).is_ok() {
                return Ok(None);
            }
            epoch.private_launches().iter().try_for_each(wait_until_ended)?;
            if let Some(failure) = self.restart(&epoch)? {
                // A replay on another stream must not overtake the restart.
                if self.has_recordings() {
                    wait_until_ended(&self.tail())?;
                }
                return Ok(Some(failure));
            }
        }
    }
}

/// Whether a wait with a timeout saw the work end. Timing out is no failure.
pub(crate) fn ended_in_time(outcome: Result<()>) -> Result<bool> {
    match outcome {
        Err(Error::TimedOut { .. }) => Ok(false),
        other => other.map(|()| true),
    }
}

/// Waits for work to end, whether or not it fails.
pub(crate) fn wait_until_ended(work: &SyncPoint) -> Result<()> {
    fork::check()?;
    let mut watchdog = Watchdog::default();
    backoff::wait(Duration::MAX, |waited| {
        if work.has_ended() || work.query()? {
            return Ok(Some(()));
        }
        FrontEnd::check_interrupt(waited)?;
        watchdog.check(work).map(|()| None)
    })?;
    work.timeline().gpu.flush_printf();
    Ok(())
}

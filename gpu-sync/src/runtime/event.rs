//! Events: points in a stream that can be timed, and moments in a launch that can be waited for.

use std::slice;
use std::time::Duration;

use crate::base::sync::Arc;
use crate::driver::RawEvent;
use crate::driver::pool::Lease;
use crate::error::{Result, Unmet};
use crate::runtime::completion::Completion;
use crate::runtime::deadline::Deadline;
use crate::runtime::device::Gpu;
use crate::runtime::host_wait::{Pending, Readiness};
use crate::runtime::stream::{Order, Stream, Work};

/// An exact point in a stream, with the time at which the device reached it.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let start = stream.record_event()?;
/// stream.zeroed::<f32>(1 << 16)?;
/// let end = stream.record_event()?;
/// println!("zeroing took {:?}", end.elapsed_since(&start)?);
/// assert!(end.completion().is_done()?);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Debug)]
pub struct Event {
    gpu: Gpu,
    raw: Arc<Lease<RawEvent>>,
    completion: Completion,
}

impl Event {
    /// The work that was queued before it.
    pub fn completion(&self) -> &Completion {
        &self.completion
    }

    /// Waits for both events, and returns the device's time from `start` to this one; zero if this
    /// one came first. The resolution is about half a microsecond.
    ///
    /// # Errors
    ///
    /// As for [`Completion::wait`], or if the two are on different devices.
    #[doc(alias = "cuEventElapsedTime")]
    pub fn elapsed_since(&self, start: &Self) -> Result<Duration> {
        self.gpu.check_owns("start event", start.gpu)?;
        for event in [start, self] {
            event.completion.wait()?;
        }
        self.gpu.enter()?.elapsed(&start.raw, &self.raw)
    }
}

/// A moment within a launch, before its end: see [`Call`](crate::Call).
///
/// It orders no memory and carries no failure, so it suits kernels that talk through
/// [`Mapped`](crate::Mapped) words. Work that shares a buffer with the launch still waits for all
/// of it. The driver may fire it late, as late as the kernel's end.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// use gpu_sync::{Blocks, Deadline};
///
/// let mut started = gpu.launch_event()?;
/// let mut x = stream.upload(&[1.0])?;
/// let plan = kernels.scale.plan(&stream, Blocks::new(1).threads(32))?;
/// plan.call(2.0, &mut x).launch_completion_event(&mut started).launch()?;
/// started.wait(Deadline::default())?;
/// assert!(started.has_fired()?);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Debug)]
pub struct LaunchEvent {
    pub(crate) gpu: Gpu,
    pub(crate) raw: Arc<Lease<RawEvent>>,
    /// Work that names the event has a clone of this until the driver has been given that work.
    pub(crate) in_held_work: Arc<()>,
    /// The work that may have to end before the event fires, and its launch. `None` until it is given to a launch;
    /// being pooled, the raw event may still be pending from an earlier use.
    pub(crate) after: Option<Order>,
}

impl LaunchEvent {
    /// Whether the last launch that it was given to has reached that moment. It is true of an
    /// event that has never been given to one.
    ///
    /// # Errors
    ///
    /// Only if the driver fails.
    pub fn has_fired(&self) -> Result<bool> {
        let Some(after) = &self.after else { return Ok(true) };
        Ok(after.is_submitted() && self.gpu.enter()?.has_fired(&self.raw)?)
    }

    /// What work that names the event keeps until it has been submitted.
    pub(crate) fn handles(&self) -> (Arc<Lease<RawEvent>>, Arc<()>) {
        (Arc::clone(&self.raw), Arc::clone(&self.in_held_work))
    }

    /// Readies it for another launch. Held work that names the driver's event keeps that to itself,
    /// since it would record or await the event out of turn.
    pub(crate) fn renew(&mut self) -> Result<()> {
        if Arc::strong_count(&self.in_held_work) > 1 {
            self.raw = Arc::new(self.gpu.lease_event(&self.gpu.enter()?, false)?);
            self.in_held_work = Arc::default();
            self.after = None;
        }
        Ok(())
    }

    /// Waits until it [has fired](Self::has_fired).
    ///
    /// # Errors
    ///
    /// [`Error::Expired`](crate::Error::Expired) at the deadline.
    #[track_caller]
    pub fn wait(&self, deadline: impl Into<Deadline>) -> Result<()> {
        self.wait_async(deadline).wait()
    }

    /// Waits for the event with `.await`. If the event is given to another launch meanwhile, this
    /// waits for that one.
    #[must_use = "a future does nothing unless it is awaited"]
    #[track_caller]
    pub fn wait_async(&self, deadline: impl Into<Deadline>) -> Pending<()> {
        let raw = Arc::clone(&self.raw);
        let event = Self { raw, after: self.after.clone(), in_held_work: Arc::default(), ..*self };
        Pending::new(self.gpu, deadline.into(), move || match event.has_fired()? {
            true => Ok(Readiness::Ready(())),
            false => Ok(Readiness::Unmet(Unmet::LaunchEvent)),
        })
    }
}

impl Stream {
    /// Records an [`Event`] after all the work queued so far.
    ///
    /// # Errors
    ///
    /// Only as for any call that queues work.
    #[doc(alias = "cuEventRecord")]
    pub fn record_event(&self) -> Result<Event> {
        let gpu = self.gpu();
        let raw = Arc::new(gpu.lease_event(&gpu.enter()?, true)?);
        let event = Arc::clone(&raw);
        let point = self.submit(Work::bare(), move |submission| {
            submission.enter()?.record(&event, submission.stream())?;
            submission.mark()
        })?;
        Ok(Event { gpu, raw, completion: point.into() })
    }

    /// Makes later work on this stream wait until `event` fires for its last launch.
    ///
    /// # Errors
    ///
    /// [`Error::WrongDevice`](crate::Error::WrongDevice) if it belongs to another device.
    pub fn after_launch_event(&self, event: &LaunchEvent) -> Result<()> {
        self.gpu().check_owns("launch event", event.gpu)?;
        let Some(after) = &event.after else { return Ok(()) };
        let (raw, in_held_work) = event.handles();
        let work = Work { orders: slice::from_ref(after), ..Work::bare() };
        let wait = self.submit(work, move |submission| {
            let _until_submitted = in_held_work;
            submission.enter()?.wait_for_event(submission.stream(), &raw)
        });
        wait.map(drop)
    }
}

//! Services: persistent kernels that answer requests. The device's side is `service.cuh`.

mod inner;
mod ring;

use std::fmt;

use bytemuck::Pod;

use self::inner::ServiceInner;
use crate::base::sync::{Arc, AtomicU64, Ordering};
use crate::driver::fork;
use crate::error::{Error, Result, Unmet};
use crate::launch::Plan;
use crate::primitives::parameter::Argument;
use crate::runtime::deadline::Deadline;
use crate::runtime::host_wait::{self, Pending, Readiness};

/// A [`Resident`](crate::Resident) kernel that answers requests, from any number of threads, in the
/// order in which they were made. It is what `launch` returns for a kernel that takes a `Request`.
///
/// While the kernel is on the device, a request makes no driver call. It leaves after an idle time,
/// after its longest residency and on [`quiesce`](Self::quiesce), so that nobody's `cuMemFree`
/// waits for it for long. The next request brings it back, and none is lost or repeated.
///
/// It starts after the work that is queued on its plan's stream, and runs on a stream of its own
/// with that one's partition and priority. Until it is dropped, any other use of a buffer that it
/// writes, or a write to one that it reads, is refused with [`Error::InUse`].
///
/// If a request fails, so do all later ones, and the plan's stream. Dropping it while a request is
/// unanswered fails them in the same way, with [`Error::Cancelled`].
///
/// ```cpp
/// __device__ void look_up(Request<uint32_t, float> request, Span<const float> table) {
///   if (is_first_thread()) request.answer() = table[request.message()];
/// }
/// ```
///
/// ```
/// # use gpu_sync::{Deadline, Resident};
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let table = stream.upload(&[0.5, 1.5, 2.5])?;
/// let plan = kernels.look_up.plan(&stream, Resident::one_block().threads(32))?;
/// let service = plan.launch(&table)?;
/// assert_eq!(service.request(&2, Deadline::default())?, 2.5);
/// assert_eq!(service.request(&0, Deadline::default())?, 0.5);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[must_use = "dropping a service stops it"]
#[doc(alias = "persistent kernel")]
pub struct Service<In: Pod + Send + Sync, Out: Pod + Send + Sync>(Arc<ServiceInner<In, Out>>);

/// Keeps a [`Service`] off the device until it is dropped.
#[derive(Debug)]
#[must_use = "the service may come back once this is dropped"]
pub struct Quiesced<'a>(&'a AtomicU64);

impl<In: Pod + Send + Sync, Out: Pod + Send + Sync> Service<In, Out> {
    /// # Safety
    ///
    /// The kernel takes a `Request<In, Out>`. `arguments` are the declared ones, in order, and meet
    /// its preconditions.
    #[doc(hidden)]
    #[allow(unsafe_code)]
    pub unsafe fn launch_unchecked<'a>(
        plan: &'a Plan,
        arguments: &[Argument<'a, '_>],
    ) -> Result<Self> {
        // SAFETY: the caller guarantees that the kernel takes this `Request`, and these valid
        // arguments.
        let service = Self(Arc::new(unsafe { ServiceInner::new(plan, arguments) }?));
        service.0.launch().map(|()| service)
    }

    /// Sends a request, and waits for its answer. The kernel sees what this thread wrote to mapped
    /// words and atomics before, and this thread then sees what the kernel wrote.
    ///
    /// # Errors
    ///
    /// - [`Error::Expired`] at the deadline. The request may still be handled later, at most once.
    /// - The service's failure, as from [`Completion::wait`](crate::Completion::wait) or a launch.
    #[track_caller]
    pub fn request(&self, request: &In, deadline: impl Into<Deadline>) -> Result<Out> {
        fork::check()?;
        let answer = self.0.ring.submit(request);
        let poll = || self.0.poll(&answer);
        host_wait::wait(self.0.persistent.gpu(), deadline.into(), poll)
    }

    /// Sends a request now, and returns its answer as a future, which fails as
    /// [`request`](Self::request) does. Any number may be in flight: the device holds 64, and the
    /// rest queue on the host.
    #[must_use = "a future does nothing unless it is awaited"]
    #[track_caller]
    pub fn request_async(&self, request: &In, deadline: impl Into<Deadline>) -> Pending<Out> {
        if let Err(forked) = fork::check() {
            return Pending::new(self.0.persistent.gpu(), deadline.into(), move || {
                Err(forked.clone())
            });
        }
        let inner = Arc::clone(&self.0);
        let answer = self.0.ring.submit(request);
        let poll = move || inner.poll(&answer);
        // This launches the kernel if it is off the device. The next poll finds any result again.
        let _ = poll();
        Pending::new(self.0.persistent.gpu(), deadline.into(), poll)
    }

    /// Makes the kernel leave the device between two requests, and waits for that. It stays away,
    /// and requests wait, for as long as the result is kept.
    ///
    /// ```
    /// # use gpu_sync::{Deadline, Resident};
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let table = stream.upload(&[0.5])?;
    /// let plan = kernels.look_up.plan(&stream, Resident::one_block().threads(32))?;
    /// let service = plan.launch(&table)?;
    /// let quiesced = service.quiesce(Deadline::default())?;
    /// assert!(!service.is_resident());
    /// drop(quiesced);
    /// assert_eq!(service.request(&0, Deadline::default())?, 0.5);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Expired`] if it has not left by the deadline.
    #[track_caller]
    pub fn quiesce(&self, deadline: impl Into<Deadline>) -> Result<Quiesced<'_>> {
        let persistent = &self.0.persistent;
        let exit_request = self.0.ring.exit_request();
        // Either a launch that is under way sees this, or `is_off_device` sees that launch.
        exit_request.fetch_add(1, Ordering::SeqCst);
        let quiesced = Quiesced(exit_request);
        host_wait::wait(persistent.gpu(), deadline.into(), || match persistent.is_off_device() {
            true => Ok(Readiness::Ready(())),
            false => Ok(Readiness::Unmet(Unmet::End {
                kernel: persistent.spec().name(),
                why_no_line: None,
            })),
        })?;
        Ok(quiesced)
    }

    /// Whether the kernel is on the device, or on its way there.
    pub fn is_resident(&self) -> bool {
        !self.0.persistent.is_off_device()
    }
}

impl Drop for Quiesced<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

impl<In: Pod + Send + Sync, Out: Pod + Send + Sync> Drop for Service<In, Out> {
    fn drop(&mut self) {
        if fork::is_child() {
            return;
        }
        let is_cut_short = self.0.ring.has_unanswered();
        let _ = self.0.finish(if is_cut_short { Err(Error::Cancelled) } else { Ok(()) });
    }
}

impl<In: Pod + Send + Sync, Out: Pod + Send + Sync> fmt::Debug for Service<In, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Service")
            .field("kernel", &self.0.persistent.spec().name())
            .field("is_resident", &self.is_resident())
            .finish()
    }
}

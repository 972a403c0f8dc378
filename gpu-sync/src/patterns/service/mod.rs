//! Services: persistent kernels that answer requests. The device's side is `service.cuh`.

mod inner;
mod ring;

use std::fmt;

use bytemuck::Pod;

pub(crate) use self::inner::ServiceInner;
pub(crate) use self::ring::Message;
use crate::base::sync::{Arc, AtomicU64, Ordering};
use crate::error::Result;
use crate::launch::Plan;
use crate::primitives::parameter::Argument;
use crate::runtime::deadline::Deadline;
use crate::runtime::host_wait::Pending;

/// A [`Resident`](crate::Resident) kernel that answers requests, from any number of threads, in the
/// order in which they were made. It is what `launch` returns for a kernel that takes a `Request`.
///
/// While the kernel is on the device, a request makes no driver call. It leaves after an idle time,
/// after its longest residency and on [`quiesce`](Self::quiesce), so that nobody's `cuMemFree`
/// waits for it for long. The next request brings it back, and none is lost or repeated.
///
/// It starts after the work that is queued on its plan's stream, and runs on a stream of its own
/// with that one's partition and priority. Until it is dropped, any other use of a buffer that it
/// writes, or a write to one that it reads, is refused with [`Error::InUse`](crate::Error::InUse).
///
/// If a request fails, so do all later ones, and the plan's stream. Dropping it while a request is
/// unanswered fails them in the same way, with [`Error::Cancelled`](crate::Error::Cancelled).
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
        let sizes = [size_of::<In>(), size_of::<Out>()];
        // SAFETY: the caller guarantees that the kernel takes this `Request`, and these valid
        // arguments.
        let service = Self(Arc::new(unsafe { ServiceInner::new(plan, arguments, sizes) }?));
        service.0.launch().map(|()| service)
    }

    /// Sends a request, and waits for its answer. The kernel sees what this thread wrote to mapped
    /// words and atomics before, and this thread then sees what the kernel wrote.
    ///
    /// # Errors
    ///
    /// - [`Error::Expired`](crate::Error::Expired) at the deadline. The request may still be handled later, at most once.
    /// - The service's failure, as from [`Completion::wait`](crate::Completion::wait) or a launch.
    #[track_caller]
    pub fn request(&self, request: &In, deadline: impl Into<Deadline>) -> Result<Out> {
        self.0.request(request, deadline.into())
    }

    /// Sends a request now, and returns its answer as a future, which fails as
    /// [`request`](Self::request) does. Any number may be in flight: the device holds 64, and the
    /// rest queue on the host.
    #[must_use = "a future does nothing unless it is awaited"]
    #[track_caller]
    pub fn request_async(&self, request: &In, deadline: impl Into<Deadline>) -> Pending<Out> {
        self.0.request_async(request, deadline.into())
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
    /// [`Error::Expired`](crate::Error::Expired) if it has not left by the deadline.
    #[track_caller]
    pub fn quiesce(&self, deadline: impl Into<Deadline>) -> Result<Quiesced<'_>> {
        self.0.quiesce(deadline.into())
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
        self.0.stop();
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

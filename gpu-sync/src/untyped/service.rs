//! Services whose requests and answers are bytes.

#![allow(unsafe_code)]

use std::fmt;

use super::Element;
use crate::base::sync::Arc;
use crate::error::{Error, Result};
use crate::launch::Plan;
use crate::patterns::service::{Message, Quiesced, ServiceInner};
use crate::primitives::parameter::Argument;
use crate::runtime::deadline::Deadline;

#[derive(Clone)]
struct Bytes(Vec<u8>);

impl Message for Bytes {
    fn zeroed(size: usize) -> Self {
        Self(vec![0; size])
    }

    fn bytes(&self) -> &[u8] {
        &self.0
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

/// A [`Service`](crate::Service) whose requests and answers are bytes.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// use gpu_sync::{Deadline, Resident, untyped::Kernel};
///
/// let look_up = Kernel::find(kernels.scale.module(), "look_up")?;
/// let plan = look_up.plan(&stream, Resident::one_block().threads(32))?;
/// let table = stream.upload(&[0.5f32, 1.5])?;
/// // SAFETY: the kernel touches only its span.
/// let service = unsafe { plan.start_service(&stream, &[(&table).into()]) }?;
/// assert_eq!(service.request(&1u32.to_ne_bytes(), Deadline::default())?, 1.5f32.to_ne_bytes());
/// assert!(service.request(&[1], Deadline::default()).is_err());
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[must_use = "dropping a service stops it"]
pub struct Service {
    inner: Arc<ServiceInner<Bytes, Bytes>>,
    types: [Element; 2],
}

impl Service {
    /// # Safety
    ///
    /// The kernel takes a `Request` of those `types`. `arguments` are the bound argument and then
    /// the others, in order, and meet its preconditions.
    pub(super) unsafe fn start<'a>(
        plan: &'a Plan,
        arguments: &[Argument<'a, '_>],
        types: [Element; 2],
    ) -> Result<Self> {
        let sizes = types.map(Element::size);
        // SAFETY: the caller guarantees the same conditions.
        let inner = Arc::new(unsafe { ServiceInner::new(plan, arguments, sizes) }?);
        let service = Self { inner, types };
        service.inner.launch().map(|()| service)
    }

    /// The types of a request and of its answer.
    pub fn types(&self) -> [Element; 2] {
        self.types
    }

    /// Sends a request, and waits for its answer.
    ///
    /// # Errors
    ///
    /// As for [`Service::request`](crate::Service::request), or [`Error::Invalid`] if the request has
    /// the wrong size.
    #[track_caller]
    pub fn request(&self, request: &[u8], deadline: impl Into<Deadline>) -> Result<Vec<u8>> {
        self.inner.request(&self.checked(request)?, deadline.into()).map(|answer| answer.0)
    }

    /// Sends a request now, and returns its answer as a future, which fails as
    /// [`request`](Self::request) does.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the request has the wrong size.
    #[track_caller]
    pub fn request_async<D: Into<Deadline>>(
        &self,
        request: &[u8],
        deadline: D,
    ) -> Result<impl Future<Output = Result<Vec<u8>>> + use<D>> {
        let answer = self.inner.request_async(&self.checked(request)?, deadline.into());
        Ok(async { answer.await.map(|answer| answer.0) })
    }

    /// Makes the kernel leave the device, for as long as the result is kept.
    ///
    /// # Errors
    ///
    /// As for [`Service::quiesce`](crate::Service::quiesce).
    #[track_caller]
    pub fn quiesce(&self, deadline: impl Into<Deadline>) -> Result<Quiesced<'_>> {
        self.inner.quiesce(deadline.into())
    }

    /// Whether the kernel is on the device, or on its way there.
    pub fn is_resident(&self) -> bool {
        !self.inner.persistent.is_off_device()
    }

    /// Looks for a failure, which then fails the plan's stream. A request does that too, so this is
    /// for requests that nobody waits for.
    ///
    /// # Errors
    ///
    /// That failure, or [`Error::Cancelled`] once it has been stopped.
    pub fn status(&self) -> Result<()> {
        self.inner.status()
    }

    /// Does what dropping it does, for a service that several threads share. Later requests fail
    /// with [`Error::Cancelled`].
    pub fn stop(&self) {
        self.inner.stop();
    }

    fn checked(&self, request: &[u8]) -> Result<Bytes> {
        let size = self.types[0].size();
        if request.len() == size {
            return Ok(Bytes(request.into()));
        }
        let reason = format!("it has {} bytes, not {size}", request.len());
        Err(Error::Invalid { what: "request", reason })
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.stop();
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Service").field(&self.inner.persistent.spec().name()).finish()
    }
}

//! Launching on a stream that its owner may be capturing.

#![allow(unsafe_code)]

use super::{Argument, Plan};
use crate::base::sync::{Arc, OnceLock};
use crate::driver::{CUstream, RawStream};
use crate::error::{Error, Result};
use crate::launch::Call;
use crate::patterns::group::Group;
use crate::runtime::completion::Completion;
use crate::runtime::device::{Gpu, Owner};
use crate::runtime::stream::Stream;

/// Another library's stream, on which a launch acts as CUDA's own do: it is queued, or else recorded
/// if the stream is being captured. Unlike [`Gpu::borrow_stream`], that works even if the capture
/// began before the first launch.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// use gpu_sync::{Blocks, untyped::ForeignStream};
///
/// let scale = kernels.scale.plan(&stream, Blocks::new(1).threads(32))?;
/// let mut x = stream.upload(&[1.0, 2.0])?;
/// // SAFETY: the null stream is always valid, and cannot be captured.
/// let queued = unsafe {
///     ForeignStream::new(gpu, std::ptr::null_mut(), ()).launch(scale.call(2.0, &mut x), || ())
/// }?;
/// assert!(queued.is_some());
/// assert_eq!(stream.download(&x)?, [2.0, 4.0]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Debug)]
pub struct ForeignStream {
    gpu: Gpu,
    raw: RawStream,
    owner: Arc<Owner>,
    borrowed: OnceLock<Stream>,
}

impl ForeignStream {
    /// Wraps a `CUstream` or a `cudaStream_t`, with no driver call.
    ///
    /// # Safety
    ///
    /// As for [`Gpu::borrow_stream`].
    pub unsafe fn new(gpu: Gpu, raw: CUstream, owner: impl Send + 'static) -> Self {
        // SAFETY: the stream is valid while `owner` exists, and the result keeps that.
        let raw = unsafe { RawStream::borrow(raw) };
        Self { gpu, raw, owner: Arc::new(Owner::new(gpu, owner)), borrowed: OnceLock::new() }
    }

    /// The borrowed stream. The first call borrows it.
    ///
    /// # Errors
    ///
    /// Until it has succeeded once, as for [`Gpu::borrow_stream`].
    #[inline]
    pub fn stream(&self) -> Result<&Stream> {
        if let Some(stream) = self.borrowed.get() {
            return Ok(stream);
        }
        // SAFETY: the caller of `new` guaranteed the same conditions, for the same owner.
        let stream =
            unsafe { self.gpu.borrow_stream_of(self.raw.handle(), Arc::clone(&self.owner)) }?;
        Ok(self.borrowed.get_or_init(|| stream))
    }

    /// Queues the call, as [`Call::launch_on`] does. If the stream is being captured, this
    /// [records](Call::record) the call instead, and gives `None`.
    ///
    /// `owner` is called only for a recording. The graph keeps its result, which is for the owners of
    /// [borrowed](super::Argument::borrowed) memory, and it is then dropped as a stream's owner is.
    ///
    /// # Safety
    ///
    /// If the stream is being captured, as for [`Call::record`].
    ///
    /// # Errors
    ///
    /// As for [`stream`](Self::stream) and [`Call::launch_on`], or for [`Call::record`].
    pub unsafe fn launch<T: Send + 'static>(
        &self,
        mut call: Call<'_>,
        owner: impl FnOnce() -> T,
    ) -> Result<Option<Completion>> {
        let refusal = match self.stream().and_then(|stream| call.try_launch_on(stream)) {
            Ok(completion) => return Ok(Some(completion)),
            Err(refusal) => refusal,
        };
        let owner = self.owner_for_recording(refusal, owner)?;
        // SAFETY: the stream is valid, and the caller guarantees the order of replays.
        unsafe { call.record_keeping(self.raw.handle(), Some(owner)) }.map(|()| None)
    }

    /// As [`launch`](Self::launch), for an untyped plan, at the cost of [`Plan::launch_on`].
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch) and [`Plan::call`].
    ///
    /// # Errors
    ///
    /// As for those two.
    #[inline]
    pub unsafe fn launch_plan<T: Send + 'static>(
        &self,
        plan: &Plan,
        arguments: &[Argument<'_>],
        owner: impl FnOnce() -> T,
    ) -> Result<Option<Completion>> {
        // SAFETY: the caller guarantees the conditions of `Plan::call`.
        let refusal =
            match self.stream().and_then(|stream| unsafe { plan.launch_on(stream, arguments) }) {
                Ok(completion) => return Ok(Some(completion)),
                Err(refusal) => refusal,
            };
        let owner = self.owner_for_recording(refusal, owner)?;
        // SAFETY: as above. The stream is valid, and the caller guarantees the order of replays.
        unsafe { plan.call(arguments)?.record_keeping(self.raw.handle(), Some(owner)) }
            .map(|()| None)
    }

    /// As [`launch`](Self::launch), for a group. `on_stream` gives the group that is planned for the
    /// borrowed stream, and `recorded` is the one to record instead.
    ///
    /// # Safety
    ///
    /// If the stream is being captured, as for [`Group::record`].
    ///
    /// # Errors
    ///
    /// As for [`stream`](Self::stream), `on_stream` and [`Group::launch`], or for [`Group::record`].
    pub unsafe fn launch_group<G: AsRef<Group>, T: Send + 'static>(
        &self,
        on_stream: impl FnOnce(&Stream) -> Result<G>,
        recorded: &Group,
        calls: Vec<Call<'_>>,
        owner: impl FnOnce() -> T,
    ) -> Result<Option<Completion>> {
        let group = self.stream().and_then(on_stream);
        let refusal = match group.and_then(|group| group.as_ref().launch_all(&calls)) {
            Ok(completion) => return Ok(Some(completion)),
            Err(refusal) => refusal,
        };
        let owner = self.owner_for_recording(refusal, owner)?;
        // SAFETY: the stream is valid, and the caller guarantees the order of replays.
        unsafe { recorded.record_keeping(calls, self.raw.handle(), Some(owner)) }.map(|()| None)
    }

    /// Fails with `refusal`, unless the stream is being captured. Asking only after a refusal saves
    /// each launch a driver call.
    #[cold]
    fn owner_for_recording<T: Send + 'static>(
        &self,
        refusal: Error,
        owner: impl FnOnce() -> T,
    ) -> Result<Owner> {
        let may_be_captured = matches!(refusal, Error::Invalid { .. });
        match may_be_captured && self.gpu.enter()?.is_captured(&self.raw)? {
            true => Ok(Owner::new(self.gpu, owner())),
            false => Err(refusal),
        }
    }
}

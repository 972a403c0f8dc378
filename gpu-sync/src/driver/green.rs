//! Green contexts: parts of a device's SMs.

use gpu_sync_sys::driver::{
    CUcontext, CUdevResource, CUdevResourceType, CUdevSmResourceSplit_flags, CUgreenCtx,
    CUgreenCtxCreate_flags, CUstream_flags,
};

use super::{Current, RawStream, output};
use crate::base::sync::{Mutex, rank};
use crate::error::Result;

const SMS: CUdevResourceType = CUdevResourceType::CU_DEV_RESOURCE_TYPE_SM;

/// Some SMs, from one split of the device.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub(crate) struct SmSet(CUdevResource);

impl SmSet {
    pub(crate) fn sms(&self) -> u32 {
        // SAFETY: the resource started zeroed, and any bits are a count.
        unsafe { self.0.__bindgen_anon_1.sm.smCount }
    }
}

#[derive(Debug)]
pub(crate) struct RawGreenContext {
    green: CUgreenCtx,
    pub(super) context: CUcontext,
    pub(crate) sms: u32,
    /// Held while the context is current, which it may be to only one thread at a time.
    pub(super) current_lock: Mutex<rank::GreenContext, ()>,
}

// SAFETY: a green context belongs to no thread.
unsafe impl Send for RawGreenContext {}
// SAFETY: `green` is passed to the driver only under `sync_call_lock`, and `context` only under
// `current_lock`.
unsafe impl Sync for RawGreenContext {}

impl RawGreenContext {
    /// A number that identifies the context while it exists.
    pub(crate) fn identity(&self) -> usize {
        self.green.addr()
    }
}

impl Current<'_> {
    /// Splits the device into the smallest equal sets that it can, and what is left over. With
    /// `keep_clusters` the sets are larger. Without it they run clusters of at most two blocks.
    pub(crate) fn split(&self, keep_clusters: bool) -> Result<(Vec<SmSet>, SmSet)> {
        let mut all = SmSet::default();
        // SAFETY: `all` is writable.
        unsafe { call!(self, cuDeviceGetDevResource(self.context.device, &mut all.0, SMS)) }?;
        let finely = CUdevSmResourceSplit_flags::CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING;
        let flags = if keep_clusters { 0 } else { finely.0 };
        let mut count = all.sms();
        let mut rest = SmSet::default();
        let mut sets = vec![rest; count as usize];
        let first = sets.as_mut_ptr().cast();
        // SAFETY: `sets` holds `count` elements, and `count` and `rest` are writable.
        unsafe {
            call!(
                self,
                cuDevSmResourceSplitByCount(first, &mut count, &all.0, &mut rest.0, flags, 1)
            )
        }?;
        sets.truncate(count as usize);
        Ok((sets, rest))
    }

    /// A synchronising call.
    pub(crate) fn create_green(&self, sets: &[SmSet]) -> Result<RawGreenContext> {
        let first = sets.as_ptr().cast_mut().cast();
        let count = sets.len() as u32;
        let flags = CUgreenCtxCreate_flags::CU_GREEN_CTX_DEFAULT_STREAM.0;
        // SAFETY: the driver only reads the `count` sets. Each result is writable, and is used only
        // after its call has succeeded.
        unsafe {
            let sms = output(|sms| call!(self, cuDevResourceGenerateDesc(sms, first, count)))?;
            let device = self.context.device;
            let green = output(|green| call!(self, cuGreenCtxCreate(green, sms, device, flags)))?;
            self.describe_green(green)
                .or_else(|error| call!(self, cuGreenCtxDestroy(green)).and(Err(error)))
        }
    }

    /// # Safety
    ///
    /// The handle is valid for as long as calls are made on the result.
    unsafe fn describe_green(&self, green: CUgreenCtx) -> Result<RawGreenContext> {
        // SAFETY: the handle is valid, and each result is writable.
        unsafe {
            let context = output(|context| call!(self, cuCtxFromGreenCtx(context, green)))?;
            let granted = output(|set| call!(self, cuGreenCtxGetDevResource(green, set, SMS)))?;
            let sms = SmSet(granted).sms();
            Ok(RawGreenContext { green, context, sms, current_lock: Mutex::default() })
        }
    }

    /// A synchronising call.
    ///
    /// # Safety
    ///
    /// All of its streams have been destroyed, and it is not used again.
    pub(crate) unsafe fn destroy_green(&self, green: &RawGreenContext) -> Result<()> {
        // SAFETY: the handle is valid, and the caller guarantees that nothing uses it again.
        unsafe { call!(self, cuGreenCtxDestroy(green.green)) }
    }

    /// The green context that the stream belongs to, if any.
    ///
    /// # Safety
    ///
    /// No call is made on the result once that context has been destroyed.
    pub(crate) unsafe fn green_of(&self, stream: &RawStream) -> Result<Option<RawGreenContext>> {
        // SAFETY: the handle is valid, and `green` is writable.
        let green = output(|green| unsafe { call!(self, cuStreamGetGreenCtx(stream.0, green)) })?;
        // SAFETY: the caller guarantees that the context outlasts its uses.
        (!green.is_null()).then(|| unsafe { self.describe_green(green) }).transpose()
    }

    /// Whether the green context is of this device. It is current for a moment, since a CUDA 12.5
    /// driver has no other way to tell.
    pub(crate) fn has_green(&self, green: &RawGreenContext) -> Result<bool> {
        let current = self.context.enter_green(Some(green))?;
        // SAFETY: `device` is writable.
        let device = output(|device| unsafe { call!(current, cuCtxGetDevice(device)) })?;
        Ok(device == self.context.device)
    }

    /// Makes a stream `level` priorities above the default. A synchronising call.
    pub(crate) fn create_green_stream(
        &self,
        green: &RawGreenContext,
        level: u32,
    ) -> Result<RawStream> {
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING.0;
        let priority = -level.cast_signed();
        // SAFETY: the handle is valid, and `stream` is writable.
        output(|stream| unsafe {
            call!(self, cuGreenCtxStreamCreate(stream, green.green, flags, priority))
        })
        .map(RawStream)
    }
}

//! Adding nodes to a stream capture that another library has begun.

use std::ffi::c_void;
use std::{ptr, slice};

use gpu_sync_sys::driver::{
    CUgraph, CUgraphNode, CUresult, CUstreamCaptureStatus, CUstreamUpdateCaptureDependencies_flags,
    CUuserObject_flags, CUuserObjectRetain_flags,
};

use super::{Current, RawGraph, RawStream, none_on, output};
use crate::error::Result;

/// A capture that is under way. It is valid until the next call on its stream.
#[derive(Debug)]
pub(crate) struct RawCapture {
    graph: CUgraph,
    /// The nodes on which the next one will depend.
    pub(super) leaves: Vec<CUgraphNode>,
}

impl Current<'_> {
    /// Whether work on the stream would go into a capture, or invalidate one.
    pub(crate) fn is_captured(&self, stream: &RawStream) -> Result<bool> {
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the handle is valid, and `status` is writable.
        let asked = unsafe { call!(self, cuStreamIsCapturing(stream.0, &mut status)) };
        // The null stream gives this error while a stream that synchronises with it is captured.
        let is_implicit = none_on(CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, asked)?.is_none();
        Ok(is_implicit || status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    /// `None` if the stream is not being captured, or its capture has been invalidated.
    pub(crate) fn capture_of(&self, stream: &RawStream) -> Result<Option<RawCapture>> {
        let mut status = CUstreamCaptureStatus(0);
        let mut graph = ptr::null_mut();
        let mut leaves = ptr::null();
        // The call fails unless we take the edge data. We ignore it, and add only full
        // dependencies.
        let mut edges = ptr::null();
        let mut count = 0;
        // SAFETY: the handle is valid, and each result is writable or may be null.
        unsafe {
            call!(
                self,
                cuStreamGetCaptureInfo(
                    stream.0,
                    &mut status,
                    ptr::null_mut(),
                    &mut graph,
                    &mut leaves,
                    &mut edges,
                    &mut count
                )
            )
        }?;
        if status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE {
            return Ok(None);
        }
        // SAFETY: the driver keeps the `count` handles until the next call on the stream.
        let leaves = if count == 0 { &[] } else { unsafe { slice::from_raw_parts(leaves, count) } };
        Ok(Some(RawCapture { graph, leaves: leaves.to_vec() }))
    }

    /// Adds a copy of `child` as if it had been queued on `stream`, whose capture this is.
    pub(crate) fn append(
        &self,
        capture: RawCapture,
        stream: &RawStream,
        child: &mut RawGraph,
    ) -> Result<()> {
        let mut node =
            self.add_node_to(capture.graph, &capture.leaves, None, &mut child.as_node())?;
        let replace = CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES.0;
        // SAFETY: the handles are valid, and there is one node.
        unsafe { call!(self, cuStreamUpdateCaptureDependencies(stream.0, &mut node, 1, replace)) }
    }

    /// Calls `release` once the captured graph, and every copy and launch of it, is gone. That
    /// happens on a thread of the driver's, so it must not block, call the driver or panic.
    pub(crate) fn keep_with<F: FnOnce() + Send + 'static>(
        &self,
        capture: &RawCapture,
        release: F,
    ) -> Result<()> {
        unsafe extern "C" fn call<F: FnOnce()>(boxed: *mut c_void) {
            // SAFETY: it is the box made below, and this is called once.
            let release = unsafe { Box::from_raw(boxed.cast::<F>()) };
            release();
        }

        let boxed = Box::into_raw(Box::new(release)).cast();
        let flags = CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC.0;
        // SAFETY: `object` is writable, and `call` takes that box on any thread.
        let created = output(|object| unsafe {
            call!(self, cuUserObjectCreate(object, boxed, Some(call::<F>), 1, flags))
        });
        // SAFETY: after a failure the driver has not taken the box.
        let object = created.inspect_err(|_| unsafe { call::<F>(boxed) })?;
        let flags = CUuserObjectRetain_flags::CU_GRAPH_USER_OBJECT_MOVE.0;
        // SAFETY: the handles are valid. Our one reference is either moved or released.
        unsafe {
            call!(self, cuGraphRetainUserObject(capture.graph, object, 1, flags))
                .or_else(|error| call!(self, cuUserObjectRelease(object, 1)).and(Err(error)))
        }
    }
}

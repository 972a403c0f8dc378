//! The descriptions of result codes.

use std::ffi::{CStr, c_char};
use std::ptr;

use gpu_sync_sys::driver::CUresult;

use super::call::argument::{Out, require};
use super::call::{Call, thread_state};
use crate::base::DriverResult;
use crate::device::Device;

macro_rules! results {
    ($($code:ident: $description:literal,)*) => {
        /// The text ends in a NUL.
        fn describe(code: CUresult) -> Option<&'static str> {
            match code {
                $(CUresult::$code => Some(concat!($description, "\0")),)*
                _ => None,
            }
        }
    };
}

results! {
    CUDA_SUCCESS: "it worked",
    CUDA_ERROR_INVALID_VALUE: "an argument is out of range",
    CUDA_ERROR_OUT_OF_MEMORY: "there is not enough memory",
    CUDA_ERROR_NOT_INITIALIZED: "the driver has not been initialised",
    CUDA_ERROR_DEINITIALIZED: "the driver is shutting down",
    CUDA_ERROR_NO_DEVICE: "there is no device",
    CUDA_ERROR_INVALID_DEVICE: "there is no such device",
    CUDA_ERROR_INVALID_IMAGE: "the image cannot be loaded",
    CUDA_ERROR_INVALID_CONTEXT: "no valid context is current",
    CUDA_ERROR_NO_BINARY_FOR_GPU: "the image has no code for this device",
    CUDA_ERROR_INVALID_PTX: "the PTX is invalid",
    CUDA_ERROR_UNSUPPORTED_LIMIT: "the device has no such limit",
    CUDA_ERROR_PEER_ACCESS_UNSUPPORTED: "the devices are not peers",
    CUDA_ERROR_CONTAINED: "a fault was contained",
    CUDA_ERROR_OPERATING_SYSTEM: "a system call failed",
    CUDA_ERROR_INVALID_HANDLE: "a handle names no live object of this context",
    CUDA_ERROR_ILLEGAL_STATE: "an object is in the wrong state",
    CUDA_ERROR_NOT_FOUND: "there is no such symbol",
    CUDA_ERROR_NOT_READY: "the work has not finished",
    CUDA_ERROR_ILLEGAL_ADDRESS: "the device used a bad address",
    CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES: "a block needs more than an SM has",
    CUDA_ERROR_LAUNCH_TIMEOUT: "a kernel could never finish",
    CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED: "the peer already has access",
    CUDA_ERROR_CONTEXT_IS_DESTROYED: "the green context has been destroyed",
    CUDA_ERROR_ASSERT: "a kernel failed an assertion",
    CUDA_ERROR_HARDWARE_STACK_ERROR: "a kernel overflowed its stack",
    CUDA_ERROR_ILLEGAL_INSTRUCTION: "a kernel misused an instruction",
    CUDA_ERROR_MISALIGNED_ADDRESS: "the device used a misaligned address",
    CUDA_ERROR_INVALID_ADDRESS_SPACE: "a kernel used the wrong address space",
    CUDA_ERROR_INVALID_PC: "a kernel jumped to a bad address",
    CUDA_ERROR_LAUNCH_FAILED: "a kernel trapped",
    CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE: "the grid's blocks cannot all be resident",
    CUDA_ERROR_NOT_PERMITTED: "that is not permitted",
    CUDA_ERROR_NOT_SUPPORTED: "the simulator does not support that",
    CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED: "that cannot be done during a capture",
    CUDA_ERROR_STREAM_CAPTURE_INVALIDATED: "an earlier error spoilt the capture",
    CUDA_ERROR_STREAM_CAPTURE_ISOLATION: "captured work cannot wait for work outside the capture",
    CUDA_ERROR_STREAM_CAPTURE_IMPLICIT: "the null stream would wait for a stream that is being captured",
    CUDA_ERROR_CAPTURED_EVENT: "the event was last recorded in a capture",
    CUDA_ERROR_INVALID_CLUSTER_SIZE: "the cluster's size does not suit the grid or the device",
    CUDA_ERROR_INVALID_RESOURCE_TYPE: "a resource is not a set of SMs",
    CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION: "the resources cannot be split or combined so",
    CUDA_ERROR_UNKNOWN: "something went wrong",
}

/// If a fault with this code has killed the device that the thread last used, this explains that.
pub(super) fn description(_: Call, code: CUresult, out: Out<*const c_char>) -> DriverResult {
    let device = thread_state::LAST_DEVICE.get().and_then(Device::get);
    let general =
        || describe(code).and_then(|text| CStr::from_bytes_with_nul(text.as_bytes()).ok());
    let text = device.and_then(|device| device.explanation_of(code)).or_else(general);
    out.set(text.map_or(ptr::null(), CStr::as_ptr))?;
    require(text.is_some())
}

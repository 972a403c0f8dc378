//! Errors that kill a context.

use gpu_sync_sys::driver::CUresult;

/// An error in a kernel or other queued work. It is boxed, since every instruction may return one.
#[derive(Debug)]
pub(crate) struct Fault(Box<(CUresult, String)>);

impl Fault {
    #[cold]
    pub(crate) fn new(code: CUresult, message: impl Into<String>) -> Self {
        Self(Box::new((code, message.into())))
    }

    pub(crate) fn illegal_address(message: impl Into<String>) -> Self {
        Self::new(CUresult::CUDA_ERROR_ILLEGAL_ADDRESS, message)
    }

    pub(crate) fn illegal_instruction(message: impl Into<String>) -> Self {
        Self::new(CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION, message)
    }

    pub(crate) fn launch_failed(message: impl Into<String>) -> Self {
        Self::new(CUresult::CUDA_ERROR_LAUNCH_FAILED, message)
    }

    pub(crate) fn out_of_host_memory() -> Self {
        Self::new(CUresult::CUDA_ERROR_OUT_OF_MEMORY, "the host has no memory to run it")
    }

    pub(crate) fn into_parts(self) -> (CUresult, String) {
        *self.0
    }
}

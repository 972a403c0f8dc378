//! Raw launches.

use std::ffi::c_void;
use std::ptr;

use gpu_sync::Stream;
use gpu_sync_examples::Failure;
use gpu_sync_sys::driver::{
    CUDA_KERNEL_NODE_PARAMS_v2_st, CUfunction, CUfunction_attribute, CUlaunchAttribute,
    CUlaunchAttributeID, CUlaunchConfig, Driver,
};

/// A kernel with its shape and its stream.
pub(crate) struct StockKernel {
    driver: &'static Driver,
    function: CUfunction,
    config: CUlaunchConfig,
    stream: Stream,
}

/// One argument of a raw launch.
pub(crate) fn argument<T>(value: &T) -> *mut c_void {
    ptr::from_ref(value).cast_mut().cast()
}

impl StockKernel {
    pub(super) fn new(
        driver: &'static Driver,
        function: CUfunction,
        stream: &Stream,
        [blocks, threads]: [u32; 2],
    ) -> Self {
        let config = CUlaunchConfig {
            gridDimX: blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: threads,
            blockDimY: 1,
            blockDimZ: 1,
            hStream: stream.as_raw(),
            ..Default::default()
        };
        Self { driver, function, config, stream: stream.clone() }
    }

    pub(crate) fn with_shared_memory(mut self, bytes: usize) -> Result<Self, Failure> {
        let bytes = u32::try_from(bytes)?;
        let most = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the function is loaded, and the driver checks the size.
        unsafe {
            call!(self.driver, cuFuncSetAttribute(self.function, most, bytes.cast_signed()))
        }?;
        self.config.sharedMemBytes = bytes;
        Ok(self)
    }

    /// # Safety
    ///
    /// The arguments are the kernel's, and the memory that they name outlasts it.
    #[inline]
    pub(crate) unsafe fn launch(&self, arguments: &mut [*mut c_void]) -> Result<(), Failure> {
        // SAFETY: `self.config` has no attributes, and the caller guarantees that the arguments
        // match the kernel and that their memory outlasts it.
        unsafe { self.launch_as(&self.config, arguments) }
    }

    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    pub(crate) unsafe fn launch_cooperative(
        &self,
        arguments: &mut [*mut c_void],
    ) -> Result<(), Failure> {
        let id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
        let mut cooperative = CUlaunchAttribute { id, ..Default::default() };
        cooperative.value.cooperative = 1;
        let config = CUlaunchConfig { attrs: &mut cooperative, numAttrs: 1, ..self.config };
        // SAFETY: `config` points at `cooperative`, which outlives the call. The caller guarantees
        // that the arguments match the kernel and that their memory outlasts it.
        unsafe { self.launch_as(&config, arguments) }
    }

    /// Makes a programmatic dependent launch, if the device has those.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch), and the kernel waits for its predecessor.
    pub(crate) unsafe fn launch_dependent(
        &self,
        arguments: &mut [*mut c_void],
    ) -> Result<(), Failure> {
        let id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        let mut dependent = CUlaunchAttribute { id, ..Default::default() };
        dependent.value.programmaticStreamSerializationAllowed = 1;
        let count = self.stream.gpu().limits().has_dependent_launch().into();
        let config = CUlaunchConfig { attrs: &mut dependent, numAttrs: count, ..self.config };
        // SAFETY: `config` points at `dependent`, which outlives the call. The caller guarantees
        // that the arguments match the kernel and that their memory outlasts it.
        unsafe { self.launch_as(&config, arguments) }
    }

    /// # Safety
    ///
    /// As for [`launch`](Self::launch), and the attributes that `config` points at are alive.
    #[inline]
    unsafe fn launch_as(
        &self,
        config: &CUlaunchConfig,
        arguments: &mut [*mut c_void],
    ) -> Result<(), Failure> {
        let function = self.function;
        let arguments = arguments.as_mut_ptr();
        // SAFETY: the function and the stream are alive, and the caller guarantees that `config`
        // is valid and that the arguments are the kernel's.
        unsafe {
            call!(self.driver, cuLaunchKernelEx(config, function, arguments, ptr::null_mut()))
        }
    }

    pub(super) fn as_node(&self, arguments: &mut [*mut c_void]) -> CUDA_KERNEL_NODE_PARAMS_v2_st {
        CUDA_KERNEL_NODE_PARAMS_v2_st {
            func: self.function,
            gridDimX: self.config.gridDimX,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: self.config.blockDimX,
            blockDimY: 1,
            blockDimZ: 1,
            kernelParams: arguments.as_mut_ptr(),
            ..Default::default()
        }
    }
}

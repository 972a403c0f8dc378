//! The baselines' kernels, launched by raw driver calls.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_void};
use std::ptr;

use gpu_sync::{Gpu, Stream};
use gpu_sync_examples::Failure;
use gpu_sync_sys::driver::{
    CUfunction, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig, CUmodule, CUresult, Driver,
};

/// Calls a driver function, inside an `unsafe` block.
macro_rules! call {
    ($driver:expr, $function:ident($($argument:expr),*)) => {
        check(stringify!($function), $driver.$function()?($($argument),*))
    };
}

#[inline]
fn check(function: &str, result: CUresult) -> Result<(), Failure> {
    match result {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult(code) => Err(format!("{function} failed with error {code}").into()),
    }
}

/// The image of `stock.cu`. It stays loaded, and its context current, until the process ends.
pub(crate) struct Stock {
    driver: &'static Driver,
    module: CUmodule,
}

impl Stock {
    pub(crate) fn load(gpu: Gpu) -> Result<Self, Failure> {
        let image =
            gpu_sync_kernels::stock_fatbin().ok_or("this program was built with no nvcc")?;
        let driver = Driver::get()?;
        let (mut device, mut context, mut module) = (0, ptr::null_mut(), ptr::null_mut());
        // SAFETY: each result is writable and is used only after success. The image is whole.
        unsafe {
            call!(driver, cuDeviceGet(&mut device, gpu.ordinal().cast_signed()))?;
            call!(driver, cuDevicePrimaryCtxRetain(&mut context, device))?;
            call!(driver, cuCtxPushCurrent(context))?;
            call!(driver, cuModuleLoadData(&mut module, image.as_ptr().cast()))?;
        }
        Ok(Self { driver, module })
    }

    pub(crate) fn kernel(
        &self,
        name: &CStr,
        stream: &Stream,
        [blocks, threads]: [u32; 2],
    ) -> Result<StockKernel, Failure> {
        let mut function = ptr::null_mut();
        // SAFETY: the module is loaded, the name is a C string, and `function` is writable.
        unsafe {
            call!(self.driver, cuModuleGetFunction(&mut function, self.module, name.as_ptr()))
        }?;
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
        Ok(StockKernel { driver: self.driver, function, config, _stream: stream.clone() })
    }
}

pub(crate) struct StockKernel {
    driver: &'static Driver,
    function: CUfunction,
    config: CUlaunchConfig,
    _stream: Stream,
}

/// One argument of a raw launch.
pub(crate) fn argument<T>(value: &T) -> *mut c_void {
    ptr::from_ref(value).cast_mut().cast()
}

impl StockKernel {
    /// # Safety
    ///
    /// The arguments are the kernel's, and the memory that they name outlasts it.
    #[inline]
    pub(crate) unsafe fn launch(&self, arguments: &mut [*mut c_void]) -> Result<(), Failure> {
        // SAFETY: the caller's promise is the same.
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
        // SAFETY: the caller's promise is the same.
        unsafe { self.launch_as(&config, arguments) }
    }

    #[inline]
    unsafe fn launch_as(
        &self,
        config: &CUlaunchConfig,
        arguments: &mut [*mut c_void],
    ) -> Result<(), Failure> {
        let (function, arguments) = (self.function, arguments.as_mut_ptr());
        // SAFETY: the function and the stream are alive, and the caller vouches for the arguments.
        unsafe {
            call!(self.driver, cuLaunchKernelEx(config, function, arguments, ptr::null_mut()))
        }
    }
}

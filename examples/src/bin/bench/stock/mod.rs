//! Raw driver calls, for the baselines.

#![allow(unsafe_code)]

/// Calls a driver function, inside an `unsafe` block.
macro_rules! call {
    ($driver:expr, $function:ident($($argument:expr),*)) => {
        $crate::stock::check(stringify!($function), $driver.$function()?($($argument),*))
    };
}

mod graph;
mod kernel;
mod stream;

use std::ffi::CStr;
use std::ptr;
use std::sync::atomic::AtomicU32;

use gpu_sync::{Gpu, Stream};
use gpu_sync_examples::Failure;
use gpu_sync_sys::driver::{CUmodule, CUresult, Driver};

pub(crate) use self::graph::StockGraph;
pub(crate) use self::kernel::{StockKernel, argument};

#[inline]
fn check(function: &str, result: CUresult) -> Result<(), Failure> {
    match result {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult(code) => Err(format!("{function} failed with error {code}").into()),
    }
}

/// The images of the baselines.
pub(crate) fn fatbins() -> Result<[&'static [u8]; 3], Failure> {
    Ok(gpu_sync_kernels::bench::stock_fatbins().ok_or("this program was built with no nvcc")?)
}

/// The baselines' images. They stay loaded, and their context current, until the process ends.
pub(crate) struct Stock {
    driver: &'static Driver,
    modules: [CUmodule; 3],
}

impl Stock {
    pub(crate) fn load(gpu: Gpu) -> Result<Self, Failure> {
        let driver = Driver::get()?;
        let images = fatbins()?;
        let mut device = 0;
        let mut context = ptr::null_mut();
        let mut modules = [ptr::null_mut(); 3];
        // SAFETY: each result is writable and is used only after success. The images are whole.
        unsafe {
            call!(driver, cuDeviceGet(&mut device, gpu.ordinal().cast_signed()))?;
            call!(driver, cuDevicePrimaryCtxRetain(&mut context, device))?;
            call!(driver, cuCtxPushCurrent(context))?;
            for (module, image) in modules.iter_mut().zip(images) {
                call!(driver, cuModuleLoadData(module, image.as_ptr().cast()))?;
            }
        }
        Ok(Self { driver, modules })
    }

    /// Finds a kernel and loads it at once, so that its first launch does not wait for other
    /// kernels.
    pub(crate) fn kernel(
        &self,
        name: &CStr,
        stream: &Stream,
        shape: [u32; 2],
    ) -> Result<StockKernel, Failure> {
        let find = |module| {
            let mut function = ptr::null_mut();
            // SAFETY: the module is loaded, the name is a C string, and `function` is writable.
            unsafe {
                call!(self.driver, cuModuleGetFunction(&mut function, module, name.as_ptr()))?;
                call!(self.driver, cuFuncLoad(function))?;
            }
            Ok(StockKernel::new(self.driver, function, stream, shape))
        };
        let found: Option<Result<_, Failure>> =
            self.modules.into_iter().map(find).find(Result::is_ok);
        found.ok_or_else(|| format!("no baseline is named {name:?}"))?
    }

    /// Zeros in pinned memory, which has the same address on the device. It is never freed.
    pub(crate) fn host_words<const N: usize>(&self) -> Result<&'static [AtomicU32; N], Failure> {
        let mut words = ptr::null_mut();
        // SAFETY: the driver gives aligned memory of that size, and zeros are valid atomics.
        unsafe {
            call!(self.driver, cuMemHostAlloc(&mut words, size_of::<[AtomicU32; N]>(), 0))?;
            let words = words.cast::<[AtomicU32; N]>();
            words.write_bytes(0, 1);
            Ok(&*words)
        }
    }
}

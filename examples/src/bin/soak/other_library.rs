//! Acts as another CUDA library in the process. Each `cuMemFree` waits for every running kernel,
//! and blocks other threads' launches meanwhile.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{ptr, thread};

use gpu_sync::Gpu;
use gpu_sync_examples::Failure;
use gpu_sync_sim::Simulator;
use gpu_sync_sys::driver::{CUresult, Driver};

/// Long enough for other threads to get the driver's lock.
const PAUSE: Duration = Duration::from_millis(5);

/// Loops until `is_over`, and returns the number of frees.
pub(crate) fn allocate_and_free(gpu: Gpu, is_over: &AtomicBool) -> Result<u64, Failure> {
    let driver = if gpu.is_simulated() { Simulator::driver() } else { Driver::get()? };
    let check = |result| match result {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult(code) => Err(format!("another library's call failed with error {code}")),
    };
    let mut device = 0;
    let mut context = ptr::null_mut();
    let mut address = 0;
    let mut frees = 0;
    // SAFETY: each result is writable, and is used only after success.
    unsafe {
        check(driver.cuDeviceGet()?(&mut device, gpu.ordinal().cast_signed()))?;
        check(driver.cuDevicePrimaryCtxRetain()?(&mut context, device))?;
        check(driver.cuCtxPushCurrent()?(context))?;
    }
    while !is_over.load(Ordering::Relaxed) {
        // SAFETY: the result is writable, and nothing uses the memory.
        unsafe {
            check(driver.cuMemAlloc()?(&mut address, 1 << 20))?;
            check(driver.cuMemFree()?(address))?;
        }
        frees += 1;
        thread::sleep(PAUSE);
    }
    Ok(frees)
}

//! Acts as another CUDA library in the process. Each `cuMemFree` waits for every running kernel,
//! and blocks other threads' launches meanwhile.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;
use std::{ptr, thread};

use gpu_sync::{Buffer, Gpu};
use gpu_sync_examples::Failure;
use gpu_sync_sim::Simulator;
use gpu_sync_sys::driver::{CUresult, Driver};

/// Long enough for other threads to get the driver's lock.
const PAUSE: Duration = Duration::from_millis(5);

static UNRELEASED_OWNERS: AtomicU64 = AtomicU64::new(0);

/// Loops until `is_over`, and returns the number of frees.
pub(crate) fn allocate_and_free(gpu: Gpu, is_over: &AtomicBool) -> Result<u64, Failure> {
    let mut frees = 0;
    while !is_over.load(Ordering::Relaxed) {
        let address = allocate(gpu, 1 << 20)?;
        // SAFETY: nothing uses the memory.
        unsafe { free(gpu, address) }?;
        frees += 1;
        thread::sleep(PAUSE);
    }
    Ok(frees)
}

/// Allocates `len` words, and has gpu-sync adopt them with an owner that frees them.
///
/// # Safety
///
/// The words are written before they are read.
pub(crate) unsafe fn adopt(gpu: Gpu, len: usize) -> Result<Buffer<u32>, Failure> {
    let address = allocate(gpu, len * size_of::<u32>())?;
    UNRELEASED_OWNERS.fetch_add(1, Ordering::Relaxed);
    // SAFETY: only the owner frees the memory, and the caller writes it before reading it.
    Ok(unsafe { gpu.adopt(address, len, Owner { gpu, address }) }?)
}

/// How many of the allocations that [`adopt`] has made are not freed yet.
pub(crate) fn unreleased_owners() -> u64 {
    UNRELEASED_OWNERS.load(Ordering::Relaxed)
}

struct Owner {
    gpu: Gpu,
    address: u64,
}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: gpu-sync drops an owner only after all work on its memory has ended.
        if unsafe { free(self.gpu, self.address) }.is_ok() {
            UNRELEASED_OWNERS.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

fn allocate(gpu: Gpu, bytes: usize) -> Result<u64, Failure> {
    let mut address = 0;
    // SAFETY: the result is writable.
    in_context(gpu, |driver| check(unsafe { driver.cuMemAlloc()?(&mut address, bytes) }))?;
    Ok(address)
}

/// # Safety
///
/// `address` came from [`allocate`], and nothing uses it again.
unsafe fn free(gpu: Gpu, address: u64) -> Result<(), Failure> {
    // SAFETY: the allocation is live and unused.
    in_context(gpu, |driver| check(unsafe { driver.cuMemFree()?(address) }))
}

/// Makes `call` with the device's primary context current.
fn in_context(gpu: Gpu, call: impl FnOnce(&Driver) -> Result<(), Failure>) -> Result<(), Failure> {
    let driver = if gpu.is_simulated() { Simulator::driver() } else { Driver::get()? };
    let mut device = 0;
    let mut context = ptr::null_mut();
    // SAFETY: each result is writable, and is used only after success.
    unsafe {
        check(driver.cuDeviceGet()?(&mut device, gpu.ordinal().cast_signed()))?;
        check(driver.cuDevicePrimaryCtxRetain()?(&mut context, device))?;
        check(driver.cuCtxPushCurrent()?(context))?;
    }
    let result = call(driver);
    // SAFETY: the result is writable, and this pops the context that was pushed above.
    check(unsafe { driver.cuCtxPopCurrent()?(&mut context) }).and(result)
}

fn check(result: CUresult) -> Result<(), Failure> {
    match result {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult(code) => Err(format!("another library's call failed with error {code}").into()),
    }
}

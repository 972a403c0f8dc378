//! Devices and their partitions.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::slice;

use gpu_sync::{Gpu, Partition, untyped};

use crate::boundary::{self, Growable, c_string, create, guard};
use crate::report::gpu_sync_status;

/// A GPU, or the simulator that stands in for one. The library uses the device's primary context,
/// as the CUDA runtime does.
pub struct gpu_sync_device {
    pub(crate) gpu: Gpu,
    name: CString,
}

/// Some of a device's SMs: a green context. Kernels on its streams run only there.
pub struct gpu_sync_partition(pub(crate) Partition);

#[derive(Clone, Copy)]
#[repr(C)]
pub struct gpu_sync_device_info {
    pub size: usize,
    /// It lasts as long as the `gpu_sync_device`.
    pub name: *const c_char,
    pub ordinal: u32,
    pub sms: u32,
    /// Such as 90 for 9.0.
    pub compute_capability: u32,
    pub is_simulated: bool,
    /// The queued or running kernels that may wait for something outside themselves.
    pub live_waiters: usize,
}

growable!(gpu_sync_device_info);

impl From<Gpu> for gpu_sync_device {
    fn from(gpu: Gpu) -> Self {
        Self { gpu, name: c_string(gpu.name()) }
    }
}

/// The library's version, such as "0.2.0".
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Opens a GPU. It never simulates one.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_device_open(
    ordinal: u32,
    result: Option<&mut MaybeUninit<Box<gpu_sync_device>>>,
) -> gpu_sync_status {
    create(result, || Ok(Gpu::open(ordinal)?.into()))
}

/// Opens the first GPU. With none, or with `GPU_SYNC_DEVICE=sim`, it opens the simulator.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_device_open_or_simulate(
    result: Option<&mut MaybeUninit<Box<gpu_sync_device>>>,
) -> gpu_sync_status {
    create(result, || Ok(gpu_sync_sim::open()?.into()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_device_describe(
    device: Option<&gpu_sync_device>,
    info: *mut gpu_sync_device_info,
) -> gpu_sync_status {
    guard(|| {
        require!(device);
        let gpu = device.gpu;
        let (major, minor) = gpu.limits().compute_capability();
        let described = gpu_sync_device_info {
            size: 0,
            name: device.name.as_ptr(),
            ordinal: gpu.ordinal(),
            sms: gpu.limits().sms(),
            compute_capability: 10 * major + minor,
            is_simulated: gpu.is_simulated(),
            live_waiters: gpu.live_waiters().len(),
        };
        // SAFETY: by the contract, it is null or as large as its size says.
        unsafe { described.write(info) }
    })
}

/// Gives the driver back the memory and the modules that are no longer in use, and releases the
/// owners that are no longer needed. It waits for a moment with no waiting kernel.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_device_reclaim(device: Option<&gpu_sync_device>) -> gpu_sync_status {
    guard(|| {
        require!(device);
        Ok(device.gpu.reclaim()?)
    })
}

/// Sets aside that much of the L2 cache for persisting access windows.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_device_set_persisting_cache(
    device: Option<&gpu_sync_device>,
    bytes: usize,
) -> gpu_sync_status {
    guard(|| {
        require!(device);
        Ok(device.gpu.set_persisting_cache(bytes).map(drop)?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_device_destroy(device: Option<Box<gpu_sync_device>>) {
    boundary::destroy(device);
}

/// Splits the SMs into `count + 1` partitions: one of at least each size, and then one of the rest.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_partitions_create(
    device: Option<&gpu_sync_device>,
    sizes: *const u32,
    count: usize,
    results: *mut MaybeUninit<Box<gpu_sync_partition>>,
) -> gpu_sync_status {
    guard(|| {
        require!(device);
        if results.is_null() {
            return Err(boundary::null("results"));
        }
        // SAFETY: by the contract, there are `count` sizes.
        let sizes = unsafe { boundary::array("sizes", sizes, count) }?;
        let partitions = untyped::partition(device.gpu, sizes)?;
        // SAFETY: it is not null, and by the contract has room for one more than `count`.
        let results = unsafe { slice::from_raw_parts_mut(results, count + 1) };
        for (result, partition) in results.iter_mut().zip(partitions) {
            result.write(Box::new(gpu_sync_partition(partition)));
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_partition_destroy(partition: Option<Box<gpu_sync_partition>>) {
    boundary::destroy(partition);
}

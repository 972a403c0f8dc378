//! The NVIDIA driver, called directly, since its error codes tell why it does not start.

#![allow(unsafe_code)]

use std::path::Path;
use std::{fmt, fs};

use gpu_sync::Gpu;
use gpu_sync_sys::driver::{CUdevice_attribute, CUresult, Driver};
use serde_json::json;

use super::report::{Entry, Log};

const UPGRADE: &str = "Install a driver for CUDA 12.5 or later, which is release 555";

/// A major and a minor version of CUDA.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Version(pub(crate) u32, pub(crate) u32);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

pub(crate) struct Found {
    pub(crate) version: Option<Version>,
    /// The number of GPUs to examine.
    pub(crate) gpus: u32,
}

/// Without `wants_gpu`, the driver is not started, and its absence is no problem.
pub(crate) fn examine(log: &Log, wants_gpu: bool) -> Found {
    log.begin("loading the driver");
    let driver = Driver::get();
    let module = fs::read_to_string("/sys/module/nvidia/version").ok();
    let version = driver.as_ref().ok().and_then(|driver| version_of(driver));
    let on_bus = gpus_on_the_bus();
    let facts = json!({
        "library_loads": driver.is_ok(),
        "cuda_version": version.map(|version| version.to_string()),
        "kernel_module": module.as_deref().map(str::trim),
        "gpus_on_the_bus": on_bus,
    });
    log.add(Entry::Section("driver".into(), facts));
    if !wants_gpu {
        return Found { version, gpus: 0 };
    }

    log.begin("starting the driver");
    let gpus = Gpu::count().unwrap_or_else(|error| {
        let remedy = match driver {
            Ok(driver) => remedy_for_start(driver),
            Err(gpu_sync_sys::Error::MissingSymbol(_)) => UPGRADE,
            Err(_) if module.is_some() => {
                "The kernel module is loaded, but its library is missing. In a container, pass \
                 the GPU in, as with `docker run --gpus all`. Otherwise install the driver's \
                 libraries, or add their folder to LD_LIBRARY_PATH"
            }
            Err(_) if on_bus > 0 => {
                "This machine has an NVIDIA GPU. Install NVIDIA's driver for it"
            }
            Err(_) => {
                "No NVIDIA GPU is to be seen on this machine. Tests can run in the simulator: see \
                 docs/testing-without-a-gpu.md"
            }
        };
        log.problem(error.to_string(), remedy);
        0
    });
    Found { version, gpus }
}

/// Reads one of a GPU's attributes. The driver must have started.
pub(crate) fn attribute(ordinal: u32, key: CUdevice_attribute) -> Option<i32> {
    let driver = Driver::get().ok()?;
    let mut device = 0;
    let mut value = 0;
    // SAFETY: both results are writable, and the driver checks the rest.
    let results = unsafe {
        [
            driver.cuDeviceGet().ok()?(&mut device, ordinal.cast_signed()),
            driver.cuDeviceGetAttribute().ok()?(&mut value, key, device),
        ]
    };
    (results == [CUresult::CUDA_SUCCESS; 2]).then_some(value)
}

fn version_of(driver: &Driver) -> Option<Version> {
    let mut number = 0;
    // SAFETY: the result is writable.
    let result = unsafe { driver.cuDriverGetVersion().ok()?(&mut number) };
    let number = u32::try_from(number).ok().filter(|_| result == CUresult::CUDA_SUCCESS)?;
    Some(Version(number / 1000, number % 1000 / 10))
}

fn remedy_for_start(driver: &Driver) -> &'static str {
    // SAFETY: `cuInit` takes no pointer, and 0 is its only valid flag.
    let result = driver.cuInit().map(|start| unsafe { start(0) });
    match result {
        Ok(CUresult::CUDA_SUCCESS) => UPGRADE,
        // A stub's `cuGetProcAddress` finds nothing.
        Err(_) | Ok(CUresult::CUDA_ERROR_STUB_LIBRARY) => {
            "That is the toolkit's stub, which is only for linking. Take its `stubs` folder out of \
             LD_LIBRARY_PATH"
        }
        Ok(CUresult::CUDA_ERROR_NO_DEVICE) => {
            "Check CUDA_VISIBLE_DEVICES, that `nvidia-smi -L` lists a GPU, and that this user can \
             open /dev/nvidia*"
        }
        Ok(CUresult::CUDA_ERROR_SYSTEM_DRIVER_MISMATCH) => {
            "The driver's library and its kernel module differ. After an upgrade, restart the \
             machine"
        }
        Ok(CUresult::CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE) => {
            "This GPU cannot use the forward-compatibility library. Take its `compat` folder out \
             of the library path"
        }
        Ok(CUresult::CUDA_ERROR_SYSTEM_NOT_READY) => {
            "On a machine with NVSwitch, start the nvidia-fabricmanager service"
        }
        Ok(_) => "Check that `nvidia-smi` works, and that the nvidia-uvm module is loaded",
    }
}

/// Counts NVIDIA's PCI devices of the display class. Its audio devices and switches are in other
/// classes.
fn gpus_on_the_bus() -> usize {
    let has = |device: &Path, file, start| {
        fs::read_to_string(device.join(file)).is_ok_and(|text| text.starts_with(start))
    };
    let devices = fs::read_dir("/sys/bus/pci/devices").into_iter().flatten().flatten();
    devices
        .map(|entry| entry.path())
        .filter(|device| has(device, "vendor", "0x10de") && has(device, "class", "0x03"))
        .count()
}

//! The driver API, resolved through `cuGetProcAddress`.

use core::ffi::c_void;
use core::ptr;
use std::sync::LazyLock;

use crate::Error;
use crate::library::Library;
use crate::table::Nullable;

#[allow(missing_docs, missing_debug_implementations, nonstandard_style)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
mod types {
    include!("types.rs");
}
pub use types::*;

include!("table.rs");

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

/// The one entry point from which all the others are resolved.
pub type GetProcAddress = <PFN_cuGetProcAddress_v12000 as Nullable>::Function;

impl Driver {
    /// The installed driver, loaded on first use. It still needs `cuInit`.
    ///
    /// # Errors
    ///
    /// No driver is installed, or it predates CUDA 12.
    pub fn get() -> Result<&'static Self, Error> {
        static INSTALLED: LazyLock<Result<Driver, Error>> = LazyLock::new(Driver::load);
        INSTALLED.as_ref().map_err(Clone::clone)
    }

    /// Resolves every function through `get_proc_address`, which may stand in for the driver.
    ///
    /// # Safety
    ///
    /// `get_proc_address` behaves as `cuGetProcAddress` does, and the functions that it returns
    /// stay loaded for the rest of the process.
    pub unsafe fn from_get_proc_address(get_proc_address: GetProcAddress) -> Self {
        let resolve = |name: &core::ffi::CStr, version| {
            // For a missing symbol, the driver returns success and leaves the address null.
            let mut address = ptr::null_mut();
            // SAFETY: the name is a C string, `address` is writable, and the status is optional.
            let result = unsafe {
                get_proc_address(name.as_ptr(), &mut address, version, 0, ptr::null_mut())
            };
            if result == CUresult::CUDA_SUCCESS { address } else { ptr::null_mut() }
        };
        // SAFETY: each function is asked for at the version of the typedef that it is stored as.
        unsafe { Self::resolve(resolve) }
    }

    fn load() -> Result<Self, Error> {
        // SAFETY: NVIDIA's driver library is meant to be loaded at run time.
        let library = unsafe { Library::open(LIBRARY, &[]) }?;
        let address = library.address(c"cuGetProcAddress_v2");
        // SAFETY: `cuGetProcAddress_v2` has this signature, and null becomes `None`.
        let entry = unsafe { core::mem::transmute::<*mut c_void, Option<GetProcAddress>>(address) };
        let entry = entry.ok_or(Error::MissingSymbol("cuGetProcAddress_v2"))?;
        // SAFETY: `entry` is the driver's own `cuGetProcAddress`, and the library is never closed.
        Ok(unsafe { Self::from_get_proc_address(entry) })
    }
}

//! The only caller of the sys crate: thin wrappers that add a current context and typed errors.
//!
//! A handle is valid for as long as its value exists, which is what makes most calls safe. None
//! has a `Drop`, since destroying one may stall the driver: owners decide when.

#![allow(unsafe_code)]

/// Calls a driver function on an [`Api`] or a [`Current`] context, inside an `unsafe` block.
macro_rules! call {
    ($on:expr, $function:ident($($argument:expr),* $(,)?)) => {
        match $on.table().$function() {
            Ok(function) => $on.check(stringify!($function), function($($argument),*)),
            Err(error) => Err($crate::driver::missing_function(&error)),
        }
    };
}

mod capture;
mod context;
pub(crate) mod fork;
mod graph;
mod green;
mod launch;
mod limits;
mod memory;
mod module;
mod peer;
pub(crate) mod pool;
mod stream;
mod tensor_map;
mod tiling;
pub(crate) mod trace;

use std::ffi::{CStr, c_char};
use std::ptr;

pub(crate) use gpu_sync_sys::driver::{CUfunction, CUmodule, CUstream, GetProcAddress};
use gpu_sync_sys::driver::{CUresult, Driver};

pub(crate) use self::context::{Context, Current};
pub(crate) use self::graph::{Branching, Position, RawGraph};
pub(crate) use self::green::{RawGreen, SmSet};
pub(crate) use self::launch::{Attribute, LaunchConfig, RawAttribute};
pub use self::launch::{Caching, ClusterPolicy};
pub(crate) use self::memory::{Address, Pattern, RawPool};
pub(crate) use self::module::{FunctionTraits, RawFunction, RawModule};
pub(crate) use self::stream::{RawEvent, RawStream, ValueOperation};
pub(crate) use self::tensor_map::{Encoding, TENSOR_MAP_BYTES};
pub use self::tensor_map::{Promotion, Swizzle};
pub use self::tiling::Tiling;
use crate::error::{DriverError, Error, Result};

/// CUDA 12.5.
const OLDEST_DRIVER: i32 = 12050;

/// The results after which a context runs nothing more.
const FATAL: [u32; 13] = [226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911];

/// An initialised driver, real or simulated.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Api(&'static Driver);

impl Api {
    pub(crate) fn installed() -> Result<Self> {
        let no_driver = |error| Error::NoDevice { reason: format!("{error}") };
        Self(Driver::get().map_err(no_driver)?).initialised()
    }

    /// Leaks a function table.
    ///
    /// # Safety
    ///
    /// As for [`Driver::from_get_proc_address`].
    pub(crate) unsafe fn from_proc_address(get_proc_address: GetProcAddress) -> Result<Self> {
        // SAFETY: the caller's promise is the same.
        let table = unsafe { Driver::from_get_proc_address(get_proc_address) };
        Self(Box::leak(Box::new(table))).initialised()
    }

    fn initialised(self) -> Result<Self> {
        fork::install_handlers()?;
        // SAFETY: the flags must be 0.
        unsafe { call!(self, cuInit(0)) }
            .map_err(|error| Error::NoDevice { reason: error.to_string() })?;
        self.require_version(OLDEST_DRIVER, "this NVIDIA driver").map(|()| self)
    }

    fn require_version(self, least: i32, feature: &'static str) -> Result<()> {
        let mut version = 0;
        // SAFETY: `version` is writable.
        unsafe { call!(self, cuDriverGetVersion(&mut version)) }?;
        if version < least {
            let [offered, needed] =
                [version, least].map(|it| format!("{}.{}", it / 1000, it % 1000 / 10));
            let reason =
                format!("the driver offers CUDA {offered}; install one with {needed} or later");
            return Err(Error::Unsupported { feature, reason });
        }
        Ok(())
    }

    pub(crate) fn device_count(self) -> Result<u32> {
        let mut count = 0;
        // SAFETY: `count` is writable.
        unsafe { call!(self, cuDeviceGetCount(&mut count)) }?;
        Ok(count.unsigned_abs())
    }

    #[inline]
    fn table(self) -> &'static Driver {
        self.0
    }

    #[inline]
    fn check(self, call: &'static str, result: CUresult) -> Result<()> {
        if result == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(self.error(call, result)) }
    }

    #[cold]
    fn error(self, call: &'static str, result: CUresult) -> Error {
        let mut text: *const c_char = ptr::null();
        if let Ok(describe) = self.0.cuGetErrorString() {
            // SAFETY: `text` is writable. For an unknown code it stays null.
            unsafe { describe(result, &mut text) };
        }
        // SAFETY: the driver's descriptions are static C strings.
        let text = if text.is_null() { c"unknown error" } else { unsafe { CStr::from_ptr(text) } };
        let error =
            DriverError { call, code: result.0, description: text.to_string_lossy().into() };
        if FATAL.contains(&error.code) { Error::ContextLost(error) } else { Error::Driver(error) }
    }
}

#[cold]
fn missing_function(error: &gpu_sync_sys::Error) -> Error {
    Error::Unsupported { feature: "this NVIDIA driver", reason: error.to_string() }
}

pub(crate) fn is_invalid_value(error: &Error) -> bool {
    is(error, CUresult::CUDA_ERROR_INVALID_VALUE)
}

/// Whether `error` is the driver's `result`.
fn is(error: &Error, result: CUresult) -> bool {
    matches!(error, Error::Driver(error) if error.code == result.0)
}

//! The only caller of the sys crate: thin wrappers that add a current context and typed errors.
//!
//! A handle is valid for as long as its `Raw…` value exists, which is what makes most calls safe.
//! None has a `Drop`, since destroying one may be a *synchronising call*: a call in which the
//! driver waits for all running kernels, and which so deadlocks if one of them is waiting for the
//! caller. The functions that make such a call say so, and their callers go through admission's
//! `sync_call`.

#![allow(unsafe_code)]

/// Calls a driver function on an [`Api`] or a [`Current`] context, inside an `unsafe` block.
macro_rules! call {
    ($on:expr, $function:ident($($argument:expr),* $(,)?)) => {
        match $on.table().$function() {
            Ok(function) => $on.check(stringify!($function), function($($argument),*)),
            Err(error) => Err($crate::driver::missing_function(error)),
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
#[cfg(feature = "nvrtc")]
pub(crate) mod nvrtc;
mod peer;
pub(crate) mod pool;
mod stream;
mod tensor_map;
mod tiling;
pub(crate) mod trace;

use std::ffi::CStr;
use std::ptr;

pub(crate) use gpu_sync_sys::driver::{CUfunction, CUmodule, CUstream, GetProcAddress};
use gpu_sync_sys::driver::{CUresult, Driver};

pub(crate) use self::context::{Context, Current};
pub(crate) use self::graph::{Branching, Executable, ExecutableNode, Position, RawGraph};
pub(crate) use self::green::{RawGreenContext, SmSet};
pub(crate) use self::launch::{Attribute, LaunchConfig, RawAttribute};
pub use self::launch::{Caching, ClusterPolicy};
pub(crate) use self::memory::{Address, Pattern, RawPool};
pub(crate) use self::module::{FunctionAttributes, RawFunction, RawModule};
pub(crate) use self::stream::{RawEvent, RawStream, ValueOperation};
pub(crate) use self::tensor_map::TENSOR_MAP_BYTES;
pub use self::tensor_map::{Promotion, Swizzle};
pub use self::tiling::Tiling;
use crate::error::{DriverError, Error, Result};

/// CUDA 12.5.
const OLDEST_DRIVER: i32 = 12050;

/// The `CUresult`s after which a context runs nothing more: CUDA's sticky errors.
const FATAL: [u32; 13] = [226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911];

/// An initialised driver, real or simulated.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Api(&'static Driver);

impl Api {
    pub(crate) fn installed() -> Result<Self> {
        let no_driver = |error| Error::NoDevice { reason: format!("{error}") };
        Self(Driver::get().map_err(no_driver)?).initialised()
    }

    /// Uses a stand-in for the driver, such as the simulator. It leaks one function table.
    ///
    /// # Safety
    ///
    /// As for [`Driver::from_get_proc_address`].
    pub(crate) unsafe fn from_proc_address(get_proc_address: GetProcAddress) -> Result<Self> {
        // SAFETY: the caller guarantees that `get_proc_address` behaves as `cuGetProcAddress` does.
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
        // SAFETY: `version` is writable.
        let version = output(|version| unsafe { call!(self, cuDriverGetVersion(version)) })?;
        if version < least {
            let dotted = |version| format!("{}.{}", version / 1000, version % 1000 / 10);
            let reason = format!(
                "the driver offers CUDA {}; install one with {} or later",
                dotted(version),
                dotted(least)
            );
            return Err(Error::Unsupported { feature, reason });
        }
        Ok(())
    }

    pub(crate) fn device_count(self) -> Result<u32> {
        // SAFETY: `count` is writable.
        output(|count| unsafe { call!(self, cuDeviceGetCount(count)) }).map(i32::unsigned_abs)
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
        let mut text = ptr::null();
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
fn missing_function(error: gpu_sync_sys::Error) -> Error {
    Error::Unsupported { feature: "this NVIDIA driver", reason: error.to_string() }
}

/// Lends `call` an out parameter, and returns what the driver has put there.
#[inline]
fn output<T: Default>(call: impl FnOnce(&mut T) -> Result<()>) -> Result<T> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

/// Turns a failure with `code` into `None`.
fn none_on<T>(code: CUresult, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Driver(error)) if error.code == code.0 => Ok(None),
        other => other.map(Some),
    }
}

/// `None` if the driver has refused one of the call's arguments.
pub(crate) fn none_if_invalid<T>(result: Result<T>) -> Result<Option<T>> {
    none_on(CUresult::CUDA_ERROR_INVALID_VALUE, result)
}

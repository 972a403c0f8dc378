//! How the function tables are filled.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use gpu_sync_sys::Error;
use gpu_sync_sys::driver::{CUdriverProcAddressQueryResult, CUresult, Driver};

unsafe extern "C" fn init(flags: c_uint) -> CUresult {
    CUresult(flags + 12_345)
}

/// A driver that has `cuInit`, fails on `cuDeviceGet`, and reports the rest as the real one does:
/// with success and a null pointer.
unsafe extern "C" fn sparse_driver(
    name: *const c_char,
    address: *mut *mut c_void,
    version: c_int,
    _flags: u64,
    _status: *mut CUdriverProcAddressQueryResult,
) -> CUresult {
    // SAFETY: the loader passes the name as a C string.
    let name = unsafe { CStr::from_ptr(name) };
    // SAFETY: the loader passes the address of one of its locals.
    let address = unsafe { &mut *address };
    match (name.to_bytes(), version) {
        (b"cuInit", 2000) => *address = init as *mut c_void,
        (b"cuDeviceGet", _) => {
            *address = init as *mut c_void;
            return CUresult::CUDA_ERROR_INVALID_VALUE;
        }
        _ => *address = std::ptr::null_mut(),
    }
    CUresult::CUDA_SUCCESS
}

fn driver() -> Driver {
    // SAFETY: `sparse_driver` resolves only `cuInit`, and `init` has that signature.
    unsafe { Driver::from_get_proc_address(sparse_driver) }
}

#[test]
fn a_function_is_resolved_at_its_version_and_may_return_unknown_codes() {
    // SAFETY: the stand-in has no preconditions.
    assert_eq!(unsafe { driver().cuInit().unwrap()(1) }, CUresult(12_346));
}

#[test]
fn a_missing_symbol_is_an_error_that_names_it() {
    assert_eq!(driver().cuFuncLoad().err(), Some(Error::MissingSymbol("cuFuncLoad")));
    assert_eq!(driver().cuDeviceGet().err(), Some(Error::MissingSymbol("cuDeviceGet")));
}

#[cfg(feature = "runtime")]
#[test]
#[ignore = "needs libcudart"]
fn the_runtime_loads_and_answers() {
    use gpu_sync_sys::runtime::{Runtime, cudaError};

    let runtime = Runtime::get().unwrap();
    let mut version = 0;
    // SAFETY: `version` is writable, and error names are static C strings.
    let name = unsafe {
        assert_eq!(runtime.cudaRuntimeGetVersion().unwrap()(&mut version), cudaError::cudaSuccess);
        CStr::from_ptr(runtime.cudaGetErrorName().unwrap()(cudaError::cudaErrorNotReady))
    };
    assert!(version >= 12_000, "{version}");
    assert_eq!(name, c"cudaErrorNotReady");
}

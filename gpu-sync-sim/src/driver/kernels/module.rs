//! Loading modules, and looking up their kernels and variables.

use std::ffi::{CStr, c_uint, c_void};
use std::ptr;

use gpu_sync_sys::driver::{CUfunction, CUjit_option, CUmodule, CUresult};

use super::error_log::ErrorLog;
use super::function;
use crate::base::{DriverResult, Handle};
use crate::device::objects::{Function, Module};
use crate::driver::call::Call;
use crate::driver::call::argument::{INVALID_VALUE, Out, require, write_array};
use crate::image::{Image, Kernel};

const NOT_FOUND: CUresult = CUresult::CUDA_ERROR_NOT_FOUND;

/// # Safety
///
/// `image` is null, or points to a string or a whole binary.
pub(crate) unsafe fn load(call: Call, out: Out<CUmodule>, image: *const c_void) -> DriverResult {
    // SAFETY: `image` is null or a valid image, and with a count of 0 no option is read.
    unsafe { load_with_options(call, out, image, 0, ptr::null_mut(), ptr::null_mut()) }
}

/// # Safety
///
/// As for [`load`] and [`ErrorLog::find`].
pub(crate) unsafe fn load_with_options(
    call: Call,
    out: Out<CUmodule>,
    image: *const c_void,
    count: c_uint,
    options: *mut CUjit_option,
    values: *mut *mut c_void,
) -> DriverResult {
    let mut guard = call.in_current_context()?;
    require(!image.is_null())?;
    // SAFETY: the option arrays and the log buffer stay valid until this call returns.
    let log = unsafe { ErrorLog::find(count, options, values) }?;
    // SAFETY: `image` is not null, so it is a string or a whole binary.
    let image = unsafe { Image::load(image.cast(), guard.device.ordinal, &guard.device.profile) };
    log.write(&image.as_ref().err().map(ToString::to_string).unwrap_or_default());
    let image = image.map_err(|error| guard.refuse(error.code(), error))?;
    guard.drain()?;
    out.set_with(|| {
        let module = guard.new_handle();
        let is_loaded = guard.device.settings.loads_eagerly;
        let add = |kernel: Kernel| {
            let overrides =
                guard.overrides.get(kernel.program.short_name()).copied().unwrap_or_default();
            let function = Function::new(kernel, module, overrides, is_loaded);
            guard.add(|state| &mut state.functions, function)
        };
        let functions = image.kernels().map(add).collect();
        guard.modules.insert(module, Module { image, functions });
        Ok(module.pointer())
    })
}

pub(crate) fn unload(call: Call, module: Handle) -> DriverResult {
    let mut guard = call.in_context_of(module)?;
    guard.drain()?;
    for function in guard.modules.remove(module)?.functions {
        guard.functions.remove(function)?;
    }
    Ok(())
}

pub(crate) fn function(
    call: Call,
    out: Out<CUfunction>,
    module: Handle,
    name: Option<&CStr>,
) -> DriverResult {
    let mut guard = call.in_context_of(module)?;
    let name = name.ok_or(INVALID_VALUE)?;
    for handle in guard.modules.get(module)?.functions.clone() {
        if *guard.functions.get(handle)?.kernel.symbol == *name {
            function::loaded(&mut guard, handle)?;
            return out.set(handle.pointer());
        }
    }
    Err(NOT_FOUND)
}

pub(crate) fn function_count(call: Call, out: Out<c_uint>, module: Handle) -> DriverResult {
    out.set(call.in_context_of(module)?.modules.get(module)?.functions.len() as c_uint)
}

/// # Safety
///
/// `array` is null, or writable for `capacity` elements.
pub(crate) unsafe fn functions(
    call: Call,
    array: *mut CUfunction,
    capacity: c_uint,
    module: Handle,
) -> DriverResult {
    let mut guard = call.in_context_of(module)?;
    let functions = guard.modules.get(module)?.functions.iter().map(|handle| handle.pointer());
    // SAFETY: `array` is null, or writable for `capacity` elements.
    unsafe { write_array(array, capacity as usize, functions) }.map(drop)
}

pub(crate) fn variable(
    call: Call,
    address: Out<u64>,
    length: Out<usize>,
    module: Handle,
    name: Option<&CStr>,
) -> DriverResult {
    let mut guard = call.in_context_of(module)?;
    let name = name.ok_or(INVALID_VALUE)?.to_string_lossy();
    let mut variables = guard.modules.get(module)?.image.variables();
    let (_, variable) = variables.find(|(symbol, _)| *symbol == name).ok_or(NOT_FOUND)?;
    address.set_if_wanted(variable.start as u64);
    length.set_if_wanted(variable.length);
    Ok(())
}

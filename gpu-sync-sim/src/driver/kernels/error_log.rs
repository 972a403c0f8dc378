//! The JIT error log, in which `cuModuleLoadDataEx` says why a module does not load.

use std::ffi::{c_uint, c_void};
use std::{ptr, slice};

use gpu_sync_sys::driver::CUjit_option;

use crate::base::DriverResult;
use crate::driver::call::argument::require;

#[derive(Default)]
pub(super) struct ErrorLog<'a> {
    buffer: Option<*mut u8>,
    /// An option that holds the buffer's size on entry, and the length of the text on return.
    size: Option<&'a mut *mut c_void>,
}

impl ErrorLog<'_> {
    /// Finds the log among a load's options. The others tune a compiler, and the simulator has
    /// none.
    ///
    /// # Safety
    ///
    /// Each array is null or has `count` elements. Those, and a buffer of the size that they state,
    /// stay valid for as long as the result is used.
    pub(super) unsafe fn find(
        count: c_uint,
        options: *const CUjit_option,
        values: *mut *mut c_void,
    ) -> DriverResult<Self> {
        let mut log = Self::default();
        if count == 0 {
            return Ok(log);
        }
        require(!options.is_null() && !values.is_null())?;
        let count = count as usize;
        // SAFETY: `options` is not null, so it has `count` elements.
        let options = unsafe { slice::from_raw_parts(options, count) };
        // SAFETY: `values` is not null, so it has `count` elements, which the driver may overwrite.
        let values = unsafe { slice::from_raw_parts_mut(values, count) };
        for (&option, value) in options.iter().zip(values) {
            match option {
                CUjit_option::CU_JIT_ERROR_LOG_BUFFER if !value.is_null() => {
                    log.buffer = Some(value.cast());
                }
                CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES => log.size = Some(value),
                _ => {}
            }
        }
        Ok(log)
    }

    /// Writes as much of `text` as fits before a terminator.
    pub(super) fn write(self, text: &str) {
        let Self { buffer: Some(buffer), size: Some(size) } = self else { return };
        let Some(capacity) = (size.addr() as c_uint).checked_sub(1) else { return };
        let length = text.len().min(capacity as usize);
        // SAFETY: the buffer is as long as its size option says, which is more than `length`.
        unsafe {
            buffer.copy_from(text.as_ptr(), length);
            buffer.add(length).write(0);
        }
        *size = ptr::without_provenance_mut(length);
    }
}

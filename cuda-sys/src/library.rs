//! Opens NVIDIA's shared libraries.

use core::ffi::{CStr, c_void};
use std::error::Error as _;
use std::mem::ManuallyDrop;

use crate::Error;

/// A shared library that is never closed, so its functions stay valid for the whole process.
pub(crate) struct Library(ManuallyDrop<libloading::Library>);

impl Library {
    /// Opens `preferred`, or else the first of `others` that loads.
    ///
    /// # Safety
    ///
    /// The libraries' initialisers must be safe to run.
    pub(crate) unsafe fn open(preferred: &'static str, others: &[&str]) -> Result<Self, Error> {
        // SAFETY: loading runs only the library's initialisers, which `open` requires to be safe.
        let open = |name: &str| unsafe { libloading::Library::new(name) };
        open(preferred)
            .or_else(|error| others.iter().find_map(|name| open(name).ok()).ok_or(error))
            .map(|library| Self(ManuallyDrop::new(library)))
            .map_err(|error| Error::MissingLibrary {
                library: preferred,
                reason: error.source().map_or_else(|| error.to_string(), ToString::to_string),
            })
    }

    /// The address of a function, or null.
    pub(crate) fn address(&self, name: &CStr) -> *mut c_void {
        // SAFETY: every symbol has an address, and nothing is read or called through it here.
        unsafe { self.0.get::<*mut c_void>(name) }.map_or(core::ptr::null_mut(), |symbol| *symbol)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_library_is_an_error_that_names_it() {
        // SAFETY: neither library exists, so no initialiser runs.
        let opened = unsafe { Library::open("libno-such-cuda.so.1", &["libnor-this.so"]) };
        let message = opened.err().unwrap().to_string();
        assert!(message.starts_with("cannot load libno-such-cuda.so.1: "), "{message}");
    }
}

//! Opens NVIDIA's shared libraries.

use core::ffi::{CStr, c_void};
use std::error::Error as _;
use std::mem::ManuallyDrop;
use std::path::PathBuf;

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
        // SAFETY: the caller guarantees the same condition.
        unsafe { Self::open_any(preferred, [preferred].iter().chain(others).map(PathBuf::from)) }
    }

    /// Opens the first of `paths` that loads. The error is the first one's, under that `name`.
    ///
    /// # Safety
    ///
    /// The libraries' initialisers must be safe to run.
    pub(crate) unsafe fn open_any(
        name: &'static str,
        paths: impl IntoIterator<Item = PathBuf>,
    ) -> Result<Self, Error> {
        let mut reason = None;
        for path in paths {
            // SAFETY: loading runs only the library's initialisers, which the caller vouches for.
            match unsafe { libloading::Library::new(path) } {
                Ok(library) => return Ok(Self(ManuallyDrop::new(library))),
                Err(error) => {
                    reason.get_or_insert_with(|| error.source().unwrap_or(&error).to_string())
                }
            };
        }
        Err(Error::MissingLibrary { library: name, reason: reason.unwrap_or_default() })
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

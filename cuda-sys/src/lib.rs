//! Raw bindings to the CUDA driver API and, with the features `runtime` and `nvrtc`, to the runtime
//! API and NVRTC.
//!
//! Nothing is linked. Each API is a table of function pointers that is filled at run time, so a
//! program starts on a machine without CUDA, and a missing library or symbol is an [`Error`].
//!
//! ```no_run
//! use gpu_sync_sys::driver::{CUresult, Driver};
//!
//! let driver = Driver::get()?;
//! // SAFETY: `cuInit` has no preconditions.
//! assert_eq!(unsafe { driver.cuInit()?(0) }, CUresult::CUDA_SUCCESS);
//! # Ok::<(), gpu_sync_sys::Error>(())
//! ```
//!
//! Result codes and enums are open integer newtypes: a value from a newer driver is never
//! undefined behaviour. The bindings are generated from the CUDA 13.0 headers; to add a function,
//! list it in its API's `.txt` file in `generator/`, and run `./dev bindings`.

#![allow(unsafe_code, reason = "loading and calling C functions is this crate's job")]

#[cfg(not(target_pointer_width = "64"))]
compile_error!("CUDA supports 64-bit targets only");

#[macro_use]
mod table;
mod library;

pub mod driver;
#[cfg(feature = "nvrtc")]
pub mod nvrtc;
#[cfg(feature = "runtime")]
pub mod runtime;

/// Why a CUDA function cannot be called.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The shared library is not installed, or cannot be loaded.
    #[error("cannot load {library}: {reason}")]
    #[non_exhaustive]
    MissingLibrary {
        /// The library's usual file name.
        library: &'static str,
        /// What the system's loader said.
        reason: String,
    },
    /// The library is too old to have this function.
    #[error("the installed CUDA library has no `{0}`")]
    MissingSymbol(&'static str),
}

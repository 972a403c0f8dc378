//! The runtime API, loaded from `libcudart`: `cuGetProcAddress` does not serve it.

use std::sync::LazyLock;

use crate::Error;
use crate::library::Library;

#[allow(missing_docs, missing_debug_implementations, nonstandard_style)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
mod types {
    include!("types.rs");
}
pub use types::*;

include!("table.rs");

const LIBRARIES: [&str; 2] = if cfg!(windows) {
    ["cudart64_13.dll", "cudart64_12.dll"]
} else {
    ["libcudart.so.13", "libcudart.so.12"]
};

impl Runtime {
    /// The runtime of CUDA 13, or else 12, loaded on first use from the system's library path.
    ///
    /// # Errors
    ///
    /// Neither is installed.
    pub fn get() -> Result<&'static Self, Error> {
        static INSTALLED: LazyLock<Result<Runtime, Error>> = LazyLock::new(Runtime::load);
        INSTALLED.as_ref().map_err(Clone::clone)
    }

    fn load() -> Result<Self, Error> {
        let [newest, older @ ..] = LIBRARIES;
        // SAFETY: NVIDIA's runtime library is meant to be loaded at run time.
        let library = unsafe { Library::open(newest, &older) }?;
        // SAFETY: the bound functions have one signature in both versions, and the library is
        // never closed.
        Ok(unsafe { Self::resolve(|name, _| library.address(name)) })
    }
}

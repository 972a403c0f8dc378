//! NVRTC, NVIDIA's run-time compiler, loaded from `libnvrtc`.

use std::path::Path;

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
    ["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"]
} else {
    ["libnvrtc.so.13", "libnvrtc.so.12"]
};

impl Nvrtc {
    /// Loads the NVRTC of CUDA 13, or else 12, from `folder` or else from the system's library path.
    /// It is never unloaded.
    ///
    /// # Safety
    ///
    /// Any library of that name in `folder` is NVIDIA's.
    ///
    /// # Errors
    ///
    /// Neither is there.
    pub unsafe fn load(folder: Option<&Path>) -> Result<Self, Error> {
        let path = |name: &str| folder.map_or_else(|| name.into(), |folder| folder.join(name));
        // SAFETY: NVRTC is meant to be loaded at run time, and the caller vouches for the folder.
        let library = unsafe { Library::open_any(LIBRARIES[0], LIBRARIES.map(path)) }?;
        // SAFETY: the bound functions have one signature in both versions, and the library is
        // never closed.
        let nvrtc = unsafe { Self::resolve(|name, _| library.address(name)) };
        if folder.is_some() {
            // NVRTC opens its built-ins by name, and finds them only if they are already loaded or on
            // the library path. It reports their absence itself.
            let builtins = path(&nvrtc.builtins_name()?);
            // SAFETY: it is part of NVRTC.
            let _ = unsafe { Library::open_any("NVRTC's built-ins", [builtins]) };
        }
        Ok(nvrtc)
    }

    /// Its major and minor version.
    ///
    /// # Errors
    ///
    /// The library is not NVRTC.
    pub fn version(&self) -> Result<(i32, i32), Error> {
        let mut major = 0;
        let mut minor = 0;
        // SAFETY: both are writable. It fails only for a null pointer.
        unsafe { self.nvrtcVersion()?(&mut major, &mut minor) };
        Ok((major, minor))
    }

    fn builtins_name(&self) -> Result<String, Error> {
        let (major, minor) = self.version()?;
        Ok(match cfg!(windows) {
            true => format!("nvrtc-builtins64_{major}{minor}.dll"),
            false => format!("libnvrtc-builtins.so.{major}.{minor}"),
        })
    }
}

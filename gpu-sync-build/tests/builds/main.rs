//! Builds and runs small real packages that use this crate from their build scripts.

mod compiling;
mod foreign;
mod mistakes;
mod package;
mod rebuilding;
#[cfg(target_os = "linux")]
mod simulating;

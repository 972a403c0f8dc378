//! Builds and runs small real packages that use this crate from their build scripts.

#[cfg(target_os = "linux")]
mod architectures;
mod compiling;
mod foreign;
#[cfg(target_os = "linux")]
mod host_compiler;
mod mistakes;
mod package;
mod rebuilding;
mod rewriting;
#[cfg(target_os = "linux")]
mod simulating;

//! Kernels.

mod config;
mod error_log;
pub(super) mod function;
pub(super) mod launch;
pub(super) mod module;

//! Declaring kernels, loading them, and checking each declaration against the compiled kernel.

pub(crate) mod pointer;

mod macros;
pub(crate) mod module;

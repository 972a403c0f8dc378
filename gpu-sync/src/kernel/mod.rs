//! Declaring kernels, loading them, and checking the one against the other.

pub(crate) mod pointer;

mod macros;
pub(crate) mod module;

//! Declaring kernels, loading them, and checking the one against the other.

pub(crate) mod pointer;

mod argument;
pub(crate) mod module;

mod macros;

pub use self::argument::Argument;

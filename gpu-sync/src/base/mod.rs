//! What every other layer builds on. Nothing here depends on the driver or on `Error`.

pub(crate) mod abi;
pub(crate) mod backoff;
pub(crate) mod shape;
pub(crate) mod sync;

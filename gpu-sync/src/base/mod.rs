//! What every other layer builds on. Nothing here knows of the driver or of errors.

pub(crate) mod abi;
pub(crate) mod backoff;
pub(crate) mod shape;
pub(crate) mod sync;

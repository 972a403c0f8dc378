//! The objects through which running kernels wait for each other and for the host.
//!
//! Each primitive is one module here, and one header of the same name in `include/gpu_sync/`. The
//! barrier's header is `grid.cuh`.

pub(crate) mod endpoint;

pub(crate) mod parameter;

pub(crate) mod tagged;

pub(crate) mod atomic;
pub(crate) mod barrier;
pub(crate) mod channel;
pub(crate) mod condition;
pub(crate) mod exchange;
pub(crate) mod signal;
pub(crate) mod span;
pub(crate) mod work_queue;

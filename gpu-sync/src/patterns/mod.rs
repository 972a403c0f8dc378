//! Ways to run kernels that take more than one launch.

pub(crate) mod group;
pub(crate) mod job;
pub(crate) mod service;

//! The simulated hardware.

pub(crate) mod occupancy;
pub(crate) mod partition;
pub(crate) mod profile;

//! The simulated hardware as pure arithmetic, with no locks or threads.
//!
//! [`profile`] gives a device's limits, [`partition`] splits its SMs for green contexts, and
//! [`occupancy`] decides which blocks fit on which SM.

pub(crate) mod occupancy;
pub(crate) mod partition;
pub(crate) mod profile;

//! Sharing streams, memory and graphs with other CUDA libraries.

pub(crate) mod loan;

mod borrow;
mod capture;
#[cfg(feature = "cudarc")]
pub(crate) mod cudarc;
mod record;

//! Memory.

pub(super) mod allocation;
pub(super) mod peer;
pub(super) mod pool;
pub(super) mod transfer;

//! Driver resources that are used again rather than freed, since making or freeing one can stall.
//! Each returns to its pool when dropped, with no driver call.

mod handles;
mod pinned;

pub(crate) use self::handles::{HandlePool, Lease};
pub(crate) use self::pinned::{PinnedBlock, PinnedPool};

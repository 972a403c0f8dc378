//! Driver resources that are used again rather than freed, since making or freeing one can stall.
//! Each returns to its pool when dropped, with no driver call.

mod pinned;
mod spares;

pub(crate) use self::pinned::{PinnedBlock, PinnedPool};
pub(crate) use self::spares::{HandlePool, Lease};

//! Driver resources that are reused, since making or freeing one can be a synchronising call. Each
//! returns to its pool when dropped, with no driver call.

mod handles;
mod pinned;

pub(crate) use self::handles::{HandlePool, Lease};
pub(crate) use self::pinned::{PinnedBlock, PinnedPool};

//! Which devices may use another's memory.

use std::collections::BTreeSet;

use parking_lot::RwLock;

use crate::base::Handle;

/// No other lock is taken under this one. Handles are never reused, so no grant goes stale.
static GRANTS: RwLock<BTreeSet<Grant>> = RwLock::new(BTreeSet::new());

/// Lets one device use some of another's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Grant {
    /// The memory that is granted: a pool, or a primary context for all of its unpooled device
    /// memory.
    pub(crate) scope: Handle,
    /// The ordinal of the device that gets access.
    pub(crate) accessor: u32,
}

impl Grant {
    /// Returns false if the grant existed already.
    pub(crate) fn insert(self) -> bool {
        GRANTS.write().insert(self)
    }

    pub(crate) fn revoke(self) {
        GRANTS.write().remove(&self);
        super::note_removal();
    }

    pub(crate) fn exists(self) -> bool {
        GRANTS.read().contains(&self)
    }
}

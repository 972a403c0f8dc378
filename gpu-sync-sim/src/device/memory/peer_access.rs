//! Which devices may use another's memory.

use std::collections::BTreeSet;

use parking_lot::RwLock;

use crate::base::Handle;

/// No other lock is taken under this one. Handles are never reused, so no grant goes stale.
static GRANTS: RwLock<BTreeSet<Grant>> = RwLock::new(BTreeSet::new());

/// Lets one device use some of another's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Grant {
    /// A pool, or a primary context for all of its device memory that is in no pool.
    pub(crate) scope: Handle,
    /// The ordinal of the device that may use it.
    pub(crate) accessor: u32,
}

impl Grant {
    /// Returns false if it was in force already.
    pub(crate) fn insert(self) -> bool {
        GRANTS.write().insert(self)
    }

    pub(crate) fn revoke(self) {
        GRANTS.write().remove(&self);
    }

    pub(crate) fn exists(self) -> bool {
        GRANTS.read().contains(&self)
    }
}

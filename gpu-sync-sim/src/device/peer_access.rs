//! Which devices may use another's memory.

use std::collections::BTreeSet;

use gpu_sync_sys::driver::CUresult;
use parking_lot::RwLock;

use super::address_space::Region;
use super::{Handle, Launch, Owner};
use crate::execution::Fault;

/// No other lock is taken under this one. Handles are never reused, so no grant goes stale.
static GRANTS: RwLock<BTreeSet<Grant>> = RwLock::new(BTreeSet::new());

/// Lets one device use some of another's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Grant {
    /// A pool, or a primary context for all of its device memory that is in no pool.
    pub(crate) scope: Handle,
    /// The ordinal of the device that may use it.
    pub(crate) user: u32,
}

impl Grant {
    /// What a peer must be granted to use new memory of `device`. Pinned memory needs nothing.
    pub(super) fn scope_of(owner: Owner, device: u32) -> Option<Handle> {
        match owner {
            Owner::Pinned => None,
            Owner::Pool(pool) => Some(pool),
            _ => Some(Handle::context(device)),
        }
    }

    /// Returns false if it was in force already.
    pub(crate) fn give(self) -> bool {
        GRANTS.write().insert(self)
    }

    pub(crate) fn revoke(self) {
        GRANTS.write().remove(&self);
    }

    pub(crate) fn is_in_force(self) -> bool {
        GRANTS.read().contains(&self)
    }
}

impl Region {
    /// Faults unless device `user` may use the region. `what` names the work that uses `address`.
    pub(super) fn check_access(&self, user: u32, what: &str, address: usize) -> Result<(), Fault> {
        let is_missing =
            |&scope: &Handle| self.device != user && !Grant { scope, user }.is_in_force();
        let Some(scope) = self.access_scope.filter(is_missing) else { return Ok(()) };
        let remedy = if scope == Handle::context(self.device) {
            "Call `cuCtxEnablePeerAccess` first"
        } else {
            "Call `Gpu::grant_peer_access` first, or `cuMemPoolSetAccess` for another library's pool"
        };
        let message = format!(
            "{what} on device {user} uses {address:#x}, which is memory of device {} that it has \
             no access to. {remedy}",
            self.device
        );
        Err(Fault::new(CUresult::CUDA_ERROR_ILLEGAL_ADDRESS, message))
    }
}

impl Launch {
    /// Faults if a parameter points into a peer's memory that device `user` may not use. A kernel's
    /// loads and stores are not seen, so any aligned word that holds such an address counts.
    pub(super) fn check_pointers(&self, user: u32) -> Result<(), Fault> {
        let count = self.kernel.record.parameter_bytes as usize / size_of::<usize>();
        let words = self.parameters.as_ptr().cast::<usize>();
        let region_at = |address| Region::holding(address, 0).ok().flatten();
        for index in 0..count {
            // SAFETY: the parameters are aligned and that long, and nothing writes to them.
            let address = unsafe { words.add(index).read() };
            let Some(region) = region_at(address).filter(|region| region.device != user) else {
                continue;
            };
            // It may be the end of one of the user's own buffers.
            if region_at(address - 1).is_none_or(|before| before.device != user) {
                let what = format!("`{}`", self.kernel.short_name());
                region.check_access(user, &what, address)?;
            }
        }
        Ok(())
    }
}

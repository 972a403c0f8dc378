//! The memory of all devices. Addresses are unified, so a device can use another's once it has
//! been granted access.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpu_sync_sys::driver::CUresult;
use parking_lot::RwLock;

use super::{Handle, Outcome};

/// By start. No other lock is taken under this one, so devices can reach each other in any order.
static REGIONS: RwLock<BTreeMap<usize, Region>> = RwLock::new(BTreeMap::new());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Pool(Handle),
    /// Device memory from no pool.
    Unpooled,
    Pinned,
    /// A `__device__` variable.
    Module {
        module: Handle,
        is_read_only: bool,
    },
    /// A free is queued in a stream, and work ahead of it may still use the memory.
    Freeing,
    Freed,
}

/// An allocation or a variable. Its memory stays mapped as long as any copy of this lives.
#[derive(Clone)]
pub(super) struct Region {
    pub(super) start: usize,
    pub(super) length: usize,
    /// The ordinal of the device that made it.
    pub(super) device: u32,
    pub(super) owner: Owner,
    /// What a peer must be [granted](super::Grant) to use it, if anything.
    pub(super) access_scope: Option<Handle>,
    pub(super) _backing: Arc<dyn Send + Sync>,
}

impl Region {
    /// The region that holds `length` bytes at `address`, or `None` if they are ordinary host
    /// memory. Fails if they run off the end of an allocation, or have been freed.
    pub(super) fn holding(address: usize, length: usize) -> Outcome<Option<Self>> {
        let regions = REGIONS.read();
        let found = regions.range(..=address).next_back().map(|(_, region)| region);
        let Some(region) = found.filter(|it| address - it.start < it.length) else {
            return if address == 0 { Err(CUresult::CUDA_ERROR_INVALID_VALUE) } else { Ok(None) };
        };
        if region.owner == Owner::Freed || length > region.length - (address - region.start) {
            return Err(CUresult::CUDA_ERROR_INVALID_VALUE);
        }
        Ok(Some(region.clone()))
    }

    pub(super) fn starting_at(start: usize) -> Option<Self> {
        REGIONS.read().get(&start).cloned()
    }

    /// Enters the region, in place of any with the same start.
    pub(super) fn publish(self) {
        REGIONS.write().insert(self.start, self);
    }

    pub(super) fn withdraw(start: usize) -> Option<Self> {
        REGIONS.write().remove(&start)
    }

    pub(super) fn withdraw_variables(of: Handle) {
        let is_variable = |owner| matches!(owner, Owner::Module { module, .. } if module == of);
        REGIONS.write().retain(|_, region| !is_variable(region.owner));
    }
}

impl Owner {
    /// Who owns `length` bytes at `address`, as [`Region::holding`] finds them.
    pub(crate) fn of(address: usize, length: usize) -> Outcome<Option<Self>> {
        Ok(Region::holding(address, length)?.map(|region| region.owner))
    }
}

//! The memory of all devices. Addresses are unified, so a device can use another's once it has
//! been granted access.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpu_sync_sys::driver::CUresult;
use parking_lot::RwLock;

use super::peer_access::Grant;
use crate::base::{DriverResult, Handle};
use crate::execution::Fault;

/// Every region, by start address. No other lock is taken under this one, so devices can use each
/// other's memory without a lock order.
static REGIONS: RwLock<BTreeMap<usize, Region>> = RwLock::new(BTreeMap::new());

/// Where a region came from, or how far its free has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MemoryKind {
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

/// An allocation or a module's variable. Its memory stays mapped while any clone of the region
/// lives.
#[derive(Clone)]
pub(crate) struct Region {
    pub(crate) start: usize,
    pub(crate) length: usize,
    /// The ordinal of the device that owns the memory.
    pub(crate) device: u32,
    pub(crate) kind: MemoryKind,
    /// The scope of the [`Grant`] that another device needs to use the region, or `None` if it
    /// needs none.
    pub(crate) access_scope: Option<Handle>,
    pub(crate) _backing: Arc<dyn Send + Sync>,
}

impl Region {
    /// The region that holds `length` bytes at `address`, or `None` if they are ordinary host
    /// memory. Fails if they run off the end of an allocation, or have been freed.
    pub(crate) fn containing(address: usize, length: usize) -> DriverResult<Option<Self>> {
        let regions = REGIONS.read();
        let found = regions.range(..=address).next_back().map(|(_, region)| region);
        let Some(region) = found.filter(|region| address - region.start < region.length) else {
            return if address == 0 { Err(CUresult::CUDA_ERROR_INVALID_VALUE) } else { Ok(None) };
        };
        if region.kind == MemoryKind::Freed || length > region.length - (address - region.start) {
            return Err(CUresult::CUDA_ERROR_INVALID_VALUE);
        }
        Ok(Some(region.clone()))
    }

    pub(crate) fn starting_at(start: usize) -> Option<Self> {
        REGIONS.read().get(&start).cloned()
    }

    /// Adds the region to the address space, replacing any with the same start.
    pub(crate) fn register(self) {
        REGIONS.write().insert(self.start, self);
    }

    pub(crate) fn unregister(start: usize) -> Option<Self> {
        REGIONS.write().remove(&start)
    }

    pub(crate) fn unregister_variables(unloaded: Handle) {
        let is_variable =
            |kind| matches!(kind, MemoryKind::Module { module, .. } if module == unloaded);
        REGIONS.write().retain(|_, region| !is_variable(region.kind));
    }

    /// Faults unless device `accessor` may use the region. `what` names the work, for the message.
    pub(crate) fn check_access(
        &self,
        accessor: u32,
        what: &str,
        address: usize,
    ) -> Result<(), Fault> {
        let is_missing =
            |&scope: &Handle| self.device != accessor && !Grant { scope, accessor }.exists();
        let Some(scope) = self.access_scope.filter(is_missing) else { return Ok(()) };
        let remedy = if scope == Handle::context(self.device) {
            "Call `cuCtxEnablePeerAccess` first"
        } else {
            "Call `Gpu::grant_peer_access` first, or `cuMemPoolSetAccess` for another library's pool"
        };
        let message = format!(
            "{what} on device {accessor} uses {address:#x}, which is memory of device {} that it \
             has no access to. {remedy}",
            self.device
        );
        Err(Fault::new(CUresult::CUDA_ERROR_ILLEGAL_ADDRESS, message))
    }

    /// The region that queued work is about to use, or a fault if it has been freed. Holding the
    /// result keeps the memory mapped, even if another device owns and frees it meanwhile.
    pub(crate) fn live(address: usize, length: usize) -> Result<Self, Fault> {
        match Self::containing(address, length) {
            Ok(Some(region)) => Ok(region),
            _ => Err(Fault::new(
                CUresult::CUDA_ERROR_ILLEGAL_ADDRESS,
                format!("queued work uses the memory at {address:#x}, which is freed"),
            )),
        }
    }
}

impl MemoryKind {
    /// The kind of the `length` bytes at `address`. `None` and errors are as for
    /// [`Region::containing`].
    pub(crate) fn at(address: usize, length: usize) -> DriverResult<Option<Self>> {
        Ok(Region::containing(address, length)?.map(|region| region.kind))
    }

    /// The scope of the [`Grant`] that a peer needs for memory of this kind on `device`. Pinned
    /// memory needs none.
    pub(crate) fn access_scope(self, device: u32) -> Option<Handle> {
        match self {
            Self::Pinned => None,
            Self::Pool(pool) => Some(pool),
            _ => Some(Handle::context(device)),
        }
    }
}

//! The memory of all devices. Addresses are unified, so a device can use another's once it has
//! been granted access.

mod host_memory;
mod peer_access;

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, ptr};

use gpu_sync_sys::driver::CUresult;
use parking_lot::RwLock;

pub use self::host_memory::Mapping;
pub(crate) use self::peer_access::Grant;
use crate::base::{DriverResult, Fault, Handle, RawBytes};

/// Every region, by start address. No other lock is taken under this one, so devices can use each
/// other's memory without a lock order.
static REGIONS: RwLock<BTreeMap<usize, Region>> = RwLock::new(BTreeMap::new());

static REMOVALS: AtomicU64 = AtomicU64::new(0);

/// Changes whenever a region is freed or a grant is revoked. Until then, regions may be cached.
#[inline]
pub(crate) fn removals() -> u64 {
    REMOVALS.load(Ordering::Acquire)
}

fn note_removal() {
    REMOVALS.fetch_add(1, Ordering::Release);
}

/// Where a region came from, or how far its free has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MemoryKind {
    Pool(Handle),
    /// Device memory from no pool.
    Unpooled,
    Pinned,
    /// A `__device__` variable.
    Variable,
    /// The variable that a `Span` gives for a bad index. Threads race on it by design, and the kernel
    /// has reported its mistake already.
    OutOfBoundsSink,
    /// What `malloc`, or the device runtime, has given to a kernel.
    Heap,
    /// The process's own memory, which acts as the device's while it has a [`Mapping`].
    Mapped,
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
    pub(crate) backing: Arc<dyn Send + Sync>,
}

impl Region {
    /// Adds a region of `length` bytes, which `bytes` must have, to the address space.
    pub(crate) fn of(bytes: RawBytes, length: usize, kind: MemoryKind, device: u32) -> Self {
        let start = bytes.as_ptr().expose_provenance();
        let region = Self {
            start,
            length,
            device,
            kind,
            access_scope: kind.access_scope(device),
            backing: Arc::new(bytes),
        };
        region.clone().register();
        region
    }

    pub(crate) fn pointer(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.start)
    }

    /// The region in which a kernel on device `accessor` may use `address`. A fault says what the
    /// kernel's thread did.
    pub(crate) fn used_by_kernel(address: usize, accessor: u32) -> Result<Self, Fault> {
        let regions = REGIONS.read();
        let below = regions.range(..=address).next_back().map(|(_, region)| region.clone());
        let above = regions.range(address..).next().map(|(_, region)| region.clone());
        drop(regions);
        let offset = below.as_ref().map_or(0, |region| address - region.start);
        let past_end =
            below.as_ref().map_or(usize::MAX, |region| offset.saturating_sub(region.length));
        let just_above = above.filter(|region| {
            region.kind != MemoryKind::Freed && region.start - address < past_end.min(256)
        });
        let what = match (below, just_above) {
            (Some(region), _) if offset < region.length && region.kind != MemoryKind::Freed => {
                return region.check_access(accessor, "runs", address).map(|()| region);
            }
            (Some(region), _) if offset < region.length => {
                format!("offset {offset} of {region}, which is freed")
            }
            (_, Some(region)) => {
                format!("offset -{} of {region}, which is out of bounds", region.start - address)
            }
            (Some(region), _)
                if offset < 2 * region.length + 256 && region.kind != MemoryKind::Freed =>
            {
                format!("offset {offset} of {region}, which is out of bounds")
            }
            _ => format!("the bad address {address:#x}"),
        };
        Err(Fault::illegal_address(format!("used {what}")))
    }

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
        let is_freed = self.kind == MemoryKind::Freed;
        REGIONS.write().insert(self.start, self);
        if is_freed {
            note_removal();
        }
    }

    pub(crate) fn unregister(start: usize) -> Option<Self> {
        let removed = REGIONS.write().remove(&start);
        note_removal();
        removed
    }

    /// Faults unless device `accessor` may use the region. The message starts with `what`.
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
            "Call `Gpu::grant_peer_access` first, or `cuMemPoolSetAccess` for another library's \
             pool"
        };
        let message = format!(
            "{what} on device {accessor}, and uses {address:#x}, which is memory of device {} that it \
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

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = if self.kind == MemoryKind::Pinned { " of pinned memory" } else { "" };
        write!(f, "the {} bytes{place} at {:#x}", self.length, self.start)
    }
}

/// A region that the simulator allocates for its own use, and that leaves the address space when it
/// is dropped.
pub(crate) struct OwnedRegion(Region);

impl OwnedRegion {
    /// Returns `None` if the host is out of memory.
    pub(crate) fn unwritten(length: usize, kind: MemoryKind, device: u32) -> Option<Self> {
        Some(Self(Region::of(RawBytes::new(length)?, length, kind, device)))
    }

    pub(crate) fn zeroed(
        length: usize,
        alignment: usize,
        kind: MemoryKind,
        device: u32,
    ) -> Option<Self> {
        let bytes = RawBytes::aligned(length, alignment)?;
        // SAFETY: the allocation has `length` bytes, and nothing else knows of it yet.
        unsafe { bytes.as_ptr().write_bytes(0, length) };
        Some(Self(Region::of(bytes, length, kind, device)))
    }
}

impl Deref for OwnedRegion {
    type Target = Region;

    fn deref(&self) -> &Region {
        &self.0
    }
}

impl fmt::Debug for OwnedRegion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl Drop for OwnedRegion {
    fn drop(&mut self) {
        Region::unregister(self.start);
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
    fn access_scope(self, device: u32) -> Option<Handle> {
        match self {
            Self::Pinned => None,
            Self::Pool(pool) => Some(pool),
            _ => Some(Handle::context(device)),
        }
    }
}

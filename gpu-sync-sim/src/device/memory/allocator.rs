//! Allocates and frees a device's memory. Device and pinned memory both come from the host's heap,
//! so host and kernels see the same addresses.

use std::collections::VecDeque;
use std::ptr;

use gpu_sync_sys::driver::CUresult;

use crate::address_space::{MemoryKind, Region};
use crate::base::{DriverResult, FREED, RawBytes};

/// Freed memory stays mapped and poisoned until this much more has been freed.
const QUARANTINE_BYTES: usize = 64 << 20;
/// The least that one allocation counts as there, since its records may be larger than it is.
const LEAST_QUARANTINED: usize = 4 << 10;

#[derive(Debug, Default)]
pub(crate) struct Allocator {
    pub(crate) ordinal: u32,
    quarantine: VecDeque<usize>,
    quarantined_bytes: usize,
    pub(crate) device: MemoryUsage,
    pub(crate) pinned: MemoryUsage,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct MemoryUsage {
    pub(crate) allocations: usize,
    pub(crate) bytes: usize,
}

impl Allocator {
    pub(crate) fn new(ordinal: u32) -> Self {
        Self { ordinal, ..Self::default() }
    }

    /// Allocates device or pinned memory. Fails if the total of that sort would exceed `limit`.
    pub(crate) fn allocate(
        &mut self,
        length: usize,
        kind: MemoryKind,
        limit: usize,
    ) -> DriverResult<usize> {
        let usage = self.usage(kind);
        let new = if kind == MemoryKind::Pinned { RawBytes::in_own_pages } else { RawBytes::new };
        let bytes = (length <= limit - usage.bytes).then(|| new(length)).flatten();
        let bytes = bytes.ok_or(CUresult::CUDA_ERROR_OUT_OF_MEMORY)?;
        usage.allocations += 1;
        usage.bytes += length;
        Ok(Region::of(bytes, length, kind, self.ordinal).start)
    }

    /// The kind and length of this device's allocation that starts at `address`.
    pub(crate) fn allocation(&self, address: usize) -> Option<(MemoryKind, usize)> {
        self.own_region(address).map(|region| (region.kind, region.length))
    }

    /// Stops counting an allocation as in use. Its contents last until [`Self::finish_free`].
    pub(crate) fn begin_free(&mut self, address: usize) {
        let Some(region) = self.own_region(address) else { return };
        let usage = self.usage(region.kind);
        usage.allocations -= 1;
        usage.bytes -= region.length;
        Region { kind: MemoryKind::Freeing, ..region }.register();
    }

    pub(crate) fn finish_free(&mut self, address: usize) {
        while self.quarantined_bytes > QUARANTINE_BYTES
            && let Some(oldest) = self.quarantine.pop_front()
        {
            self.quarantined_bytes -=
                Region::unregister(oldest).map_or(0, |region| region.length.max(LEAST_QUARANTINED));
        }
        let freeing = self.own_region(address).filter(|region| region.kind == MemoryKind::Freeing);
        let Some(region) = freeing else { return };
        // SAFETY: `address` and `region.length` span one allocation, which `region` keeps mapped.
        unsafe {
            ptr::with_exposed_provenance_mut::<u8>(address).write_bytes(FREED, region.length)
        };
        self.quarantine.push_back(address);
        self.quarantined_bytes += region.length.max(LEAST_QUARANTINED);
        Region { kind: MemoryKind::Freed, ..region }.register();
    }

    fn own_region(&self, start: usize) -> Option<Region> {
        Region::starting_at(start).filter(|region| region.device == self.ordinal)
    }

    fn usage(&mut self, kind: MemoryKind) -> &mut MemoryUsage {
        if kind == MemoryKind::Pinned { &mut self.pinned } else { &mut self.device }
    }
}

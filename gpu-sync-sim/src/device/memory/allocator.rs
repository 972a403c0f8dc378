//! A device's accounts of device and pinned memory. Both are the host's, at the same address on
//! either side.

use std::collections::VecDeque;
use std::ptr;
use std::sync::Arc;

use gpu_sync_sys::driver::CUresult;

use super::address_space::{Owner, Region};
use crate::base::{FREED, Handle, Outcome, RawBytes};
use crate::image::Variable;

/// Freed memory stays mapped and poisoned until this much more has been freed.
const QUARANTINE_BYTES: usize = 64 << 20;

#[derive(Debug, Default)]
pub(crate) struct Memory {
    pub(crate) ordinal: u32,
    quarantine: VecDeque<usize>,
    quarantined_bytes: usize,
    pub(crate) device: Usage,
    pub(crate) pinned: Usage,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub(crate) allocations: usize,
    pub(crate) bytes: usize,
}

impl Memory {
    pub(crate) fn new(ordinal: u32) -> Self {
        Self { ordinal, ..Self::default() }
    }

    /// Allocates device or pinned memory, of which there may be `limit` bytes.
    pub(crate) fn allocate(&mut self, length: usize, owner: Owner, limit: usize) -> Outcome<usize> {
        let usage = self.usage(owner);
        let new = if owner == Owner::Pinned { RawBytes::in_own_pages } else { RawBytes::new };
        let bytes = (length <= limit - usage.bytes).then(|| new(length)).flatten();
        let bytes = bytes.ok_or(CUresult::CUDA_ERROR_OUT_OF_MEMORY)?;
        usage.allocations += 1;
        usage.bytes += length;
        let start = bytes.as_ptr().expose_provenance();
        self.publish(start, length, owner, Arc::new(bytes));
        Ok(start)
    }

    /// The owner and length of this device's allocation that starts at `address`.
    pub(crate) fn allocation(&self, address: usize) -> Option<(Owner, usize)> {
        self.own_region(address).map(|region| (region.owner, region.length))
    }

    /// Takes an allocation off the books. Its contents last until [`Self::finish_free`].
    pub(crate) fn begin_free(&mut self, address: usize) {
        let Some(region) = self.own_region(address) else { return };
        let usage = self.usage(region.owner);
        usage.allocations -= 1;
        usage.bytes -= region.length;
        Region { owner: Owner::Freeing, ..region }.publish();
    }

    pub(crate) fn finish_free(&mut self, address: usize) {
        while self.quarantined_bytes > QUARANTINE_BYTES
            && let Some(oldest) = self.quarantine.pop_front()
        {
            self.quarantined_bytes -= Region::withdraw(oldest).map_or(0, |it| it.length);
        }
        let freeing = self.own_region(address).filter(|it| it.owner == Owner::Freeing);
        let Some(region) = freeing else { return };
        // SAFETY: that is exactly an allocation, which `region` keeps mapped.
        unsafe {
            ptr::with_exposed_provenance_mut::<u8>(address).write_bytes(FREED, region.length)
        };
        self.quarantine.push_back(address);
        self.quarantined_bytes += region.length;
        Region { owner: Owner::Freed, ..region }.publish();
    }

    pub(crate) fn add_variable(&self, variable: Variable, module: Handle) {
        let Variable { image, addresses, is_read_only } = variable;
        let (start, length) = (addresses.start, addresses.len());
        let owner = Owner::Module { module, is_read_only };
        self.publish(start, length, owner, image);
    }

    pub(crate) fn remove_variables(&self, module: Handle) {
        Region::withdraw_variables(module);
    }

    fn publish(&self, start: usize, length: usize, owner: Owner, backing: Arc<dyn Send + Sync>) {
        let device = self.ordinal;
        let access_scope = owner.access_scope(device);
        Region { start, length, device, owner, access_scope, _backing: backing }.publish();
    }

    fn own_region(&self, start: usize) -> Option<Region> {
        Region::starting_at(start).filter(|region| region.device == self.ordinal)
    }

    fn usage(&mut self, owner: Owner) -> &mut Usage {
        if owner == Owner::Pinned { &mut self.pinned } else { &mut self.device }
    }
}

//! Device and pinned memory. Both are the host's, at the same address on either side.

use std::collections::{BTreeMap, VecDeque};

use gpu_sync_sys::driver::CUresult;

use super::{Handle, Outcome};
use crate::bytes::{FREED, RawBytes};
use crate::image::Variable;

/// Freed memory stays mapped and poisoned until this much more has been freed.
const QUARANTINE_BYTES: usize = 64 << 20;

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

#[derive(Debug)]
struct Region {
    length: usize,
    owner: Owner,
    /// Absent for a module's variable.
    bytes: Option<RawBytes>,
}

#[derive(Debug, Default)]
pub(crate) struct Memory {
    regions: BTreeMap<usize, Region>,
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
    /// Allocates device or pinned memory, of which there may be `limit` bytes.
    pub(crate) fn allocate(&mut self, length: usize, owner: Owner, limit: usize) -> Outcome<usize> {
        let usage = self.usage(owner);
        let bytes = (length <= limit - usage.bytes).then(|| RawBytes::new(length)).flatten();
        let bytes = bytes.ok_or(CUresult::CUDA_ERROR_OUT_OF_MEMORY)?;
        usage.allocations += 1;
        usage.bytes += length;
        let address = bytes.as_ptr().expose_provenance();
        self.regions.insert(address, Region { length, owner, bytes: Some(bytes) });
        Ok(address)
    }

    /// The owner and length of the allocation that starts at `address`.
    pub(crate) fn allocation(&self, address: usize) -> Option<(Owner, usize)> {
        self.regions.get(&address).map(|region| (region.owner, region.length))
    }

    /// Takes an allocation off the books. Its contents last until [`Self::finish_free`].
    pub(crate) fn begin_free(&mut self, address: usize) {
        let Some(region) = self.regions.get_mut(&address) else { return };
        let (owner, length) = (std::mem::replace(&mut region.owner, Owner::Freeing), region.length);
        let usage = self.usage(owner);
        usage.allocations -= 1;
        usage.bytes -= length;
    }

    pub(crate) fn finish_free(&mut self, address: usize) {
        while self.quarantined_bytes > QUARANTINE_BYTES
            && let Some(oldest) = self.quarantine.pop_front()
        {
            self.quarantined_bytes -= self.regions.remove(&oldest).map_or(0, |it| it.length);
        }
        let Some(region) = self.regions.get_mut(&address) else { return };
        region.owner = Owner::Freed;
        region.bytes.iter_mut().for_each(|bytes| bytes.fill(FREED));
        self.quarantine.push_back(address);
        self.quarantined_bytes += region.length;
    }

    pub(crate) fn add_variable(&mut self, variable: Variable, module: Handle) {
        let Variable { addresses, is_read_only } = variable;
        let owner = Owner::Module { module, is_read_only };
        let region = Region { length: addresses.len(), owner, bytes: None };
        self.regions.insert(addresses.start, region);
    }

    pub(crate) fn remove_variables(&mut self, module: Handle) {
        self.regions.retain(
            |_, it| !matches!(it.owner, Owner::Module { module: own, .. } if own == module),
        );
    }

    /// Who owns `length` bytes at `address`, or `None` if they are ordinary host memory. Fails if
    /// they run off the end of an allocation, or have been freed.
    pub(crate) fn owner(&self, address: usize, length: usize) -> Outcome<Option<Owner>> {
        let found = self.regions.range(..=address).next_back();
        let Some((start, region)) = found.filter(|(start, it)| address - *start < it.length) else {
            return if address == 0 { Err(CUresult::CUDA_ERROR_INVALID_VALUE) } else { Ok(None) };
        };
        if region.owner == Owner::Freed || length > region.length - (address - start) {
            return Err(CUresult::CUDA_ERROR_INVALID_VALUE);
        }
        Ok(Some(region.owner))
    }

    fn usage(&mut self, owner: Owner) -> &mut Usage {
        if owner == Owner::Pinned { &mut self.pinned } else { &mut self.device }
    }
}

/// A pool's accounts, in bytes. Its memory is never reused, so that freed memory stays poisoned.
#[derive(Debug, Default)]
pub(crate) struct Pool {
    pub(crate) release_threshold: u64,
    pub(crate) used: u64,
    pub(crate) reserved: u64,
}

impl Pool {
    /// Gives back unused memory until at most `keep` bytes are reserved.
    pub(crate) fn trim(&mut self, keep: u64) {
        self.reserved = self.reserved.min(keep).max(self.used);
    }
}

//! Copies and fills.

use std::ptr;

use crate::address_space::{MemoryKind, Region};
use crate::base::{Fault, RawBytes};
use crate::causality::Clock;
use crate::race::Checker;

/// A copy or a fill.
#[derive(Debug)]
pub(crate) struct Transfer {
    pub(crate) target: usize,
    pub(crate) length: usize,
    pub(crate) source: TransferSource,
    /// The target is pageable host memory. The driver call waits for the copy, which keeps the
    /// target valid.
    pub(crate) target_is_pageable: bool,
}

#[derive(Debug)]
pub(crate) enum TransferSource {
    Allocation(usize),
    /// A copy of pageable host memory, taken during the driver call.
    Staged(RawBytes),
    /// The bytes of a fill. Their number divides the transfer's length.
    Pattern(Vec<u8>),
}

impl Transfer {
    pub(crate) fn uses_pageable_memory(&self) -> bool {
        self.target_is_pageable || matches!(self.source, TransferSource::Staged(_))
    }

    /// Whether the real driver would use a kernel, as it does for a large fill or a copy within the
    /// device.
    pub(crate) fn runs_on_sms(&self) -> bool {
        const LARGE_FILL: usize = 1 << 20;
        let is_on_device = |address| {
            Region::live(address, self.length).is_ok_and(|region| region.kind != MemoryKind::Pinned)
        };
        match self.source {
            TransferSource::Allocation(source) => is_on_device(source) && is_on_device(self.target),
            TransferSource::Staged(_) => false,
            TransferSource::Pattern(_) => self.length >= LARGE_FILL,
        }
    }

    /// Runs the transfer on the device whose ordinal is `accessor`. `order` is what it comes after,
    /// and is advanced past it.
    pub(crate) fn run(
        &self,
        accessor: u32,
        checker: &mut Checker,
        order: &mut Clock,
    ) -> Result<(), Fault> {
        let what =
            if matches!(self.source, TransferSource::Pattern(_)) { "a fill" } else { "a copy" };
        let live = |address| {
            let region = Region::live(address, self.length)?;
            region.check_access(accessor, &format!("{what} runs"), address).map(|()| region)
        };
        let target_region = (!self.target_is_pageable).then(|| live(self.target)).transpose()?;
        let target = ptr::with_exposed_provenance_mut::<u8>(self.target);
        let (source, chunk, source_region) = match &self.source {
            &TransferSource::Allocation(address) => {
                (ptr::with_exposed_provenance(address), self.length, Some(live(address)?))
            }
            TransferSource::Staged(bytes) => (bytes.as_ptr().cast_const(), self.length, None),
            TransferSource::Pattern(pattern) => (pattern.as_ptr(), pattern.len(), None),
        };
        let side =
            |region, address| Option::as_ref(region).map(|region| (region, address, self.length));
        checker.transfer(
            what,
            order,
            [side(&source_region, source.addr()), side(&target_region, self.target)],
        )?;
        // SAFETY: the source has `chunk` bytes and the target has `length`, which is no fewer. The
        // regions keep both mapped, and the caller of a pageable copy is still waiting.
        unsafe { target.copy_from(source, chunk) };
        let mut filled = chunk;
        while filled < self.length {
            let more = filled.min(self.length - filled);
            // SAFETY: both ranges lie in the target, one on each side of `filled`.
            unsafe { target.add(filled).copy_from_nonoverlapping(target, more) };
            filled += more;
        }
        Ok(())
    }
}

//! The work in a stream that touches memory but needs no SM.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use gpu_sync_sys::driver::CUresult;

use super::address_space::{Owner, Region};
use crate::bytes::RawBytes;
use crate::execution::Fault;

/// A copy or a fill.
#[derive(Debug)]
pub(crate) struct Transfer {
    pub(crate) target: usize,
    pub(crate) length: usize,
    pub(crate) source: Source,
    /// The target is ordinary host memory, which the caller keeps valid by waiting.
    pub(crate) target_is_pageable: bool,
}

#[derive(Debug)]
pub(crate) enum Source {
    Allocation(usize),
    /// A copy of ordinary host memory, made during the call.
    Staged(RawBytes),
    /// Repeated, a whole number of times.
    Pattern(Vec<u8>),
}

impl Transfer {
    pub(crate) fn uses_pageable_memory(&self) -> bool {
        self.target_is_pageable || matches!(self.source, Source::Staged(_))
    }

    /// Whether the driver makes it with a kernel: it is a large fill, or a copy within the device.
    pub(super) fn runs_on_sms(&self) -> bool {
        const LARGE_FILL: usize = 1 << 20;
        let is_on_device =
            |address| live(address, self.length).is_ok_and(|region| region.owner != Owner::Pinned);
        match self.source {
            Source::Allocation(source) => is_on_device(source) && is_on_device(self.target),
            Source::Staged(_) => false,
            Source::Pattern(_) => self.length >= LARGE_FILL,
        }
    }

    /// Runs it on the device of ordinal `user`.
    pub(super) fn run(&self, user: u32) -> Result<(), Fault> {
        let what = if matches!(self.source, Source::Pattern(_)) { "a fill" } else { "a copy" };
        let live = |address| {
            let region = live(address, self.length)?;
            region.check_access(user, what, address).map(|()| region)
        };
        let _target_region = (!self.target_is_pageable).then(|| live(self.target)).transpose()?;
        let target = ptr::with_exposed_provenance_mut::<u8>(self.target);
        let (source, chunk, _source_region) = match &self.source {
            &Source::Allocation(address) => {
                (ptr::with_exposed_provenance(address), self.length, Some(live(address)?))
            }
            Source::Staged(bytes) => (bytes.as_ptr().cast_const(), self.length, None),
            Source::Pattern(pattern) => (pattern.as_ptr(), pattern.len(), None),
        };
        // SAFETY: the source has `chunk` bytes, and the target is live for `length`, no fewer.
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

/// Writes and waits that happen in order, and how far they have come.
#[derive(Clone, Debug)]
pub(crate) struct Batch {
    operations: Arc<[ValueOperation]>,
    done: usize,
}

#[derive(Debug)]
pub(crate) enum ValueOperation {
    Write(WordValue),
    /// Ends when the word has reached the value.
    Wait(WordValue),
}

impl Batch {
    pub(crate) fn new(operations: Vec<ValueOperation>) -> Self {
        Self { operations: operations.into(), done: 0 }
    }

    /// Goes as far as it can, and returns the wait that stopped it, if one did.
    pub(super) fn run(&mut self, user: u32) -> Result<Option<WordValue>, Fault> {
        for operation in &self.operations[self.done..] {
            let (ValueOperation::Write(word) | ValueOperation::Wait(word)) = operation;
            let region = live(word.address, size_of::<AtomicU64>())?;
            region.check_access(user, "a stream memory operation", word.address)?;
            match operation {
                ValueOperation::Write(write) => write.write()?,
                ValueOperation::Wait(awaited) if awaited.is_reached()? => {}
                ValueOperation::Wait(awaited) => return Ok(Some(*awaited)),
            }
            self.done += 1;
        }
        Ok(None)
    }
}

/// The operands of a stream's write or wait.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WordValue {
    address: usize,
    value: u64,
}

impl WordValue {
    /// `None` if `address` is misaligned.
    pub(crate) fn new(address: usize, value: u64) -> Option<Self> {
        address.is_multiple_of(align_of::<AtomicU64>()).then_some(Self { address, value })
    }

    fn write(&self) -> Result<(), Fault> {
        self.with_word(|word| word.store(self.value, Ordering::Release))
    }

    /// As the hardware's does, the comparison wraps around.
    pub(super) fn is_reached(&self) -> Result<bool, Fault> {
        let found = self.with_word(|word| word.load(Ordering::Acquire))?;
        Ok(found.wrapping_sub(self.value).cast_signed() >= 0)
    }

    fn with_word<T>(&self, access: impl FnOnce(&AtomicU64) -> T) -> Result<T, Fault> {
        let _region = live(self.address, size_of::<AtomicU64>())?;
        // SAFETY: it is aligned, and the region keeps it mapped.
        Ok(access(unsafe { AtomicU64::from_ptr(ptr::with_exposed_provenance_mut(self.address)) }))
    }
}

/// The result keeps the memory mapped, even if it is another device's and that frees it.
fn live(address: usize, length: usize) -> Result<Region, Fault> {
    match Region::holding(address, length) {
        Ok(Some(region)) => Ok(region),
        _ => Err(Fault::new(
            CUresult::CUDA_ERROR_ILLEGAL_ADDRESS,
            format!("queued work uses the memory at {address:#x}, which is freed"),
        )),
    }
}

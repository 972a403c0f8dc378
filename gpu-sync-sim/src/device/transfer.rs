//! The work in a stream that touches memory but needs no SM.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use gpu_sync_sys::driver::CUresult;

use super::memory::Memory;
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

    pub(super) fn run(&self, memory: &Memory) -> Result<(), Fault> {
        let live = |address| live(memory, address, self.length);
        let target = match self.target_is_pageable {
            true => ptr::with_exposed_provenance_mut(self.target),
            false => live(self.target)?,
        };
        let (source, chunk) = match &self.source {
            Source::Allocation(address) => (live(*address)?.cast_const(), self.length),
            Source::Staged(bytes) => (bytes.as_ptr().cast_const(), self.length),
            Source::Pattern(pattern) => (pattern.as_ptr(), pattern.len()),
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
    pub(super) fn run(&mut self, memory: &Memory) -> Result<Option<WordValue>, Fault> {
        for operation in &self.operations[self.done..] {
            match operation {
                ValueOperation::Write(write) => write.write(memory)?,
                ValueOperation::Wait(awaited) if awaited.is_reached(memory)? => {}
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

    fn write(&self, memory: &Memory) -> Result<(), Fault> {
        self.word(memory).map(|word| word.store(self.value, Ordering::Release))
    }

    /// As the hardware's does, the comparison wraps around.
    pub(super) fn is_reached(&self, memory: &Memory) -> Result<bool, Fault> {
        let found = self.word(memory)?.load(Ordering::Acquire);
        Ok(found.wrapping_sub(self.value).cast_signed() >= 0)
    }

    fn word<'a>(&self, memory: &'a Memory) -> Result<&'a AtomicU64, Fault> {
        let start = live(memory, self.address, size_of::<AtomicU64>())?;
        // SAFETY: it is aligned, and cannot be freed while `memory` is borrowed.
        Ok(unsafe { AtomicU64::from_ptr(start.cast()) })
    }
}

fn live(memory: &Memory, address: usize, length: usize) -> Result<*mut u8, Fault> {
    match memory.owner(address, length) {
        Ok(Some(_)) => Ok(ptr::with_exposed_provenance_mut(address)),
        _ => Err(Fault::new(
            CUresult::CUDA_ERROR_ILLEGAL_ADDRESS,
            format!("queued work uses the memory at {address:#x}, which is freed"),
        )),
    }
}

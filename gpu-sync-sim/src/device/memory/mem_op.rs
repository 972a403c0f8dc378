//! Stream memory operations: 64-bit writes and waits that run in stream order.

use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::address_space::Region;
use crate::base::Fault;
use crate::causality::Clock;
use crate::race::Checker;

/// Writes and waits that run in order, and how many of them are done.
#[derive(Clone, Debug)]
pub(crate) struct MemOpBatch {
    operations: Arc<[MemOp]>,
    done: usize,
}

#[derive(Debug)]
pub(crate) enum MemOp {
    Write(MemOpOperands),
    /// Ends when the word has reached the value.
    Wait(MemOpOperands),
}

impl MemOpBatch {
    pub(crate) fn new(operations: Vec<MemOp>) -> Self {
        Self { operations: operations.into(), done: 0 }
    }

    /// Runs operations until one must wait, and returns that wait. Returns `None` when all are
    /// done. `order` is what they come after, and is advanced past them.
    pub(crate) fn run(
        &mut self,
        accessor: u32,
        checker: &mut Checker,
        order: &mut Clock,
    ) -> Result<Option<MemOpOperands>, Fault> {
        for operation in &self.operations[self.done..] {
            let (MemOp::Write(word) | MemOp::Wait(word)) = operation;
            let region = Region::live(word.address, size_of::<AtomicU64>())?;
            region.check_access(accessor, "a stream memory operation runs", word.address)?;
            match operation {
                MemOp::Write(write) => {
                    let target = (&region, word.address, size_of::<AtomicU64>());
                    checker.transfer("a stream memory operation", order, [None, Some(target)])?;
                    write.write()?;
                }
                MemOp::Wait(awaited) if awaited.is_reached()? => {
                    checker.acquire_word(order, &region, word.address)
                }
                MemOp::Wait(awaited) => return Ok(Some(*awaited)),
            }
            self.done += 1;
        }
        Ok(None)
    }
}

/// The address and value of a write or a wait.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MemOpOperands {
    address: usize,
    value: u64,
}

impl MemOpOperands {
    /// `None` if `address` is misaligned.
    pub(crate) fn new(address: usize, value: u64) -> Option<Self> {
        address.is_multiple_of(align_of::<AtomicU64>()).then_some(Self { address, value })
    }

    fn write(&self) -> Result<(), Fault> {
        self.with_word(|word| word.store(self.value, Ordering::Release))
    }

    /// Whether the word is at least the value. The comparison wraps around, as the hardware's does.
    pub(crate) fn is_reached(&self) -> Result<bool, Fault> {
        let found = self.with_word(|word| word.load(Ordering::Acquire))?;
        Ok(found.wrapping_sub(self.value).cast_signed() >= 0)
    }

    fn with_word<T>(&self, access: impl FnOnce(&AtomicU64) -> T) -> Result<T, Fault> {
        let _region = Region::live(self.address, size_of::<AtomicU64>())?;
        // SAFETY: `new` checked the alignment, and `_region` keeps the word mapped.
        Ok(access(unsafe { AtomicU64::from_ptr(ptr::with_exposed_provenance_mut(self.address)) }))
    }
}

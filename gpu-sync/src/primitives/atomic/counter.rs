//! A number that the host and kernels both add to. Each side keeps its part in one half of a
//! 16-byte word, so one load gives a value that the counter really held.

use std::fmt;

use super::Record;
use crate::base::sync::Ordering;
use crate::error::Result;
use crate::runtime::deadline::Deadline;
use crate::runtime::host_wait::{self, Pending};
use crate::runtime::memory::Word;

/// A number that the host and running kernels add to and subtract from. It takes no lock, loses no
/// update, and wraps. Clones are handles to the same counter.
///
/// ```cpp
/// __device__ void count_blocks(Counter<uint64_t> blocks) {
///   if (thread_rank() == 0) blocks.add(1);
/// }
/// ```
///
/// ```
/// # use std::sync::atomic::Ordering;
/// # use gpu_sync::{Blocks, Deadline};
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let counter = gpu.counter(0u64)?;
/// kernels.count_blocks.plan(&stream, Blocks::new(4).threads(32))?.launch(&counter)?;
/// counter.add(100, Ordering::Relaxed);
/// assert_eq!(counter.wait_until(|total| total >= 104, Deadline::default())?, 104);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "atomicAdd_system")]
pub struct Counter<T> {
    pub(crate) record: Record<T>,
}

read_methods! {
    /// The value.
    Counter, total
}

impl<T: Word> Counter<T> {
    /// Adds `amount`.
    pub fn add(&self, amount: T, ordering: Ordering) {
        self.record.counter().fetch_add(host_part(amount), ordering);
    }

    /// Subtracts `amount`.
    pub fn sub(&self, amount: T, ordering: Ordering) {
        self.record.counter().fetch_sub(host_part(amount), ordering);
    }
}

/// The host has the upper half, so that its carries never reach the device's.
fn host_part<T: Word>(amount: T) -> u128 {
    amount.widen().cast_unsigned() << 64
}

fn total<T: Word>(record: &Record<T>, ordering: Ordering) -> T {
    let parts = record.counter().load(match ordering {
        Ordering::Relaxed | Ordering::Acquire => ordering,
        _ => Ordering::SeqCst,
    });
    T::wrap(parts.wrapping_add(parts >> 64).cast_signed())
}

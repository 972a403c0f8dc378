//! Words that only one side writes.

use std::fmt;

use super::Record;
use crate::base::sync::Ordering;
use crate::error::Result;
use crate::runtime::deadline::Deadline;
use crate::runtime::host_wait::{self, Pending};
use crate::runtime::memory::{Update, Word};

/// A word that only the host writes, and that running kernels read. Clones are handles to the same
/// word.
///
/// Each call is one of std's atomic operations, at system scope. An [`Ordering`] that does not
/// apply to a call counts as `SeqCst`.
///
/// ```
/// # use std::sync::atomic::Ordering;
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let flags = gpu.host_word(0b01u32)?;
/// assert_eq!(flags.fetch_or(0b10, Ordering::Release), 0b01);
/// assert_eq!(flags.load(Ordering::Relaxed), 0b11);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone)]
pub struct HostWord<T> {
    pub(crate) record: Record<T>,
}

/// A word that only kernels write, with any atomic operation, and that the host reads while they
/// run. Clones are handles to the same word.
///
/// ```cpp
/// __device__ void relay(Watch& watch, HostWord<uint32_t> in, DeviceWord<uint32_t> out) {
///   if (!watch.wait_until([&] { return in.load() != 0; })) return;
///   if (is_first_thread()) out.store(in.load());
/// }
/// ```
///
/// ```
/// # use std::sync::atomic::Ordering;
/// # use gpu_sync::{Blocks, Deadline};
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let input = gpu.host_word(0u32)?;
/// let output = gpu.device_word(0u32)?;
/// kernels.relay.plan(&stream, Blocks::new(1).threads(32))?.launch(&input, &output)?;
/// input.store(42, Ordering::Release);
/// assert_eq!(output.wait_until(|value| value != 0, Deadline::default())?, 42);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone)]
pub struct DeviceWord<T> {
    pub(crate) record: Record<T>,
}

read_methods! {
    /// The value.
    HostWord, Record::load
}

read_methods! {
    /// The value.
    DeviceWord, Record::load
}

impl<T: Word> HostWord<T> {
    /// Stores `value`.
    pub fn store(&self, value: T, ordering: Ordering) {
        value.store(self.record.value(), ordering);
    }

    /// Stores `value` if the word holds `expected`. Returns the old value, as `Ok` if it did. A
    /// comparison that fails is a load, with as much of `ordering` as applies.
    ///
    /// # Errors
    ///
    /// The value that it held in place of `expected`.
    pub fn compare_exchange(&self, expected: T, value: T, ordering: Ordering) -> Result<T, T> {
        value.replace(self.record.value(), expected, ordering)
    }

    update_methods!(T);

    pub(crate) fn update(&self, update: Update, value: T, ordering: Ordering) -> T {
        value.update(self.record.value(), update, ordering)
    }
}

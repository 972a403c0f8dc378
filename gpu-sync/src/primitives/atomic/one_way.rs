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
#[derive(Clone)]
pub struct HostWord<T> {
    pub(crate) record: Record<T>,
}

/// A word that only kernels write, with any atomic operation, and that the host reads while they
/// run. Clones are handles to the same word.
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

    fn update(&self, update: Update, value: T, ordering: Ordering) -> T {
        value.update(self.record.value(), update, ordering)
    }
}

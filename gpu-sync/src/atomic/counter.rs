//! A number that both sides add to, each in words of its own.

use std::fmt;
use std::mem::offset_of;

use super::{Record, judge};
use crate::abi::{AtomicRecord, BY_DEVICE, BY_HOST};
use crate::device::Gpu;
use crate::error::Result;
use crate::host_wait::{self, Pending};
use crate::memory::{Update, Word};
use crate::sync::Ordering;
use crate::watch::Deadline;

const ADDED: usize = offset_of!(AtomicRecord, added);
const SUBTRACTED: usize = offset_of!(AtomicRecord, subtracted);

/// A number that the host and running kernels add to and subtract from. It takes no lock, loses no
/// update, and wraps. Clones are handles to the same counter.
#[derive(Clone)]
#[doc(alias = "atomicAdd_system")]
pub struct Counter<T> {
    pub(crate) record: Record<T>,
}

impl Gpu {
    /// Makes a counter that both sides update.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory).
    pub fn counter<T: Word>(self, value: T) -> Result<Counter<T>> {
        let counter = Counter { record: Record::new(self)? };
        counter.add(value, Ordering::Relaxed);
        Ok(counter)
    }
}

reading! {
    /// The value. It counts every update that came before, and perhaps some that race with it. It
    /// never counts a subtraction without the additions that were ordered before that, so a count
    /// of things in use is not seen to reach zero early.
    Counter, total
}

impl<T: Word> Counter<T> {
    /// Adds `amount`.
    pub fn add(&self, amount: T, ordering: Ordering) {
        amount.update(self.record.word(ADDED + 8 * BY_HOST), Update::Add, ordering);
    }

    /// Subtracts `amount`.
    pub fn sub(&self, amount: T, ordering: Ordering) {
        amount.update(self.record.word(SUBTRACTED + 8 * BY_HOST), Update::Add, ordering);
    }
}

fn total<T: Word>(record: &Record<T>, ordering: Ordering) -> T {
    // The additions must be read after the subtractions, whatever the caller needs.
    let ordering = if ordering == Ordering::Relaxed { Ordering::Acquire } else { ordering };
    let sum = |words: usize| -> i128 {
        let load = |side: usize| T::load(record.word(words + 8 * side), ordering).widen();
        load(BY_HOST) + load(BY_DEVICE)
    };
    let subtracted = sum(SUBTRACTED);
    T::wrap(sum(ADDED) - subtracted)
}

//! `Atomic`: a word on which both the host and kernels have every operation.

use std::fmt;

use super::Record;
use super::lock::LockRequest;
use crate::base::sync::Ordering;
use crate::error::{Result, Unmet};
use crate::runtime::deadline::Deadline;
use crate::runtime::host_wait::{self, Pending, Readiness};
use crate::runtime::memory::{Update, Word};
use crate::runtime::stream::Stream;

/// A word on which the host and running kernels have every atomic operation. Clones are handles to
/// the same word.
///
/// Unless it [is native](Self::is_native), each call but `load` takes a lock between the host and
/// the device, which costs a kernel several microseconds. A [`Counter`](crate::Counter), a
/// [`HostWord`](crate::HostWord) and a [`DeviceWord`](crate::DeviceWord) need none.
///
/// The lock's holder runs no code of yours and never waits, so a cancel cannot leave it locked. A
/// call fails, and changes nothing, with [`Error::Expired`](crate::Error::Expired) if the holder is
/// descheduled for the whole deadline, or [`Error::ContextLost`](crate::Error::ContextLost) if the
/// holder's kernel has trapped.
///
/// An [`Ordering`] that does not apply to a call counts as `SeqCst`.
///
/// ```cpp
/// __device__ void lower_to(int32_t value, Atomic<int32_t> least) {
///   if (is_first_thread() && !least.fetch_min(value)) return;
/// }
/// ```
///
/// ```
/// # use std::sync::atomic::Ordering;
/// # use gpu_sync::Blocks;
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let least = stream.atomic(100)?;
/// let lower_to = kernels.lower_to.plan(&stream, Blocks::new(1).threads(32))?;
/// let launched = lower_to.launch(7, &least)?;
/// least.fetch_min(40, Ordering::SeqCst)?; // The kernel may be updating it too.
/// launched.wait()?;
/// assert_eq!(least.load(Ordering::SeqCst), 7);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone)]
pub struct Atomic<T> {
    pub(crate) record: Record<T>,
    deadline: Deadline,
}

impl Stream {
    /// Makes a word that both sides update. Any stream can use it.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory).
    pub fn atomic<T: Word>(&self, value: T) -> Result<Atomic<T>> {
        let record = match self.gpu().limits().has_host_atomics {
            true => Record::new(self.gpu()),
            false => Record::with_device_lock(self),
        };
        let record = record?.starting_at(value).written_by_kernels();
        Ok(Atomic { record, deadline: Deadline::default() })
    }
}

read_methods! {
    /// The value. This takes no lock.
    Atomic, Record::load
}

impl<T: Word> Atomic<T> {
    /// Whether the hardware makes the two sides atomic against each other, so that there is no
    /// lock.
    pub fn is_native(&self) -> bool {
        !self.record.has_device_lock()
    }

    /// Sets how long this handle's calls wait for the lock.
    #[must_use]
    pub fn with_deadline(self, deadline: impl Into<Deadline>) -> Self {
        Self { deadline: deadline.into(), ..self }
    }

    /// Stores `value`.
    ///
    /// # Errors
    ///
    /// [`Error::Expired`](crate::Error::Expired) if the lock stays taken.
    #[track_caller]
    pub fn store(&self, value: T, ordering: Ordering) -> Result<()> {
        self.swap(value, ordering).map(drop)
    }

    /// Stores `value` if the word holds `expected`. Gives the old value, as `Ok` if it did. A
    /// comparison that fails is a load, with as much of `ordering` as applies.
    ///
    /// ```
    /// # use std::sync::atomic::Ordering;
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let owner = stream.atomic(0u32)?;
    /// assert_eq!(owner.compare_exchange(0, 1, Ordering::SeqCst)?, Ok(0));
    /// assert_eq!(owner.compare_exchange(0, 2, Ordering::SeqCst)?, Err(1));
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Expired`](crate::Error::Expired) if the lock stays taken.
    #[track_caller]
    pub fn compare_exchange(
        &self,
        expected: T,
        value: T,
        ordering: Ordering,
    ) -> Result<Result<T, T>> {
        self.with_lock(|word| value.replace(word, expected, ordering))
    }

    update_methods!(Result<T>);

    #[track_caller]
    pub(crate) fn update(&self, update: Update, value: T, ordering: Ordering) -> Result<T> {
        self.with_lock(|word| value.update(word, update, ordering))
    }

    #[track_caller]
    fn with_lock<R>(&self, change: impl FnOnce(&T::Atomic) -> R) -> Result<R> {
        let memory = &self.record.memory;
        let mut request = LockRequest::new(memory);
        if !self.is_native() {
            host_wait::wait_without_flush(memory.gpu, self.deadline, || {
                Ok(if request.try_acquire() {
                    Readiness::Ready(())
                } else {
                    Readiness::Unmet(Unmet::Lock)
                })
            })?;
        }
        Ok(change(self.record.value()))
    }
}

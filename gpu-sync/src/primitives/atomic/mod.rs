//! Words that the host and running kernels update atomically. The device's side is `atomic.cuh`.
//!
//! Over PCIe, a read-modify-write by one side can lose the other side's update. So each of these
//! types either has one writing side, gives each side words of its own, or takes a lock.

/// Defines `load`, the waits and `Debug` for a type with a `record`, whose value `$read` loads.
macro_rules! read_methods {
    ($(#[$doc:meta])* $name:ident, $read:path) => {
        impl<T: Word> $name<T> {
            $(#[$doc])*
            pub fn load(&self, ordering: Ordering) -> T {
                $read(&self.record, ordering)
            }

            /// Waits until the value meets `condition`, and returns it, as an acquiring load does.
            /// A value that comes and goes between two polls is missed.
            ///
            /// # Errors
            ///
            /// - [`Error::Expired`](crate::Error::Expired) at the deadline, with the last value.
            /// - In place of the value, the failure of a kernel that can write the word, or of that
            ///   kernel's input, until it has been [acknowledged](crate::Stream::acknowledge).
            #[track_caller]
            pub fn wait_until(
                &self,
                mut condition: impl FnMut(T) -> bool,
                deadline: impl Into<Deadline>,
            ) -> Result<T> {
                let poll = || self.record.check(self.load(Ordering::Acquire), &mut condition);
                host_wait::wait(self.record.memory.gpu, deadline.into(), poll)
            }

            /// As [`wait_until`](Self::wait_until), for `.await`. The condition is also called on
            /// a thread that serves all futures, so it must be quick.
            #[must_use = "a future does nothing unless it is awaited"]
            #[track_caller]
            pub fn wait_until_async(
                &self,
                mut condition: impl FnMut(T) -> bool + Send + 'static,
                deadline: impl Into<Deadline>,
            ) -> Pending<T> {
                let word = self.clone();
                let poll = move || word.record.check(word.load(Ordering::Acquire), &mut condition);
                Pending::new(self.record.memory.gpu, deadline.into(), poll)
            }
        }

        impl<T: Word> fmt::Debug for $name<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.load(Ordering::Relaxed)).finish()
            }
        }
    };
}

/// Defines `swap` and the `fetch_` methods for a type whose `update` returns `$output`.
macro_rules! update_methods {
    ($output:ty) => {
        update_methods! {
            $output;
            swap Swap "Stores `value`",
            fetch_add Add "Adds `value`, wrapping",
            fetch_sub Sub "Subtracts `value`, wrapping",
            fetch_min Min "Keeps the lesser of the two",
            fetch_max Max "Keeps the greater of the two",
            fetch_and And "Clears the bits that `value` lacks",
            fetch_or Or "Sets the bits of `value`",
            fetch_xor Xor "Flips the bits of `value`"
        }
    };
    ($output:ty; $($name:ident $update:ident $does:literal),*) => {$(
        #[doc = concat!($does, ", and returns the old value.")]
        #[track_caller]
        #[allow(clippy::missing_errors_doc, reason = "only an `Atomic` fails, as its own docs say")]
        pub fn $name(&self, value: T, ordering: Ordering) -> $output {
            self.update(Update::$update, value, ordering)
        }
    )*};
}

mod counter;
mod full;
mod lock;
mod one_way;
mod record;

pub use self::counter::Counter;
pub use self::full::Atomic;
pub use self::one_way::{DeviceWord, HostWord};
use self::record::Record;
use crate::base::abi::RawAtomic;
use crate::base::sync::Ordering;
use crate::error::Result;
use crate::primitives::parameter::{Argument, Parameter, ParameterType};
use crate::runtime::device::Gpu;
use crate::runtime::memory::Word;

macro_rules! parameters {
    ($($name:ident),*) => {$(
        // SAFETY: it sends a `RawAtomic`, and lists the record's memory.
        #[allow(unsafe_code)]
        unsafe impl<'a, T: Word> Parameter<'a> for &'a $name<T> {
            fn describe() -> ParameterType {
                ParameterType::new::<RawAtomic, T>(concat!(stringify!($name), "<{}>"))
            }

            #[inline]
            fn argument(&self) -> Argument<'a, '_> {
                Argument::sending(self.record.raw()).sharing(&self.record.memory, &self.record)
            }
        }
    )*};
}

parameters!(HostWord, DeviceWord, Counter, Atomic);

impl Gpu {
    /// Makes a word that only the host writes.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory).
    pub fn host_word<T: Word>(self, value: T) -> Result<HostWord<T>> {
        Ok(HostWord { record: Record::new(self)?.starting_at(value) })
    }

    /// Makes a word that only kernels write.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory).
    pub fn device_word<T: Word>(self, value: T) -> Result<DeviceWord<T>> {
        Ok(DeviceWord { record: Record::new(self)?.starting_at(value).written_by_kernels() })
    }

    /// Makes a counter that both sides update.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`](crate::Error::OutOfMemory).
    pub fn counter<T: Word>(self, value: T) -> Result<Counter<T>> {
        let counter = Counter { record: Record::new(self)?.written_by_kernels() };
        counter.add(value, Ordering::Relaxed);
        Ok(counter)
    }
}

//! The integers that the host and running kernels can share.

use std::fmt::Debug;
use std::sync::atomic::{AtomicI32, AtomicI64, AtomicU32, AtomicU64, Ordering};

use bytemuck::Pod;

pub(crate) use self::sealed::Update;

/// The types that [`Mapped`](crate::Mapped) and the atomics hold: `u32`, `i32`, `u64` and `i64`.
pub trait Word: Pod + Debug + Send + Sync + sealed::Word {}

mod sealed {
    use super::Ordering;

    #[derive(Clone, Copy, Debug)]
    pub enum Update {
        Swap,
        Add,
        Sub,
        Min,
        Max,
        And,
        Or,
        Xor,
    }

    /// An ordering that does not apply to an operation counts as `SeqCst`, where std would panic.
    pub trait Word: Sized {
        /// Has the size of `Self`, and is aligned to it.
        type Atomic;
        fn load(word: &Self::Atomic, ordering: Ordering) -> Self;
        fn store(self, word: &Self::Atomic, ordering: Ordering);
        fn update(self, word: &Self::Atomic, update: Update, ordering: Ordering) -> Self;
        fn replace(
            self,
            word: &Self::Atomic,
            expected: Self,
            ordering: Ordering,
        ) -> Result<Self, Self>;
        fn widen(self) -> i128;
        fn wrap(number: i128) -> Self;
    }
}

macro_rules! words {
    ($($type:ty: $atomic:ty),*) => {$(
        impl Word for $type {}

        impl sealed::Word for $type {
            type Atomic = $atomic;

            #[inline]
            fn load(word: &$atomic, ordering: Ordering) -> Self {
                word.load(match ordering {
                    Ordering::Relaxed | Ordering::Acquire => ordering,
                    _ => Ordering::SeqCst,
                })
            }

            #[inline]
            fn store(self, word: &$atomic, ordering: Ordering) {
                word.store(self, match ordering {
                    Ordering::Relaxed | Ordering::Release => ordering,
                    _ => Ordering::SeqCst,
                });
            }

            #[inline]
            fn update(self, word: &$atomic, update: Update, ordering: Ordering) -> Self {
                match update {
                    Update::Swap => word.swap(self, ordering),
                    Update::Add => word.fetch_add(self, ordering),
                    Update::Sub => word.fetch_sub(self, ordering),
                    Update::Min => word.fetch_min(self, ordering),
                    Update::Max => word.fetch_max(self, ordering),
                    Update::And => word.fetch_and(self, ordering),
                    Update::Or => word.fetch_or(self, ordering),
                    Update::Xor => word.fetch_xor(self, ordering),
                }
            }

            #[inline]
            fn replace(self, word: &$atomic, expected: Self, ordering: Ordering) -> Result<Self, Self> {
                word.compare_exchange(expected, self, ordering, match ordering {
                    Ordering::Relaxed | Ordering::Release => Ordering::Relaxed,
                    Ordering::Acquire | Ordering::AcqRel => Ordering::Acquire,
                    _ => Ordering::SeqCst,
                })
            }

            #[inline]
            fn widen(self) -> i128 {
                self.into()
            }

            #[inline]
            fn wrap(number: i128) -> Self {
                number as Self
            }
        }
    )*};
}

words!(u32: AtomicU32, i32: AtomicI32, u64: AtomicU64, i64: AtomicI64);

//! The synchronisation types that the crate uses: std's, and a mutex that checks the lock order.

pub(crate) mod rank;
#[cfg(feature = "tracing")]
pub(crate) mod unlocked;

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering};
pub(crate) use std::sync::{Arc, OnceLock, Weak};
use std::sync::{Condvar, PoisonError, TryLockError};
use std::time::Duration;

use self::rank::Rank;

/// A mutex with a [rank], which ignores poisoning: the caller's panics are caught before they leave
/// a lock, and `Drop` must be able to take locks during a panic.
#[derive(Debug)]
pub(crate) struct Mutex<R, T>(std::sync::Mutex<T>, PhantomData<R>);

impl<R: Rank, T: Default> Default for Mutex<R, T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<R: Rank, T> Mutex<R, T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value), PhantomData)
    }

    #[inline]
    #[cfg_attr(debug_assertions, track_caller)]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        rank::check::<R>();
        MutexGuard::new::<R>(self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// This cannot deadlock, so it may be called in any order.
    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        let guard = match self.0.try_lock() {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        Some(MutexGuard::new::<R>(guard))
    }

    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug)]
pub(crate) struct MutexGuard<'a, T> {
    guard: std::sync::MutexGuard<'a, T>,
    _rank: rank::Held,
    /// Last, so that it is dropped once the lock is free.
    #[cfg(feature = "tracing")]
    _held: unlocked::Held,
}

impl<'a, T> MutexGuard<'a, T> {
    #[inline]
    fn new<R: Rank>(guard: std::sync::MutexGuard<'a, T>) -> Self {
        Self {
            guard,
            _rank: rank::Held::new::<R>(),
            #[cfg(feature = "tracing")]
            _held: unlocked::Held::new(),
        }
    }

    /// Releases the lock until `wake` is notified or `timeout` has passed. It may wake spuriously.
    pub(crate) fn sleep(mut self, wake: &Condvar, timeout: Option<Duration>) -> Self {
        self.guard = match timeout {
            Some(timeout) => {
                wake.wait_timeout(self.guard, timeout).unwrap_or_else(PoisonError::into_inner).0
            }
            None => wake.wait(self.guard).unwrap_or_else(PoisonError::into_inner),
        };
        self
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

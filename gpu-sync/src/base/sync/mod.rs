//! The synchronisation types that the crate uses.

#[cfg(feature = "tracing")]
pub(crate) mod unlocked;

use std::ops::{Deref, DerefMut};
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64, Ordering};
pub(crate) use std::sync::{Arc, OnceLock, Weak};
use std::sync::{Condvar, PoisonError, TryLockError};
use std::time::Duration;

/// A mutex that ignores poisoning: the caller's panics are caught before they leave a lock, and
/// `Drop` must be able to take them during a panic.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(std::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(std::sync::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard::new(self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(MutexGuard::new(guard)),
            Err(TryLockError::Poisoned(poisoned)) => Some(MutexGuard::new(poisoned.into_inner())),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug)]
pub(crate) struct MutexGuard<'a, T> {
    guard: std::sync::MutexGuard<'a, T>,
    /// Last, so that it is dropped once the lock is free.
    #[cfg(feature = "tracing")]
    _held: unlocked::Held,
}

impl<'a, T> MutexGuard<'a, T> {
    #[inline]
    fn new(guard: std::sync::MutexGuard<'a, T>) -> Self {
        Self {
            guard,
            #[cfg(feature = "tracing")]
            _held: unlocked::Held::new(),
        }
    }

    /// Frees the lock until `wake` is notified, or `limit` has passed, or for no reason.
    pub(crate) fn sleep(mut self, wake: &Condvar, limit: Option<Duration>) -> Self {
        self.guard = match limit {
            Some(it) => wake.wait_timeout(self.guard, it).unwrap_or_else(PoisonError::into_inner).0,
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

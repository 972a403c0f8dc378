//! gpu-sync's `sync` module, on loom.
//!
//! `Arc` is the standard one, since loom's has no `Weak`. Loom sees no order from its counts, so it
//! can only find more races for that.

use std::marker::PhantomData;
pub(crate) use std::sync::atomic::Ordering;
pub(crate) use std::sync::{Arc, Weak};

use loom::sync::atomic;

pub(crate) use crate::rank;

/// Loom treats a `SeqCst` access as `AcqRel`. So each such write gets a fence, as it does on x86.
fn fenced<T>(ordering: Ordering, write: T) -> T {
    if ordering == Ordering::SeqCst {
        atomic::fence(ordering);
    }
    write
}

macro_rules! atomics {
    ($($name:ident($value:ty), stored by $store:ident: $($update:ident)*;)*) => {$(
        #[derive(Debug, Default)]
        pub(crate) struct $name(atomic::$name);

        impl From<$value> for $name {
            fn from(value: $value) -> Self {
                Self::new(value)
            }
        }

        impl $name {
            pub(crate) fn new(value: $value) -> Self {
                Self(atomic::$name::new(value))
            }

            pub(crate) fn load(&self, ordering: Ordering) -> $value {
                self.0.load(ordering)
            }

            pub(crate) fn store(&self, value: $value, ordering: Ordering) {
                self.0.$store(value, ordering);
                fenced(ordering, ());
            }

            pub(crate) fn compare_exchange(&self, old: $value, new: $value, success: Ordering, failure: Ordering) -> Result<$value, $value> {
                fenced(success, self.0.compare_exchange(old, new, success, failure))
            }

            $(pub(crate) fn $update(&self, value: $value, ordering: Ordering) -> $value {
                fenced(ordering, self.0.$update(value, ordering))
            })*
        }
    )*};
}

atomics! {
    // Loom may order a store ahead of a racing swap that did not read it, which no machine does. A
    // flag that one thread sets by a swap and another clears would then stay set.
    AtomicBool(bool), stored by swap: swap;
    AtomicU8(u8), stored by store:;
    AtomicU32(u32), stored by store:;
    AtomicU64(u64), stored by store: swap fetch_add fetch_sub fetch_max;
}

/// Loom's lock is made on first use, so that this can be a `static`'s type, as gpu-sync's can.
#[derive(Debug)]
pub(crate) struct Mutex<R, T> {
    rank: PhantomData<R>,
    loom_lock: std::sync::OnceLock<loom::sync::Mutex<()>>,
    value: std::sync::Mutex<T>,
}

pub(crate) struct MutexGuard<'a, T> {
    value: std::sync::MutexGuard<'a, T>,
    _loom_guard: loom::sync::MutexGuard<'a, ()>,
}

impl<R, T: Default> Default for Mutex<R, T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<R, T> Mutex<R, T> {
    pub(crate) const fn new(value: T) -> Self {
        Self {
            rank: PhantomData,
            loom_lock: std::sync::OnceLock::new(),
            value: std::sync::Mutex::new(value),
        }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        let _loom_guard = self.loom_lock.get_or_init(Default::default).lock().unwrap();
        MutexGuard { value: self.value.lock().unwrap(), _loom_guard }
    }

    pub(crate) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        let _loom_guard = self.loom_lock.get_or_init(Default::default).try_lock().ok()?;
        Some(MutexGuard { value: self.value.lock().unwrap(), _loom_guard })
    }

    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.value.get_mut().unwrap()
    }
}

impl<T> std::ops::Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> std::ops::DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

#[derive(Debug)]
pub(crate) struct OnceLock<T> {
    is_set: AtomicBool,
    setting: Mutex<(), ()>,
    value: std::sync::OnceLock<T>,
}

impl<T> Default for OnceLock<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> From<T> for OnceLock<T> {
    fn from(value: T) -> Self {
        Self { is_set: true.into(), value: value.into(), ..Self::new() }
    }
}

impl<T: Clone> Clone for OnceLock<T> {
    fn clone(&self) -> Self {
        let clone = Self::new();
        self.get().map(|value| clone.get_or_init(|| value.clone()));
        clone
    }
}

impl<T> OnceLock<T> {
    pub(crate) fn new() -> Self {
        Self { is_set: false.into(), setting: Mutex::new(()), value: std::sync::OnceLock::new() }
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.is_set.load(Ordering::Acquire).then(|| self.value.get()).flatten()
    }

    pub(crate) fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        let _setting = self.setting.lock();
        let value = self.value.get_or_init(make);
        self.is_set.store(true, Ordering::Release);
        value
    }
}

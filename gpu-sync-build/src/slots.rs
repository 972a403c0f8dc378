//! Keeping compilers within Cargo's limit on parallel jobs.
//!
//! Cargo starts a build script with one job slot. Each further compiler that runs at the same time
//! needs a token from Cargo's jobserver, whichever thread of the script starts it.

use std::iter;
use std::sync::{Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jobserver::{Acquired, Client};

/// A thread cannot block on both the script's own slot and the jobserver, so it polls the latter.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[allow(unsafe_code)]
// SAFETY: Cargo opens the descriptors that it names for a build script, and only code that owned
// them could have closed them.
static JOBSERVER: LazyLock<Option<Client>> = LazyLock::new(|| unsafe { Client::from_env() });

static OWN_SLOT_IS_FREE: Mutex<bool> = Mutex::new(true);
static SLOT_RELEASED: Condvar = Condvar::new();

/// The right to run one compiler thread, until it is dropped.
#[derive(Debug)]
pub(crate) struct JobSlot {
    /// `None` stands for the script's own slot.
    token: Option<Acquired>,
}

impl JobSlot {
    /// Waits for a slot. The caller must hold none, or it could wait for itself.
    pub(crate) fn acquire() -> Self {
        let mut own_is_free = lock_own_slot();
        loop {
            if let Some(slot) = Self::try_acquire(&mut own_is_free) {
                return slot;
            }
            let woken = SLOT_RELEASED.wait_timeout(own_is_free, POLL_INTERVAL);
            (own_is_free, _) = woken.unwrap_or_else(PoisonError::into_inner);
        }
    }

    /// Takes up to `most` slots that are idle at this moment.
    pub(crate) fn acquire_idle(most: usize) -> Vec<Self> {
        let mut own_is_free = lock_own_slot();
        iter::from_fn(|| Self::try_acquire(&mut own_is_free)).take(most).collect()
    }

    fn try_acquire(own_is_free: &mut bool) -> Option<Self> {
        if *own_is_free {
            *own_is_free = false;
            return Some(Self { token: None });
        }
        let token = JOBSERVER.as_ref()?.try_acquire().ok()??;
        Some(Self { token: Some(token) })
    }
}

impl Drop for JobSlot {
    fn drop(&mut self) {
        match self.token.take() {
            Some(token) => drop(token),
            None => *lock_own_slot() = true,
        }
        SLOT_RELEASED.notify_one();
    }
}

fn lock_own_slot() -> MutexGuard<'static, bool> {
    OWN_SLOT_IS_FREE.lock().unwrap_or_else(PoisonError::into_inner)
}

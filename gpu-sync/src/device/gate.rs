//! Keeps the driver calls that wait for running kernels apart from the kernels that wait.

use crate::error::{Error, Result};
use crate::sync::{Arc, Mutex};
use crate::watch::Watch;

/// A launch that may wait for something outside its own grid.
#[derive(Debug)]
pub(crate) struct Waiter {
    pub(crate) kernel: &'static str,
    pub(crate) watch: Arc<Watch>,
    pub(crate) sequence: u64,
}

impl Waiter {
    fn is_live(&self) -> bool {
        self.watch.finished() < self.sequence
    }
}

#[derive(Debug, Default)]
pub(crate) struct Gate {
    /// Held for the whole of a stalling call, and briefly to add a waiter.
    door: Mutex<()>,
    /// The last waiter of each stream: the earlier ones end before it does.
    waiters: Mutex<Vec<Waiter>>,
}

impl Gate {
    /// Runs `launch` when no stalling call is under way, and keeps them out until the waiter ends.
    /// The caller has the waiter's stream to itself.
    pub(crate) fn admit(&self, waiter: Waiter, launch: impl FnOnce() -> Result<()>) -> Result<()> {
        let watch = Arc::clone(&waiter.watch);
        let earlier = {
            let _door = self.door.lock();
            self.replace(&watch, Some(waiter))
        };
        // No lock is held here: a launch can block, and the waiter that frees it must get in.
        launch().inspect_err(|_| drop(self.replace(&watch, earlier)))
    }

    fn replace(&self, watch: &Arc<Watch>, waiter: Option<Waiter>) -> Option<Waiter> {
        let mut waiters = self.waiters.lock();
        waiters.retain(Waiter::is_live);
        let index = waiters.iter().position(|other| Arc::ptr_eq(&other.watch, watch));
        let earlier = index.map(|index| waiters.swap_remove(index));
        waiters.extend(waiter);
        earlier
    }

    /// Runs `stalling`, unless a waiter is live. `call` is its name in the refusal.
    pub(crate) fn exclude_waiters<T>(
        &self,
        call: &'static str,
        stalling: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let _door = self.door.lock();
        match self.live_waiter() {
            Some(waiter) => Err(Error::WaiterLive { call, waiter }),
            None => stalling(),
        }
    }

    pub(crate) fn live_waiter(&self) -> Option<&'static str> {
        let mut waiters = self.waiters.lock();
        waiters.retain(Waiter::is_live);
        waiters.first().map(|waiter| waiter.kernel)
    }
}

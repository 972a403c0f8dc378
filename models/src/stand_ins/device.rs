//! A device with no waiter, and a driver whose calls do nothing.

use std::time::Duration;

use crate::deadline::DeadlineScale;
use crate::error::Result;
pub(crate) use crate::retired::Retired;
use crate::sync::MutexGuard;

pub(crate) type Address = u64;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Gpu;

impl Gpu {
    pub(crate) fn deadline_scale(self) -> DeadlineScale {
        DeadlineScale::from_environment().unwrap()
    }

    pub(crate) fn check_alive(self) -> Result<()> {
        Ok(())
    }

    pub(crate) fn enter(self) -> Result<Current<'static>> {
        Ok(Current::default())
    }

    pub(crate) fn flush_printf(self) {}

    pub(crate) fn lock_replays(self) -> MutexGuard<'static, ()> {
        loom::lazy_static! {
            static ref REPLAY_LOCK: crate::sync::Mutex<crate::rank::Replays, ()> = Default::default();
        }
        REPLAY_LOCK.lock()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Current<'a>(std::marker::PhantomData<&'a ()>);

#[derive(Debug, Default)]
pub(crate) struct Demand {}

/// `backoff::wait`, with no clock.
pub(crate) fn wait<T, E>(
    _: Duration,
    mut poll: impl FnMut(Duration) -> Result<Option<T>, E>,
) -> Result<T, E> {
    loop {
        match poll(Duration::ZERO)? {
            Some(value) => return Ok(value),
            None => loom::thread::yield_now(),
        }
    }
}

/// `backoff::wait_until`.
pub(crate) fn wait_until<E>(mut is_ready: impl FnMut() -> Result<bool, E>) -> Result<(), E> {
    wait(Duration::MAX, |_| is_ready().map(|is_ready| is_ready.then_some(())))
}

/// `fork::check`.
pub(crate) fn check() -> Result<()> {
    Ok(())
}

/// `fork::is_child`.
pub(crate) fn is_child() -> bool {
    false
}

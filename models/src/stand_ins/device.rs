//! A device with no waiter, and a driver whose calls do nothing.

use std::time::Duration;

use crate::error::Result;
pub(crate) use crate::retired::Retired;
use crate::sync::{Arc, MutexGuard};
use crate::watch::{DeadlineScale, Watch};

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

    pub(crate) fn gate(self) -> Self {
        self
    }

    pub(crate) fn may_have_waiter(self) -> bool {
        false
    }

    pub(crate) fn admit_overwrite(self, _: (&Arc<Watch>, u64), _: usize) -> Result<()> {
        Ok(())
    }

    pub(crate) fn take_graph_turn(self) -> MutexGuard<'static, ()> {
        loom::lazy_static! {
            static ref TURN: crate::sync::Mutex<()> = Default::default();
        }
        TURN.lock()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Current<'a>(std::marker::PhantomData<&'a ()>);

#[allow(unsafe_code)]
impl Current<'_> {
    /// # Safety
    ///
    /// None is needed.
    pub(crate) unsafe fn copy(&self, _: Address, _: Address, _: usize, _: &()) -> Result<()> {
        Ok(())
    }
}

/// `backoff::pause`.
pub(crate) fn pause(_: Duration, _: Duration) {
    loom::thread::yield_now();
}

/// `fork::check`.
pub(crate) fn check() -> Result<()> {
    Ok(())
}

/// `fork::is_child`.
pub(crate) fn is_child() -> bool {
    false
}

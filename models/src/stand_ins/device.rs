//! One device, and a driver whose calls do nothing.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::time::Duration;

use crate::admission::Admission;
use crate::deadline::DeadlineScale;
use crate::error::{Error, Result};
use crate::occupancy::samples;
pub(crate) use crate::retired::{KeepAlive, Retired};
use crate::status_page::StatusPage;
use crate::sync::{Mutex, MutexGuard, rank};

pub(crate) type Address = u64;

// Loom makes these anew for each interleaving.
loom::lazy_static! {
    static ref REPLAY_LOCK: Mutex<rank::Replays, ()> = Mutex::default();
    static ref ADMISSION: Admission =
        Admission::new(&Context, &RawStream, &samples::hopper(), Gpu.deadline_scale());
}

/// It also stands in for the device's record of `printf`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Gpu;

impl Gpu {
    pub(crate) fn admission(self) -> &'static Admission {
        &ADMISSION
    }

    pub(crate) fn context(self) -> &'static Context {
        &Context
    }

    pub(crate) fn deadline_scale(self) -> DeadlineScale {
        DeadlineScale::from_environment().unwrap()
    }

    pub(crate) fn check_alive(self) -> Result<()> {
        Ok(())
    }

    pub(crate) fn check_alive_now_and_then(self) -> Result<()> {
        Ok(())
    }

    pub(crate) fn enter(self) -> Result<Current<'static>> {
        Ok(Current::default())
    }

    pub(crate) fn printf(self) -> Self {
        self
    }

    pub(crate) fn note_work(self, _: &StatusPage, _: u64) {}

    pub(crate) fn flush_printf(self) {}

    pub(crate) fn lock_replays(self) -> MutexGuard<'static, ()> {
        REPLAY_LOCK.lock()
    }
}

/// It is never lost.
#[derive(Debug)]
pub(crate) struct Context;

impl Context {
    pub(crate) fn loss(&self) -> Option<Error> {
        None
    }

    pub(crate) fn check_alive(&self, _: &RawStream) -> Result<()> {
        Ok(())
    }
}

#[derive(Debug)]
pub(crate) struct RawStream;

pub(crate) enum ValueOperation {
    Write(Address, u64),
}

#[derive(Debug, Default)]
pub(crate) struct Current<'a>(PhantomData<&'a ()>);

impl Current<'_> {
    /// # Safety
    ///
    /// None is needed.
    pub(crate) unsafe fn operate_on_values<const N: usize>(
        &self,
        _: &RawStream,
        _: [ValueOperation; N],
    ) -> Result<()> {
        Ok(())
    }
}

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

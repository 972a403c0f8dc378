//! What a binding to another language adds to a call: its caller's line, and a way to interrupt it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::{Error, Result, Site};

/// A shorter wait is not interrupted, so that the spinning part of a wait stays as fast.
const INTERRUPTIBLE_AFTER: Duration = Duration::from_millis(2);

thread_local! {
    static CURRENT: Cell<FrontEnd> = const { Cell::new(FrontEnd::new()) };
}

/// The program that a binding calls this crate for, such as a Python interpreter.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// use std::time::Duration;
///
/// use gpu_sync::untyped::FrontEnd;
/// use gpu_sync::{Deadline, Error};
///
/// let (_notifier, never) = stream.host_signals(1)?;
/// let script = FrontEnd::new().called_from("train.py", 7);
/// let error = script.run(|| never.wait(0, 1, Duration::from_millis(1))).unwrap_err();
/// assert_eq!(error.site().unwrap().to_string(), "train.py:7");
///
/// let impatient = FrontEnd::new().interrupted_if(|| true);
/// assert_eq!(impatient.run(|| never.wait(0, 1, Deadline::CancelOnly)), Err(Error::Interrupted));
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct FrontEnd {
    site: Option<&'static Site>,
    is_interrupted: Option<fn() -> bool>,
}

impl FrontEnd {
    /// One that changes nothing.
    pub const fn new() -> Self {
        Self { site: None, is_interrupted: None }
    }

    /// Makes errors name this line where they would name the Rust caller's. Each distinct line is
    /// kept for the rest of the process.
    pub fn called_from(self, file: &str, line: u32) -> Self {
        type Lines = BTreeMap<u32, &'static Site>;
        // No other lock is taken under it, so it needs no rank.
        static SITES: Mutex<BTreeMap<String, Lines>> = Mutex::new(BTreeMap::new());
        let mut sites = SITES.lock().unwrap_or_else(PoisonError::into_inner);
        let known = sites.get(file).and_then(|lines| lines.get(&line)).copied();
        let site = known.unwrap_or_else(|| {
            let site = &*Box::leak(Box::new(Site::in_kernel(Some(file.into()), line)));
            sites.entry(file.into()).or_default().insert(line, site);
            site
        });
        Self { site: Some(site), ..self }
    }

    /// Makes long waits call `is_interrupted` between polls, and fail with [`Error::Interrupted`]
    /// if it returns true. Once it has, it must do so until [`run`](Self::run) returns.
    ///
    /// That covers the host's waits for work and for primitives, and a launch's wait for admission.
    /// The wait for a gap between waiters, which lasts 5 seconds at most, is not interrupted.
    pub fn interrupted_if(self, is_interrupted: fn() -> bool) -> Self {
        Self { is_interrupted: Some(is_interrupted), ..self }
    }

    /// Applies it to the calls that `calls` makes on this thread.
    #[inline]
    pub fn run<T>(self, calls: impl FnOnce() -> T) -> T {
        struct Restore(FrontEnd);

        impl Drop for Restore {
            #[inline]
            fn drop(&mut self) {
                CURRENT.set(self.0);
            }
        }

        let _restore = Restore(CURRENT.replace(self));
        calls()
    }

    #[inline]
    pub(super) fn site() -> Option<&'static Site> {
        CURRENT.get().site
    }

    /// Fails if this thread's wait, which has lasted `waited`, is to end.
    #[inline]
    pub(crate) fn check_interrupt(waited: Duration) -> Result<()> {
        let is_interrupted = || CURRENT.get().is_interrupted.is_some_and(|ask| ask());
        match waited >= INTERRUPTIBLE_AFTER && is_interrupted() {
            true => Err(Error::Interrupted),
            false => Ok(()),
        }
    }
}

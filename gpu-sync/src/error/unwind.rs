//! Catches panics in the user's closures, so that they cannot cut the library's work short.

use std::any::Any;
use std::mem;
use std::panic::{self, AssertUnwindSafe};

use super::{Error, Result};

/// Turns a panic into [`Error::Panicked`]. `what` names the closure in the message.
pub(crate) fn catch<T>(what: &'static str, closure: impl FnOnce() -> T) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(closure)).map_err(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref().copied()).unwrap_or("with no message");
        let error = Error::Panicked { what, message: text.into() };
        discard(payload);
        error
    })
}

/// Turns a panic into `None`, for closures whose failure there is nobody to report to.
pub(crate) fn shield<T>(closure: impl FnOnce() -> T) -> Option<T> {
    panic::catch_unwind(AssertUnwindSafe(closure)).map_err(discard).ok()
}

/// A panic's payload is the user's value too, and dropping it may panic in turn.
fn discard(payload: Box<dyn Any + Send>) {
    let _ = panic::catch_unwind(AssertUnwindSafe(|| drop(payload))).map_err(mem::forget);
}

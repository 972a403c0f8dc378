//! Keeps a panic in the caller's code from cutting the library's work short.

use std::any::Any;
use std::mem;
use std::panic::{self, AssertUnwindSafe};

use super::{Error, Result};

/// Turns a panic into an error that calls the closure `what`.
pub(crate) fn catch<T>(what: &'static str, closure: impl FnOnce() -> T) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(closure)).map_err(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref().copied()).unwrap_or("with no message");
        let error = Error::Panicked { what, message: text.into() };
        discard(payload);
        error
    })
}

/// Gives `None` for a panic, where there is nobody to tell of it.
pub(crate) fn shield<T>(closure: impl FnOnce() -> T) -> Option<T> {
    panic::catch_unwind(AssertUnwindSafe(closure)).map_err(discard).ok()
}

/// A panic's payload is the caller's too, and dropping it may panic in turn.
fn discard(payload: Box<dyn Any + Send>) {
    let _ = panic::catch_unwind(AssertUnwindSafe(|| drop(payload))).map_err(mem::forget);
}

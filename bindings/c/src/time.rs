//! Deadlines and timeouts.

use std::ffi::c_char;
use std::time::Duration;

use gpu_sync::Deadline;
use gpu_sync::untyped::FrontEnd;

use crate::boundary::{self, Result, invalid};

/// How long a wait may last, and the line that a report then names. `GPU_SYNC_DEADLINE(seconds)`
/// makes one.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gpu_sync_deadline {
    /// 0 is the default of 60 seconds, and `INFINITY` is none.
    pub seconds: f64,
    /// It may be null.
    pub file: *const c_char,
    pub line: u32,
}

impl gpu_sync_deadline {
    /// Makes a call with this deadline, whose errors name its line.
    ///
    /// # Safety
    ///
    /// `file` is null or a string.
    pub(crate) unsafe fn apply<T>(self, call: impl FnOnce(Deadline) -> Result<T>) -> Result<T> {
        let deadline = match duration("a deadline", self.seconds)? {
            Duration::MAX => Deadline::CancelOnly,
            _ if self.seconds == 0.0 => Deadline::default(),
            time => Deadline::After(time),
        };
        // SAFETY: the caller guarantees it.
        let file = unsafe { boundary::text("file", self.file) }.unwrap_or("an unnamed file");
        FrontEnd::new().called_from(file, self.line).run(|| call(deadline))
    }
}

/// A time that is too long to count is `Duration::MAX`.
pub(crate) fn duration(what: &str, seconds: f64) -> Result<Duration> {
    match seconds >= 0.0 {
        true => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        false => Err(invalid(format_args!("{what} cannot be {seconds} seconds"))),
    }
}

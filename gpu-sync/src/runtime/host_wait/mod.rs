//! Bounded waits by the host for words that kernels write.

mod pending;

use std::time::{Duration, Instant};

pub use self::pending::Pending;
use crate::base::backoff;
use crate::driver::{fork, trace};
use crate::error::{Caller, Error, Result, Side, Unmet};
use crate::runtime::deadline::Deadline;
use crate::runtime::device::Gpu;

/// How often a wait asks the driver whether the context still lives.
const QUERY_INTERVAL: Duration = Duration::from_millis(10);

/// The result of checking a wait's condition once.
pub(crate) enum Readiness<T> {
    Ready(T),
    Unmet(Unmet),
}

/// Counts the time that a wait has used against its deadline.
#[derive(Debug)]
pub(crate) struct TimeoutClock {
    gpu: Gpu,
    side: Side,
    caller: Caller,
    deadline: Duration,
    elapsed: Duration,
    last_poll: Instant,
    next_query: Duration,
}

impl TimeoutClock {
    pub(crate) fn start(gpu: Gpu, deadline: Deadline, side: Side, caller: Caller) -> Self {
        Self {
            gpu,
            side,
            caller,
            deadline: Duration::from_nanos(gpu.deadline_scale().nanoseconds(deadline)),
            elapsed: Duration::ZERO,
            last_poll: Instant::now(),
            next_query: QUERY_INTERVAL,
        }
    }

    /// Checks the condition once, and fails if it is still unmet after the deadline. As on the
    /// device, the gap between two polls counts for at most an eighth of the deadline, since the
    /// whole process may have been stopped.
    pub(crate) fn poll<T>(
        &mut self,
        check: impl FnOnce() -> Result<Readiness<T>>,
    ) -> Result<Option<T>> {
        let now = Instant::now();
        self.elapsed += (now - self.last_poll).min(self.deadline / 8 + Duration::from_nanos(1));
        self.last_poll = now;
        match check()? {
            Readiness::Ready(value) => Ok(Some(value)),
            Readiness::Unmet(_) if self.elapsed < self.deadline => Ok(None),
            Readiness::Unmet(unmet) => Err(self.expire(unmet)),
        }
    }

    #[cold]
    fn expire(&self, unmet: Unmet) -> Error {
        let Self { side, caller, deadline, .. } = *self;
        let error = Error::Expired { side, site: caller.site(), deadline, unmet };
        // A stream wait's expiry is traced as that stream's failure. A deadline of zero only tests
        // the condition, so its expiry is no failure.
        if side == Side::Host && !deadline.is_zero() {
            trace::failed(error.clone(), None);
        }
        error
    }

    /// [Polls](Self::poll), and now and then asks the driver whether the context is lost.
    fn poll_as_host<T>(
        &mut self,
        check: impl FnOnce() -> Result<Readiness<T>>,
    ) -> Result<Option<T>> {
        match self.poll(check) {
            Ok(None) if self.elapsed >= self.next_query => {
                self.next_query = self.elapsed + QUERY_INTERVAL;
                self.gpu.check_alive().map(|()| None)
            }
            other => other,
        }
    }

    fn block<T>(&mut self, mut check: impl FnMut() -> Result<Readiness<T>>) -> Result<T> {
        let left = self.deadline.saturating_sub(self.elapsed);
        backoff::wait(left, |_| self.poll_as_host(&mut check))
    }
}

/// Blocks until `check` finds its condition met, or the deadline passes. Then it flushes `printf`.
#[track_caller]
pub(crate) fn wait<T>(
    gpu: Gpu,
    deadline: Deadline,
    check: impl FnMut() -> Result<Readiness<T>>,
) -> Result<T> {
    let outcome = wait_without_flush(gpu, deadline, check);
    gpu.flush_printf();
    outcome
}

/// Waits without flushing `printf`. This is for taking a lock, whose holder must not block on the
/// standard output.
#[track_caller]
pub(crate) fn wait_without_flush<T>(
    gpu: Gpu,
    deadline: Deadline,
    mut check: impl FnMut() -> Result<Readiness<T>>,
) -> Result<T> {
    fork::check()?;
    match check()? {
        Readiness::Ready(value) => Ok(value),
        Readiness::Unmet(_) => {
            TimeoutClock::start(gpu, deadline, Side::Host, Caller::get()).block(check)
        }
    }
}

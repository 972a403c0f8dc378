//! Bounded waits by the host for words that kernels write.

mod pending;

use std::time::{Duration, Instant};

pub use self::pending::Pending;
use crate::base::backoff;
use crate::driver::{fork, trace};
use crate::error::{Caller, Error, Result, Side, Unmet};
use crate::runtime::device::Gpu;
use crate::runtime::status_page::Deadline;

/// How often a wait asks the driver whether the context still lives.
const QUERY_INTERVAL: Duration = Duration::from_millis(10);

/// What a look found.
pub(crate) enum Readiness<T> {
    Ready(T),
    Unmet(Unmet),
}

/// The time that a wait has used.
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

    /// Looks once, and fails if that was after the deadline and in vain. As on the device, one gap
    /// counts for at most an eighth: the whole process may have been stopped.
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
        // A stream's is traced as that stream's failure, and a deadline of zero is only a try.
        if side == Side::Host && !deadline.is_zero() {
            trace::failed(error.clone(), None);
        }
        error
    }

    /// The same for the host, which now and then asks the driver whether the context is dead.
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

/// For a lock, whose holder must not wait for the standard output.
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

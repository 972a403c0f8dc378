//! Bounded waits by the host for words that kernels write.

mod pending;

use std::time::{Duration, Instant};

pub use self::pending::Pending;
use crate::base::sync::Arc;
use crate::base::{abi, backoff};
use crate::driver::{fork, trace};
use crate::error::{Caller, Deadlock, Error, FrontEnd, LongWait, Result, Side, Unmet};
use crate::runtime::deadline::Deadline;
use crate::runtime::device::Gpu;
use crate::runtime::status_page::StatusPage;

/// How often a wait asks the driver whether the context still lives.
const QUERY_INTERVAL: Duration = Duration::from_millis(10);

const NO_DEADLINE: Duration = Duration::from_nanos(abi::NO_DEADLINE);

/// The result of checking a wait's condition once.
pub(crate) enum Readiness<T> {
    Ready(T),
    Unmet(Unmet),
    /// It is unmet, and nothing is left that could meet it.
    PeerGone(Unmet),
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
    is_long: bool,
    /// For a stream's wait: where it is shown while it lasts long.
    shown_on: Option<Arc<StatusPage>>,
}

impl Drop for TimeoutClock {
    fn drop(&mut self) {
        if let Some(status_page) =
            self.shown_on.as_ref().filter(|_| self.is_long && !fork::is_child())
        {
            status_page.set_stream_wait(None);
        }
    }
}

impl TimeoutClock {
    pub(crate) fn start(gpu: Gpu, deadline: Deadline, side: Side, caller: Caller) -> Self {
        Self {
            gpu,
            side,
            caller,
            deadline: gpu.deadline_scale().scale(deadline),
            elapsed: Duration::ZERO,
            last_poll: Instant::now(),
            next_query: QUERY_INTERVAL,
            is_long: false,
            shown_on: None,
        }
    }

    /// Starts the clock of a stream's own wait.
    pub(crate) fn for_stream(
        gpu: Gpu,
        status_page: &Arc<StatusPage>,
        deadline: Deadline,
        caller: Caller,
    ) -> Self {
        let mut clock = Self::start(gpu, deadline, Side::Stream, caller);
        clock.shown_on = Some(Arc::clone(status_page));
        clock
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
            Readiness::PeerGone(unmet) if self.deadline != NO_DEADLINE => {
                Err(self.expire(unmet, Some(Deadlock::PeerGone)))
            }
            Readiness::Unmet(unmet) if self.elapsed >= self.deadline => {
                Err(self.expire(unmet, None))
            }
            Readiness::Unmet(unmet) | Readiness::PeerGone(unmet) => {
                if self.elapsed >= LongWait::AFTER && !self.is_long {
                    self.show(unmet);
                }
                Ok(None)
            }
        }
    }

    #[cold]
    fn show(&mut self, unmet: Unmet) {
        self.is_long = true;
        if let Some(status_page) = &self.shown_on {
            let wait = LongWait::in_stream(self.caller.site(), unmet);
            trace::long_wait(wait.clone());
            status_page.set_stream_wait(Some(wait));
        }
    }

    #[cold]
    fn expire(&self, unmet: Unmet, deadlock: Option<Deadlock>) -> Error {
        let Self { side, caller, deadline, .. } = *self;
        let error = Error::Expired { side, site: caller.site(), deadline, unmet, deadlock };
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
                self.gpu.check_alive_now_and_then().map(|()| None)
            }
            other => other,
        }
    }

    fn block<T>(&mut self, mut check: impl FnMut() -> Result<Readiness<T>>) -> Result<T> {
        let left = self.deadline.saturating_sub(self.elapsed);
        backoff::wait(left, |waited| {
            FrontEnd::check_interrupt(waited)?;
            self.poll_as_host(&mut check)
        })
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

/// Checks once. A loop of these must end when the context is lost, as a wait would.
pub(crate) fn try_once<T>(
    gpu: Gpu,
    check: impl FnOnce() -> Result<Readiness<T>>,
) -> Result<Option<T>> {
    fork::check()?;
    let Readiness::Ready(value) = check()? else {
        return gpu.check_alive_now_and_then().map(|()| None);
    };
    gpu.flush_printf();
    Ok(Some(value))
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
        _ => TimeoutClock::start(gpu, deadline, Side::Host, Caller::get()).block(check),
    }
}

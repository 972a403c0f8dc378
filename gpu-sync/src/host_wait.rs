//! Bounded waits by the host for words that kernels write.

use std::time::{Duration, Instant};

use crate::backoff;
use crate::device::Gpu;
use crate::error::{Count, Error, Result};
use crate::watch::Deadline;

/// How often a wait asks the driver whether the context still lives.
const QUERY_INTERVAL: Duration = Duration::from_millis(10);

/// The time that a wait has used.
#[derive(Debug)]
pub(crate) struct Countdown {
    deadline: Duration,
    charged: Duration,
    last_look: Instant,
    next_query: Duration,
}

impl Countdown {
    pub(crate) fn start(gpu: Gpu, deadline: Deadline) -> Self {
        let deadline = Duration::from_nanos(gpu.deadline_scale().nanoseconds(deadline));
        Self {
            deadline,
            charged: Duration::ZERO,
            last_look: Instant::now(),
            next_query: QUERY_INTERVAL,
        }
    }

    /// Called before each look, so that the last look comes after the deadline. As on the device,
    /// one gap counts for at most an eighth: the whole process may have been stopped.
    pub(crate) fn is_last_look(&mut self) -> bool {
        let now = Instant::now();
        self.charged += (now - self.last_look).min(self.deadline / 8 + Duration::from_nanos(1));
        self.last_look = now;
        self.charged >= self.deadline
    }

    /// Now and then, asks the driver whether the context is dead.
    pub(crate) fn check_alive(&mut self, gpu: Gpu) -> Result<()> {
        if self.charged < self.next_query {
            return Ok(());
        }
        self.next_query = self.charged + QUERY_INTERVAL;
        gpu.check_alive()
    }

    pub(crate) fn expired(&self, waiter: &'static str, count: Count) -> Error {
        Error::Expired { waiter, deadline: self.deadline, count }
    }
}

/// What a look found.
pub(crate) enum Look<T> {
    Ready(T),
    Short(Count),
}

pub(crate) fn wait<T>(
    gpu: Gpu,
    deadline: Deadline,
    mut look: impl FnMut() -> Result<Look<T>>,
) -> Result<T> {
    if let Look::Ready(value) = look()? {
        return Ok(value);
    }
    let mut countdown = Countdown::start(gpu, deadline);
    loop {
        let is_last = countdown.is_last_look();
        match look()? {
            Look::Ready(value) => return Ok(value),
            Look::Short(count) if is_last => return Err(countdown.expired("the host", count)),
            Look::Short(_) => {}
        }
        countdown.check_alive(gpu)?;
        backoff::pause(countdown.charged, countdown.deadline - countdown.charged);
    }
}

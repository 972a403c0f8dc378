//! Bounded waits by the host for words that kernels write.

use std::time::{Duration, Instant};

use crate::backoff;
use crate::device::Gpu;
use crate::error::{Count, Error, Result};
use crate::watch::Deadline;

/// How often a wait asks the driver whether the context still lives.
const QUERY_INTERVAL: Duration = Duration::from_millis(1);

/// The time that a wait has used.
#[derive(Debug)]
pub(crate) struct Countdown {
    deadline: Duration,
    charged: Duration,
    last_look: Instant,
}

impl Countdown {
    pub(crate) fn start(gpu: Gpu, deadline: Deadline) -> Self {
        let deadline = Duration::from_nanos(gpu.deadline_scale().nanoseconds(deadline));
        Self { deadline, charged: Duration::ZERO, last_look: Instant::now() }
    }

    /// Called before each look, so that the last look comes after the deadline. As on the device,
    /// one gap counts for at most an eighth: the whole process may have been stopped.
    pub(crate) fn is_last_look(&mut self) -> bool {
        let now = Instant::now();
        self.charged += (now - self.last_look).min(self.deadline / 8 + Duration::from_nanos(1));
        self.last_look = now;
        self.charged >= self.deadline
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
    let (mut countdown, mut next_query) = (Countdown::start(gpu, deadline), QUERY_INTERVAL);
    loop {
        let is_last = countdown.is_last_look();
        match look()? {
            Look::Ready(value) => return Ok(value),
            Look::Short(count) if is_last => return Err(countdown.expired("the host", count)),
            Look::Short(_) => {}
        }
        if countdown.charged >= next_query {
            gpu.check_alive()?;
            next_query = countdown.charged + QUERY_INTERVAL;
        }
        backoff::pause(countdown.charged, countdown.deadline - countdown.charged);
    }
}

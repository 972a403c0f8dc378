//! The one loop in which a host thread waits, and how it spends the time between two polls.

use std::time::{Duration, Instant};
use std::{hint, thread};

/// Calls `poll` until it gives a value or fails. `poll` is told how long the wait has lasted.
///
/// Only `poll` can give up. `timeout` just shortens a sleep, so that `poll` is called on time.
#[inline]
pub(crate) fn wait<T, E>(
    timeout: Duration,
    mut poll: impl FnMut(Duration) -> Result<Option<T>, E>,
) -> Result<T, E> {
    // A wait that succeeds at once does not read the clock.
    let mut start = None;
    let mut waited = Duration::ZERO;
    loop {
        if let Some(value) = poll(waited)? {
            return Ok(value);
        }
        let start = start.get_or_insert_with(Instant::now);
        let left = timeout.checked_sub(waited).unwrap_or(Duration::MAX);
        pause(waited, |sleep| thread::sleep(sleep.min(left)));
        waited = start.elapsed();
    }
}

/// Waits, with no timeout, until `is_ready` gives true or fails.
pub(crate) fn wait_until<E>(mut is_ready: impl FnMut() -> Result<bool, E>) -> Result<(), E> {
    wait(Duration::MAX, |_| is_ready().map(|is_ready| is_ready.then_some(())))
}

/// Spins, yields or calls `sleep`, by how long the thread has `waited`. That adds no latency to a
/// short wait, and at most a thirtieth to a long one.
pub(crate) fn pause(waited: Duration, sleep: impl FnOnce(Duration)) {
    const SPIN: Duration = Duration::from_micros(50);
    const YIELD: Duration = Duration::from_millis(2);
    const LONGEST_SLEEP: Duration = Duration::from_millis(2);
    if waited < SPIN {
        hint::spin_loop();
    } else if waited < YIELD {
        thread::yield_now();
    } else {
        sleep((waited / 32).min(LONGEST_SLEEP));
    }
}

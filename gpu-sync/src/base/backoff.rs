//! How the host spends the time between two looks at a word.

use std::time::{Duration, Instant};
use std::{hint, thread};

/// Looks until `is_ready` gives true or fails.
pub(crate) fn until<E>(mut is_ready: impl FnMut() -> Result<bool, E>) -> Result<(), E> {
    let mut start = None;
    while !is_ready()? {
        pause(start.get_or_insert_with(Instant::now).elapsed(), Duration::MAX);
    }
    Ok(())
}

/// Adds no latency to a short wait, and at most a thirtieth to a long one.
pub(crate) fn pause(waited: Duration, most: Duration) {
    pause_with(waited, |nap| thread::sleep(nap.min(most)));
}

/// The same, for a thread that has its own way to sleep.
pub(crate) fn pause_with(waited: Duration, sleep: impl FnOnce(Duration)) {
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

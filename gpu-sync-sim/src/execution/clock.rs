//! The time that kernels see.
//!
//! A GPU runs its threads at once and the simulator runs them one by one, so in real time a block
//! that waits for a busy one would time out. The clock instead advances at the pace of the slowest
//! block, and follows real time only while every block waits. It never runs ahead of real time.

use std::time::{Duration, Instant};

use super::block::SliceEnd;

/// Roughly the time that a warp takes for one step.
const STEP: Duration = Duration::from_nanos(4);
/// Roughly the time that a GPU takes to pass a word between blocks, or to replace a block.
pub(super) const BLOCK_LATENCY: Duration = Duration::from_micros(1);
/// The most that one round can add to the clock. A round that takes longer was descheduled by the
/// OS, and so perhaps was the host thread that the blocks wait for.
pub(super) const LONGEST_ROUND: Duration = Duration::from_micros(250);

#[derive(Debug)]
pub(super) struct Clock {
    epoch: Instant,
    tick_ns: u64,
    now: Duration,
    advanced_at: Instant,
}

impl Clock {
    pub(super) fn new(epoch: Instant, tick_ns: u64) -> Self {
        Self { epoch, tick_ns, now: Duration::ZERO, advanced_at: epoch }
    }

    pub(super) fn nanoseconds(&self) -> u64 {
        self.now.as_nanos() as u64 / self.tick_ns * self.tick_ns
    }

    /// Adds the real time since the last advance, but no more than `max`.
    pub(super) fn advance(&mut self, real_now: Instant, max: Duration) {
        self.now += (real_now - self.advanced_at).min(max);
        self.advanced_at = real_now;
    }

    /// Jumps to real time. The device must be idle, so that no kernel sees the jump.
    pub(super) fn catch_up(&mut self, real_now: Instant) {
        self.now = real_now - self.epoch;
        self.advanced_at = real_now;
    }
}

/// The most time that a GPU would have needed for a slice of at most `steps`.
pub(super) fn duration_of(slice_end: SliceEnd, steps: u32) -> Duration {
    match slice_end {
        SliceEnd::Preempted { warps } => STEP * steps / warps,
        SliceEnd::Triggered | SliceEnd::Ended => BLOCK_LATENCY,
        SliceEnd::Waiting { .. } => LONGEST_ROUND,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clock_takes_the_lesser_of_real_and_modelled_time_in_whole_ticks() {
        let epoch = Instant::now();
        let mut clock = Clock::new(epoch, 1000);
        clock.advance(epoch + Duration::from_nanos(2500), LONGEST_ROUND);
        assert_eq!(clock.nanoseconds(), 2000);
        clock.advance(epoch + Duration::from_secs(3), LONGEST_ROUND);
        assert_eq!(clock.nanoseconds(), 252_000);
        clock.catch_up(epoch + Duration::from_secs(4));
        assert_eq!(clock.nanoseconds(), 4_000_000_000);
    }
}

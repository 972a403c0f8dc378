//! Shows kernels that the process is running. One that has been stopped, as by Ctrl-Z or a
//! debugger, cannot release them, and `report.cuh` does not count that time against their
//! deadlines.

use std::thread;
use std::time::Duration;

use super::Gpu;
use crate::error::Result;
use crate::watch::Watch;
use crate::watcher;

/// A fifth of `kHostAwayNs`.
const INTERVAL: Duration = Duration::from_millis(20);
/// The thread stays for so many intervals with no live party, since starting it takes time.
const IDLE_INTERVALS: u32 = 50;

/// It is part of the registry, and so under that one's lock.
#[derive(Debug, Default)]
pub(super) struct Pulse {
    beats: u32,
    /// 0 if there is no thread.
    intervals_left: u32,
    /// A new thread may be kept from running, as by a library that is being loaded. Until it runs,
    /// kernels see no pulse and count all time: one that stood still would put off their deadlines.
    is_beating: bool,
}

impl Pulse {
    /// Called before a party is added.
    pub(super) fn keep_going(&mut self, gpu: Gpu) -> Result<()> {
        if self.intervals_left == 0 {
            watcher::spawn("gpu-sync pulse", move || run(gpu))?;
        }
        self.intervals_left = IDLE_INTERVALS;
        Ok(())
    }

    /// The next number for [`Watch::set_pulse`].
    pub(super) fn beat(&mut self) -> u32 {
        self.beats = self.beats.checked_add(1).unwrap_or(1);
        if self.is_beating { self.beats } else { 0 }
    }

    /// Returns whether the thread is to go on.
    pub(super) fn beat_all<'a>(&mut self, watches: impl Iterator<Item = &'a Watch>) -> bool {
        self.is_beating = true;
        self.intervals_left -= 1;
        for watch in watches {
            watch.set_pulse(self.beat());
            self.intervals_left = IDLE_INTERVALS;
        }
        self.is_beating = self.intervals_left > 0;
        self.is_beating
    }
}

fn run(gpu: Gpu) {
    // In a dead context nothing ends.
    while gpu.context().loss().is_none() && gpu.gate().beat() {
        thread::sleep(INTERVAL);
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::Pulse;

    #[test]
    fn there_is_a_pulse_only_while_its_thread_runs() {
        let mut pulse = Pulse { beats: u32::MAX - 2, intervals_left: 2, is_beating: false };
        assert_eq!(pulse.beat(), 0);
        assert!(pulse.beat_all(iter::empty()));
        assert_eq!([pulse.beat(), pulse.beat()], [u32::MAX, 1]);
        assert!(!pulse.beat_all(iter::empty()));
        assert_eq!(pulse.beat(), 0);
    }
}

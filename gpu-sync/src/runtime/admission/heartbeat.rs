//! Shows kernels that the process is running. One that has been stopped, as by Ctrl-Z or a
//! debugger, cannot release them, and `report.cuh` does not count that time against their
//! deadlines.

use std::thread;
use std::time::Duration;

use crate::base::sync::OnceLock;
use crate::error::Result;
use crate::runtime::device::Gpu;
use crate::runtime::status_page::Watch;
use crate::runtime::threads::{Inbox, Standby};

/// A fifth of `kHostAwayNs`.
const INTERVAL: Duration = Duration::from_millis(20);
/// A device keeps its pulse for so many intervals with no live party, since waking the thread
/// would slow a launch.
const IDLE_INTERVALS: u32 = 50;

/// The thread that beats for every device. It must run before a kernel sees a pulse: one that stood
/// still would put off that kernel's deadlines.
pub(crate) fn pacemaker() -> Result<&'static Standby<Gpu>> {
    static RUNNING: OnceLock<Standby<Gpu>> = OnceLock::new();
    Standby::start_once(&RUNNING, "gpu-sync pulse", run)
}

/// It is part of the registry, and so under that one's lock.
#[derive(Debug, Default)]
pub(super) struct Pulse {
    beats: u32,
    /// 0 if the thread does not have this device.
    intervals_left: u32,
}

impl Pulse {
    /// Called before a party is added.
    pub(super) fn keep_going(&mut self, pacemaker: &Standby<Gpu>, gpu: Gpu) {
        if self.intervals_left == 0 {
            pacemaker.give(gpu);
        }
        self.intervals_left = IDLE_INTERVALS;
    }

    pub(super) fn beat(&mut self, watch: &Watch) {
        watch.set_pulse(self.next_beat());
    }

    /// Never 0, which tells a kernel that there is no pulse.
    fn next_beat(&mut self) -> u32 {
        self.beats = self.beats.checked_add(1).unwrap_or(1);
        self.beats
    }

    /// Returns whether the thread is to keep this device.
    pub(super) fn beat_all<'a>(&mut self, watches: impl Iterator<Item = &'a Watch>) -> bool {
        self.intervals_left -= 1;
        for watch in watches {
            self.beat(watch);
            self.intervals_left = IDLE_INTERVALS;
        }
        self.intervals_left > 0
    }
}

fn run(inbox: &Inbox<Gpu>) -> ! {
    let mut gpus = Vec::new();
    loop {
        inbox.refill(&mut gpus);
        // In a dead context nothing ends.
        gpus.retain(|gpu| gpu.context().loss().is_none() && gpu.gate().beat());
        thread::sleep(INTERVAL);
    }
}

#[cfg(test)]
mod tests {
    use super::Pulse;

    #[test]
    fn the_beats_wrap_around_zero() {
        let mut pulse = Pulse { beats: u32::MAX - 1, ..Pulse::default() };
        assert_eq!([pulse.next_beat(), pulse.next_beat()], [u32::MAX, 1]);
    }
}

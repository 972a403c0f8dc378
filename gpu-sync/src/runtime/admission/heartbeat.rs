//! Shows kernels that the process is running. One that has been stopped, as by Ctrl-Z or a
//! debugger, cannot release them, and `report.cuh` does not count that time against their
//! deadlines.

use std::thread;
use std::time::Duration;

use super::{Admission, WaitGraph};
use crate::base::sync::OnceLock;
use crate::error::Result;
use crate::runtime::status_page::StatusPage;
use crate::runtime::threads::{Inbox, LazyThread};

/// A fifth of `kHostPausedNs` in `report.cuh`.
const INTERVAL: Duration = Duration::from_millis(20);
/// A device keeps its heartbeat for so many intervals after its wait graph empties, since waking
/// the thread would slow a launch.
const IDLE_INTERVALS: u32 = 50;

/// The thread that beats for every device. It must run before a kernel sees a heartbeat: one that
/// stood still would put off that kernel's deadlines.
pub(crate) fn heartbeat_thread() -> Result<&'static LazyThread<&'static Admission>> {
    static RUNNING: OnceLock<LazyThread<&'static Admission>> = OnceLock::new();
    LazyThread::start_once(&RUNNING, "gpusync-beat", run)
}

/// One device's heartbeat. It is part of the wait graph, whose lock guards it.
#[derive(Debug, Default)]
pub(super) struct Heartbeat {
    beats: u32,
    /// How many more intervals the thread is to beat for this device. At 0 it has stopped.
    intervals_left: u32,
}

impl Heartbeat {
    /// Has the thread beat for this device, from now on. Called before work joins the wait graph.
    pub(super) fn keep_going(
        &mut self,
        heartbeat_thread: &LazyThread<&'static Admission>,
        admission: &'static Admission,
    ) {
        if self.intervals_left == 0 {
            heartbeat_thread.give(admission);
        }
        self.intervals_left = IDLE_INTERVALS;
    }

    pub(super) fn beat(&mut self, status_page: &StatusPage) {
        status_page.set_heartbeat(self.next_beat());
    }

    /// Never 0, which tells a kernel that there is no heartbeat.
    fn next_beat(&mut self) -> u32 {
        self.beats = self.beats.checked_add(1).unwrap_or(1);
        self.beats
    }

    /// Returns whether the thread is to keep this device.
    pub(super) fn beat_all<'a>(
        &mut self,
        status_pages: impl Iterator<Item = &'a StatusPage>,
    ) -> bool {
        self.intervals_left -= 1;
        for status_page in status_pages {
            self.beat(status_page);
            self.intervals_left = IDLE_INTERVALS;
        }
        self.intervals_left > 0
    }
}

fn run(inbox: &Inbox<&'static Admission>) -> ! {
    let mut devices = Vec::new();
    loop {
        inbox.refill(&mut devices);
        // In a dead context nothing ends.
        devices.retain(|admission| {
            admission.context.loss().is_none() && admission.with_wait_graph(WaitGraph::beat)
        });
        thread::sleep(INTERVAL);
    }
}

#[cfg(test)]
mod tests {
    use super::Heartbeat;

    #[test]
    fn the_beats_wrap_around_zero() {
        let mut heartbeat = Heartbeat { beats: u32::MAX - 1, ..Heartbeat::default() };
        assert_eq!([heartbeat.next_beat(), heartbeat.next_beat()], [u32::MAX, 1]);
    }
}

//! The thread that looks after running waiters.
//!
//! It writes a *heartbeat*, which shows kernels that the process is running. One that has been
//! stopped, as by Ctrl-Z or a debugger, cannot release them, and `report.cuh` does not count that
//! time against their deadlines. At each beat it also looks for deadlocks, and traces long waits.

use std::collections::BTreeMap;
use std::sync::OnceLock; // The loom models' own `OnceLock` cannot be in a static.
use std::thread;
use std::time::Duration;

use super::{Admission, LiveWork, WaitGraph};
use crate::error::Result;
use crate::runtime::status_page::StatusPage;
use crate::runtime::threads::{Inbox, LazyThread};

/// A fifth of `kHostPausedNs` in `report.cuh`.
const INTERVAL: Duration = Duration::from_millis(20);
/// A device keeps its heartbeat for so many intervals after its wait graph empties, since waking
/// the thread would slow a launch.
const IDLE_INTERVALS: u32 = 50;
/// Work counts as blocked if its kernels have said so within this many beats. It may have been
/// released since, so a cycle is believed only once it has outlasted them with no release.
const BLOCKED_BEATS: u32 = 4;
/// How many beats one key is named as deadlocked, before another has its turn.
const BEATS_PER_TURN: u32 = 4;

static RUNNING: OnceLock<LazyThread<&'static Admission>> = OnceLock::new();

/// The thread that beats for every device. It must run before a kernel sees a heartbeat: one that
/// stood still would put off that kernel's deadlines.
pub(crate) fn monitor_thread() -> Result<&'static LazyThread<&'static Admission>> {
    LazyThread::start_once(&RUNNING, "gpusync-monitor", run)
}

/// One device's part of the thread's state. It is part of the wait graph, whose lock guards it.
#[derive(Debug, Default)]
pub(super) struct Monitor {
    beats: u32,
    /// How many more intervals the thread is to beat for this device. At 0 it has stopped.
    intervals_left: u32,
    /// The numbers of the thread's last few beats. A stream that joins takes one too.
    recent: [u32; BLOCKED_BEATS as usize],
    intervals: u32,
    /// The work that seemed to be in a cycle at the last beat, and for how many beats before that.
    suspects: BTreeMap<Suspect, u32>,
}

/// A [`LiveWork::id`], and its count of [releases](StatusPage::releases). Kernels that take turns
/// each say often that they are blocked, and only that count shows that they move.
type Suspect = ((usize, u64), u16);

fn suspect(work: &LiveWork) -> Suspect {
    (work.id(), work.status_page.releases())
}

impl Monitor {
    /// Has the thread beat for this device, from now on. Called before work joins the wait graph.
    pub(super) fn keep_going(&mut self, admission: &'static Admission) {
        if self.intervals_left == 0 {
            RUNNING.get().inspect(|thread| thread.give(admission));
        }
        self.intervals_left = IDLE_INTERVALS;
    }

    /// Starts a stream's heartbeat, with a number that its kernels have not seen.
    pub(super) fn start_beating(&mut self, status_page: &StatusPage) {
        status_page.set_heartbeat(self.next_beat());
    }

    fn note_suspects(&mut self, suspects: Vec<Suspect>) {
        let beats =
            |suspect| self.suspects.get(&suspect).map_or(0, |beats| beats.saturating_add(1));
        self.suspects = suspects.into_iter().map(|suspect| (suspect, beats(suspect))).collect();
    }

    fn has_lasted(&self, suspect: Suspect) -> bool {
        self.suspects.get(&suspect).is_some_and(|&beats| beats > BLOCKED_BEATS)
    }

    /// Never 0, which tells a kernel that there is no heartbeat.
    fn next_beat(&mut self) -> u32 {
        self.beats = self.beats.checked_add(1).unwrap_or(1);
        self.beats
    }
}

impl WaitGraph {
    /// Returns whether the thread is to keep this device.
    fn beat(&mut self) -> bool {
        let monitor = &mut self.monitor;
        monitor.intervals_left = match self.streams.is_empty() {
            true => monitor.intervals_left - 1,
            false => IDLE_INTERVALS,
        };
        monitor.intervals = monitor.intervals.wrapping_add(1);
        let Monitor { recent, intervals, .. } = *monitor;
        let beat = monitor.next_beat();
        monitor.recent[(intervals % BLOCKED_BEATS) as usize] = beat;

        let is_blocked = |work: &LiveWork| {
            let blocked_at = work.status_page.blocked_at();
            blocked_at != 0 && recent.iter().any(|&beat| beat as u16 == blocked_at)
        };
        let suspects = self.cycle(is_blocked).into_iter().map(suspect).collect();
        self.monitor.note_suspects(suspects);
        // Work that has lasted may yet be released by work that has not.
        let cycle = self.cycle(|work| self.monitor.has_lasted(suspect(work)));
        self.tell_deadlocks(&cycle, (intervals / BEATS_PER_TURN) as usize);
        for stream in &self.streams {
            stream.status_page.set_heartbeat(beat);
            stream.status_page.long_wait();
        }
        self.monitor.intervals_left > 0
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
    use super::{BLOCKED_BEATS, Monitor};

    #[test]
    fn work_is_believed_only_once_it_has_said_again_that_it_is_blocked_with_no_release() {
        let mut monitor = Monitor::default();
        let steady = ((16, 1), 0);
        for changing in [((8, 1), 0), ((8, 2), 0), ((8, 2), 1)] {
            for _ in 0..=BLOCKED_BEATS {
                monitor.note_suspects(vec![changing, steady]);
                assert!(!monitor.has_lasted(changing));
            }
            monitor.note_suspects(vec![changing, steady]);
            assert!(monitor.has_lasted(changing) && monitor.has_lasted(steady));
        }
        monitor.note_suspects(Vec::new());
        assert!(!monitor.has_lasted(steady));
    }

    #[test]
    fn the_beats_wrap_around_zero() {
        let mut heartbeat = Monitor { beats: u32::MAX - 1, ..Monitor::default() };
        assert_eq!([heartbeat.next_beat(), heartbeat.next_beat()], [u32::MAX, 1]);
    }
}

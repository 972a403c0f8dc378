//! What a long wait does about work ahead that may never end: a loop on failed input, a foreign
//! kernel, whose waits may have no deadline, or a kernel that cannot start.

use std::time::{Duration, Instant};

use crate::error::{Caller, Result, Side, Unmet};
use crate::runtime::admission::{ForeignWaiter, StartLimit};
use crate::runtime::deadline::Deadline;
use crate::runtime::host_wait::{Readiness, TimeoutClock};
use crate::runtime::stream::{SyncPoint, Timeline};

/// How often a wait checks for such work, which takes locks and driver calls.
const INTERVAL: Duration = Duration::from_millis(1);
/// A short deadline is meant for the kernel's waits, and ordinary kernels may hold the SMs longer.
const LEAST_TIME_TO_START: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct Watchdog {
    last_check: Option<Instant>,
    /// The work that is being timed, and the time that it has used.
    timed: Option<(Suspect, TimeoutClock)>,
}

/// Work that the host must time, since the device cannot.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Suspect {
    /// Tells it from other work with the same plan.
    id: (usize, u64),
    deadline: Deadline,
    planned_by: Caller,
    unmet: Unmet,
}

impl Suspect {
    /// `None` if the kernel may take any time to start.
    fn unstarted(id: (usize, u64), limit: StartLimit) -> Option<Self> {
        let StartLimit { kernel, planned_by, deadline } = limit;
        let deadline = deadline.duration()?.max(LEAST_TIME_TO_START).into();
        Some(Self { id, deadline, planned_by, unmet: Unmet::Start { kernel } })
    }
}

impl Watchdog {
    /// Cancels work ahead that has inherited a failure. Fails once work ahead has outlasted its
    /// deadline as a foreign waiter, or without starting.
    pub(crate) fn check(&mut self, work: &SyncPoint) -> Result<()> {
        if self.last_check.get_or_insert_with(Instant::now).elapsed() < INTERVAL {
            return Ok(());
        }
        self.last_check = Some(Instant::now());
        let mut suspect = None;
        work.visit_blockers(|blocker| {
            blocker.epoch.cancel_on_inherited_failure(blocker.sequence);
            let Timeline { gpu, status_page, .. } = &**blocker.timeline();
            // A recorded launch may have been still queued at the cancel.
            if status_page.first_cancelled().is_some()
                && gpu.admission().recordings.is_running_on(status_page)
            {
                blocker.epoch.cancel_all();
            }
            // This traces it, even if it is of a grid that the monitor thread does not know of.
            status_page.long_wait();
            if suspect.is_none() {
                suspect = foreign_waiter_ahead_of(blocker)?.or(unstarted_ahead_of(blocker)?);
            }
            Ok(())
        })?;
        self.timed.take_if(|(timed, _)| Some(*timed) != suspect);
        let Some(suspect) = suspect else { return Ok(()) };
        let Suspect { deadline, planned_by, unmet, .. } = suspect;
        let start = || {
            (suspect, TimeoutClock::start(work.timeline().gpu, deadline, Side::Host, planned_by))
        };
        let (_, clock) = self.timed.get_or_insert_with(start);
        clock.poll::<()>(|| Ok(Readiness::Unmet(unmet))).map(drop)
    }
}

fn foreign_waiter_ahead_of(work: &SyncPoint) -> Result<Option<Suspect>> {
    let running = work.timeline().gpu.admission().foreign_waiter_through(work.position())?;
    Ok(running.map(|(id, ForeignWaiter { kernel, planned_by, deadline, why_no_line })| Suspect {
        id,
        deadline,
        planned_by,
        unmet: Unmet::End { kernel, why_no_line: Some(why_no_line) },
    }))
}

/// A kernel that stands first in the stream of `work`, no later than that, and has not started.
fn unstarted_ahead_of(work: &SyncPoint) -> Result<Option<Suspect>> {
    let timeline = work.timeline();
    let admission = timeline.gpu.admission();
    if let Some((id, limit)) = admission.replay_without_room(work.position())? {
        return Ok(Suspect::unstarted(id, limit));
    }
    let current = timeline.gpu.enter()?;
    let Some((sequence, limit)) = timeline.first_unstarted(&current)? else { return Ok(None) };
    // A gap has a timeout of its own.
    let is_first = sequence <= work.sequence
        && !admission.is_making_gap()
        && work.epoch.is_unblocked(&current, sequence)?;
    Ok(Suspect::unstarted((timeline.id(), sequence), limit).filter(|_| is_first))
}

//! What a long wait does about work ahead that may never end: a loop on failed input, or a foreign
//! kernel, whose waits have no deadline.

use std::time::{Duration, Instant};

use crate::base::sync::Arc;
use crate::error::{Result, Side, Unmet};
use crate::runtime::admission::{ForeignWaiter, WaitSet};
use crate::runtime::host_wait::{Readiness, TimeoutClock};
use crate::runtime::stream::SyncPoint;

/// How often a wait checks for such work, which takes locks and driver calls.
const INTERVAL: Duration = Duration::from_millis(1);

#[derive(Debug, Default)]
pub(crate) struct Watchdog {
    last_check: Option<Instant>,
    /// The foreign waiter that has been seen to run, and the time that it has used since.
    running: Option<(Arc<WaitSet>, TimeoutClock)>,
}

impl Watchdog {
    /// Cancels work ahead that has inherited a failure. Fails once a foreign waiter ahead has
    /// outlasted its deadline.
    pub(crate) fn check(&mut self, work: &SyncPoint) -> Result<()> {
        if self.last_check.get_or_insert_with(Instant::now).elapsed() < INTERVAL {
            return Ok(());
        }
        self.last_check = Some(Instant::now());
        work.cancel_on_inherited_failure()?;
        let gpu = work.timeline().gpu;
        if !gpu.admission().may_have_waiter() {
            return Ok(());
        }
        let Some(wait_set) = gpu.admission().foreign_waiter_through(work.position())? else {
            return Ok(());
        };
        let Some(ForeignWaiter { kernel, planned_by, deadline }) = wait_set.foreign_waiter else {
            return Ok(());
        };
        self.running.take_if(|(known, _)| !Arc::ptr_eq(known, &wait_set));
        let start = || (wait_set, TimeoutClock::start(gpu, deadline, Side::Host, planned_by));
        let (_, clock) = self.running.get_or_insert_with(start);
        clock.poll::<()>(|| Ok(Readiness::Unmet(Unmet::End { kernel }))).map(drop)
    }
}

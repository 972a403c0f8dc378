//! What a long wait does about work ahead that may never end: a loop on failed input, or a foreign
//! kernel, whose waits have no deadline.

use std::time::{Duration, Instant};

use crate::base::sync::Arc;
use crate::error::{Result, Side, Unmet};
use crate::runtime::admission::{ForeignWaiter, Party};
use crate::runtime::host_wait::{Countdown, Look};
use crate::runtime::stream::Point;

/// How often a wait looks for such work, which takes locks and driver calls.
const INTERVAL: Duration = Duration::from_millis(1);

#[derive(Debug, Default)]
pub(crate) struct Patience {
    last_look: Option<Instant>,
    /// The foreign waiter that has been seen to run, and the time that it has used since.
    running: Option<(Arc<Party>, Countdown)>,
}

impl Patience {
    /// Cancels work ahead that is doomed, and fails once a foreign waiter ahead has been waited for
    /// too long.
    pub(crate) fn check(&mut self, work: &Point) -> Result<()> {
        if self.last_look.get_or_insert_with(Instant::now).elapsed() < INTERVAL {
            return Ok(());
        }
        self.last_look = Some(Instant::now());
        work.cancel_doomed()?;
        let (gpu, watch) = (work.epoch.timeline.gpu, &work.epoch.timeline.watch);
        if !gpu.gate().may_have_waiter() {
            return Ok(());
        }
        let Some(party) = gpu.foreign_waiter_through((watch, work.sequence))? else {
            return Ok(());
        };
        let Some(ForeignWaiter { kernel, planned_by, deadline }) = party.foreign_waiter else {
            return Ok(());
        };
        self.running.take_if(|(known, _)| !Arc::ptr_eq(known, &party));
        let start = || (party, Countdown::start(gpu, deadline, Side::Host, planned_by));
        let (_, countdown) = self.running.get_or_insert_with(start);
        countdown.look::<()>(|| Ok(Look::Short(Unmet::End { kernel }))).map(drop)
    }
}

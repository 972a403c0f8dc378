//! Finding a graph's replay that cannot get SMs. Its kernels do not report their start, so that is
//! inferred from the waiters that were on the device first.

use super::{Admission, LiveWork, StartLimit, StreamPosition, WaitGraph};
use crate::error::{Hazard, Result};
use crate::occupancy::Limits;

impl Admission {
    /// Finds a replay that lacks SMs, and that the work at `position` is or follows. Gives its
    /// [`LiveWork::id`], and a limit that names the kernel that does not fit.
    pub(crate) fn replay_without_room(
        &self,
        position: StreamPosition<'_>,
    ) -> Result<Option<((usize, u64), StartLimit)>> {
        let find = |graph: &mut WaitGraph| {
            let mut running = graph.through(position).filter(|work| work.has_started());
            running.find_map(|work| Some((work.id(), graph.lack_of_room(&self.limits, work)?)))
        };
        if !self.may_have_waiter() || self.with_wait_graph(find).is_none() {
            return Ok(None);
        }
        // A foreign waiter may have ended unseen.
        self.query_unreported_work()?;
        Ok(self.with_wait_graph(find))
    }
}

impl WaitGraph {
    fn lack_of_room(&self, limits: &Limits, replay: &LiveWork) -> Option<StartLimit> {
        let limit = replay.wait_set.start_limit?;
        let was_first = |waiter: &&LiveWork| {
            waiter.has_started()
                && waiter.queued_at < replay.queued_at
                && !waiter.is_on(&replay.status_page)
        };
        let beside = self.waiters().filter(was_first).map(|waiter| vec![&*waiter.wait_set]);
        match replay.wait_set.check_can_start(limits, &Vec::from_iter(beside)) {
            Err(Hazard::Room { kernel, .. }) => Some(StartLimit { kernel, ..limit }),
            _ => None,
        }
    }
}

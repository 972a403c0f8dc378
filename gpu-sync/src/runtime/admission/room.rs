//! Finding a graph's replay that cannot get SMs. Its kernels do not report their start, so that is
//! inferred from the waiters that were on the device first.

use super::{Admission, LiveWork, StreamPosition, WaitGraph};
use crate::error::Hazard;
use crate::occupancy::Limits;
use crate::runtime::stream::StartLimit;

impl Admission {
    /// Such a replay that the work at `position` is, or follows. The limit names the kernel that does
    /// not fit. With it is the replay's [`LiveWork::id`].
    pub(crate) fn replay_without_room(
        &self,
        position: StreamPosition<'_>,
    ) -> Option<((usize, u64), StartLimit)> {
        let find = |graph: &mut WaitGraph| {
            let mut running = graph.through(position).filter(|work| work.has_started());
            running.find_map(|work| Some((work.id(), graph.lack_of_room(&self.limits, work)?)))
        };
        self.may_have_waiter().then(|| self.with_wait_graph(find))?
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

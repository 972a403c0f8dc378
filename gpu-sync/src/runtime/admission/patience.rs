//! How long a call may wait for live waiters to end.

use std::time::{Duration, Instant};

use super::{Admission, LiveWork};

impl Admission {
    /// If a call that has `waited` is to give up, the waiter that it should name. With no waiter, it
    /// never is.
    ///
    /// The calling thread may be the one that is to release a waiter, and must be left time to do
    /// so. So calls also give up once half of the deadline of a running waiter that may need the host
    /// has passed, since the first of them waited for it.
    pub(crate) fn waiter_to_blame(
        &self,
        waited: Duration,
        timeout: Duration,
    ) -> Option<&'static str> {
        let is_at_risk = |work: &LiveWork, used: Duration| {
            let half = |deadline: Duration| self.deadline_scale.scale(deadline.into()) / 2;
            work.wait_set.deadline.is_some_and(|deadline| used >= half(deadline))
        };
        let recorded = self.recordings.running();
        let recorded = recorded.iter().find(|work| waited >= timeout || is_at_risk(work, waited));
        self.with_wait_graph(|graph| {
            let mut running = graph.waiting_for_host();
            let at_risk = running.find(|work| {
                is_at_risk(work, work.awaited_since.get_or_init(Instant::now).elapsed())
            });
            let named = at_risk.or(recorded).map(|work| work.wait_set.name);
            named.or_else(|| graph.any_waiter().filter(|_| waited >= timeout))
        })
    }
}

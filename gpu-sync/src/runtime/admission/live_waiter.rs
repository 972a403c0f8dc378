//! A snapshot of a waiter, for a program that seems stuck.

use std::cmp::Reverse;
use std::fmt;
use std::time::Duration;

use super::{Admission, LiveWork};
use crate::base::sync::{Arc, Weak};
use crate::error::{Addendum, LongWait, Site, Time};
use crate::runtime::status_page::StatusPage;

/// A [waiter](crate#waiters) that was queued or running when
/// [`Gpu::live_waiters`](crate::Gpu::live_waiters) was called.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LiveWaiter {
    name: &'static str,
    site: Site,
    age: Duration,
    has_started: bool,
    long_wait: Option<LongWait>,
}

impl Admission {
    /// The age of the oldest waiter that the driver has been given, if there is one. A job's is
    /// zero, since it can be made to leave.
    pub(crate) fn longest_wait(&self) -> Option<Duration> {
        let age = |work: &LiveWork| match work.wait_set.is_job() {
            true => Duration::ZERO,
            false => work.queued_at.elapsed(),
        };
        self.may_have_waiter()
            .then(|| self.with_wait_graph(|graph| graph.waiters().map(age).max()))?
    }

    pub(crate) fn add_stream(&self, status_page: &Arc<StatusPage>) {
        let mut all = self.status_pages.lock();
        if all.len() == all.capacity() {
            all.retain(|known| known.strong_count() > 0);
        }
        all.push(Arc::downgrade(status_page));
    }

    /// All the waiters, oldest first.
    pub(crate) fn list_waiters(&self) -> Vec<LiveWaiter> {
        let status_pages =
            Vec::from_iter(self.status_pages.lock().iter().filter_map(Weak::upgrade));
        let mut long_waits: Vec<_> = status_pages
            .iter()
            .filter_map(|status_page| Some((status_page, status_page.long_wait()?)))
            .collect();
        let mut describe = |work: &LiveWork| {
            let has_started = work.has_started();
            let own = long_waits.iter().position(|(stream, _)| has_started && work.is_on(stream));
            LiveWaiter {
                name: work.wait_set.name,
                site: work.wait_set.caller.site(),
                age: work.queued_at.elapsed(),
                has_started,
                long_wait: own.map(|index| long_waits.swap_remove(index).1),
            }
        };
        let recorded = self.recordings.running();
        let mut waiters: Vec<_> = self.with_wait_graph(|graph| {
            let all = recorded.iter().chain(graph.waiters()).chain(graph.held.values());
            all.map(&mut describe).collect()
        });
        // The rest are in grids that wait only for their own blocks.
        waiters.extend(long_waits.into_iter().filter_map(|(_, wait)| {
            let name = wait.details()?.kernel();
            let site = wait.site().clone();
            Some(LiveWaiter {
                name,
                site,
                age: LongWait::AFTER,
                has_started: true,
                long_wait: Some(wait),
            })
        }));
        waiters.sort_by_key(|waiter| Reverse(waiter.age));
        waiters
    }
}

impl LiveWaiter {
    /// The kernel's name, or the call's, such as `Stream::host_step`. A group or a graph goes by
    /// its first kernel that waits.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Where that kernel was planned, or that call was made.
    pub fn site(&self) -> &Site {
        &self.site
    }

    /// The time since it was queued.
    pub fn age(&self) -> Duration {
        self.age
    }

    /// Whether it has started. If not, it is behind other work, or does not fit on the device yet.
    /// A graph or a foreign kernel counts as started once its stream has reached it.
    pub fn has_started(&self) -> bool {
        self.has_started
    }

    /// The wait that it is in, once that has lasted 5 seconds.
    pub fn long_wait(&self) -> Option<&LongWait> {
        self.long_wait.as_ref()
    }
}

impl fmt::Display for LiveWaiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, site, age, has_started, long_wait } = self;
        let state = if *has_started { "is running" } else { "has not started" };
        write!(
            f,
            "`{name}` of {site} was queued {} ago, and {state}{}",
            Time(*age),
            Addendum(long_wait)
        )
    }
}

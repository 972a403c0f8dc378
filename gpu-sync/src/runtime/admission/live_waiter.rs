//! A snapshot of a waiter, for a program that seems stuck.

use std::fmt;
use std::time::Duration;

use crate::error::{Site, Time};

/// A [waiter](crate#waiters) that was queued or running when
/// [`Gpu::live_waiters`](crate::Gpu::live_waiters) was called.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LiveWaiter {
    pub(super) name: &'static str,
    pub(super) site: Site,
    pub(super) age: Duration,
    pub(super) has_started: bool,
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
}

impl fmt::Display for LiveWaiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, site, age, has_started } = self;
        let state = if *has_started { "is running" } else { "has not started" };
        write!(f, "`{name}` of {site} was queued {} ago, and {state}", Time(*age))
    }
}

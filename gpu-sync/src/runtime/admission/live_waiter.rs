//! A look at the work that waits, for a program that seems stuck.

use std::fmt;
use std::time::Duration;

use crate::driver::fork;
use crate::error::{Site, Time};
use crate::runtime::device::Gpu;

/// A [waiter](crate#waiters) that was queued or running when [`Gpu::live_waiters`] looked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LiveWaiter {
    pub(super) name: &'static str,
    pub(super) site: Site,
    pub(super) age: Duration,
    pub(super) has_started: bool,
}

impl Gpu {
    /// Lists the waiters that are queued or running, oldest first.
    ///
    /// It makes no driver call, and takes no lock that is held during one. So it answers while
    /// the driver is blocked, and after the context is lost, with the waiters that never ended.
    /// Foreign kernels do not say when they end: one is listed until some call has seen that.
    ///
    /// ```
    /// # fn watchdog(gpu: gpu_sync::Gpu) {
    /// for waiter in gpu.live_waiters().iter().filter(|it| it.age().as_secs() >= 10) {
    ///     eprintln!("{waiter}");
    /// }
    /// # }
    /// ```
    pub fn live_waiters(self) -> Vec<LiveWaiter> {
        if fork::is_child() { Vec::new() } else { self.admission().list_waiters() }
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

    /// If not, it stands behind other work, or has found no room. A graph or a foreign kernel
    /// counts as started once its stream has reached it.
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

//! Waits that have lasted long, and waits that can never end.

use std::fmt;
use std::time::Duration;

use super::{Site, Stall, Time, Unmet};
use crate::base::abi;

/// Why a wait can never end. Such a wait fails within a second, and not at its deadline, unless it
/// has [none](crate::Deadline::CancelOnly).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Deadlock {
    /// A block that the barrier or the all-reduce needs has exited, or waits at another.
    BlockAbsent,
    /// Every handle to the other endpoint has been dropped, and the work that took one has ended.
    PeerGone,
    /// Only kernels have the other endpoint, and all their threads are waiting too.
    Cycle,
    /// A later round has taken the place of the one awaited, in a cell of an
    /// [`Exchange`](crate::Exchange). This fails the wait even if it has no deadline.
    Overwritten,
}

impl Deadlock {
    pub(super) fn from_raw(raw: u64) -> Option<Self> {
        match abi::Deadlock::from_raw(raw.try_into().ok()?)? {
            abi::Deadlock::None => None,
            abi::Deadlock::BlockAbsent => Some(Self::BlockAbsent),
            abi::Deadlock::PeerGone => Some(Self::PeerGone),
            abi::Deadlock::Cycle => Some(Self::Cycle),
            abi::Deadlock::Overwritten => Some(Self::Overwritten),
        }
    }
}

impl fmt::Display for Deadlock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::BlockAbsent => "a block that it needs will never come",
            Self::PeerGone => "nothing that has the other endpoint is left",
            Self::Cycle => "all that could end the wait is waiting too",
            Self::Overwritten => {
                "its writer has run too far ahead. Make the writer wait for this reader, or give \
                 the exchange more depth"
            }
        })
    }
}

/// A wait in a kernel or a stream that has lasted 5 seconds, and goes on.
/// [`LiveWaiter::long_wait`](crate::LiveWaiter::long_wait) and
/// [`Error::TimedOut`](super::Error::TimedOut) give it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LongWait(Waiter);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Waiter {
    Kernel(Box<Stall>),
    Stream(Site, Unmet),
}

impl LongWait {
    /// How long a wait lasts before it is one.
    pub(crate) const AFTER: Duration = Duration::from_nanos(abi::LONG_WAIT_NS);

    pub(super) fn in_kernel(wait: Box<Stall>) -> Self {
        Self(Waiter::Kernel(wait))
    }

    pub(crate) fn in_stream(site: Site, unmet: Unmet) -> Self {
        Self(Waiter::Stream(site, unmet))
    }

    /// The source line of the wait.
    pub fn site(&self) -> &Site {
        match &self.0 {
            Waiter::Kernel(wait) => wait.site(),
            Waiter::Stream(site, _) => site,
        }
    }

    /// For a wait in a kernel: its kind, its thread, and the count that it had seen by then.
    pub fn details(&self) -> Option<&Stall> {
        match &self.0 {
            Waiter::Kernel(wait) => Some(wait),
            Waiter::Stream(..) => None,
        }
    }
}

impl fmt::Display for LongWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Waiter::Kernel(wait) => wait.fmt(f),
            Waiter::Stream(site, unmet) => {
                write!(f, "a stream has waited for over {} in {site}: {unmet}", Time(Self::AFTER))
            }
        }
    }
}

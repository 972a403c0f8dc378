//! How far a wait fell short, and which blocks had not started.

use std::fmt;

use super::WaitKind;
use crate::base::abi;

/// The number that a wait needed, and the number that it last saw.
///
/// | [`WaitKind`] | What is counted |
/// |---|---|
/// | `Signal` | The signal's value |
/// | `Receive` | The messages sent |
/// | `Send` | The messages received |
/// | `GroupBarrier`, `ClusterBarrier` | The blocks that arrived |
/// | `Exchange`, `Scan`, `TeamBarrier`, `TeamAllReduce` | The round. The one seen is 0 unless it was a later one |
/// | `WorkQueue` | The items that were unfinished, of which it expected none |
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// use std::time::Duration;
///
/// use gpu_sync::{Error, Unmet};
///
/// let (notifier, listener) = stream.host_signals(1)?;
/// notifier.notify(0, 2)?;
/// let outcome = listener.wait(0, 3, Duration::from_millis(10));
/// let Err(Error::Expired { unmet: Unmet::Count(count), .. }) = outcome else { panic!() };
/// assert_eq!(count.expected(), 3);
/// assert_eq!(count.seen(), 2);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count {
    pub(crate) kind: WaitKind,
    /// See `abi::WaitProgress::index`.
    pub(crate) index: u64,
    pub(crate) expected: u64,
    pub(crate) seen: u64,
}

impl Count {
    /// The kind of wait.
    pub fn kind(&self) -> WaitKind {
        self.kind
    }

    /// The signal's index, if it was a signal.
    pub fn signal(&self) -> Option<usize> {
        (self.kind == WaitKind::Signal).then_some(self.index as usize)
    }

    /// The cell's index, if it was an exchange.
    pub fn cell(&self) -> Option<usize> {
        (self.kind == WaitKind::Exchange).then_some(self.index as usize)
    }

    /// A block that did not arrive, if it was a scan or a team's call.
    pub fn absent_block(&self) -> Option<u32> {
        self.kind.is_of_team().then_some(self.index as u32)
    }

    /// The number that would have ended the wait.
    pub fn expected(&self) -> u64 {
        self.expected
    }

    /// The number reached.
    pub fn seen(&self) -> u64 {
        self.seen
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, index, expected, seen } = *self;
        match kind {
            WaitKind::Signal => {
                write!(f, "expected signal {index} to reach {expected}, but saw {seen}")
            }
            WaitKind::Receive => {
                write!(f, "the channel was empty: expected message {expected}, but saw {seen} sent")
            }
            WaitKind::Send => {
                write!(
                    f,
                    "the channel was full: expected {expected} received, but saw {seen}. Run a \
                     receiver beside the sender, or raise the capacity from {index}"
                )
            }
            WaitKind::Exchange if seen == 0 => write!(f, "cell {index} was not published"),
            WaitKind::Exchange => write!(f, "cell {index} already held round {seen}"),
            WaitKind::WorkQueue => write!(f, "no item came, and {seen} were still being handled"),
            _ if kind.is_of_team() => write!(f, "block {index} did not arrive"),
            _ => write!(f, "{seen} of {expected} blocks arrived"),
        }
    }
}

/// A member of a group with blocks that had not started when another member stalled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LateMember {
    pub(super) kernel: &'static str,
    pub(super) index: u32,
    pub(super) started: u64,
    pub(super) blocks: u64,
}

impl LateMember {
    /// The kernel's name.
    pub fn kernel(&self) -> &'static str {
        self.kernel
    }

    /// Its index in the group.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// The blocks that had started.
    pub fn started(&self) -> u64 {
        self.started
    }

    /// The blocks in its grid.
    pub fn blocks(&self) -> u64 {
        self.blocks
    }
}

impl fmt::Display for LateMember {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kernel, index, started, blocks } = *self;
        match started {
            0 => write!(f, "member {index}, `{kernel}`, never started"),
            _ => write!(f, "member {index}, `{kernel}`, started {started} of {blocks} blocks"),
        }
    }
}

/// The blocks of a grid that had not started when one of its other blocks stalled.
///
/// A block starts only when it fits on an SM. So blocks that wait for a later block of their own
/// grid can keep it from ever starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnstartedBlocks {
    count: u64,
    blocks: u64,
    capacity: u64,
}

impl UnstartedBlocks {
    pub(super) fn from_report(report: &abi::Report) -> Option<Self> {
        let blocks = report.grid_blocks;
        // In a graph, `blocks_started` is not reset between replays.
        let started = report.blocks_started.checked_sub(1)?.checked_rem(blocks)? + 1;
        let count = blocks - started;
        (count > 0).then_some(Self { count, blocks, capacity: report.capacity })
    }

    /// How many had not started.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// The blocks in the grid.
    pub fn blocks(&self) -> u64 {
        self.blocks
    }

    /// The blocks that fit at once with no other kernel running: the plan's
    /// [`capacity`](crate::Plan::capacity).
    pub fn capacity(&self) -> u64 {
        self.capacity
    }
}

impl fmt::Display for UnstartedBlocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { count, blocks, capacity } = *self;
        write!(f, "{count} of its {blocks} blocks never started, and {capacity} fit at once")
    }
}

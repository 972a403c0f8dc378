//! Why admission refuses work while kernels wait.

use std::fmt;

/// A way in which new work could leave a [waiter](crate#waiters) waiting forever. It is the cause
/// of an [`Error::WouldStall`](super::Error::WouldStall).
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// use gpu_sync::{Blocks, Error, Hazard};
///
/// let config = Blocks::new(1).threads(32);
/// let (ready, listener) = stream.host_signals(1)?;
/// let mut x = stream.upload(&[1.0])?;
/// let notify = kernels.notify.plan(&stream, config)?;
/// kernels.double_when_ready.plan(&stream, config)?.launch(&listener, &mut x)?;
///
/// // On the same stream, the notifier could start only after the kernel that waits for it.
/// let refusal = notify.launch(&ready);
/// assert!(matches!(refusal, Err(Error::WouldStall { hazard: Hazard::HiddenWait { .. }, .. })));
///
/// ready.notify(0, 1)?;
/// assert_eq!(stream.download(&x)?, [2.0]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Hazard {
    /// Kernels that depend on each other may not all be resident together.
    #[non_exhaustive]
    Room {
        /// The kernel whose blocks might not all become resident.
        kernel: &'static str,
        /// The blocks that it needs at once.
        needed: u64,
        /// The blocks that are sure to fit, wherever the others are placed.
        room: u64,
        /// The other kernel that can displace the most of its blocks.
        beside: &'static str,
    },
    /// The device could not start one more grid, to release those that wait.
    #[non_exhaustive]
    ResidentGrids {
        /// The most grids that may wait at once.
        limit: u32,
    },
    /// Every hardware queue would hold work that stands behind a waiter.
    #[non_exhaustive]
    HardwareQueues {
        /// The queues that there are.
        queues: u32,
    },
    /// Every queue for copies to the host, or from it, would hold one that stands behind a waiter.
    #[non_exhaustive]
    CopyQueues {
        /// The queues that there are, for each direction.
        queues: u32,
    },
    /// The stream's queue would fill up behind a waiter, and the call would block.
    #[non_exhaustive]
    QueueDepth {
        /// The waiter at the head of the queue.
        waiter: &'static str,
        /// The most operations that may be queued behind it.
        limit: u32,
    },
    /// The work would have to be [held](crate#held-work), and its stream cannot hold it.
    #[non_exhaustive]
    Backlog {
        /// A live waiter.
        waiter: &'static str,
        /// Whether the stream holds as much as it can. If not, it can hold nothing, since it is
        /// borrowed or lent, or has given out its [raw handle](crate::Stream::as_raw).
        is_full: bool,
    },
    /// The work is ordered after a waiter that may be waiting for it.
    #[non_exhaustive]
    HiddenWait {
        /// That waiter.
        waiter: &'static str,
    },
}

impl fmt::Display for Hazard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Room { kernel, needed, room, beside } => write!(
                f,
                "`{kernel}` needs {needed} resident blocks, but only {room} are sure to fit beside \
                 `{beside}`. Use fewer or smaller blocks, or give each a partition"
            ),
            Self::ResidentGrids { limit } => write!(
                f,
                "at most {limit} grids may wait at once, so that one more can start and release \
                 them"
            ),
            Self::HardwareQueues { queues } => write!(
                f,
                "work would stand behind a waiter in every hardware queue, of which there are \
                 {queues}. Each stream takes one, and so can each branch of a graph. Release a \
                 waiter first, or raise CUDA_DEVICE_MAX_CONNECTIONS, to at most 32"
            ),
            Self::CopyQueues { queues } => write!(
                f,
                "a copy would stand behind a waiter in all {queues} queues for its direction. \
                 Release a waiter first, or raise CUDA_DEVICE_MAX_CONNECTIONS"
            ),
            Self::QueueDepth { waiter, limit } => write!(
                f,
                "more than {limit} operations would stand behind `{waiter}`, which could block \
                 this thread. Release it first"
            ),
            Self::Backlog { waiter, is_full: true } => write!(
                f,
                "its stream already holds all the work that it can until a waiter such as \
                 `{waiter}` has ended. Release that first"
            ),
            Self::Backlog { waiter, .. } => write!(
                f,
                "it must follow work that is held on the host until a waiter such as `{waiter}` \
                 has ended, and a stream that another library uses cannot hold it. Release that \
                 waiter first"
            ),
            Self::HiddenWait { waiter } => write!(
                f,
                "it may run only after `{waiter}`, which may be waiting for it. Put them in a \
                 group, or on different streams with no buffer between them. To copy into the \
                 waiter's buffer while it runs, use `write_volatile` or `copy_volatile`"
            ),
        }
    }
}

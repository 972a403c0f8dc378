//! What the host or a stream was still waiting for at its deadline.

use std::fmt;

use super::Count;

/// Who was waiting, in an [`Error::Expired`](super::Error::Expired).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Side {
    /// A thread or a future. Nothing else has failed, and it may wait again.
    Host,
    /// A stream, for a signal or at a host step. Its failure is sticky.
    Stream,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Host => "the host",
            Self::Stream => "a stream",
        })
    }
}

/// What the host or a stream was still waiting for, in an
/// [`Error::Expired`](super::Error::Expired).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unmet {
    /// A signal or a channel had not reached the count.
    Count(Count),
    /// An atomic's value did not meet the condition.
    #[non_exhaustive]
    Predicate {
        /// The last value read.
        value: i128,
    },
    /// An [`Atomic`](crate::Atomic)'s lock stayed taken.
    #[non_exhaustive]
    Lock,
    /// A [`LaunchEvent`](crate::LaunchEvent) had not fired.
    #[non_exhaustive]
    LaunchEvent,
    /// A host step's closure had not returned.
    #[non_exhaustive]
    HostStep,
    /// Blocks of a job had not reached a yield point or the end of an item.
    #[non_exhaustive]
    Room {
        /// The kernel's name.
        kernel: &'static str,
        /// All the blocks that it had on the device.
        live_blocks: u32,
    },
    /// A service had not answered.
    #[non_exhaustive]
    Answer {
        /// The kernel's name.
        kernel: &'static str,
        /// Whether it was [quiesced](crate::Quiesced), and so kept off the device.
        is_quiesced: bool,
    },
    /// A kernel stood first in its stream, and had not started. It is still queued.
    #[non_exhaustive]
    Start {
        /// The kernel's name.
        kernel: &'static str,
    },
    /// A kernel had not left the device.
    #[non_exhaustive]
    End {
        /// The kernel's name.
        kernel: &'static str,
        /// For a foreign kernel, why it has not reported where it waits.
        why_no_line: Option<&'static str>,
    },
}

impl fmt::Display for Unmet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Count(count) => count.fmt(f),
            Self::Predicate { value } => {
                write!(f, "the condition never held, and the last value was {value}")
            }
            Self::Lock => f.write_str("the atomic's lock stayed taken"),
            Self::LaunchEvent => f.write_str("the launch event had not fired"),
            Self::HostStep => f.write_str("its host step had not returned"),
            Self::Room { kernel, live_blocks } => write!(
                f,
                "`{kernel}` had not made room, and {live_blocks} of its blocks were live. Blocks \
                 leave only at a yield point, or between items"
            ),
            Self::Answer { kernel, is_quiesced: true } => {
                write!(f, "`{kernel}` had not answered, since it is quiesced")
            }
            Self::Answer { kernel, .. } => write!(f, "`{kernel}` had not answered"),
            Self::Start { kernel } => write!(
                f,
                "`{kernel}` had not started, with nothing queued ahead of it. Other kernels hold \
                 the SMs or the queues that it needs: see `Gpu::live_waiters`"
            ),
            Self::End { kernel, why_no_line } => {
                write!(f, "`{kernel}` had not left the device")?;
                why_no_line.map_or(Ok(()), |reason| {
                    write!(f, ". It cannot say where it waits, since {reason}")
                })
            }
        }
    }
}

//! Everything that can go wrong, and how it reads.

mod count;
mod hazard;
mod report;
mod shortfall;
mod site;
mod units;
mod unmet;
pub(crate) mod unwind;

use std::fmt;
use std::time::Duration;

pub use self::count::{Count, LateMember, UnstartedBlocks};
pub use self::hazard::Hazard;
pub use self::report::{Absence, AbsentBlock, Attendance, BadIndex, Stall, WaitKind};
pub use self::shortfall::{Resource, Shortfall};
pub(crate) use self::site::Caller;
pub use self::site::{Site, ThreadIndex};
pub(crate) use self::units::{Bytes, Time};
pub use self::unmet::{Side, Unmet};

/// A result whose error is usually this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call was refused, or why queued work failed. Each message is one line that names the
/// cause and, where there is one, the remedy. `Debug` gives it too, since that is what `unwrap` and
/// a `main` that fails show.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no NVIDIA driver, or it has no such device.
    #[error("no usable GPU: {reason}")]
    #[non_exhaustive]
    NoDevice {
        /// What is missing.
        reason: String,
    },

    /// The device or its driver lacks a feature.
    #[error("{feature} is not supported: {reason}")]
    #[non_exhaustive]
    Unsupported {
        /// What was asked for.
        feature: &'static str,
        /// What it takes.
        reason: String,
    },

    /// An environment variable has a value that cannot be used.
    #[error("{variable}={value:?} cannot be used: {remedy}")]
    #[non_exhaustive]
    Environment {
        /// The variable's name.
        variable: &'static str,
        /// Its value.
        value: String,
        /// What to set instead.
        remedy: &'static str,
    },

    /// A driver call failed. The device is still usable.
    #[error("{0}")]
    Driver(DriverError),

    /// A fault, such as a trap or a wild pointer in a kernel, has ended all work on the device.
    /// The process cannot use it again.
    #[error("the GPU context is lost until the process restarts: {0}")]
    ContextLost(DriverError),

    /// This process was forked from one that had opened a device. What it drops is leaked.
    #[error(
        "the GPU cannot be used in a process that was forked after it was opened. Fork first, or \
         start the child with `exec`"
    )]
    Forked,

    /// An allocation failed.
    #[error("cannot allocate {} of {memory} memory", Bytes(*bytes))]
    #[non_exhaustive]
    OutOfMemory {
        /// Where it was to be.
        memory: MemoryKind,
        /// The size asked for, or `u64::MAX` if that is less.
        bytes: u64,
    },

    /// A range or an index lies outside a buffer.
    #[error("elements {start}..{end} are not within a buffer of {len}")]
    #[non_exhaustive]
    OutOfRange {
        /// The first element asked for.
        start: usize,
        /// One past the last.
        end: usize,
        /// The elements that there are.
        len: usize,
    },

    /// The two sides of a copy differ in length.
    #[error("cannot copy {from} elements into {into}: the lengths must be equal")]
    #[non_exhaustive]
    LengthMismatch {
        /// The source's length.
        from: usize,
        /// The target's length.
        into: usize,
    },

    /// Something that belongs to one device was used with another.
    #[error("the {what} belongs to {owner}, but was used with {user}")]
    #[non_exhaustive]
    WrongDevice {
        /// What was passed.
        what: &'static str,
        /// The device that it was made on.
        owner: String,
        /// The device that it was given to.
        user: String,
    },

    /// An image cannot be loaded on this device.
    #[error("cannot load the image `{image}`: {reason}")]
    #[non_exhaustive]
    Image {
        /// The name given to the build helper, or to [`Module`](crate::Module).
        image: String,
        /// The cause and the remedy.
        reason: String,
    },

    /// A declaration in [`kernels!`](crate::kernels) disagrees with the compiled kernel.
    #[error("the declaration of `{kernel}` is wrong: {reason}")]
    #[non_exhaustive]
    Declaration {
        /// The declared name.
        kernel: &'static str,
        /// How the two differ.
        reason: String,
    },

    /// A launch configuration breaks a limit of the device, the kernel or its declaration.
    #[error("cannot plan `{kernel}`: {reason}")]
    #[non_exhaustive]
    InvalidPlan {
        /// The kernel's name.
        kernel: &'static str,
        /// The value asked for, and the limit.
        reason: String,
    },

    /// A group, a graph, a channel, a tensor map, a borrowed handle or a use of one is malformed.
    #[error("the {what} is not valid: {reason}")]
    #[non_exhaustive]
    Invalid {
        /// Which of those it is.
        what: &'static str,
        /// What is wrong with it.
        reason: String,
    },

    /// The device cannot be split that way.
    #[error("cannot partition the device: {reason}")]
    #[non_exhaustive]
    Partition {
        /// The cause and the remedy.
        reason: String,
    },

    /// A cooperative grid has more blocks than can be resident together.
    #[error("{0}")]
    DoesNotFit(Box<Shortfall>),

    /// The call makes the driver wait for running kernels, and one of those may be waiting for
    /// the caller.
    #[error(
        "{call} is refused while `{waiter}` is queued or running, since each could wait for the \
         other. Do it before that launch, or after it ends"
    )]
    #[non_exhaustive]
    WaiterLive {
        /// What was refused.
        call: &'static str,
        /// A kernel that waits.
        waiter: &'static str,
    },

    /// The work could leave a waiter waiting for good, so it was not queued. Any call that queues
    /// work can fail this way while a waiter is live, after up to a quarter of a second in which the
    /// hazard did not pass.
    #[error("{} is refused: {hazard}", Work(*work))]
    #[non_exhaustive]
    WouldStall {
        /// The kernel, if the hazard is in what it waits for or notifies.
        work: Option<&'static str>,
        /// How it could, with the numbers.
        hazard: Hazard,
    },

    /// The host's or a stream's wait for a running kernel passed its deadline. A stream's is
    /// sticky, as a stall is. A foreign waiter goes on after this, and can be waited for again.
    #[error("{side} waited for {} in {site}: {unmet}", Time(*deadline))]
    #[non_exhaustive]
    Expired {
        /// Who waited.
        side: Side,
        /// The Rust call that began the wait. For a foreign kernel, that is its `plan`.
        site: Site,
        /// The deadline, as scaled by `GPU_SYNC_DEADLINE`.
        deadline: Duration,
        /// What it was short of.
        unmet: Unmet,
    },

    /// A [`Job`](crate::Job) or a [`Service`](crate::Service) has the memory, a plan is bound to
    /// it, or it is [lent](crate::Stream::lend).
    #[error(
        "the memory is in use by `{kernel}` until its job has been waited for, its service or its \
         bound plan dropped, or its loan has ended"
    )]
    #[non_exhaustive]
    InUse {
        /// The kernel's name.
        kernel: &'static str,
    },

    /// No more messages can pass through the channel.
    #[error("the channel is closed")]
    Closed,

    /// A wait in a kernel passed its deadline.
    ///
    /// This error is sticky: see [`Stream::acknowledge`](crate::Stream::acknowledge).
    #[error("{0}")]
    Stalled(Box<Stall>),

    /// A kernel indexed a span out of bounds. It is sticky, as a stall is.
    #[error("{0}")]
    BadIndex(Box<BadIndex>),

    /// Some of a block's threads had returned when the rest made a call that needs them all. It is
    /// sticky, as a stall is.
    #[error(
        "`{kernel}` made the call in {site} with {present} of a block's {threads} threads. Every \
         thread must make it, so none may return or branch around it. For one thread, use a \
         `thread_` form"
    )]
    #[non_exhaustive]
    PartialBlock {
        /// The kernel's name.
        kernel: &'static str,
        /// Where the call is.
        site: Site,
        /// The threads that made it.
        present: u64,
        /// The threads in the block.
        threads: u64,
    },

    /// A kernel's launch of another failed. It is sticky, as a stall is.
    #[error(
        "`{kernel}` lost {lost} of its device-side launches, from the one in {site} on: {}",
        LaunchCause(*code)
    )]
    #[non_exhaustive]
    LaunchLost {
        /// The name of the kernel that the host launched.
        kernel: &'static str,
        /// Where the first launch to fail is.
        site: Site,
        /// Its `cudaError_t`.
        code: u32,
        /// The launches that failed, or were not tried after that.
        lost: u64,
    },

    /// A closure panicked. A host step's panic is sticky, as a stall is.
    #[error("{what} panicked: {message}")]
    #[non_exhaustive]
    Panicked {
        /// `"a host step"` or `"a callback"`.
        what: &'static str,
        /// The panic's message.
        message: String,
    },

    /// The work, or work that it follows, was cancelled. It is sticky, as a stall is.
    #[error("the work was cancelled")]
    Cancelled,

    /// A wait on the host reached its time limit. The work itself goes on.
    #[error("{} {progress} after {}", Work(*kernel), Time(*waited))]
    #[non_exhaustive]
    TimedOut {
        /// The kernel waited for, if it was a launch.
        kernel: Option<&'static str>,
        /// The time limit.
        waited: Duration,
        /// How far the work had got.
        progress: Progress,
    },
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// For the simulator, which reads variables of its own.
pub fn bad_variable(variable: &'static str, value: String, remedy: &'static str) -> Error {
    Error::Environment { variable, value, remedy }
}

/// For the simulator, which checks arguments of its own.
pub fn invalid(what: &'static str, reason: String) -> Error {
    Error::Invalid { what, reason }
}

impl Error {
    /// The file and line of a report: of a wait that passed its deadline, or of a kernel's mistake.
    pub fn site(&self) -> Option<&Site> {
        match self {
            Self::Stalled(stall) => Some(stall.site()),
            Self::BadIndex(bad_index) => Some(bad_index.site()),
            Self::Expired { site, .. }
            | Self::PartialBlock { site, .. }
            | Self::LaunchLost { site, .. } => Some(site),
            _ => None,
        }
    }
}

/// The memory that an allocation was short of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// The GPU's.
    Device,
    /// The host's, locked so that the GPU can use it.
    Pinned,
    /// The process's heap.
    Heap,
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Device => "device",
            Self::Pinned => "pinned",
            Self::Heap => "heap",
        })
    }
}

/// How far unfinished work has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Progress {
    /// Work that it must follow has not ended.
    Queued,
    /// Nothing is ahead of it, yet it has not started: other kernels hold the room it needs.
    NeverStarted,
    /// It has started.
    Running,
    /// It is a [`Job`](crate::Job) that may have no blocks.
    Paused,
    /// Only kernels that take a `Grid`, a `Watch` or an end say when they start.
    Unknown,
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Queued => "was still queued behind other work",
            Self::NeverStarted => "had never started, with nothing queued ahead of it,",
            Self::Running => "was still running",
            Self::Paused => "was paused",
            Self::Unknown => "had not finished",
        })
    }
}

struct LaunchCause(u32);

impl fmt::Display for LaunchCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            9 => f.write_str("its grid, its block or its shared memory is empty or too large"),
            69 => f.write_str("too many were pending. Raise the plan's `pending_launches`"),
            code => write!(f, "it failed with error {code}"),
        }
    }
}

struct Work(Option<&'static str>);

impl fmt::Display for Work {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(kernel) => write!(f, "`{kernel}`"),
            None => f.write_str("the work"),
        }
    }
}

/// A failed call to the CUDA driver.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{call} failed with error {code}, {description}")]
pub struct DriverError {
    pub(crate) call: &'static str,
    pub(crate) code: u32,
    pub(crate) description: String,
}

impl DriverError {
    /// The C function's name. After a fault, this is the call that noticed it.
    pub fn call(&self) -> &'static str {
        self.call
    }

    /// The `CUresult`.
    pub fn code(&self) -> u32 {
        self.code
    }
}

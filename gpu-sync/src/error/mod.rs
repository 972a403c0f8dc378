//! Everything that can go wrong. Each fallible call returns an [`Error`], whose message names the
//! cause and the remedy. The other types here give its details, for programs that act on them.
//!
//! ```
//! # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
//! use gpu_sync::{Cooperative, Error};
//!
//! let config = Cooperative::blocks(2).threads(32).deadline(std::time::Duration::from_millis(200));
//! let outcome = kernels.skip_barrier.plan(&stream, config)?.launch(1)?.wait();
//! let Err(Error::Stalled(stall)) = outcome else { panic!("block 1 skips the barrier") };
//! assert_eq!(stall.kernel(), "skip_barrier");
//!
//! // The failure is sticky until it is acknowledged. The device is still usable.
//! assert!(stream.synchronize().is_err());
//! stream.acknowledge()?;
//! stream.synchronize()?;
//! # Ok::<(), gpu_sync::Error>(())
//! ```
//!
//! # Work was refused
//!
//! The call has queued nothing, and no stream has failed.
//!
//! | Error | Meaning | Details |
//! |---|---|---|
//! | [`Error::DoesNotFit`] | A cooperative grid's blocks cannot all be resident | [`Shortfall`] |
//! | [`Error::WouldStall`] | The work could keep a [waiter](crate#waiters) from being released | [`Hazard`] |
//! | [`Error::WaiterLive`] | The call needs a time with no live waiter, and none came | |
//! | [`Error::InUse`] | A job, a service, a bound plan or a loan holds the memory | |
//!
//! # Queued work failed
//!
//! These are sticky: later work on the stream fails too, until you call
//! [`Stream::acknowledge`](crate::Stream::acknowledge). For a stall or a kernel's mistake,
//! [`Error::site`] gives the source line.
//!
//! | Error | Meaning | Details |
//! |---|---|---|
//! | [`Error::Stalled`] | A wait in a kernel passed its deadline, or can never end | [`Stall`], [`Deadlock`] |
//! | [`Error::BadIndex`] | A kernel indexed a span out of bounds | [`BadIndex`] |
//! | [`Error::PartialBlock`] | Only some of a block's threads made a call that needs them all | |
//! | [`Error::OutOfTurn`] | A team's blocks made different calls, or a call came between the halves of an all-reduce | |
//! | [`Error::Overflow`] | A work queue was full | |
//! | [`Error::LaunchLost`] | A kernel could not launch a child | |
//! | [`Error::Panicked`] | A host step panicked. A callback's panic is not sticky | |
//! | [`Error::Cancelled`] | The work was cancelled | |
//!
//! # A wait outside a kernel gave up
//!
//! | Error | Meaning | Details |
//! |---|---|---|
//! | [`Error::TimedOut`] | Your timeout passed. The work goes on | [`Progress`], [`LongWait`] |
//! | [`Error::Expired`] | The host's or a stream's wait passed its deadline. A stream's is sticky | [`Side`], [`Unmet`] |
//! | [`Error::Closed`] | The channel has been closed | |
//! | [`Error::Interrupted`] | A binding ended the wait, as for Ctrl-C. The work goes on | |
//!
//! # An argument or the machine is at fault
//!
//! | To do with | Errors |
//! |---|---|
//! | Loading and planning | [`Error::Compile`], [`Error::Image`], [`Error::Declaration`], [`Error::InvalidPlan`], [`Error::Partition`] |
//! | Other arguments | [`Error::OutOfRange`], [`Error::LengthMismatch`], [`Error::WrongDevice`], [`Error::Invalid`] |
//! | The machine | [`Error::NoDevice`], [`Error::Unsupported`], [`Error::Environment`], [`Error::OutOfMemory`], [`Error::Driver`] |
//! | A process that can never use the GPU again | [`Error::ContextLost`], [`Error::Forked`] |

mod bad_index;
mod count;
pub(crate) mod front_end;
mod hazard;
mod long_wait;
mod report;
mod shortfall;
mod site;
mod spin;
mod units;
mod unmet;
pub(crate) mod unwind;

use std::fmt;
use std::time::Duration;

pub use self::bad_index::BadIndex;
pub use self::count::{Count, LateMember, UnstartedBlocks};
pub(crate) use self::front_end::FrontEnd;
pub use self::hazard::Hazard;
pub use self::long_wait::{Deadlock, LongWait};
pub use self::report::{Absence, AbsentBlock, Attendance, Stall, WaitKind};
pub use self::shortfall::{Resource, Shortfall};
pub(crate) use self::site::Caller;
pub use self::site::{Site, ThreadIndex};
pub use self::spin::{PolledWord, SpinLoops};
pub(crate) use self::units::{Bytes, Time};
pub use self::unmet::{Side, Unmet};

/// A result whose error is usually this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call was refused, or why queued work failed. Each message is one line that names the
/// cause and, where there is one, the remedy. `Debug` gives it too, since that is what `unwrap` and
/// a `main` that fails show.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let buffer = stream.upload(&[1, 2, 3])?;
/// let error = buffer.slice(2..5).unwrap_err();
/// assert!(matches!(error, gpu_sync::Error::OutOfRange { len: 3, .. }));
/// assert_eq!(error.to_string(), "elements 2..5 are not within a buffer of 3");
/// # Ok::<(), gpu_sync::Error>(())
/// ```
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
        /// What it requires.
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
        /// The kind of memory.
        memory: MemoryKind,
        /// The size asked for. It saturates at `u64::MAX`.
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
        /// The buffer's length.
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

    /// Source that was given at run time does not compile. This message has several lines.
    #[error("cannot compile `{file}`:\n{log}")]
    #[non_exhaustive]
    Compile {
        /// The name given to the source.
        file: String,
        /// What the compiler said.
        log: String,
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

    /// A launch configuration breaks a limit of the device, the kernel or its declaration. It is
    /// sticky if a kernel was launched in another shape than its [`Handle`](crate::Handle) is for.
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

    /// The call would make the driver wait for all running kernels, and a [waiter](crate#waiters)
    /// did not end in time. The call first holds back new waiters, and waits up to 5 seconds for the
    /// live ones.
    #[error(
        "{call} is refused while `{waiter}` is queued or running, since each could wait for the \
         other, and it did not end in time. Do it before that launch, or after it ends"
    )]
    #[non_exhaustive]
    WaiterLive {
        /// What was refused.
        call: &'static str,
        /// A live waiter.
        waiter: &'static str,
    },

    /// The work could leave a [waiter](crate#waiters) waiting forever, and could not be
    /// [held](crate#held-work) until it was safe. So it was not queued. Any call that queues work can
    /// fail this way while a waiter is live. It first waits for the hazard to pass.
    #[error("{} is refused: {hazard}", Work(*work))]
    #[non_exhaustive]
    WouldStall {
        /// The kernel, if the hazard is in what it waits for or notifies.
        work: Option<&'static str>,
        /// The rule that the work broke, with the numbers.
        hazard: Hazard,
    },

    /// The host or a stream waited for a running kernel, and the deadline passed. A stream's
    /// failure is sticky, as a stall is. A foreign kernel keeps running, and can be waited for
    /// again.
    #[error(
        "{side} waited {} in {site}: {unmet}{}",
        HowLong(*deadline, deadlock.is_some()),
        Addendum(deadlock)
    )]
    #[non_exhaustive]
    Expired {
        /// Who waited.
        side: Side,
        /// The Rust call that began the wait. For a foreign kernel, that is its `plan`.
        site: Site,
        /// The deadline, as scaled by `GPU_SYNC_DEADLINE`.
        deadline: Duration,
        /// What it was still waiting for.
        unmet: Unmet,
        /// Why the wait could never end, if that was found before its deadline.
        deadlock: Option<Deadlock>,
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

    /// A wait in a kernel passed its deadline, or can never end.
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

    /// The blocks of a team made different calls. Or a kernel made another barrier or all-reduce
    /// between the two halves of a split all-reduce, or made the second half twice. It is sticky, as
    /// a stall is.
    #[error(
        "`{kernel}` made the call in {site} out of turn. Blocks must make the same calls in the same \
         order, and after `all_reduce_arrive` the grid's next barrier or all-reduce must be its one \
         `all_reduce_wait`"
    )]
    #[non_exhaustive]
    OutOfTurn {
        /// The kernel's name.
        kernel: &'static str,
        /// The call that was out of turn.
        site: Site,
    },

    /// A kernel pushed to a [`WorkQueue`](crate::WorkQueue) that was full. It is sticky, as a stall
    /// is.
    #[error("`{kernel}` pushed to a full work queue in {site}. Raise its capacity from {capacity}")]
    #[non_exhaustive]
    Overflow {
        /// The kernel's name.
        kernel: &'static str,
        /// The push.
        site: Site,
        /// The queue's capacity.
        capacity: u64,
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

    /// A [front end](crate::untyped::FrontEnd) ended a wait on the host. The work itself goes on.
    #[error("the wait was interrupted")]
    Interrupted,

    /// A wait on the host reached its timeout. The work itself goes on.
    #[error("{} {progress} after {}{}", Work(*kernel), Time(*waited), Addendum(long_wait))]
    #[non_exhaustive]
    TimedOut {
        /// The kernel waited for, if it was a launch.
        kernel: Option<&'static str>,
        /// The timeout.
        waited: Duration,
        /// How far the work had got.
        progress: Progress,
        /// A wait that has lasted 5 seconds, in the work or in work that it must follow.
        long_wait: Option<Box<LongWait>>,
    },
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Lets the simulator report its own environment variables. It is not part of the API.
#[doc(hidden)]
pub fn bad_variable(variable: &'static str, value: String, remedy: &'static str) -> Error {
    Error::Environment { variable, value, remedy }
}

/// Lets the simulator report its own invalid arguments. It is not part of the API.
#[doc(hidden)]
pub fn invalid(what: &'static str, reason: String) -> Error {
    Error::Invalid { what, reason }
}

impl Error {
    /// The kernel that failed, was refused or was waited for. For [`Error::WaiterLive`] and
    /// [`Error::InUse`], it is the kernel that was in the way.
    pub fn kernel(&self) -> Option<&'static str> {
        match *self {
            Self::Stalled(ref stall) => Some(stall.kernel()),
            Self::BadIndex(ref bad_index) => Some(bad_index.kernel()),
            Self::DoesNotFit(ref shortfall) => Some(shortfall.kernel()),
            Self::WouldStall { work: kernel, .. } | Self::TimedOut { kernel, .. } => kernel,
            Self::Declaration { kernel, .. }
            | Self::InvalidPlan { kernel, .. }
            | Self::WaiterLive { waiter: kernel, .. }
            | Self::InUse { kernel }
            | Self::PartialBlock { kernel, .. }
            | Self::OutOfTurn { kernel, .. }
            | Self::Overflow { kernel, .. }
            | Self::LaunchLost { kernel, .. } => Some(kernel),
            _ => None,
        }
    }

    /// The file and line of the wait that passed its deadline, or of the kernel's mistake.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let x = stream.upload(&[1.0, 2.0])?;
    /// let mut y = stream.zeroed(3)?;
    /// let axpy = kernels.axpy.plan(&stream, gpu_sync::Blocks::new(1).threads(32))?;
    /// let error = axpy.launch(2.0, &x, &mut y)?.wait().unwrap_err(); // `x` is too short.
    /// assert_eq!(error.site().and_then(|site| site.file()), Some("native.cu"));
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    pub fn site(&self) -> Option<&Site> {
        match self {
            Self::Stalled(stall) => Some(stall.site()),
            Self::BadIndex(bad_index) => Some(bad_index.site()),
            Self::Expired { site, .. }
            | Self::PartialBlock { site, .. }
            | Self::OutOfTurn { site, .. }
            | Self::Overflow { site, .. }
            | Self::LaunchLost { site, .. } => Some(site),
            _ => None,
        }
    }
}

/// The kind of memory that could not be allocated.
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
    /// Nothing is ahead of it, yet it has not started: it does not fit beside other kernels.
    NeverStarted,
    /// It has started.
    Running,
    /// It is a [`Job`](crate::Job) that is allowed no blocks at present.
    Paused,
    /// The work does not report when it starts. Only kernels that take a `Grid`, a `Watch` or an
    /// endpoint do.
    Unknown,
    /// It is [held](crate#held-work) on the host, and the driver has not been given it.
    Held,
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Queued => "was still queued behind other work",
            Self::Held => "was still held back on the host",
            Self::NeverStarted => "had never started, with nothing queued ahead of it,",
            Self::Running => "was still running",
            Self::Paused => "was paused",
            Self::Unknown => "had not finished",
        })
    }
}

/// Explains the `cudaError_t` of a device-side launch.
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

/// Says how long a wait lasted: until its deadline, or else until it was known to be in vain.
struct HowLong(Duration, bool);

impl fmt::Display for HowLong {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.1 { f.write_str("in vain") } else { write!(f, "for {}", Time(self.0)) }
    }
}

/// Adds a clause to a message, if there is one.
pub(crate) struct Addendum<'a, T>(pub(crate) &'a Option<T>);

impl<T: fmt::Display> fmt::Display for Addendum<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|clause| write!(f, "; {clause}"))
    }
}

/// Names a kernel in a message, or else says "the work".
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

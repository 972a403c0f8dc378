//! Safe Rust for CUDA kernels that wait on each other or on the host.
//!
//! - Work that cannot make progress is **refused before it starts**, with the numbers and the
//!   remedy.
//! - A wait that stalls all the same **ends at a deadline**, with a report of who waited for what.
//!   The device stays usable.
//!
//! Write kernels against `<gpu_sync.cuh>`, compile them in `build.rs` with `gpu-sync-build`, and
//! declare them with [`kernels!`]. Then open a [`Gpu`], make a [`Stream`] and [`Buffer`]s,
//! [plan](Kernel::plan) a launch, and wait for its [`Completion`].
//!
//! ```no_run
//! let gpu = gpu_sync::Gpu::open(0)?;
//! let stream = gpu.stream()?;
//! let mut x = stream.upload(&[1.0, 2.0, 3.0f32])?;
//! stream.fill(x.slice_mut(1..)?, 0.5)?;
//! assert_eq!(stream.download(&x)?, [1.0, 0.5, 0.5]);
//! # Ok::<(), gpu_sync::Error>(())
//! ```
//!
//! Kernels that you already have can be declared as they are, and run on another library's streams
//! and memory, or in its graphs: see [`kernels!`], [`Gpu::borrow_stream`], [`Gpu::adopt`],
//! [`Stream::lend`] and [`Call::record`].
//!
//! | Feature | Adds |
//! |---|---|
//! | `cudarc` | `Stream::from_cudarc`, `with_cudarc` and `adopt_cudarc`. The program chooses cudarc's CUDA version |
//! | `half` | `half::f16` and `half::bf16` as elements and values, which loading tells apart |
//! | `tracing` | Events under `gpu_sync::launch`, `::refusal`, `::stall` and `::free`. A subscriber must not use this crate |
//!
//! # Design rules
//!
//! 1. **One `unsafe` for each declaration.** It vouches for the kernels of one image. Loading
//!    checks their parameters, and everything after that is safe.
//! 2. **Sound without `Drop`.** Borrows end when `launch` returns, and queued work keeps alive all
//!    that it uses. Forgetting a value may leak, but frees nothing in use. Rust never holds a
//!    plain reference to memory that the device may write.
//! 3. **Plan once, launch cheaply.** Planning checks everything, and returns a value that proves
//!    it. Impossible mixes of attributes do not compile.
//! 4. **Buffers are ordered; primitives are shared.** Using a buffer on a second stream waits for
//!    the first. Signals, channels, atomics and mapped words order no streams.
//! 5. **The library never stalls its own [waiters](#waiters).** `Drop` makes no driver call. While
//!    a waiter is live, a call that makes the driver wait for running kernels is refused by name,
//!    and so is [work that could keep it waiting](Error::WouldStall).
//! 6. **A failure is sticky.** After a stall, later work fails too, until
//!    [acknowledged](Stream::acknowledge). Half-written output never passes for a result.
//! 7. **A good guest.** It uses the primary context and non-blocking streams, leaves the thread's
//!    current context as it was, disturbs no other library's capture, and sets no environment
//!    variable. Its threads start on first
//!    need, and sleep when idle.
//!
//! # Waiters
//!
//! A *waiter* is work that may wait for something outside itself: a kernel that takes a `Watch`, a
//! `Group`, a [`Listener`] or an end of a channel; a foreign kernel that `waits`; a job; a host
//! step; a stream's wait for a signal; or a graph with any of those. It is *live* from when it is
//! queued until it ends. [`Gpu::live_waiters`] lists them.
//!
//! # Errors
//!
//! Any call that enters the driver can also fail with [`Error::Driver`] or
//! [`Error::ContextLost`]. In the child of a `fork`, calls fail with [`Error::Forked`].

#![warn(clippy::missing_errors_doc)]

// A module uses only those in earlier paragraphs.
mod abi;
mod backoff;
mod shape;
mod sync;

mod error;

mod admission;
mod fork;
mod unwind;

mod driver;
mod trace;

mod pool;

mod watch;
mod watcher;

mod agenda;
mod workers;

mod device;

mod host_wait;
mod stream;

mod completion;

mod event;
mod link;
mod memory;
mod partition;

mod loan;

mod atomic;
mod barrier;
mod channel;
mod condition;
mod pointer;
mod signal;

mod module;

mod host_step;
mod launch;

mod graph;

mod group;
mod preempt;
mod service;

#[cfg(feature = "cudarc")]
mod cudarc;
mod embed;
#[cfg(feature = "__fuzzing")]
#[doc(hidden)]
pub mod fuzzing;

pub use bytemuck;

pub use self::admission::Limits;
pub use self::atomic::{Atomic, Counter, DeviceWord, HostWord};
pub use self::channel::{HostReceiver, HostSender, Receiver, Sender};
pub use self::completion::Completion;
pub use self::condition::{Choice, Condition};
#[cfg(feature = "cudarc")]
pub use self::cudarc::{CudarcData, CudarcView};
pub use self::device::{Gpu, LiveWaiter, MemoryUse};
pub use self::driver::{Caching, ClusterPolicy, Promotion, Swizzle};
pub use self::error::{
    Absence, AbsentBlock, Attendance, BadIndex, Count, DriverError, Error, Hazard, LateMember,
    MemoryKind, Progress, Resource, Result, Shortfall, Side, Site, Stall, ThreadIndex, Unmet,
    UnstartedBlocks, WaitKind,
};
pub use self::event::{Event, LaunchEvent};
pub use self::graph::{Graph, GraphBuilder, Node};
pub use self::group::Group;
pub use self::host_step::{HostData, HostView};
pub use self::host_wait::Pending;
pub use self::launch::{
    AccessWindow, Blocks, Call, Cluster, Config, Cooperative, Declaration, Footprint, Items,
    Kernel, Plan, Resident, SyncDomain, Trigger, Variants,
};
pub use self::loan::Loan;
pub use self::memory::{
    Buffer, Input, Mapped, OnDevice, Output, Pinned, Shared, Slice, SliceMut, Word,
};
pub use self::module::{Global, Module};
pub use self::partition::{Granularity, Partition};
pub use self::pointer::{PointerTable, Target, TensorMap, Tiling, Volatile};
pub use self::preempt::Job;
pub use self::service::{Quiesced, Service};
pub use self::shape::Shape;
pub use self::signal::{Listener, Notifier};
pub use self::stream::{Priority, Stream};
pub use self::watch::Deadline;

/// What [`kernels!`] expands to, and what the simulator needs. It is not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::error::{bad_variable, invalid};
    pub use crate::launch::{
        Accepts, AnyLaunch, Argument, Requirements, TakesGrid, TakesItem, TakesLauncher,
        TakesPredecessor, TakesRequest,
    };
    pub use crate::module::{Foreign, Image, Parameter};
    pub use crate::pointer::{Field, Form, Packed, Pointers};
}

static_assertions::assert_impl_all!(Gpu: Send, Sync);
static_assertions::assert_impl_all!(Stream: Send, Sync);
static_assertions::assert_impl_all!(Completion: Send, Sync);
static_assertions::assert_impl_all!(Event: Send, Sync);
static_assertions::assert_impl_all!(Buffer<u8, Pinned>: Send, Sync);
static_assertions::assert_impl_all!(Mapped<u32>: Send, Sync);
static_assertions::assert_impl_all!(Group: Send, Sync);
static_assertions::assert_impl_all!(HostSender<u8>: Send, Sync);
static_assertions::assert_impl_all!(Partition: Send, Sync);
static_assertions::assert_impl_all!(Pending<u32>: Send, Sync, Unpin);
static_assertions::assert_impl_all!(Atomic<u32>: Send, Sync);
static_assertions::assert_impl_all!(Graph: Send, Sync);
static_assertions::assert_impl_all!(GraphBuilder: Send);
static_assertions::assert_impl_all!(Job: Send, Sync);
static_assertions::assert_impl_all!(Service<u32, u32>: Send, Sync);
static_assertions::assert_impl_all!(Plan: Send, Sync);
static_assertions::assert_impl_all!(Module: Send, Sync);
static_assertions::assert_impl_all!(PointerTable<*mut f32>: Send, Sync);
static_assertions::assert_impl_all!(TensorMap<*const f32>: Send, Sync);
static_assertions::assert_impl_all!(Error: Send, Sync);

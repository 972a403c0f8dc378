//! Safe Rust for CUDA kernels that wait on each other or on the host.
//!
//! - Work that could deadlock is **[held back](#held-work) until it is safe**. If it never will be,
//!   it is **refused before it starts**, with the numbers and the remedy.
//! - A wait that hangs all the same **ends at a deadline**, with its source line and what it was
//!   waiting for. One that [can never end](error::Deadlock) fails within a second. The device stays
//!   usable.
//!
//! # Example
//!
//! This kernel waits for a signal before it touches its data:
//!
//! ```cpp
//! __device__ void double_when_ready(Listener ready, Span<float> x) {
//!   if (!ready.wait(0)) return;  // The deadline has passed, or the host has cancelled.
//!   for (size_t i : grid_stride(x.size())) x[i] *= 2;
//! }
//! GPU_SYNC_KERNEL(double_when_ready);
//! ```
//!
//! It is written against `<gpu_sync.cuh>`, compiled in `build.rs` by `gpu-sync-build`, and declared
//! with [`kernels!`]. The host opens a [`Gpu`], makes a [`Stream`] and a [`Buffer`],
//! [plans](Kernel::plan) the launch, and raises the signal:
//!
//! ```
//! # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
//! use std::time::Duration;
//!
//! use gpu_sync::{Blocks, Error};
//!
//! let (notifier, ready) = stream.host_signals(1)?;
//! let mut x = stream.upload(&[1.0, 2.0])?;
//! let config = Blocks::new(1).threads(32);
//! kernels.double_when_ready.plan(&stream, config)?.launch(&ready, &mut x)?;
//! notifier.notify(0, 1)?;
//! assert_eq!(stream.download(&x)?, [2.0, 4.0]);
//!
//! // If nobody raises the signal, the kernel does not hang. The host gets a report.
//! let (_notifier, never) = stream.host_signals(1)?;
//! let plan = kernels.double_when_ready.plan(&stream, config.deadline(Duration::from_millis(10)))?;
//! let error = plan.launch(&never, &mut x)?.wait().unwrap_err();
//! assert!(matches!(&error, Error::Stalled(stall) if stall.kernel() == "double_when_ready"));
//! println!("{error}");
//!
//! // The failure is sticky until it is acknowledged. Then the stream works again.
//! stream.acknowledge()?;
//! assert_eq!(stream.download(&x)?, [2.0, 4.0]);
//! # Ok::<(), gpu_sync::Error>(())
//! ```
//!
//! # What to use
//!
//! | To | Use |
//! |---|---|
//! | Synchronise or reduce across one grid, as with `grid.sync()` | A [`Cooperative`] plan |
//! | Pass values between blocks, faster than around a barrier | [`Exchange`] |
//! | Make one block wait for another's writes | [`LaunchSignals`] |
//! | Share out work that makes more work | [`WorkQueue`] |
//! | Tell another kernel, a stream or the host that data is ready | [`Notifier`] and [`Listener`] |
//! | Pass messages between running kernels, or to and from the host | [`Sender`] and [`Receiver`] |
//! | Share a flag or a counter with a running kernel | [`HostWord`], [`DeviceWord`], [`Counter`], [`Atomic`] or [`Mapped`] |
//! | Copy into the buffer of a running kernel | [`Stream::write_volatile`] |
//! | Be sure that kernels which wait for each other run together | [`Group`] |
//! | Keep SMs for some kernels, as with a green context | [`Partition`] |
//! | Make a long kernel give way to urgent work | [`Job`] |
//! | Answer requests from a persistent kernel | [`Service`] |
//! | Run a closure in stream order | [`Stream::host_step`] |
//! | Record work once and replay it | [`Graph`] |
//!
//! Kernels that you already have can be declared as they are, and run on another library's streams
//! and memory, or in its graphs: see [`kernels!`], [`Gpu::borrow_stream`], [`Gpu::adopt`],
//! [`Stream::lend`] and [`Call::record`]. For kernels whose parameters are known only at run time,
//! see [`untyped`].
//!
//! | Feature | Adds |
//! |---|---|
//! | `cudarc` | `Stream::from_cudarc`, `with_cudarc` and `adopt_cudarc`. The program chooses cudarc's CUDA version |
//! | `half` | `half::f16` and `half::bf16` as elements and values, which loading tells apart |
//! | `nvrtc` | `Program`, which compiles kernels at run time |
//! | `tracing` | Events under `gpu_sync::launch`, `::hold`, `::refusal`, `::stall` and `::free`. A subscriber must not use this crate |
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
//! 5. **The library never stalls its own [waiters](#waiters).** `Drop` makes no driver call. A
//!    call that makes the driver wait for running kernels first lets the live waiters end, and work
//!    that could keep a waiter waiting is [held](#held-work).
//! 6. **A failure is sticky.** After a stall, later work fails too, until
//!    [acknowledged](Stream::acknowledge). Half-written output never passes for a result.
//! 7. **A good guest.** It uses the primary context and non-blocking streams, leaves the thread's
//!    current context as it was, disturbs no other library's capture, and sets no environment
//!    variable. Its threads start on first need, and sleep when idle.
//!
//! # Waiters
//!
//! A *waiter* is queued work that may wait for something outside itself, such as the kernel above.
//! [`Gpu::live_waiters`] lists those that have not ended. The manual's glossary says exactly which
//! work counts, and why it matters.
//!
//! # Held work
//!
//! Work that stands behind a waiter fills the device's queues, and waiters fill its SMs. With too
//! much of either, the kernel that would release them could not start. So the library *holds* such
//! work on the host, with all that must follow it, and submits it in order once it is safe. The
//! call returns its [`Completion`] at once, and a failure to submit arrives through that.
//!
//! A stream holds up to 16,384 pieces of work, or 1 GiB of data to write. A stream that is
//! [borrowed](Gpu::borrow_stream) or [lent](Stream::lend), or whose [handle](Stream::as_raw) has
//! been taken, holds none. If the work cannot be held, the call blocks. It fails with
//! [`Error::WouldStall`] after the default [`Deadline`], or after half the deadline of a waiter
//! that the calling thread may have to release.
//!
//! New waiters are also held for a call that makes the driver wait for running kernels, such as
//! loading a module. If the live waiters do not end within 5 seconds, that call fails with
//! [`Error::WaiterLive`].
//!
//! # Errors
//!
//! The [`error`] module says what can go wrong. Besides the errors that it lists, any call that
//! enters the driver can fail with [`Error::Driver`] or [`Error::ContextLost`]. In the child of a
//! `fork`, calls fail with [`Error::Forked`].

#![warn(clippy::missing_errors_doc)]

// The layers. Each uses only those above it, which `tests/layers.rs` checks.
mod base;

pub mod error;

mod occupancy;

mod driver;

mod runtime;

mod primitives;

mod kernel;

mod launch;

mod patterns;

mod interop;

#[cfg(feature = "nvrtc")]
mod compile;
pub mod untyped;

#[cfg(feature = "__fuzzing")]
#[doc(hidden)]
pub mod fuzzing;

pub use bytemuck;

pub use self::base::shape::Shape;
#[cfg(feature = "nvrtc")]
pub use self::compile::{Program, Ptx};
pub use self::driver::{Caching, ClusterPolicy, Promotion, Swizzle, Tiling};
pub use self::error::{
    Absence, AbsentBlock, Attendance, BadIndex, Count, DriverError, Error, Hazard, LateMember,
    MemoryKind, PolledWord, Progress, Resource, Result, Shortfall, Side, Site, SpinLoops, Stall,
    ThreadIndex, Unmet, UnstartedBlocks, WaitKind,
};
#[cfg(feature = "cudarc")]
pub use self::interop::cudarc::{CudarcData, CudarcView};
pub use self::interop::loan::Loan;
pub use self::kernel::module::{Global, Module};
pub use self::kernel::pointer::{PointerTable, Target, TensorMap, Volatile};
pub use self::launch::graph::{Graph, GraphBuilder, Node};
pub use self::launch::host_step::{HostData, HostView};
pub use self::launch::{
    AccessWindow, Blocks, Call, Cluster, Config, Cooperative, Declaration, Footprint, Items,
    Kernel, Plan, Resident, SyncDomain, Trigger, Variants,
};
pub use self::occupancy::Limits;
pub use self::patterns::group::Group;
pub use self::patterns::job::Job;
pub use self::patterns::service::{Quiesced, Service};
pub use self::primitives::atomic::{Atomic, Counter, DeviceWord, HostWord};
pub use self::primitives::channel::{HostReceiver, HostSender, Receiver, Sender};
pub use self::primitives::condition::{Choice, Condition};
pub use self::primitives::exchange::Exchange;
pub use self::primitives::signal::{LaunchSignals, Listener, Notifier};
pub use self::primitives::work_queue::WorkQueue;
pub use self::runtime::admission::LiveWaiter;
pub use self::runtime::completion::Completion;
pub use self::runtime::deadline::Deadline;
pub use self::runtime::device::{Gpu, MemoryUse};
pub use self::runtime::event::{Event, LaunchEvent};
pub use self::runtime::host_wait::Pending;
pub use self::runtime::memory::{
    Buffer, Input, Mapped, OnDevice, Output, Pinned, Shared, Slice, SliceMut, Word,
};
pub use self::runtime::partition::{Granularity, Partition};
pub use self::runtime::stream::{Priority, Stream};
pub use self::untyped::handle::{GridShape, Handle, RawHandle};

/// What [`kernels!`] expands to, and what the simulator needs. It is not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use crate::error::{bad_variable, invalid};
    pub use crate::kernel::module::format::{
        ARCHIVE_MAGIC, Code, Compression, Cubin, FATBIN_MAGIC, archive_parts, fatbin_entries,
    };
    pub use crate::kernel::module::{Declared, Foreign, Image, argument_offsets};
    pub use crate::kernel::pointer::VolatilePointer;
    pub use crate::launch::{
        Accepts, AnyLaunch, Requirements, TakesGrid, TakesItem, TakesLauncher, TakesPredecessor,
        TakesRequest,
    };
    pub use crate::primitives::parameter::Argument;
    pub use crate::primitives::parameter::{CLayout, PackedArguments, Pointers};
    pub use crate::primitives::span::Span;
}

static_assertions::assert_impl_all!(Gpu: Send, Sync);
static_assertions::assert_impl_all!(Stream: Send, Sync);
static_assertions::assert_impl_all!(Completion: Send, Sync);
static_assertions::assert_impl_all!(Event: Send, Sync);
static_assertions::assert_impl_all!(Buffer<u8, Pinned>: Send, Sync);
static_assertions::assert_impl_all!(Mapped<u32>: Send, Sync);
static_assertions::assert_impl_all!(Group: Send, Sync);
static_assertions::assert_impl_all!(Exchange<u8>: Send, Sync);
static_assertions::assert_impl_all!(HostSender<u8>: Send, Sync);
static_assertions::assert_impl_all!(Partition: Send, Sync);
static_assertions::assert_impl_all!(Pending<u32>: Send, Sync, Unpin);
static_assertions::assert_impl_all!(Atomic<u32>: Send, Sync);
static_assertions::assert_impl_all!(Graph: Send, Sync);
static_assertions::assert_impl_all!(GraphBuilder: Send);
static_assertions::assert_impl_all!(Job: Send, Sync);
static_assertions::assert_impl_all!(Service<u32, u32>: Send, Sync);
static_assertions::assert_impl_all!(Plan: Send, Sync);
static_assertions::assert_impl_all!(Handle: Send, Sync);
static_assertions::assert_impl_all!(Module: Send, Sync);
static_assertions::assert_impl_all!(PointerTable<*mut f32>: Send, Sync);
static_assertions::assert_impl_all!(TensorMap<*const f32>: Send, Sync);
static_assertions::assert_impl_all!(Error: Send, Sync);

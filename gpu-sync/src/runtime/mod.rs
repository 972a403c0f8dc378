//! Devices, streams and memory: what is queued, how far it has got, and whether it succeeded.
//!
//! Each paragraph of modules below uses only the paragraphs above it.
//!
//! - `deadline`: how long a wait may last.
//! - `kernel_name`: the numbers by which kernels name themselves in a report.
//! - `status_page`: the pinned words through which a stream's kernels and the host talk.
//! - `threads`: the background threads.
//! - `admission`: delays or refuses work and driver calls that could deadlock a waiter.
//! - `device`: an open GPU, its pools, and the release of dropped resources.
//! - `host_wait`: the host's waits for words that kernels write.
//! - `stream`: queues work, orders it against other streams, and tracks its progress and failure.
//! - `completion`: the host's waits for queued work.
//! - `event`, `memory`, `partition`: events, buffers and copies, and green contexts.
//! - `constructors`: the methods of `Gpu` that make all of those.

pub(crate) mod deadline;
pub(crate) mod kernel_name;

pub(crate) mod status_page;

pub(crate) mod threads;

pub(crate) mod admission;

pub(crate) mod device;

pub(crate) mod host_wait;

pub(crate) mod stream;

pub(crate) mod completion;

pub(crate) mod event;
pub(crate) mod memory;
pub(crate) mod partition;

mod constructors;

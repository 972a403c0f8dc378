//! Streams, and their captures.

use std::thread::ThreadId;

use gpu_sync_sys::driver::{CUgraphEdgeData, CUstreamCaptureMode};

use crate::base::{Handle, Latch};

pub(crate) struct Stream {
    pub(crate) context: Handle,
    pub(crate) priority: i32,
    /// Its work and the null stream's wait for each other.
    pub(crate) is_blocking: bool,
    /// The end of its last work.
    pub(crate) work_done: Latch,
    /// If that work is a launch, the point at which a dependent launch may start.
    pub(crate) released: Option<Latch>,
    pub(crate) launches: u64,
    pub(crate) capture: Option<Capture>,
}

impl Stream {
    pub(crate) fn new(context: Handle, priority: i32) -> Self {
        Self {
            context,
            priority,
            is_blocking: false,
            work_done: Latch::fired(),
            released: None,
            launches: 0,
            capture: None,
        }
    }
}

/// A stream's capture in progress.
pub(crate) struct Capture {
    pub(crate) id: Handle,
    pub(crate) graph: Handle,
    /// The graph was made for this capture, and is not yet the caller's.
    pub(crate) owns_graph: bool,
    /// The nodes that the next one will follow.
    pub(crate) dependencies: Vec<Handle>,
    /// The ordinary edges from the leaves, kept for a caller that has asked for them.
    pub(crate) edges: Vec<CUgraphEdgeData>,
    pub(crate) mode: CUstreamCaptureMode,
    pub(crate) thread: ThreadId,
    pub(crate) is_invalid: bool,
}

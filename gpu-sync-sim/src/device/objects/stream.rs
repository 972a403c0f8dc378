//! Streams, and their captures.

use std::thread::ThreadId;

use gpu_sync_sys::driver::{CUgraphEdgeData, CUstreamCaptureMode};

use crate::base::{Handle, Latch};

pub(crate) struct Stream {
    pub(crate) context: Handle,
    pub(crate) priority: i32,
    /// The stream synchronises implicitly with the null stream.
    pub(crate) is_blocking: bool,
    /// Fires when the last command in the stream has ended.
    pub(crate) work_done: Latch,
    /// If the last command is a launch, this fires when a programmatic dependent launch may start.
    pub(crate) triggered: Option<Latch>,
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
            triggered: None,
            launches: 0,
            capture: None,
        }
    }
}

/// A stream's capture in progress.
pub(crate) struct Capture {
    pub(crate) id: Handle,
    pub(crate) graph: Handle,
    /// The capture created the graph, and has not yet returned it to the caller.
    pub(crate) owns_graph: bool,
    /// The nodes that the next captured node will depend on.
    pub(crate) dependencies: Vec<Handle>,
    /// Default edge data for `dependencies`, stored so that `cuStreamGetCaptureInfo` can point to
    /// it.
    pub(crate) edges: Vec<CUgraphEdgeData>,
    pub(crate) mode: CUstreamCaptureMode,
    pub(crate) thread: ThreadId,
    pub(crate) is_invalid: bool,
}

/// A context's entries for streams, and for the branches of executable graphs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct StreamPool {
    pub(crate) used: usize,
    /// The most that have been used at once.
    pub(crate) peak: usize,
}

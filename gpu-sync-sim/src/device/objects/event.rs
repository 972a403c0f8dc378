//! Events.

use std::time::Instant;

use crate::base::{Handle, Latch};

#[derive(Debug)]
pub(crate) struct Event {
    pub(crate) is_timed: bool,
    pub(crate) record: EventState,
}

/// The point in a stream that an event was last recorded at.
#[derive(Clone, Debug)]
pub(crate) enum EventState {
    Unrecorded,
    /// The latch fires when the event occurs. After `cuEventRecord`, but not after a launch
    /// attribute, the second field holds the stream and the time of that call.
    Recorded(Latch, Option<(Handle, Instant)>),
    /// Recorded by an attribute of a launch that was captured into a graph.
    Captured,
}

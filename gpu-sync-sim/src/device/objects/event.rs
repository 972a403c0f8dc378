//! Events.

use std::time::Instant;

use crate::base::{Handle, Latch};

#[derive(Debug)]
pub(crate) struct Event {
    pub(crate) is_timed: bool,
    pub(crate) record: EventState,
}

/// What an event stands for.
#[derive(Clone, Debug)]
pub(crate) enum EventState {
    Unrecorded,
    /// If `cuEventRecord` made it, it has the stream and the time of that call.
    Recorded(Latch, Option<(Handle, Instant)>),
    /// A moment of a captured launch.
    Captured,
}

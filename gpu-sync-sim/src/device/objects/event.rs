//! Events.

use std::time::Instant;

use crate::base::{Handle, Signal};

#[derive(Debug)]
pub(crate) struct Event {
    pub(crate) is_timed: bool,
    pub(crate) record: Record,
}

/// What an event stands for.
#[derive(Clone, Debug)]
pub(crate) enum Record {
    Never,
    /// If `cuEventRecord` made it, it has the stream and the time of that call.
    Point(Signal, Option<(Handle, Instant)>),
    /// A moment of a captured launch.
    Captured,
}

//! Streams, and the calls that order work in them.
//!
//! [`stream`] creates and synchronises streams. An [`event`] or a [`mem_op`] becomes a command in a
//! stream's queue. During a [`capture`], capturable work becomes a graph node instead.

pub(super) mod capture;
pub(super) mod event;
pub(super) mod mem_op;
pub(super) mod stream;

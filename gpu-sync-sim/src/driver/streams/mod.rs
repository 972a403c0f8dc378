//! Streams.

pub(super) mod capture;
pub(super) mod event;
pub(super) mod mem_op;
pub(super) mod stream;

//! Devices, streams and memory: what is queued, how far it has got, and whether it succeeded.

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

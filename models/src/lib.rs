//! Checks gpu-sync's host-side protocols in every interleaving, with loom.
//!
//! It compiles gpu-sync's own source files, under their own names, above loom's atomics and locks.
//! The modules in `stand_ins/` take the place of the driver, and `checks/` play the kernels.

#![allow(
    dead_code,
    unused_imports,
    unexpected_cfgs,
    unreachable_pub,
    reason = "only some of what gpu-sync's files hold is used"
)]

/// Declares modules, each with its file.
macro_rules! modules {
    ($($name:ident = $path:literal;)*) => {$(
        #[path = $path]
        mod $name;
    )*};
}

modules! {
    shipped_abi = "../../gpu-sync/src/abi.rs";
    agenda = "../../gpu-sync/src/agenda.rs";
    lock = "../../gpu-sync/src/atomic/lock.rs";
    retired = "../../gpu-sync/src/device/retired.rs";
    error = "../../gpu-sync/src/error/mod.rs";
    host_wait = "../../gpu-sync/src/host_wait/mod.rs";
    service = "../../gpu-sync/src/service/mod.rs";
    shape = "../../gpu-sync/src/shape.rs";
    trace = "../../gpu-sync/src/trace.rs";
    unwind = "../../gpu-sync/src/unwind.rs";
    watch = "../../gpu-sync/src/watch.rs";
}

// Outside the macro, where rustfmt finds them.
#[path = "stand_ins/device.rs"]
mod device;
#[path = "stand_ins/launch.rs"]
mod launch;
#[path = "stand_ins/memory.rs"]
mod memory;
#[path = "stand_ins/stream.rs"]
mod stream;
#[path = "stand_ins/sync.rs"]
mod sync;
#[path = "stand_ins/watcher.rs"]
mod watcher;

pub mod checks;

// The stand-ins are so small that some share a file.
use self::{device as backoff, device as driver, device as fork, memory as pool};

/// With smaller rings, since each word is an object that loom must track.
mod abi {
    pub(crate) use super::shipped_abi::*;

    pub(crate) const SERVICE_DEPTH: u32 = 2;
    pub(crate) const WORDS_PER_LINE: usize = 1;
}

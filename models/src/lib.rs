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
    shipped_abi = "../../gpu-sync/src/base/abi/mod.rs";
    admission = "../../gpu-sync/src/runtime/admission/mod.rs";
    occupancy = "../../gpu-sync/src/occupancy/mod.rs";
    ordered_tasks = "../../gpu-sync/src/runtime/threads/ordered_tasks.rs";
    lock = "../../gpu-sync/src/primitives/atomic/lock.rs";
    rank = "../../gpu-sync/src/base/sync/rank.rs";
    retired = "../../gpu-sync/src/runtime/device/retired.rs";
    error = "../../gpu-sync/src/error/mod.rs";
    host_wait = "../../gpu-sync/src/runtime/host_wait/mod.rs";
    service = "../../gpu-sync/src/patterns/service/mod.rs";
    shape = "../../gpu-sync/src/base/shape.rs";
    trace = "../../gpu-sync/src/driver/trace.rs";
    status_page = "../../gpu-sync/src/runtime/status_page.rs";
    deadline = "../../gpu-sync/src/runtime/deadline.rs";
    kernel_name = "../../gpu-sync/src/runtime/kernel_name.rs";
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
#[path = "stand_ins/threads.rs"]
mod threads;

pub mod checks;

// gpu-sync's layers, by which its files name these. Some stand-ins are so small that they share a
// file.
mod base {
    pub(crate) use crate::{abi, device as backoff, shape, sync};
}

mod driver {
    pub(crate) use crate::device::{
        self as fork, Address, Context, Current, RawStream, ValueOperation,
    };
    pub(crate) use crate::{memory as pool, trace};
}

mod runtime {
    pub(crate) use crate::{
        admission, deadline, device, host_wait, kernel_name, memory, status_page, stream, threads,
    };
}

mod primitives {
    pub(crate) use crate::{launch as endpoint, launch as parameter};
}

/// With smaller rings, since each word is an object that loom must track, and with no room for
/// parameters, since loom's stacks are small.
mod abi {
    pub(crate) use super::shipped_abi::*;

    pub(crate) const MAX_PARAMETER_BYTES: usize = 0;
    pub(crate) const SERVICE_DEPTH: u32 = 2;
    pub(crate) const WORDS_PER_LINE: usize = 1;
}

//! The CUDA driver API, implemented on a simulated [`Device`](crate::device::Device).
//!
//! Each module uses only those above it:
//!
//! | Module | Holds |
//! |---|---|
//! | [`call`] | Argument conversion, the device's lock, and blocking |
//! | [`errors`] | The descriptions of result codes |
//! | [`streams`] | Streams, events, stream memory operations and capture |
//! | [`contexts`] | Device properties, and primary and green contexts |
//! | [`memory`] | Allocation, pools, copies and peer access |
//! | [`kernels`] | Modules, functions and launches |
//! | [`graphs`] | Building, instantiating and launching graphs |
//! | [`table`] | The `extern "C"` entry points |
//!
//! Take `cuLaunchKernelEx`. Its row in [`table`] converts the arguments and calls
//! `kernels::launch::launch`. That locks the device through [`call`], which counts the call and
//! applies any injected failure. It then checks the launch, queues it and returns. The device's
//! worker runs the kernel later.

mod call;
mod contexts;
mod errors;
mod graphs;
mod kernels;
mod memory;
mod streams;
mod table;

pub(crate) use self::table::{get_proc_address, implements};

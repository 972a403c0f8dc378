//! The native module of the Python package `gpu_sync`.
//!
//! Checks, admission and reports are `gpu_sync::untyped`'s. This crate adds what is Python's own: it
//! converts objects, keeps arrays alive, raises failures, and releases the GIL.
//!
//! Any call that can block runs through [`gil::release`]. This crate's own locks are held only while
//! no Python code runs and the GIL is not released, unless their docs say otherwise.
//!
//! The doc comment of a class or a method is its docstring, and `_native.pyi` has its types.

#![allow(unsafe_code, reason = "DLPack is a C interface, and Python cannot vouch for a kernel")]

mod arguments;
mod array;
mod channels;
mod completion;
mod config;
mod device;
mod dlpack;
mod errors;
mod future;
mod gil;
mod group;
mod handle;
mod job;
mod lane;
mod launchers;
mod ledger;
mod module;
mod plan;
mod primitives;
mod service;
mod signals;
mod stream;
mod values;
mod words;

use pyo3::prelude::*;

#[pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use crate::channels::{HostReceiver, HostSender, channel, channel_from_host, channel_to_host};
    #[pymodule_export]
    use crate::completion::Completion;
    #[pymodule_export]
    use crate::config::{Blocks, Cooperative, Items, Resident};
    #[pymodule_export]
    use crate::device::{Device, Partition, open_device, simulated_driver};
    #[pymodule_export]
    use crate::future::{Alarm, Future};
    #[pymodule_export]
    use crate::group::Group;
    #[pymodule_export]
    use crate::handle::Handle;
    #[pymodule_export]
    use crate::job::Job;
    #[pymodule_export]
    use crate::launchers::Scope;
    #[pymodule_export]
    use crate::ledger::{after_fork, at_exit, check, collect, synchronize, watch_unseen_launches};
    #[pymodule_export]
    use crate::module::{Kernel, Module, compile_source, load_image};
    #[pymodule_export]
    use crate::plan::Plan;
    #[pymodule_export]
    use crate::primitives::{Primitive, exchange, work_queue};
    #[pymodule_export]
    use crate::service::{Quiesced, Service};
    #[pymodule_export]
    use crate::signals::{
        LaunchSignals, Listener, Notifier, host_signals, launch_signals, signals,
    };
    #[pymodule_export]
    use crate::stream::Stream;
    #[pymodule_export]
    use crate::words::{Mapped, Word, atomic, counter, device_word, host_word, mapped};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}

//! The C interface. Checks, admission and reports are `gpu_sync::untyped`'s, and this crate only
//! converts. `include/gpu_sync.h` is generated from it, so its doc comments are written for C.
//!
//! The top of that header, in `cbindgen.toml`, says what every caller guarantees. A `SAFETY`
//! comment that names "the contract" means that text.

#![allow(unsafe_code, reason = "it is a C interface")]
#![allow(non_camel_case_types, reason = "types have the names that the header gives them")]
#![allow(unreachable_pub, reason = "cbindgen takes only what is public")]

#[macro_use]
mod boundary;

mod argument;
mod buffer;
mod channel;
mod completion;
mod config;
mod device;
mod handle;
mod job;
mod launch;
mod module;
mod owner;
mod plan;
mod report;
mod resource;
mod service;
mod signal;
mod stream;
mod time;
mod word;

//! The driver API.

mod call;
mod contexts;
mod errors;
mod graphs;
mod kernels;
mod memory;
mod streams;
mod table;

pub(crate) use self::table::{get_proc_address, implements};

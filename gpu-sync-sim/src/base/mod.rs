//! Small types that the other modules build on: raw memory, faults, handles, lanes and latches.

mod bytes;
mod fault;
mod handle;
pub(crate) mod lanes;
mod latch;

pub(crate) use self::bytes::{FREED, RawBytes, UNWRITTEN};
pub(crate) use self::fault::Fault;
pub(crate) use self::handle::{Handle, HandleTable};
pub(crate) use self::latch::Latch;

/// The result of a driver call, or its error code.
pub(crate) type DriverResult<T = ()> = Result<T, gpu_sync_sys::driver::CUresult>;

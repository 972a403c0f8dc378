//! Small types that the other modules build on: raw memory, handles and latches.

mod bytes;
mod handle;
mod latch;

pub(crate) use self::bytes::{FREED, RawBytes, UNWRITTEN};
pub(crate) use self::handle::{Handle, HandleTable};
pub(crate) use self::latch::Latch;

/// The result of a driver call, or its error code.
pub(crate) type DriverResult<T = ()> = Result<T, gpu_sync_sys::driver::CUresult>;

//! Small types that every other module uses.

mod bytes;
mod handle;
mod latch;

pub(crate) use self::bytes::{FREED, RawBytes, UNWRITTEN};
pub(crate) use self::handle::{Handle, HandleTable};
pub(crate) use self::latch::Latch;

/// What a driver call gives, or the code with which it fails.
pub(crate) type DriverResult<T = ()> = Result<T, gpu_sync_sys::driver::CUresult>;

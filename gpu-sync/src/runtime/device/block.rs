//! Raw device memory, from the library's memory pool.

#![allow(unsafe_code)]

use super::{Gpu, Retired};
use crate::driver::{Address, Current, RawStream};
use crate::error::{Error, MemoryKind, Result};

/// Device memory. Dropping it allows its reuse, so it must be kept until the device is done with
/// it.
#[derive(Debug)]
pub(crate) struct DeviceBlock {
    gpu: Gpu,
    /// 0 once freed.
    address: Address,
    bytes: usize,
}

impl DeviceBlock {
    /// The memory exists once `stream` reaches this point. It is not initialised.
    pub(crate) fn new(
        gpu: Gpu,
        current: &Current<'_>,
        bytes: usize,
        stream: &RawStream,
    ) -> Result<Self> {
        if bytes > gpu.limits().memory {
            return Err(Error::OutOfMemory { memory: MemoryKind::Device, bytes: bytes as u64 });
        }
        Ok(Self { gpu, address: current.allocate(&gpu.0.pool, bytes, stream)?, bytes })
    }

    #[inline]
    pub(crate) fn address(&self) -> Address {
        self.address
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Frees it in stream order, which lets that stream use the memory again with no wait.
    ///
    /// # Safety
    ///
    /// Its allocation and every use have ended, or are ahead in `stream`.
    pub(crate) unsafe fn free(&mut self, current: &Current<'_>, stream: &RawStream) -> Result<()> {
        // SAFETY: the caller guarantees that the allocation and every use have ended or are ahead
        // in `stream`. Zeroing the address prevents a second free.
        unsafe { current.free(self.address, stream) }?;
        self.address = 0;
        Ok(())
    }
}

impl Drop for DeviceBlock {
    fn drop(&mut self) {
        if self.address != 0 {
            self.gpu.retire(Unused { gpu: self.gpu, address: self.address });
        }
    }
}

/// A dropped block, which the next collection frees.
#[derive(Debug)]
struct Unused {
    gpu: Gpu,
    address: Address,
}

impl Retired for Unused {
    fn release(&mut self, current: &Current<'_>) -> Result<bool> {
        // SAFETY: a `DeviceBlock` is dropped only after its last use has ended.
        unsafe { current.free(self.address, self.gpu.utility_stream()) }.map(|()| true)
    }
}

//! Raw device and pinned memory, and giving it back.

#![allow(unsafe_code)]

use std::mem;

use super::{Gpu, Retired};
use crate::driver::fork;
use crate::driver::trace;
use crate::driver::{Address, Current, RawModule, RawStream};
use crate::error::{Error, MemoryKind, Result};

/// Device memory. Dropping it lets others use it, so its owner must outlast the device's use.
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
        // SAFETY: the caller's promise is the same, and zeroing the address prevents a second free.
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

/// The memory that a [`Gpu`]'s pools hold, in use or kept for later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MemoryUse {
    device: u64,
    pinned: u64,
}

impl MemoryUse {
    /// Bytes of device memory.
    pub fn device(&self) -> u64 {
        self.device
    }

    /// Bytes of pinned host memory.
    pub fn pinned(&self) -> u64 {
        self.pinned
    }
}

impl Gpu {
    /// The memory that the library holds on this device's behalf.
    ///
    /// # Errors
    ///
    /// Only if the driver fails.
    pub fn memory_use(self) -> Result<MemoryUse> {
        let device = self.enter()?.pool_size(&self.0.pool)?;
        Ok(MemoryUse { device, pinned: self.0.pinned.size() })
    }

    /// Gives the driver back all that has been dropped and is no longer in use.
    ///
    /// Dropped memory, streams and events are kept and used again, so a program needs this only
    /// to leave room for another library or process. A buffer that was dropped while in use counts
    /// as in use until the work queued so far on its stream has been waited for. This may wait for
    /// running kernels.
    ///
    /// # Errors
    ///
    /// [`Error::WaiterLive`] while a waiter is queued or running.
    #[doc(alias("cuMemPoolTrimTo", "cuMemFreeHost", "cuModuleUnload"))]
    pub fn reclaim(self) -> Result<()> {
        let (device, current) = (self.0, self.enter()?);
        self.collect_thoroughly()?;
        self.collect_with_owners()?;
        self.exclude_waiters("giving memory back to the driver", || {
            // A waiter may have kept the earlier collections from queueing their frees.
            self.collect_thoroughly()?;
            device.retired.await_frees(&current)?;
            self.collect_thoroughly()?;
            self.unload_spent_modules(&current)?;
            device.pinned.trim(&current)?;
            for events in [&device.plain_events, &device.timed_events] {
                events.shrink_to(0, |event| current.destroy_event(event))?;
            }
            self.trim_printf()?;
            device.whole_device.trim_streams(&current)?;
            device.splits.lock().destroy_unused(&current)?;
            current.synchronize(self.utility_stream())?;
            current.trim(&device.pool)
        })
    }

    /// Collects what has been dropped, then allocates; if memory is short, reclaims and retries.
    pub(crate) fn allocating<T>(self, mut allocate: impl FnMut() -> Result<T>) -> Result<T> {
        self.collect()?;
        match allocate() {
            Err(Error::OutOfMemory { .. }) => {
                // Even a refused reclaim has released all that it could with no stall.
                let _ = self.reclaim();
                allocate()
            }
            other => other,
        }
    }

    pub(crate) fn retire(self, item: impl Retired + 'static) {
        match fork::is_child() {
            true => mem::forget(item),
            false => self.0.retired.push(Box::new(item)),
        }
    }

    /// Releases what has been dropped and is no longer in use, with no call that can stall.
    pub(crate) fn collect(self) -> Result<()> {
        self.0.retired.collect(&self.enter()?, false)
    }

    /// The same, however lately it was done.
    pub(crate) fn collect_thoroughly(self) -> Result<()> {
        self.0.retired.collect(&self.enter()?, true)
    }

    /// Queues a module to be unloaded when that cannot stall a waiter.
    ///
    /// # Safety
    ///
    /// None of its functions is queued or running, or is used again.
    pub(crate) unsafe fn retire_module(self, module: RawModule) {
        if !fork::is_child() {
            trace::free_deferred("module", None);
            self.0.spent_modules.lock().push(module);
        }
    }

    /// May stall beside a waiting kernel.
    pub(crate) fn unload_spent_modules(self, current: &Current<'_>) -> Result<()> {
        let pop = || self.0.spent_modules.lock().pop();
        while let Some(module) = pop() {
            // SAFETY: `retire_module` was promised that it is unused, and it is kept only if this
            // fails.
            let unloaded = unsafe { current.unload_module(&module) };
            unloaded.inspect_err(|_| self.0.spent_modules.lock().push(module))?;
            trace::released("module", None);
        }
        Ok(())
    }
}

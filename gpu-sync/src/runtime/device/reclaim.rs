//! Releasing what has been dropped, and giving memory back to the driver.
//!
//! `Drop` makes no driver call. It *retires* the resource to a queue, and a later call *collects*
//! those that no queued work uses.

#![allow(unsafe_code)]

use std::mem;

use super::{Gpu, Retired};
use crate::base::sync::rank;
use crate::driver::{Current, RawModule, fork, trace};
use crate::error::{Error, Result};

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
        let device = self.0;
        let current = self.enter()?;
        self.collect_all()?;
        self.collect_with_owners()?;
        self.admission().sync_call("giving memory back to the driver", || {
            // A waiter may have kept the earlier collections from queueing their frees.
            self.collect_all()?;
            device.retired.await_frees(&current)?;
            self.collect_all()?;
            self.unload_spent_modules(&current)?;
            device.pinned.trim(&current)?;
            for events in [&device.plain_events, &device.timed_events] {
                events.shrink_to(0, |event| current.destroy_event(event))?;
            }
            device.printf.trim()?;
            device.whole_device.trim_streams(&current)?;
            device.splits.destroy_unused(&current)?;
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
    pub(crate) fn collect_all(self) -> Result<()> {
        self.0.retired.collect(&self.enter()?, true)
    }

    /// Collects what has been dropped, and then drops the owners of that, unless a waiter is live.
    ///
    /// Their `Drop` may queue work on a stream that is being captured. So this is done only by a
    /// few documented calls, and not by each that collects.
    pub(crate) fn collect_with_owners(self) -> Result<()> {
        self.collect()?;
        if self.0.retired_owners.lock().is_empty() {
            return Ok(());
        }
        // If this pushes our context, whichever one they make current is then undone.
        let _current = self.enter()?;
        let release = || {
            let owners = mem::take(&mut *self.0.retired_owners.lock());
            for owner in owners {
                rank::unchecked(|| drop(owner));
                trace::released("owner", None);
            }
            Ok(())
        };
        self.admission().try_sync_call(release).map(drop)
    }

    /// Queues a module to be unloaded when that cannot stall a waiter.
    ///
    /// # Safety
    ///
    /// None of its functions is queued or running, or is used again.
    pub(crate) unsafe fn retire_module(self, module: RawModule) {
        if !fork::is_child() {
            trace::free_deferred("module", None);
            self.0.retired_modules.lock().push(module);
        }
    }

    /// May stall beside a waiting kernel.
    pub(crate) fn unload_spent_modules(self, current: &Current<'_>) -> Result<()> {
        let pop = || self.0.retired_modules.lock().pop();
        while let Some(module) = pop() {
            // SAFETY: `retire_module` was promised that it is unused, and it is kept only if this
            // fails.
            let unloaded = unsafe { current.unload_module(&module) };
            unloaded.inspect_err(|_| self.0.retired_modules.lock().push(module))?;
            trace::released("module", None);
        }
        Ok(())
    }
}

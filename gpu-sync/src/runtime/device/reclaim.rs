//! Releasing what has been dropped, and giving memory back to the driver.
//!
//! Freeing a resource may block, or may pull it from under queued work. So `Drop` makes no driver
//! call. It *retires* the resource to a queue, and a later call, such as an allocation, *collects*
//! the retired resources that no queued work uses.
//!
//! Say that a buffer is dropped while kernels on streams A and B read it. Collections pass it over
//! until one of the two, say A's, is known to have ended. The next collection then makes it one of
//! B's spare blocks, which B's next allocation can have.

#![allow(unsafe_code)]

use std::mem;

use super::{Gpu, Retired};
use crate::driver::{Current, RawGraph, RawModule, fork, trace};
use crate::error::{Error, Result};

/// The memory that a [`Gpu`]'s pools hold, in use or kept for later.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let _x = stream.zeroed::<u8>(1 << 20)?;
/// stream.synchronize()?;
/// assert!(gpu.memory_use()?.device() >= 1 << 20);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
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
    /// as in use until the work queued so far on its stream has been waited for. This waits for
    /// [a gap](crate#held-work) between waiters, and may wait for running kernels.
    ///
    /// ```
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let pinned = gpu.pinned::<u8>(8 << 20)?;
    /// let before = gpu.memory_use()?.pinned();
    /// drop(pinned);
    /// gpu.reclaim()?;
    /// assert!(gpu.memory_use()?.pinned() < before);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::WaiterLive`] if a [waiter](crate#waiters) does not end in time.
    #[doc(alias("cuMemPoolTrimTo", "cuMemFreeHost", "cuModuleUnload"))]
    pub fn reclaim(self) -> Result<()> {
        let device = self.0;
        let current = self.enter()?;
        self.collect_all()?;
        self.admission().sync_call("giving memory back to the driver", || {
            self.drop_owners();
            self.collect_all()?;
            device.retired.trim(&current)?;
            self.collect_all()?;
            self.release_in_gap(&current)?;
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
    pub(crate) fn allocating<T>(self, allocate: impl FnMut() -> Result<T>) -> Result<T> {
        self.collect()?;
        self.retrying(allocate)
    }

    /// Calls `allocate`; if memory is short, reclaims and calls it again.
    pub(crate) fn retrying<T>(self, mut allocate: impl FnMut() -> Result<T>) -> Result<T> {
        match allocate() {
            Err(Error::OutOfMemory { .. }) => {
                // What needs no synchronising call may be enough, and saves waiting for a gap.
                self.collect_all()?;
                self.0.retired.trim(&self.enter()?)?;
                allocate().or_else(|_| {
                    let _ = self.reclaim();
                    allocate()
                })
            }
            other => other,
        }
    }

    /// Queues `item` to be released by a later collection. A forked child leaks it instead.
    pub(crate) fn retire(self, item: impl Retired + 'static) {
        match fork::is_child() {
            true => mem::forget(item),
            false => self.0.retired.push(Box::new(item)),
        }
    }

    /// Releases what has been dropped and is no longer in use, with no synchronising call. Items
    /// that a recent collection found in use are skipped.
    pub(crate) fn collect(self) -> Result<()> {
        self.collect_in(&self.enter()?)
    }

    /// The same, for a caller that has entered the context.
    pub(crate) fn collect_in(self, current: &Current<'_>) -> Result<()> {
        self.0.retired.collect(current, false)
    }

    /// Releases what has been dropped and is no longer in use, skipping nothing.
    pub(crate) fn collect_all(self) -> Result<()> {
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
            self.0.retired_modules.lock().push(module);
        }
    }

    /// Queues a graph that is no longer in use, to be destroyed when that cannot stall a waiter.
    pub(crate) fn retire_graph(self, graph: RawGraph) {
        if !fork::is_child() {
            self.0.retired_graphs.lock().push(graph);
        }
    }

    /// Destroys the retired graphs, and unloads the retired modules. This is a synchronising call.
    pub(crate) fn release_in_gap(self, current: &Current<'_>) -> Result<()> {
        let pop = || self.0.retired_graphs.lock().pop();
        while let Some(mut graph) = pop() {
            current.destroy_graph(&mut graph).inspect_err(|_| self.retire_graph(graph))?;
        }
        let pop = || self.0.retired_modules.lock().pop();
        while let Some(module) = pop() {
            // SAFETY: the caller of `retire_module` guaranteed that the module is unused. It goes
            // back on the list only if this fails, so it is not unloaded twice.
            let unloaded = unsafe { current.unload_module(&module) };
            unloaded.inspect_err(|_| self.0.retired_modules.lock().push(module))?;
            trace::released("module", None);
        }
        Ok(())
    }
}

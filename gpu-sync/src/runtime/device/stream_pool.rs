//! The streams of a device or of one of its partitions. Creating a stream is a synchronising call,
//! which must wait for live waiters to end. So streams are created early, and reused.

#![allow(unsafe_code)]

use std::mem;

use super::Gpu;
use super::branch_reserve::BranchReserve;
use crate::base::sync::{Arc, Mutex, rank};
use crate::driver::pool::{HandlePool, Lease};
use crate::driver::{Current, RawGreenContext, RawStream};
use crate::error::Result;
use crate::occupancy::{Limits, PartitionId};
use crate::runtime::admission::MAX_WAITING_GRIDS;

/// Spare streams of normal priority on the whole device: one for each grid that can wait, and a few
/// more.
const RESERVE: usize = MAX_WAITING_GRIDS as usize + 9;
/// Spare streams of normal priority in a partition.
const PARTITION_RESERVE: usize = 16;
/// Spare streams of each other priority. A job takes four besides its plan's.
const SMALL_RESERVE: usize = 8;
/// Branches of graphs on the whole device. At least half are free, which the largest group needs.
const BRANCH_RESERVE: usize = 128;
/// The same for a partition.
const PARTITION_BRANCH_RESERVE: usize = 32;

/// A set of SMs, and the spare streams whose kernels run on them.
#[derive(Debug)]
pub(crate) struct StreamPool {
    /// The device's limits, but with this pool's count of SMs.
    pub(crate) limits: Limits,
    /// `None` for the whole device.
    green: Option<RawGreenContext>,
    pub(crate) partition: Option<PartitionId>,
    /// By priority level.
    streams: Vec<HandlePool<RawStream>>,
    /// A second handle to each stream that it has made in a green context, leased or not.
    green_streams: Mutex<rank::HandlePool, Vec<RawStream>>,
    pub(crate) branches: BranchReserve,
}

impl StreamPool {
    pub(crate) fn new(limits: &Limits, green: Option<(RawGreenContext, PartitionId)>) -> Arc<Self> {
        let (green, partition) = green.unzip();
        let sms = green.as_ref().map_or(limits.sms, |green| green.sms);
        let streams = (0..limits.priority_levels).map(|_| HandlePool::default()).collect();
        let branches = if green.is_some() { PARTITION_BRANCH_RESERVE } else { BRANCH_RESERVE };
        Arc::new(Self {
            limits: Limits { sms, ..limits.clone() },
            green,
            partition,
            streams,
            green_streams: Mutex::default(),
            branches: BranchReserve::new(branches),
        })
    }

    pub(crate) fn green(&self) -> Option<&RawGreenContext> {
        self.green.as_ref()
    }

    /// `level` is below the device's count of priority levels. The caller keeps this pool for as
    /// long as the lease.
    pub(crate) fn lease_stream(&self, gpu: Gpu, level: u32) -> Result<Lease<RawStream>> {
        let spares = &self.streams[level as usize];
        let create = || self.create_stream(&gpu.enter()?, level);
        spares.lease(|| {
            let is_busy = gpu.admission().live_waiter().is_some();
            gpu.admission().sync_call("creating a stream", || {
                // A gap holds up every new waiter, so one must serve many later calls.
                let total = if is_busy { (2 * spares.total()).max(self.reserve(level)) } else { 0 };
                spares.grow_to(total, create)?;
                self.reserve_branches(&gpu.enter()?).and_then(|()| create())
            })
        })
    }

    /// Creates spare streams up to the reserve. This is a synchronising call.
    pub(crate) fn reserve_streams(&self, current: &Current<'_>) -> Result<()> {
        (0..).zip(&self.streams).try_for_each(|(level, spares)| {
            spares.grow_to(self.reserve(level), || self.create_stream(current, level))
        })?;
        self.reserve_branches(current)
    }

    /// Refills the reserve for graphs, if it is low. This is a synchronising call.
    pub(crate) fn reserve_branches(&self, current: &Current<'_>) -> Result<()> {
        self.branches.refill(current, || match &self.green {
            Some(green) => current.create_green_stream(green, 0),
            None => current.create_stream(0),
        })
    }

    /// Destroys the unused streams beyond the reserve. It is only for the whole device.
    pub(super) fn trim_streams(&self, current: &Current<'_>) -> Result<()> {
        (0..).zip(&self.streams).try_for_each(|(level, spares)| {
            spares.shrink_to(self.reserve(level), |stream| current.destroy_stream(stream))
        })
    }

    /// This is a synchronising call.
    pub(super) fn destroy(self, current: &Current<'_>) -> Result<()> {
        // SAFETY: whoever leases a stream keeps this pool, and we own it. So nothing uses its
        // streams or its green context again.
        unsafe {
            self.destroy_green_streams(current)?;
            self.green.map_or(Ok(()), |green| current.destroy_green(&green))
        }
    }

    /// Destroys every stream that it has made in its green context. That includes leased ones: a
    /// buffer keeps the lease of a stream that once used it, long after that stream is dropped.
    ///
    /// # Safety
    ///
    /// No call is made on any of them again, and no more are leased.
    pub(super) unsafe fn destroy_green_streams(&self, current: &Current<'_>) -> Result<()> {
        let streams = mem::take(&mut *self.green_streams.lock());
        streams.into_iter().map(|stream| current.destroy_stream(stream)).fold(Ok(()), Result::and)
    }

    fn reserve(&self, level: u32) -> usize {
        match (level, &self.green) {
            (0, None) => RESERVE,
            (0, Some(_)) => PARTITION_RESERVE,
            _ => SMALL_RESERVE,
        }
    }

    fn create_stream(&self, current: &Current<'_>, level: u32) -> Result<RawStream> {
        self.branches.use_up(1);
        let Some(green) = &self.green else { return current.create_stream(level) };
        let stream = current.create_green_stream(green, level)?;
        // SAFETY: the copy is used only to destroy the stream, which nothing else does.
        self.green_streams.lock().push(unsafe { RawStream::borrow(stream.handle()) });
        Ok(stream)
    }
}

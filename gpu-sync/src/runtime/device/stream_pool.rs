//! The streams of a device or of one of its partitions. They are made early, since making one may
//! stall beside a waiting kernel, and they are used again.

#![allow(unsafe_code)]

use super::Gpu;
use crate::base::sync::Arc;
use crate::driver::pool::{HandlePool, Lease};
use crate::driver::{Current, RawGreen, RawStream};
use crate::error::Result;
use crate::occupancy::Limits;
use crate::runtime::admission::MAX_WAITING_GRIDS;

/// Of normal priority on the whole device: one for each grid that can wait, and some to spare.
const RESERVE: usize = MAX_WAITING_GRIDS as usize + 9;
/// Of normal priority in a partition.
const PARTITION_RESERVE: usize = 16;
/// Of each other priority. A job takes four besides its plan's.
const SMALL_RESERVE: usize = 8;

/// The SMs that a stream's kernels may use.
#[derive(Debug)]
pub(crate) struct StreamPool {
    /// The device's, but for the count of SMs.
    pub(crate) limits: Limits,
    /// `None` for the whole device.
    green: Option<RawGreen>,
    /// By priority level.
    streams: Vec<HandlePool<RawStream>>,
}

impl StreamPool {
    pub(crate) fn new(limits: &Limits, green: Option<RawGreen>) -> Arc<Self> {
        let sms = green.as_ref().map_or(limits.sms, |green| green.sms);
        let streams = (0..limits.priority_levels).map(|_| HandlePool::default()).collect();
        Arc::new(Self { limits: Limits { sms, ..limits.clone() }, green, streams })
    }

    pub(crate) fn green(&self) -> Option<&RawGreen> {
        self.green.as_ref()
    }

    /// `level` is below the device's count of priority levels. The caller keeps the territory for
    /// as long as the lease.
    pub(crate) fn lease_stream(&self, gpu: Gpu, level: u32) -> Result<Lease<RawStream>> {
        let create = || self.create_stream(&gpu.enter()?, level);
        self.streams[level as usize]
            .lease(|| gpu.admission().sync_call("creating a stream", create))
    }

    /// May stall beside a waiting kernel.
    pub(crate) fn reserve_streams(&self, current: &Current<'_>) -> Result<()> {
        (0..).zip(&self.streams).try_for_each(|(level, spares)| {
            spares.grow_to(self.reserve(level), || self.create_stream(current, level))
        })
    }

    /// Destroys the unused streams beyond the reserve.
    pub(super) fn trim_streams(&self, current: &Current<'_>) -> Result<()> {
        (0..).zip(&self.streams).try_for_each(|(level, spares)| {
            spares.shrink_to(self.reserve(level), |stream| current.destroy_stream(stream))
        })
    }

    /// May stall beside a waiting kernel.
    pub(super) fn destroy(self, current: &Current<'_>) -> Result<()> {
        let destroy = |stream| current.destroy_stream(stream);
        self.streams.iter().try_for_each(|spares| spares.shrink_to(0, destroy))?;
        // SAFETY: whoever leases a stream keeps the territory, so all had been given back.
        self.green.map_or(Ok(()), |green| unsafe { current.destroy_green(&green) })
    }

    fn reserve(&self, level: u32) -> usize {
        match (level, &self.green) {
            (0, None) => RESERVE,
            (0, Some(_)) => PARTITION_RESERVE,
            _ => SMALL_RESERVE,
        }
    }

    fn create_stream(&self, current: &Current<'_>, level: u32) -> Result<RawStream> {
        match &self.green {
            Some(green) => current.create_green_stream(green, level),
            None => current.create_stream(level),
        }
    }
}

//! How to launch a kernel whose body is called many times: for each item, or for each request.

use std::time::Duration;

use super::config::GridSize;
use super::{Config, Cooperative};
use crate::base::shape::Shape;
use crate::occupancy::Violation;

const MAX_ITEMS: u64 = 1 << 40;

/// The logical grid of a kernel that takes an `Item`, with at most 2⁴⁰ items. As many blocks as fit
/// take the items in order. Its launch returns a [`Job`](crate::Job), which has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "preemptible")]
pub struct Items([u64; 3]);

impl Items {
    /// A one-dimensional grid of `count` items.
    pub fn new(count: u64) -> Self {
        Self::grid([count])
    }

    /// A grid with one, two or three extents.
    pub fn grid<const AXES: usize>(extents: [u64; AXES]) -> Self {
        const { assert!(matches!(AXES, 1..=3), "a grid has one to three extents") };
        Self(std::array::from_fn(|axis| extents.get(axis).copied().unwrap_or(1)))
    }

    /// The shape of the block that runs each item.
    pub fn threads(self, threads: impl Into<Shape>) -> Config<Self> {
        let mut config = Config::new(GridSize::Filling, threads.into());
        config.settings.persistent_config.extent = self.0;
        config
    }
}

impl Config<Items> {
    /// How much of the device each job uses until it is resized. The default is all.
    pub fn footprint(mut self, footprint: Footprint) -> Self {
        self.settings.persistent_config.footprint = footprint;
        self
    }
}

/// The most of the device, or of its partition, that a [`Job`](crate::Job) may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Footprint {
    /// As many blocks as fit.
    #[default]
    All,
    /// At most this many blocks, on any SMs. Other kernels may fit beside them.
    Blocks(u32),
    /// As many blocks as fit on this many SMs. The other SMs are wholly free, so they can take a
    /// kernel of any size or carve-out.
    Sms(u32),
}

/// The grid of a kernel that takes a `Request`. Its launch returns a [`Service`](crate::Service),
/// which has an example.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resident(Cooperative);

impl Resident {
    /// One block, which answers soonest.
    pub fn one_block() -> Self {
        Self(Cooperative::blocks(1))
    }

    /// A grid whose blocks all act on each request.
    pub fn grid(blocks: Cooperative) -> Self {
        Self(blocks)
    }

    /// The shape of each block. With fewer than 32 threads, a request takes longer to read.
    pub fn threads(self, threads: impl Into<Shape>) -> Config<Self> {
        Config::new(self.0.0, threads.into())
    }
}

impl Config<Resident> {
    /// The kernel leaves the device after this long with no request. The default is 10 ms.
    pub fn idle_time(mut self, time: Duration) -> Self {
        self.settings.persistent_config.idle_time = time;
        self
    }

    /// The kernel leaves between two requests after this long, however busy it is. That bounds how
    /// long another library's `cuMemFree` waits for it. The default is 100 ms.
    pub fn longest_residency(mut self, time: Duration) -> Self {
        self.settings.persistent_config.longest_residency = time;
        self
    }
}

/// The settings that only jobs and services have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PersistentConfig {
    pub(crate) extent: [u64; 3],
    pub(crate) footprint: Footprint,
    pub(crate) idle_time: Duration,
    pub(crate) longest_residency: Duration,
}

impl Default for PersistentConfig {
    fn default() -> Self {
        Self {
            extent: [1; 3],
            footprint: Footprint::All,
            idle_time: Duration::from_millis(10),
            longest_residency: Duration::from_millis(100),
        }
    }
}

impl PersistentConfig {
    pub(crate) fn items(&self) -> u64 {
        self.extent.into_iter().fold(1, u64::saturating_mul)
    }

    pub(super) fn check(&self) -> Result<(), Violation> {
        let [x, y, z] = self.extent;
        match self.items() {
            1..=MAX_ITEMS => Ok(()),
            _ => Err(format!("it has {x}×{y}×{z} items, not 1 to 2^40")),
        }
    }
}

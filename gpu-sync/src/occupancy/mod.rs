//! Whether a launch can run, and how many of its blocks can be resident together. This is pure
//! arithmetic: whatever only the driver knows is passed in as a number.

mod block;
mod limits;
mod queues;
#[cfg(any(test, feature = "__fuzzing"))]
pub(crate) mod samples;
#[cfg(test)]
mod tests;
mod together;

pub(crate) use self::block::{Block, Occupancy, most_barriers};
pub use self::limits::Limits;
pub(crate) use self::queues::HardwareQueues;
pub(crate) use self::together::{GridDemand, PartitionId};
use crate::base::shape::Shape;
use crate::error::{Bytes, Resource, Shortfall};

/// The most blocks in a cluster on any device. Above eight, it depends on the device.
const MAX_CLUSTER_BLOCKS: u64 = 16;

/// Why a shape or a size is not allowed, for [`Error::InvalidPlan`](crate::Error::InvalidPlan).
pub(crate) type Violation = String;

fn check_shape(what: &str, shape: Shape, most: Shape) -> Result<(), Violation> {
    if shape.count() == 0 {
        return Err(format!("a {what} of {shape} is empty"));
    }
    for ((extent, most), axis) in shape.extents().into_iter().zip(most.extents()).zip('x'..='z') {
        if extent > most {
            return Err(format!(
                "a {what} of {shape} is too large: the most along {axis} is {most}"
            ));
        }
    }
    Ok(())
}

/// Checks a block's shape against the device and its kernel's thread limit, and returns its
/// threads.
pub(crate) fn check_threads(
    limits: &Limits,
    threads: Shape,
    kernel_most: u32,
) -> Result<u32, Violation> {
    check_shape("block", threads, limits.block_shape)?;
    let (most, whose) = if kernel_most < limits.threads_per_block {
        (kernel_most, "the kernel's registers or launch bounds allow")
    } else {
        (limits.threads_per_block, "the device allows")
    };
    let count = threads.count();
    u32::try_from(count)
        .ok()
        .filter(|&count| count <= most)
        .ok_or_else(|| format!("a block has {count} threads, but {whose} {most}"))
}

/// Checks a block's shared memory, and returns the total, static and dynamic.
pub(crate) fn check_shared_memory(
    limits: &Limits,
    static_bytes: u32,
    dynamic_bytes: usize,
) -> Result<u32, Violation> {
    let most = limits.shared_memory_per_block;
    let total = u32::try_from(dynamic_bytes).ok().and_then(|bytes| bytes.checked_add(static_bytes));
    total.filter(|&total| total <= most).ok_or_else(|| {
        format!(
            "a block has {} of dynamic and {} of static shared memory, but the device allows {}",
            Bytes(dynamic_bytes as u64),
            Bytes(static_bytes.into()),
            Bytes(most.into()),
        )
    })
}

/// Checks a cluster's shape, and returns its blocks.
pub(crate) fn check_cluster(limits: &Limits, cluster: Shape) -> Result<u32, Violation> {
    check_shape("cluster", cluster, limits.grid_shape)?;
    match cluster.count() {
        count @ ..=MAX_CLUSTER_BLOCKS => Ok(count as u32),
        count => Err(format!("a cluster has {count} blocks, but at most {MAX_CLUSTER_BLOCKS} can")),
    }
}

/// Checks a grid's shape against the device, and against a cluster that has been checked.
pub(crate) fn check_grid(limits: &Limits, grid: Shape, cluster: Shape) -> Result<(), Violation> {
    check_shape("grid", grid, limits.grid_shape)?;
    if grid.extents().iter().zip(cluster.extents()).any(|(grid, cluster)| grid % cluster != 0) {
        return Err(format!("a grid of {grid} does not divide into clusters of {cluster}"));
    }
    Ok(())
}

/// The most blocks of one kernel that can be resident together, and what bounds them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capacity<'a> {
    limits: &'a Limits,
    block: Block,
    per_sm: Occupancy,
    blocks: u32,
    resource: Resource,
    cluster_blocks: u32,
}

impl<'a> Capacity<'a> {
    pub(crate) fn new(limits: &'a Limits, block: Block) -> Self {
        let per_sm = block.occupancy(limits);
        let blocks = per_sm.blocks.saturating_mul(limits.sms);
        Self { limits, block, per_sm, blocks, resource: per_sm.resource, cluster_blocks: 1 }
    }

    pub(crate) fn blocks(&self) -> u32 {
        self.blocks
    }

    pub(crate) fn blocks_per_sm(&self) -> u32 {
        self.per_sm.blocks
    }

    /// Lowers the capacity to the driver's own figure, in case it knows a limit that we do not.
    pub(crate) fn within_driver_occupancy(mut self, blocks_per_sm: u32) -> Self {
        self.per_sm.blocks = self.per_sm.blocks.min(blocks_per_sm);
        self.at_most(blocks_per_sm.saturating_mul(self.limits.sms), Resource::Driver)
    }

    /// Rounds the capacity down to whole clusters, of which the driver says that `clusters` fit.
    pub(crate) fn within_clusters(mut self, cluster_blocks: u32, clusters: u32) -> Self {
        self.cluster_blocks = cluster_blocks;
        let whole = clusters.min(self.blocks / cluster_blocks);
        self.at_most(whole * cluster_blocks, Resource::Clusters)
    }

    /// Lowers the capacity to the whole clusters in `blocks`, if that is less.
    pub(crate) fn at_most(mut self, blocks: u32, resource: Resource) -> Self {
        if blocks < self.blocks {
            self.blocks = blocks - blocks % self.cluster_blocks;
            self.resource = resource;
        }
        self
    }

    /// Makes a refusal blame the plan, which asked for one block on each SM, and not the kernel.
    pub(crate) fn with_one_block_per_sm(mut self) -> Self {
        if self.blocks == self.limits.sms {
            self.resource = Resource::Sms;
        }
        self
    }

    /// Refuses a grid that needs more resident blocks than fit.
    pub(crate) fn admit(&self, kernel: &'static str, needed: u64) -> Result<(), Box<Shortfall>> {
        if needed <= self.blocks.into() {
            return Ok(());
        }
        let Self { limits, block, resource, .. } = *self;
        let wanted_per_sm = u32::try_from(needed.div_ceil(limits.sms.into())).unwrap_or(u32::MAX);
        Err(Box::new(Shortfall {
            kernel,
            needed,
            capacity: self.blocks,
            resource,
            sms: limits.sms,
            blocks_per_sm: self.per_sm.blocks,
            usage: block.usage(resource).unwrap_or(self.cluster_blocks),
            most_that_fits: block.most_that_fits(limits, resource, wanted_per_sm),
        }))
    }
}

//! Devices and grids for tests.

use super::Limits;
#[cfg(test)]
use super::{Block, GridDemand};

pub(super) const KIB: u32 = 1024;

pub(crate) fn hopper() -> Limits {
    Limits {
        compute_capability: (9, 0),
        sms: 132,
        memory: 1 << 30,
        grid_shape: [i32::MAX as u32, 65535, 65535].into(),
        block_shape: [1024, 1024, 64].into(),
        threads_per_block: 1024,
        threads_per_sm: 2048,
        blocks_per_sm: 32,
        registers_per_sm: 65536,
        shared_memory_per_sm: 228 * KIB,
        shared_memory_per_block: 227 * KIB,
        reserved_shared_memory_per_block: KIB,
        priority_levels: 6,
        sync_domains: 4,
        access_window: 1 << 27,
        persisting_cache: 1 << 25,
        hardware_queues: 8,
        copy_queues: 4,
        has_clusters: true,
        has_dependent_launch: true,
        has_host_atomics: false,
    }
}

pub(crate) fn ada() -> Limits {
    Limits {
        compute_capability: (8, 9),
        sms: 128,
        threads_per_sm: 1536,
        blocks_per_sm: 24,
        shared_memory_per_sm: 100 * KIB,
        shared_memory_per_block: 99 * KIB,
        ..hopper()
    }
}

pub(crate) fn turing() -> Limits {
    Limits {
        compute_capability: (7, 5),
        sms: 40,
        threads_per_sm: 1024,
        blocks_per_sm: 16,
        shared_memory_per_sm: 64 * KIB,
        shared_memory_per_block: 64 * KIB,
        reserved_shared_memory_per_block: 0,
        ..hopper()
    }
}

#[cfg(test)]
pub(crate) fn block(threads: u32, registers_per_thread: u32, shared_memory: u32) -> Block {
    Block { threads, registers_per_thread, shared_memory, barriers: 1, carve_out: None }
}

/// A grid that waits, on the whole of [`hopper`].
#[cfg(test)]
pub(crate) fn grid_demand(blocks: u64, block: Block) -> GridDemand {
    GridDemand {
        kernel: "k",
        block,
        blocks,
        needed: blocks,
        capacity: 132 * block.occupancy(&hopper()).blocks,
        cluster_blocks: 1,
        sms: 132,
        partition: None,
        may_wait: true,
        yields: false,
        node: 0,
    }
}

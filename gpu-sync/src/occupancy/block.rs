//! How many blocks one SM holds.

use super::Limits;
use crate::error::Resource;

const WARP: u32 = 32;
/// An SM's registers are split evenly between this many warp schedulers.
const SCHEDULERS: u32 = 4;
/// A warp's registers are allocated in multiples of this.
const REGISTER_UNIT: u32 = 256;
/// The carve-outs, in KiB. An SM offers those that do not exceed its shared memory.
const CARVE_OUTS: &[u32] = &[8, 16, 32, 64, 100, 132, 164, 196, 228];
const TURING_CARVE_OUTS: &[u32] = &[32, 64];
const MAX_BARRIERS_PER_BLOCK: u32 = 16;

/// What one block takes from an SM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Block {
    /// At least 1.
    pub(crate) threads: u32,
    pub(crate) registers_per_thread: u32,
    /// Static and dynamic, in bytes.
    pub(crate) shared_memory: u32,
    /// The most named barriers that it may use. See [`most_barriers`].
    pub(crate) barriers: u32,
    /// The percentage of the SM's shared memory that the launch prefers to keep from its L1 cache.
    pub(crate) carve_out: Option<u8>,
}

/// The blocks that one SM holds, and the resource that runs out first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Occupancy {
    pub(crate) blocks: u32,
    pub(crate) resource: Resource,
}

impl Block {
    pub(crate) fn occupancy(self, limits: &Limits) -> Occupancy {
        // Of equal bounds the first is named, since lifting a later one alone would not help.
        let mut least = Occupancy { blocks: limits.blocks_per_sm, resource: Resource::BlockSlots };
        let resources = [
            Resource::Threads,
            Resource::Registers,
            Resource::SharedMemory,
            Resource::NamedBarriers,
        ];
        for (blocks, resource) in self.bounds(limits).into_iter().zip(resources) {
            if blocks < least.blocks {
                least = Occupancy { blocks, resource };
            }
        }
        least
    }

    /// The most blocks like this one that one `other` block can keep off an SM. The results for
    /// several other blocks can be summed.
    pub(super) fn displaced_by(self, limits: &Limits, other: Self) -> u32 {
        let slots = self.occupancy(limits).blocks;
        if self == other {
            return slots.min(1);
        }
        // A busy SM cannot change its carve-out, and we do not know the one that the driver picks.
        let carve_out =
            |block: Self| block.carve_out.map(|_| block.available_shared_memory(limits));
        if carve_out(self).is_none() || carve_out(self) != carve_out(other) {
            return slots;
        }
        let our_bytes = self.allocated_shared_memory(limits);
        let warps_by_registers =
            other.warps() * other.warp_registers().div_ceil(self.warp_registers().max(1));
        let taken = [
            other.warps().div_ceil(self.warps()),
            warps_by_registers.div_ceil(self.warps()),
            // The other block's shared memory may straddle two of our slots.
            other.allocated_shared_memory(limits).div_ceil(our_bytes.max(1)) + 1,
            other.barriers,
        ];
        // Barriers are counted singly, since rounding to whole blocks would add to an estimate.
        let mut bounds = self.bounds(limits);
        let [.., barriers] = &mut bounds;
        *barriers = barriers_per_sm(limits).unwrap_or(u32::MAX);
        // A resource with capacity to spare costs slots only in proportion to the part taken.
        let share = |(taken, bound): (u32, u32)| {
            (u64::from(taken) * u64::from(slots)).div_ceil(bound.max(1).into())
        };
        let most = taken.into_iter().zip(bounds).map(share).fold(1, u64::max);
        most.min(slots.into()) as u32
    }

    /// The blocks that an SM's threads, registers, shared memory and barriers each allow.
    fn bounds(self, limits: &Limits) -> [u32; 4] {
        let warps_by_registers = (limits.registers_per_sm / SCHEDULERS)
            .checked_div(self.warp_registers())
            .map_or(u32::MAX, |warps| warps * SCHEDULERS);
        let allocated = self.allocated_shared_memory(limits);
        [
            limits.threads_per_sm / WARP / self.warps(),
            warps_by_registers / self.warps(),
            self.available_shared_memory(limits).checked_div(allocated).unwrap_or(u32::MAX),
            barriers_per_sm(limits)
                .and_then(|all| all.checked_div(self.barriers))
                .unwrap_or(u32::MAX),
        ]
    }

    fn warps(self) -> u32 {
        self.threads.div_ceil(WARP)
    }

    fn warp_registers(self) -> u32 {
        (self.registers_per_thread * WARP).next_multiple_of(REGISTER_UNIT)
    }

    /// This block, padded to the least shared memory at which no SM can hold two.
    pub(crate) fn padded_to_own_an_sm(self, limits: &Limits) -> Self {
        // A carve-out is only a preference, so it cannot be what keeps a second block out.
        if (Self { carve_out: None, ..self }).occupancy(limits).blocks <= 1 {
            return self;
        }
        let over_half =
            (limits.shared_memory_per_sm / 2 + 1).next_multiple_of(shared_memory_unit(limits));
        Self { shared_memory: over_half - limits.reserved_shared_memory_per_block, ..self }
    }

    /// This block with no carve-out, padded so that an SM holds just as many. The driver must be
    /// asked about this one: its cluster query ignores a launch's carve-out, though the device
    /// obeys it.
    pub(crate) fn without_carve_out(self, limits: &Limits) -> Self {
        let blocks = self.occupancy(limits).blocks;
        let plain = Self { carve_out: None, ..self };
        if plain.occupancy(limits).blocks == blocks {
            return plain;
        }
        let share = limits.shared_memory_per_sm / blocks / shared_memory_unit(limits)
            * shared_memory_unit(limits);
        Self { shared_memory: share - limits.reserved_shared_memory_per_block, ..plain }
    }

    /// How much of `resource` the block uses, if that is for its author to choose.
    pub(super) fn usage(mut self, resource: Resource) -> Option<u32> {
        self.usage_mut(resource).copied()
    }

    /// The most of `resource` that the block could use, if `wanted` blocks are to fit on an SM.
    pub(super) fn most_that_fits(
        self,
        limits: &Limits,
        resource: Resource,
        wanted: u32,
    ) -> Option<u32> {
        let step = if resource == Resource::SharedMemory { shared_memory_unit(limits) } else { 1 };
        (1..=self.usage(resource)? / step)
            .rev()
            .map(|steps| steps * step)
            .find(|&usage| self.using(resource, usage).occupancy(limits).blocks >= wanted)
    }

    pub(super) fn using(mut self, resource: Resource, usage: u32) -> Self {
        if let Some(field) = self.usage_mut(resource) {
            *field = usage;
        }
        self
    }

    fn usage_mut(&mut self, resource: Resource) -> Option<&mut u32> {
        match resource {
            Resource::Threads => Some(&mut self.threads),
            Resource::Registers => Some(&mut self.registers_per_thread),
            Resource::SharedMemory => Some(&mut self.shared_memory),
            Resource::NamedBarriers => Some(&mut self.barriers),
            _ => None,
        }
    }

    fn allocated_shared_memory(self, limits: &Limits) -> u32 {
        (self.shared_memory + limits.reserved_shared_memory_per_block)
            .next_multiple_of(shared_memory_unit(limits))
    }

    /// The driver rounds a carve-out up to a size that the SM has and that holds one block.
    fn available_shared_memory(self, limits: &Limits) -> u32 {
        let all = limits.shared_memory_per_sm;
        let Some(percent) = self.carve_out else { return all };
        let least = (all * u32::from(percent) / 100).max(self.allocated_shared_memory(limits));
        let sizes = if limits.compute_capability.0 >= 8 { CARVE_OUTS } else { TURING_CARVE_OUTS };
        sizes.iter().map(|kib| kib << 10).find(|&size| size >= least).unwrap_or(all).min(all)
    }
}

/// The named barriers that an SM's blocks share. They limit occupancy from compute capability 9.0.
fn barriers_per_sm(limits: &Limits) -> Option<u32> {
    match limits.compute_capability {
        (..9, _) => None,
        (9, _) | (10, 0 | 2..) | (11, 1..) => Some(2 * limits.blocks_per_sm),
        _ => Some(limits.blocks_per_sm),
    }
}

/// The most named barriers that a kernel can be using, if the driver says that an SM holds
/// `blocks_per_sm` of its blocks. The driver does not report the number itself.
pub(crate) fn most_barriers(limits: &Limits, blocks_per_sm: u32) -> u32 {
    let most = barriers_per_sm(limits).and_then(|all| all.checked_div(blocks_per_sm));
    most.unwrap_or(MAX_BARRIERS_PER_BLOCK).min(MAX_BARRIERS_PER_BLOCK)
}

/// Shared memory is allocated in multiples of this.
fn shared_memory_unit(limits: &Limits) -> u32 {
    if limits.compute_capability.0 >= 8 { 128 } else { 256 }
}

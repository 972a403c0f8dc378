//! Occupancy: the resources that a block takes from an SM, and the choice of an SM for each block.

use crate::hardware::partition::Partition;
use crate::hardware::profile::{MAX_THREADS_PER_BLOCK, Profile, REGISTERS_PER_SM, WARP_SIZE};

/// An SM has four sub-partitions, and all of a warp's registers come from one of them.
const SUBPARTITIONS: usize = 4;
const REGISTERS_PER_SUBPARTITION: u32 = REGISTERS_PER_SM / SUBPARTITIONS as u32;
const REGISTER_UNIT: u32 = 256;

fn registers_per_warp(per_thread: u32) -> u32 {
    (per_thread.max(1) * WARP_SIZE).next_multiple_of(REGISTER_UNIT)
}

fn warps_that_fit(registers_per_warp: u32) -> u32 {
    REGISTERS_PER_SUBPARTITION / registers_per_warp * SUBPARTITIONS as u32
}

/// The most threads that a block can have, if each uses `registers` registers.
pub(crate) fn max_threads(registers: u32) -> u32 {
    (warps_that_fit(registers_per_warp(registers)) * WARP_SIZE).min(MAX_THREADS_PER_BLOCK)
}

/// The most registers that a thread can have if `blocks` blocks of `threads` are to fit on an SM.
pub(crate) fn max_registers(threads: u32, blocks: u32) -> u32 {
    let warps = threads.div_ceil(WARP_SIZE).saturating_mul(blocks).max(1);
    let per_warp = REGISTERS_PER_SUBPARTITION / warps.div_ceil(SUBPARTITIONS as u32);
    (per_warp / REGISTER_UNIT * REGISTER_UNIT / WARP_SIZE).clamp(1, 255)
}

/// The resources that one block of a launch takes, rounded up as the hardware allocates them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Footprint {
    warps: u32,
    registers_per_warp: u32,
    shared_bytes: u32,
    barriers: u32,
    /// The shared-memory carve-out that an idle SM adopts when this block arrives.
    carveout: u32,
}

impl Footprint {
    /// `threads` must not be zero. With no `preferred_percent`, the carve-out is the smallest that
    /// does not lower occupancy.
    pub(crate) fn new(
        profile: &Profile,
        threads: u32,
        registers: u32,
        shared_bytes: u32,
        preferred_percent: Option<u32>,
    ) -> Self {
        let shared_bytes =
            (shared_bytes + profile.reserved_shared_bytes).next_multiple_of(profile.shared_unit);
        let with_max_carveout = Self {
            warps: threads.div_ceil(WARP_SIZE),
            registers_per_warp: registers_per_warp(registers),
            shared_bytes,
            barriers: 1,
            carveout: profile.shared_bytes_per_sm(),
        };
        let wanted = match preferred_percent {
            Some(percent) => with_max_carveout.carveout * percent / 100,
            None => with_max_carveout.blocks_per_sm(profile) * shared_bytes,
        };
        Self { carveout: profile.carveout_for(wanted.max(shared_bytes)), ..with_max_carveout }
    }

    /// Sets the block's number of named barriers. The default is one.
    pub(crate) fn with_barriers(self, barriers: u32) -> Self {
        Self { barriers, ..self }
    }

    pub(crate) fn blocks_per_sm(&self, profile: &Profile) -> u32 {
        let by_warps = profile.warps_per_sm.min(warps_that_fit(self.registers_per_warp));
        let by_shared = self.carveout.checked_div(self.shared_bytes).unwrap_or(u32::MAX);
        let by_barriers = profile.barriers_per_sm.checked_div(self.barriers).unwrap_or(u32::MAX);
        profile.blocks_per_sm.min(by_warps / self.warps).min(by_shared).min(by_barriers)
    }

    /// How many clusters of `size` blocks an idle partition holds.
    pub(crate) fn clusters(&self, profile: &Profile, partition: &Partition, size: u32) -> u32 {
        if !partition.allows_clusters_of(size) {
            return 0;
        }
        let per_sm = self.blocks_per_sm(profile);
        partition.gpcs().iter().map(|sms| sms.len() as u32 * per_sm / size).sum()
    }
}

/// A resident block's share of an SM.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SmAllocation {
    pub(crate) sm: usize,
    footprint: Footprint,
    registers: [u32; SUBPARTITIONS],
}

/// What is in use on one SM.
#[derive(Clone, Copy, Debug, Default)]
struct Sm {
    blocks: u32,
    warps: u32,
    registers: [u32; SUBPARTITIONS],
    shared_bytes: u32,
    barriers: u32,
    /// The shared-memory carve-out, which can change only while the SM is idle.
    carveout: u32,
}

impl Sm {
    /// The registers that the block would take from each sub-partition, or `None` if it does not
    /// fit.
    fn fit(&self, profile: &Profile, block: &Footprint) -> Option<[u32; SUBPARTITIONS]> {
        let carveout = if self.blocks == 0 { block.carveout } else { self.carveout };
        if self.blocks == profile.blocks_per_sm
            || self.warps + block.warps > profile.warps_per_sm
            || self.shared_bytes + block.shared_bytes > carveout
            || self.barriers + block.barriers > profile.barriers_per_sm
        {
            return None;
        }
        let mut taken = [0; SUBPARTITIONS];
        let used =
            |taken: &[u32], subpartition: usize| self.registers[subpartition] + taken[subpartition];
        for _ in 0..block.warps {
            let emptiest =
                (0..SUBPARTITIONS).min_by_key(|&subpartition| used(&taken, subpartition))?;
            taken[emptiest] += block.registers_per_warp;
        }
        (0..SUBPARTITIONS)
            .all(|index| used(&taken, index) <= REGISTERS_PER_SUBPARTITION)
            .then_some(taken)
    }
}

/// Assigns blocks to a device's SMs, and tracks what is in use on each.
#[derive(Debug)]
pub(crate) struct SmAllocator<'a> {
    profile: &'a Profile,
    sms: Vec<Sm>,
}

impl<'a> SmAllocator<'a> {
    pub(crate) fn new(profile: &'a Profile) -> Self {
        Self { profile, sms: vec![Sm::default(); profile.sms() as usize] }
    }

    /// Places `count` clusters of `size` blocks: all of them, or none.
    pub(crate) fn place(
        &mut self,
        block: &Footprint,
        partition: &Partition,
        size: u32,
        count: u64,
    ) -> Option<Vec<SmAllocation>> {
        let mut allocations = Vec::new();
        if (0..count).all(|_| self.place_cluster(block, partition, size as usize, &mut allocations))
        {
            return Some(allocations);
        }
        allocations.iter().for_each(|allocation| self.release(allocation));
        None
    }

    pub(crate) fn release(&mut self, allocation: &SmAllocation) {
        let sm = &mut self.sms[allocation.sm];
        sm.blocks -= 1;
        sm.warps -= allocation.footprint.warps;
        sm.barriers -= allocation.footprint.barriers;
        sm.shared_bytes -= allocation.footprint.shared_bytes;
        sm.registers.iter_mut().zip(allocation.registers).for_each(|(used, taken)| *used -= taken);
    }

    fn place_cluster(
        &mut self,
        block: &Footprint,
        partition: &Partition,
        size: usize,
        allocations: &mut Vec<SmAllocation>,
    ) -> bool {
        if size == 1 {
            return self
                .place_block(block, partition.sms())
                .map(|allocation| allocations.push(allocation))
                .is_some();
        }
        let mut gpcs: Vec<_> = partition.gpcs().iter().collect();
        gpcs.sort_by_key(|gpc| gpc.iter().map(|&sm| self.sms[sm].blocks).min());
        gpcs.into_iter().any(|gpc| {
            let before = allocations.len();
            allocations
                .extend((0..size).map_while(|_| self.place_block(block, gpc.iter().copied())));
            let is_whole = allocations.len() == before + size;
            if !is_whole {
                allocations.drain(before..).for_each(|allocation| self.release(&allocation));
            }
            is_whole
        })
    }

    /// Places a block on the least loaded SM where it fits, so that blocks spread out.
    fn place_block(
        &mut self,
        block: &Footprint,
        among: impl Iterator<Item = usize>,
    ) -> Option<SmAllocation> {
        let (index, registers) = among
            .filter_map(|index| Some((index, self.sms[index].fit(self.profile, block)?)))
            .min_by_key(|&(index, _)| self.sms[index].blocks)?;
        let sm = &mut self.sms[index];
        if sm.blocks == 0 {
            sm.carveout = block.carveout;
        }
        sm.blocks += 1;
        sm.warps += block.warps;
        sm.barriers += block.barriers;
        sm.shared_bytes += block.shared_bytes;
        sm.registers.iter_mut().zip(registers).for_each(|(used, taken)| *used += taken);
        Some(SmAllocation { sm: index, footprint: *block, registers })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn per_sm(profile: &Profile, threads: u32, registers: u32, shared_bytes: u32) -> u32 {
        Footprint::new(profile, threads, registers, shared_bytes, None).blocks_per_sm(profile)
    }

    #[test]
    fn each_resource_can_be_the_limit() {
        let hopper = Profile::hopper();
        let turing = Profile::turing();
        assert_eq!(per_sm(&hopper, 32, 32, 0), 32);
        assert_eq!(per_sm(&hopper, 256, 32, 0), 8);
        assert_eq!(per_sm(&hopper, 256, 33, 0), 6);
        assert_eq!(per_sm(&hopper, 32, 168, 0), 12);
        assert_eq!(per_sm(&hopper, 1024, 65, 0), 0);
        assert_eq!(per_sm(&hopper, 32, 32, 113 << 10), 2);
        assert_eq!(per_sm(&hopper, 32, 32, (113 << 10) + 1), 1);
        assert_eq!(per_sm(&turing, 32, 32, 0), 16);
        assert_eq!(per_sm(&turing, 32, 32, 21_761), 2);
    }

    #[test]
    fn large_clusters_leave_sms_unused() {
        let profile = Profile::hopper();
        let whole_sm = Footprint::new(&profile, 32, 32, 200 << 10, None);
        assert_eq!(
            [1, 2, 4, 8]
                .map(|size| size * whole_sm.clusters(&profile, &Partition::whole(&profile), size)),
            [12, 12, 8, 8]
        );
    }

    #[test]
    fn small_blocks_shut_out_large_ones_unless_they_prefer_a_full_carveout() {
        let profile = Profile::hopper();
        let large = Footprint::new(&profile, 32, 32, 114 << 10, None);
        let device = Partition::whole(&profile);
        for (preference, both_fit) in [(None, false), (Some(100), true)] {
            let mut sms = SmAllocator::new(&profile);
            sms.place(&Footprint::new(&profile, 32, 32, 0, preference), &device, 1, 12).unwrap();
            assert_eq!(sms.place(&large, &device, 1, 12).is_some(), both_fit);
        }
    }

    proptest! {
        #[test]
        fn placement_agrees_with_the_queries(
            profile in prop::sample::select(vec![Profile::hopper(), Profile::turing()]),
            threads in 1..=1024_u32,
            registers in 1..=255_u32,
            shared_bytes in prop_oneof![0..4096_u32, 0..240_000_u32],
            preference in prop::option::of(0..=100_u32),
            barriers in 0..=16_u32,
            size in 1..=8_u32,
            sms_left_out in 0..=8_u32,
        ) {
            let block = Footprint::new(&profile, threads, registers, shared_bytes, preference);
            let block = block.with_barriers(barriers);
            let groups = usize::from(sms_left_out > 0);
            let (_, partition) = Partition::whole(&profile).split(sms_left_out, groups);
            prop_assume!(partition.allows_clusters_of(size));
            let capacity = block.clusters(&profile, &partition, size).into();
            let mut sms = SmAllocator::new(&profile);
            prop_assert!(sms.place(&block, &partition, size, capacity + 1).is_none());
            prop_assert!(sms.place(&block, &partition, size, capacity).is_some());
        }

        #[test]
        fn launch_bounds_are_met(threads in 1..=512_u32, blocks in 1..=4_u32) {
            let registers = max_registers(threads, blocks);
            prop_assert!(per_sm(&Profile::hopper(), threads, registers, 0) >= blocks);
            prop_assert!(max_threads(registers) >= threads);
        }
    }
}

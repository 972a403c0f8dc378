//! Whether a grid can be resident beside others, wherever the device places their blocks.

use super::{Block, Limits};

/// Identifies a partition. Those of one split share no SM, while those of two splits may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PartitionId {
    pub(crate) split: u64,
    pub(crate) index: usize,
}

/// What a planned grid needs of the device, and can take from other grids.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct GridDemand {
    pub(crate) kernel: &'static str,
    pub(crate) block: Block,
    pub(crate) blocks: u64,
    /// The blocks that must be resident at once for it to make progress.
    pub(crate) needed: u64,
    /// The blocks that fit when it is alone.
    pub(crate) capacity: u32,
    pub(crate) cluster_blocks: u32,
    /// The SMs that it may use.
    pub(crate) sms: u32,
    /// Its partition, or `None` for the whole device.
    pub(crate) partition: Option<PartitionId>,
    /// Its blocks may stay resident until another kernel acts.
    pub(crate) may_wait: bool,
    /// It is one generation of a job. Its blocks exit to let the job's later generations in.
    pub(crate) yields: bool,
    /// Its node in a graph. Grids in different nodes need not be resident together.
    pub(crate) node: usize,
}

impl GridDemand {
    /// The most of our blocks that `other` can keep off the device. The results for several other
    /// grids can be summed.
    pub(crate) fn displaced_by(&self, limits: &Limits, other: &Self) -> u64 {
        let is_same_job = self.yields && other.yields && self.kernel == other.kernel;
        if self.is_apart_from(other) || is_same_job || !other.may_wait {
            return 0;
        }
        let resident = other.blocks.min(other.capacity.into());
        let slots = resident * u64::from(self.block.displaced_by(limits, other.block));
        let on_their_sms = u64::from(other.sms) * u64::from(self.block.occupancy(limits).blocks);
        // Losing one slot can keep a whole cluster out.
        slots.min(on_their_sms) * u64::from(self.cluster_blocks)
    }

    pub(crate) fn with_full_carve_out(&self) -> Self {
        Self { block: Block { carve_out: Some(100), ..self.block }, ..self.clone() }
    }

    /// How many of its SMs `job` must leave for this grid to run as it would alone.
    pub(crate) fn sms_needed_from(&self, limits: &Limits, job: &Self) -> u32 {
        let blocks = self.blocks.min(self.capacity.into());
        let resident_job = Self { may_wait: true, ..job.clone() };
        if self.blocks_that_fit(self.displaced_by(limits, &resident_job)) >= blocks {
            return 0;
        }
        // A job cannot choose which SMs it leaves, and these need particular ones.
        if self.cluster_blocks > 1
            || self.partition.is_some_and(|_| self.partition != job.partition)
        {
            return job.sms;
        }
        (blocks * u64::from(self.sms)).div_ceil(self.capacity.into()) as u32
    }

    /// Whether the two can never share an SM.
    pub(crate) fn is_apart_from(&self, other: &Self) -> bool {
        let both = self.partition.zip(other.partition);
        both.is_some_and(|(ours, theirs)| ours.split == theirs.split && ours.index != theirs.index)
    }

    pub(crate) fn is_in_other_split(&self, other: &Self) -> bool {
        self.partition.zip(other.partition).is_some_and(|(ours, theirs)| ours.split != theirs.split)
    }

    /// The blocks that are sure to fit when so many are displaced.
    pub(crate) fn blocks_that_fit(&self, displaced: u64) -> u64 {
        u64::from(self.capacity).saturating_sub(displaced)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::samples::{block, grid_demand, hopper};
    use super::super::tests::any_launch;
    use super::*;

    fn fit_beside(ours: &GridDemand, other: &GridDemand) -> u64 {
        ours.blocks_that_fit(ours.displaced_by(&hopper(), other))
    }

    #[test]
    fn each_small_block_can_cost_a_whole_sm() {
        let small = block(32, 32, 0);
        let large = block(256, 32, 200 << 10);
        assert_eq!(fit_beside(&grid_demand(112, large), &grid_demand(20, small)), 112);
        assert_eq!(fit_beside(&grid_demand(112, large), &grid_demand(80, small)), 52);
        assert_eq!(
            fit_beside(
                &grid_demand(112, large),
                &GridDemand { may_wait: false, ..grid_demand(80, small) }
            ),
            132
        );
    }

    #[test]
    fn blocks_share_an_sm_only_if_they_agree_on_its_carve_out() {
        let ours = block(64, 32, 0);
        let theirs = block(32, 32, 0);
        let full = |block| Block { carve_out: Some(100), ..block };
        assert_eq!(fit_beside(&grid_demand(1, ours), &grid_demand(132, theirs)), 0);
        assert_eq!(fit_beside(&grid_demand(1, full(ours)), &grid_demand(132, theirs)), 0);
        assert_eq!(
            fit_beside(&grid_demand(1, full(ours)), &grid_demand(132, full(theirs))),
            132 * 31
        );
    }

    #[test]
    fn a_block_takes_its_named_barriers_from_other_kernels() {
        let light = Block { carve_out: Some(100), ..block(32, 32, 0) };
        let heavy = Block { barriers: 16, ..light };
        assert_eq!(fit_beside(&grid_demand(1, light), &grid_demand(132, heavy)), 132 * 24);
        assert_eq!(fit_beside(&grid_demand(1, light), &grid_demand(132 * 4, heavy)), 0);
        assert_eq!(fit_beside(&grid_demand(1, heavy), &grid_demand(132, light)), 132 * 3);
    }

    #[test]
    fn a_partition_keeps_its_blocks_to_its_own_sms() {
        let partition = |index| Some(PartitionId { split: 1, index });
        let small =
            GridDemand { sms: 20, partition: partition(1), ..grid_demand(80, block(32, 32, 0)) };
        let large = grid_demand(112, block(256, 32, 200 << 10));
        assert_eq!(fit_beside(&large, &small), 112);
        assert_eq!(fit_beside(&GridDemand { partition: partition(2), ..large }, &small), 132);
    }

    proptest! {
        #[test]
        fn the_blocks_said_to_fit_on_an_sm_do(
            (limits, ours) in any_launch(),
            others in prop::collection::vec((1..=256u32, 16..=64u32, 0..9000u32, 0..=16u32), 1..6),
        ) {
            let full = |block| Block { carve_out: Some(100), ..block };
            let ours = full(ours);
            let other = |(threads, registers, shared, barriers)| {
                Block { barriers, ..full(block(threads, registers, shared)) }
            };
            let others: Vec<_> = others.into_iter().map(other).collect();
            let displaced_by = |&other| ours.displaced_by(&limits, other);
            let displaced: u32 = others.iter().map(displaced_by).sum();
            let fit = ours.occupancy(&limits).blocks.saturating_sub(displaced);
            let all = || others.iter().chain(std::iter::repeat_n(&ours, fit as usize));
            let total = |usage: &dyn Fn(&Block) -> u32| all().map(usage).sum::<u32>();
            if fit > 0 {
                let reserved = limits.reserved_shared_memory_per_block;
                let threads = |block: &Block| block.threads.next_multiple_of(32);
                prop_assert!(total(&|_| 1) <= limits.blocks_per_sm);
                if limits.compute_capability == (9, 0) {
                    prop_assert!(total(&|block| block.barriers) <= 64);
                }
                prop_assert!(total(&threads) <= limits.threads_per_sm);
                let registers = total(&|block| threads(block) * block.registers_per_thread);
                prop_assert!(registers <= limits.registers_per_sm);
                let shared_memory = total(&|block| block.shared_memory + reserved);
                prop_assert!(shared_memory <= limits.shared_memory_per_sm);
            }
        }
    }
}

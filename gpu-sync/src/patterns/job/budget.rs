//! Which blocks a job should have. This is pure arithmetic.
//!
//! A *generation* is one launch of blocks. Its *budget* says how many of them, on how many SMs, may
//! keep running, and it only ever falls. So a job shrinks by lowering budgets. It grows by
//! launching another generation, on a stream with no *active* one: one whose budget is not zero.

use crate::launch::Footprint;

pub(super) const STREAMS: usize = 4;
const ANY_SM: u32 = 0xffff;

/// One launch of blocks.
#[derive(Clone, Copy, Default)]
pub(super) struct Generation {
    /// Generations are numbered from 1.
    pub(super) number: u32,
    pub(super) launched: u32,
    /// The first `blocks` blocks may keep running, if they are on the first `sms` SMs that the
    /// generation reached.
    blocks: u32,
    sms: u32,
}

impl Generation {
    pub(super) fn is_active(self) -> bool {
        self.blocks > 0
    }

    pub(super) fn is_picking_sms(self) -> bool {
        self.sms != ANY_SM
    }

    /// The budget in the format of `abi::MailboxRecord`.
    pub(super) fn budget_word(self) -> u64 {
        u64::from(self.number) << 32 | u64::from(!(self.blocks << 16 | self.sms))
    }

    /// Whether a block is within the budget. The rank of its SM is not known until it has started.
    pub(super) fn allows(self, block: u32, sm_rank: Option<u32>) -> bool {
        block < self.blocks && sm_rank.map_or(!self.is_picking_sms(), |rank| rank < self.sms)
    }
}

pub(super) struct Bounds {
    pub(super) sms: u32,
    pub(super) blocks_per_sm: u32,
    pub(super) capacity: u32,
    /// The capacity, or the number of items if that is less.
    pub(super) useful_blocks: u32,
}

pub(super) struct BlockBudget {
    bounds: Bounds,
    /// The last generation on each stream.
    pub(super) generations: [Generation; STREAMS],
}

impl BlockBudget {
    pub(super) fn new(bounds: Bounds) -> Self {
        Self { bounds, generations: [Generation::default(); STREAMS] }
    }

    /// Changes the budgets to keep within all of `footprints`. If a new generation must be
    /// launched, returns the index of its stream.
    pub(super) fn fit(
        &mut self,
        footprints: impl Iterator<Item = Footprint>,
        is_idle: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let (launched, sms) = match self.tightest(footprints) {
            Footprint::Sms(sms) => (self.keep_sms(sms), sms),
            Footprint::Blocks(blocks) => (self.keep_blocks(blocks), ANY_SM),
            Footprint::All => (self.keep_blocks(self.bounds.useful_blocks), ANY_SM),
        };
        let free =
            (0..STREAMS).filter(|&stream| launched > 0 && !self.generations[stream].is_active());
        let stream =
            free.min_by_key(|&stream| (!is_idle(stream), self.generations[stream].number))?;
        let number = self.generations.iter().map(|generation| generation.number).max()? + 1;
        self.generations[stream] = Generation { number, launched, blocks: launched, sms };
        Some(stream)
    }

    /// The most blocks that the job has within `footprints`, and the most SMs that they are on.
    pub(super) fn extent(&self, footprints: impl Iterator<Item = Footprint>) -> (u32, u32) {
        let Bounds { sms: all_sms, blocks_per_sm, useful_blocks, .. } = self.bounds;
        match self.tightest(footprints) {
            Footprint::Sms(sms) => (useful_blocks.min(sms * blocks_per_sm), sms),
            Footprint::Blocks(blocks) => (blocks, all_sms),
            Footprint::All => (useful_blocks, all_sms),
        }
    }

    pub(super) fn revoke(&mut self, number: u32) {
        for generation in &mut self.generations {
            if generation.number == number {
                generation.blocks = 0;
            }
        }
    }

    fn tightest(&self, footprints: impl Iterator<Item = Footprint>) -> Footprint {
        let Bounds { sms: all_sms, blocks_per_sm, useful_blocks, .. } = self.bounds;
        let mut blocks = u32::MAX;
        let mut sms = all_sms;
        for footprint in footprints {
            match footprint {
                Footprint::All => {}
                Footprint::Blocks(most) => blocks = blocks.min(most),
                Footprint::Sms(most) => sms = sms.min(most),
            }
        }
        // A generation is limited in one way only, so a pair of limits becomes one that keeps both.
        match blocks.min(useful_blocks) {
            useful if sms == all_sms || useful <= sms => Footprint::Blocks(useful),
            _ if sms == 0 || blocks < blocks_per_sm => Footprint::Blocks(sms),
            _ => Footprint::Sms(sms.min(blocks / blocks_per_sm)),
        }
    }

    /// The active generations, oldest first.
    fn active(&mut self) -> Vec<&mut Generation> {
        let mut active: Vec<_> =
            self.generations.iter_mut().filter(|generation| generation.is_active()).collect();
        active.sort_by_key(|generation| generation.number);
        active
    }

    /// Keeps at most `wanted` blocks, and returns how many more must be launched.
    fn keep_blocks(&mut self, wanted: u32) -> u32 {
        let mut missing = wanted;
        for (index, generation) in self.active().into_iter().enumerate() {
            // One stream is always kept free, so that a new generation need not queue behind one
            // that is still exiting.
            let makes_way = index + 2 == STREAMS && missing > generation.blocks;
            let is_revoked = generation.is_picking_sms() || makes_way;
            generation.blocks = if is_revoked { 0 } else { generation.blocks.min(missing) };
            missing -= generation.blocks;
        }
        missing
    }

    /// Keeps at most `sms` SMs, and returns how many blocks must be launched. Each generation ranks
    /// the SMs for itself, so only one can stay active.
    fn keep_sms(&mut self, sms: u32) -> u32 {
        let Bounds { capacity, useful_blocks, .. } = self.bounds;
        match &mut self.active()[..] {
            [only] if only.blocks >= useful_blocks && only.sms >= sms => {
                only.sms = sms;
                0
            }
            all => {
                all.iter_mut().for_each(|generation| generation.blocks = 0);
                capacity
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const BOUNDS: Bounds = Bounds { sms: 12, blocks_per_sm: 4, capacity: 48, useful_blocks: 48 };

    fn any_footprint() -> impl Strategy<Value = Footprint> {
        let count = |most: u32| prop_oneof![9 => 0..most, 1 => Just(u32::MAX)];
        prop_oneof![
            Just(Footprint::All),
            count(60).prop_map(Footprint::Blocks),
            count(14).prop_map(Footprint::Sms)
        ]
    }

    #[test]
    fn shrinking_launches_nothing_and_growing_only_the_difference() {
        let mut budget = BlockBudget::new(BOUNDS);
        let mut launched = |footprint| {
            budget
                .fit([footprint].into_iter(), |_| true)
                .map(|stream| budget.generations[stream].launched)
        };
        assert_eq!(launched(Footprint::All), Some(48));
        assert_eq!(launched(Footprint::Sms(5)), None);
        assert_eq!(launched(Footprint::Sms(2)), None);
        assert_eq!(launched(Footprint::All), Some(48));
        assert_eq!(launched(Footprint::Blocks(10)), None);
        assert_eq!(launched(Footprint::Blocks(17)), Some(7));
    }

    proptest! {
        #[test]
        fn every_limit_is_kept_and_budget_words_only_rise(
            useful_blocks in prop_oneof![Just(48), 1..48u32],
            steps in prop::collection::vec(prop::collection::vec(any_footprint(), 1..3), 1..40),
        ) {
            let mut budget = BlockBudget::new(Bounds { useful_blocks, ..BOUNDS });
            let mut words = [0; STREAMS];
            for footprints in steps {
                budget.fit(footprints.iter().copied(), |stream| stream % 2 == 0);
                let generations = words.iter_mut().zip(budget.generations);
                for (last, generation) in generations.filter(|(_, generation)| generation.number > 0) {
                    let word = generation.budget_word();
                    prop_assert!(std::mem::replace(last, word) <= word);
                }
                let active = budget.active();
                let mut blocks = 0;
                let mut sms = 0;
                for generation in &active {
                    blocks += generation.blocks.min(generation.sms * BOUNDS.blocks_per_sm);
                    sms = BOUNDS.sms.min(sms + generation.blocks.min(generation.sms));
                }
                let is_paused = footprints.contains(&Footprint::Blocks(0))
                    || footprints.contains(&Footprint::Sms(0));
                prop_assert!(active.len() < STREAMS && (blocks == 0) == is_paused);
                for &footprint in &footprints {
                    match footprint {
                        Footprint::Blocks(most) if footprints.len() == 1 => {
                            prop_assert_eq!(blocks, most.min(useful_blocks));
                        }
                        Footprint::Blocks(most) => prop_assert!(blocks <= most),
                        Footprint::Sms(most) => prop_assert!(sms <= most),
                        Footprint::All => {}
                    }
                }
            }
        }
    }
}

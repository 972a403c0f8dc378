//! Decides which block runs when. Every random choice comes from the seed.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;

use super::block::{Block, SliceEnd};
use super::child::ChildGrid;
use super::clock::{self, Clock};
use super::cluster::Cluster;
use super::{GridInputs, Machine};
use crate::base::Fault;

/// A round's slices have about 2^n steps, for a random n in this range, so that blocks are
/// preempted at many different points.
const STEP_EXPONENTS: RangeInclusive<u32> = 4..=13;
/// On average once in this many rounds, one block is delayed by up to [`LONGEST_DELAY`] rounds.
const ROUNDS_PER_DELAY: u32 = 64;
const LONGEST_DELAY: u32 = 16;
/// The rounds that a block skips after it triggers dependent launch, so that the dependent grid
/// does overtake it.
const DELAY_AFTER_TRIGGER: u32 = 64;

/// What a block did in a round that the device must act on. `T` identifies the block.
#[derive(Debug)]
pub(crate) enum BlockProgress<T> {
    Launched(T, ChildGrid),
    /// The block has triggered programmatic dependent launch. Every block does so once, at the
    /// latest when it ends.
    Triggered(T),
    Ended(T),
}

struct Resident<T> {
    block: Block,
    tag: T,
    rounds_to_skip: u32,
}

pub(crate) struct Scheduler<T> {
    residents: Vec<Resident<T>>,
    pub(crate) machine: Machine,
    clock: Clock,
    rng: Rng,
    polling_rounds: u32,
}

impl<T: Copy> Scheduler<T> {
    pub(crate) fn new(epoch: Instant, machine: Machine) -> Self {
        Self {
            residents: Vec::new(),
            clock: Clock::new(epoch, machine.profile.timer_tick_ns),
            machine,
            rng: Rng::with_seed(0),
            polling_rounds: 0,
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.residents.is_empty()
    }

    /// The number of consecutive rounds in which every block only polled.
    pub(crate) fn polling_rounds(&self) -> u32 {
        self.polling_rounds
    }

    /// Reseeds the scheduler and catches the clock up, when an idle device gets a grid.
    pub(crate) fn restart(&mut self, seed: u64) {
        self.rng.seed(seed);
        self.clock.catch_up(Instant::now());
    }

    /// Adds the blocks of one cluster, from the one of that rank. Each comes with its SM and its
    /// tag.
    pub(crate) fn add_cluster(
        &mut self,
        inputs: &Arc<GridInputs>,
        first_rank: u64,
        blocks: impl Iterator<Item = (u32, T)>,
    ) -> Result<(), Fault> {
        let shape = inputs.shape;
        let shared_bytes = inputs.kernel.program.shared_bytes + shape.dynamic_shared_bytes;
        let cluster = Cluster::new(shape.cluster_blocks(), shape.threads(), shared_bytes);
        let cluster = Rc::new(RefCell::new(cluster.ok_or_else(Fault::out_of_host_memory)?));
        for (rank, (sm, tag)) in (first_rank..).zip(blocks) {
            let block =
                Block::new(Arc::clone(inputs), rank, sm, Rc::clone(&cluster), &mut self.rng)?;
            self.residents.push(Resident { block, tag, rounds_to_skip: 0 });
        }
        Ok(())
    }

    /// Gives each resident block one time slice. Together they may launch `capacity` child grids.
    /// After a fault, the scheduler must only be dropped.
    pub(crate) fn run_round(&mut self, capacity: usize) -> Result<Vec<BlockProgress<T>>, Fault> {
        self.rng.shuffle(&mut self.residents);
        if self.rng.u32(..ROUNDS_PER_DELAY) == 0
            && let Some(straggler) = self.residents.first_mut()
        {
            straggler.rounds_to_skip += self.rng.u32(..=LONGEST_DELAY);
        }
        let min_steps = 1 << self.rng.u32(STEP_EXPONENTS);
        self.machine.nanoseconds = self.clock.nanoseconds();
        self.machine.children.capacity = capacity;
        let mut duration = clock::LONGEST_ROUND;
        let mut only_polled = true;
        let mut progress = Vec::new();

        for index in (0..self.residents.len()).rev() {
            let Resident { block, tag, rounds_to_skip } = &mut self.residents[index];
            if *rounds_to_skip > 0 {
                *rounds_to_skip -= 1;
                duration = duration.min(clock::BLOCK_LATENCY);
                continue;
            }
            let steps = self.rng.u32(min_steps..2 * min_steps);
            let slice_end = block.run_slice(steps, &mut self.machine, &mut self.rng)?;
            progress.extend(
                self.machine
                    .children
                    .launched
                    .drain(..)
                    .map(|child| BlockProgress::Launched(*tag, child)),
            );
            duration = duration.min(clock::duration_of(slice_end, steps));
            only_polled &= slice_end == SliceEnd::Waiting { synchronized: false };
            match slice_end {
                SliceEnd::Triggered => {
                    *rounds_to_skip = DELAY_AFTER_TRIGGER;
                    progress.push(BlockProgress::Triggered(*tag));
                }
                SliceEnd::Ended => {
                    progress
                        .extend((!block.has_triggered()).then_some(BlockProgress::Triggered(*tag)));
                    progress.push(BlockProgress::Ended(*tag));
                    self.residents.swap_remove(index);
                }
                SliceEnd::Preempted { .. } | SliceEnd::Waiting { .. } => {}
            }
        }
        self.clock.advance(Instant::now(), duration);
        self.polling_rounds = if only_polled { self.polling_rounds.wrapping_add(1) } else { 0 };
        Ok(progress)
    }
}

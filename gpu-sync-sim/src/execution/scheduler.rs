//! Which block runs when. All chance in that comes from the seed.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Instant;

use fastrand::Rng;

use super::block::{Block, Turn};
use super::child::{Child, Nursery};
use super::clock::{self, Clock};
use super::stack::Stacks;
use super::{Fault, Invocation};

/// Turns differ in length by powers of two, so that blocks are interrupted at all kinds of places.
const STEP_EXPONENTS: RangeInclusive<u32> = 6..=16;
/// Once in this many rounds, a block sits out for a while.
const ROUNDS_PER_DELAY: u32 = 64;
const LONGEST_DELAY: u32 = 16;
/// The rounds that a block sits out after releasing its dependents, so that they do overtake it.
const DELAY_AFTER_RELEASE: u32 = 64;

/// What a block has done that matters beyond it. `T` is the caller's name for the block.
#[derive(Debug)]
pub(crate) enum Milestone<T> {
    Launched(T, Child),
    /// It has let dependent launches start. Every block does so once, at the latest as it ends.
    Released(T),
    Ended(T),
}

struct Resident<T> {
    block: Block,
    tag: T,
    rounds_to_sit_out: u32,
}

pub(crate) struct Scheduler<T> {
    residents: Vec<Resident<T>>,
    stacks: Stacks,
    clock: Clock,
    rng: Rng,
    quiet_rounds: u32,
}

impl<T: Copy> Scheduler<T> {
    pub(crate) fn new(epoch: Instant, timer_tick_ns: u64) -> Self {
        #[cfg(target_os = "linux")]
        super::crash::catch_crashes();
        Self {
            residents: Vec::new(),
            stacks: Stacks::default(),
            clock: Clock::new(epoch, timer_tick_ns),
            rng: Rng::with_seed(0),
            quiet_rounds: 0,
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.residents.is_empty()
    }

    /// How many rounds in a row have held nothing but polls.
    pub(crate) fn quiet_rounds(&self) -> u32 {
        self.quiet_rounds
    }

    /// Begins a spell of work on an idle device.
    pub(crate) fn wake(&mut self, seed: u64) {
        self.rng.seed(seed);
        self.clock.catch_up(Instant::now());
    }

    pub(crate) fn add_block(
        &mut self,
        invocation: &Arc<Invocation>,
        rank: u64,
        sm: u32,
        tag: T,
    ) -> Result<(), Fault> {
        let block = Block::new(Arc::clone(invocation), rank, sm, self.rng.bool())?;
        self.residents.push(Resident { block, tag, rounds_to_sit_out: 0 });
        Ok(())
    }

    /// Gives the resident blocks a turn each, in which they may launch `room` children in all.
    /// After a fault, the scheduler must only be dropped.
    pub(crate) fn run_round(&mut self, room: usize) -> Result<Vec<Milestone<T>>, Fault> {
        self.rng.shuffle(&mut self.residents);
        if self.rng.u32(..ROUNDS_PER_DELAY) == 0
            && let Some(straggler) = self.residents.first_mut()
        {
            straggler.rounds_to_sit_out += self.rng.u32(..=LONGEST_DELAY);
        }
        let least_steps = 1 << self.rng.u32(STEP_EXPONENTS);
        let now = self.clock.nanoseconds();
        let (mut duration, mut is_quiet) = (clock::LONGEST_ROUND, true);
        let (mut milestones, mut nursery) = (Vec::new(), Nursery::new(room));

        for index in (0..self.residents.len()).rev() {
            let Resident { block, tag, rounds_to_sit_out } = &mut self.residents[index];
            if *rounds_to_sit_out > 0 {
                *rounds_to_sit_out -= 1;
                duration = duration.min(clock::HOP);
                continue;
            }
            let steps = self.rng.u32(least_steps..2 * least_steps);
            let turn = block.take_turn(steps, now, &mut self.stacks, &mut nursery)?;
            milestones.extend(nursery.children.drain(..).map(|it| Milestone::Launched(*tag, it)));
            duration = duration.min(clock::duration_of(turn, steps));
            is_quiet &= turn == Turn::Waiting { met: false };
            match turn {
                Turn::Released => {
                    *rounds_to_sit_out = DELAY_AFTER_RELEASE;
                    milestones.push(Milestone::Released(*tag));
                }
                Turn::Ended => {
                    milestones.extend((!block.has_released()).then_some(Milestone::Released(*tag)));
                    milestones.push(Milestone::Ended(*tag));
                    self.residents.swap_remove(index);
                }
                Turn::Preempted { .. } | Turn::Waiting { .. } => {}
            }
        }
        self.clock.advance(Instant::now(), duration);
        self.quiet_rounds = if is_quiet { self.quiet_rounds.wrapping_add(1) } else { 0 };
        Ok(milestones)
    }
}

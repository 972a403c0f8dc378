//! A block's barriers.
//!
//! As on a GPU, a barrier counts whole warps. A warp has arrived once all its lanes that have not
//! exited have.

use super::executor::{Executor, Step};
use super::warp::{PathState, Warp};
use crate::base::Fault;
use crate::base::lanes::{self, Lanes};
use crate::program::Program;
use crate::program::operation::{Barrier, BarrierAction, Kind};
use crate::race::{BlockTrace, Checker, Rendezvous};

pub(super) struct Barriers {
    states: Vec<State>,
    live_warps: u32,
    /// A bit for each barrier whose waiters are to be released.
    complete: u32,
    /// Whether a thread has exited or passed a barrier since this was last reset.
    pub(super) has_progressed: bool,
}

#[derive(Default)]
struct State {
    /// For each warp that has yet to arrive in full, the lanes that have.
    partial: [Lanes; 32],
    phase: Phase,
}

#[derive(Default)]
struct Phase {
    /// The first arrival's operation, and whether that reduces.
    first: Option<(u32, bool)>,
    /// `None` means all that have not exited.
    expected_warps: Option<u32>,
    arrivals: u32,
    /// A bit for each warp that has arrived.
    warps: u32,
    voters: u32,
    ayes: u32,
    rendezvous: Rendezvous,
}

impl Barriers {
    pub(super) fn new(barriers: u32, warps: u32) -> Self {
        let states = (0..barriers).map(|_| State::default()).collect();
        Self { states, live_warps: warps, complete: 0, has_progressed: false }
    }

    #[inline]
    pub(super) fn has_complete(&self) -> bool {
        self.complete != 0
    }

    pub(super) fn have_all_exited(&self) -> bool {
        self.live_warps == 0
    }

    /// Called when some of the warp's lanes have exited.
    pub(super) fn note_exit(&mut self, warp: &Warp) {
        self.has_progressed = true;
        self.live_warps -= u32::from(warp.live == 0);
        (0..self.states.len()).for_each(|id| self.count(id, warp));
    }

    /// Counts the warp if it has arrived in full, and notes whether that completes the barrier.
    fn count(&mut self, id: usize, warp: &Warp) {
        let State { partial, phase } = &mut self.states[id];
        let arrived = &mut partial[warp.index as usize];
        if *arrived != 0 && warp.live & !*arrived == 0 {
            *arrived = 0;
            phase.arrivals += 1;
            phase.warps |= 1 << warp.index;
        }
        if phase.arrivals >= phase.expected_warps.unwrap_or(self.live_warps).max(1) {
            self.complete |= 1 << id;
        }
    }

    /// Releases the waiters of the barriers that are complete. Returns a bit for each of their
    /// warps.
    ///
    /// `trace` has the block and what its exited threads knew, if the launch is being checked.
    pub(super) fn release(
        &mut self,
        warps: &mut [Warp],
        program: &Program,
        checker: &mut Checker,
        trace: Option<(&BlockTrace, &Rendezvous)>,
    ) -> u32 {
        let mut released = 0;
        for id in lanes::each(std::mem::take(&mut self.complete)) {
            self.has_progressed = true;
            let state = &mut self.states[id];
            let mut phase = std::mem::take(&mut state.phase);
            // Lanes of a warp that was too late belong to the next phase.
            if state.partial != [0; 32] {
                state.phase = Phase {
                    first: phase.first,
                    expected_warps: phase.expected_warps,
                    rendezvous: phase.rendezvous.clone(),
                    ..Phase::default()
                };
            }
            if let Some((block, exited)) = trace.filter(|_| phase.expected_warps.is_none()) {
                phase.rendezvous.add_block(checker, block, exited);
            }
            lanes::each(phase.warps)
                .for_each(|index| phase.release(&mut warps[index], id, program));
            released |= phase.warps;
        }
        released
    }
}

impl Phase {
    fn release(&self, warp: &mut Warp, id: usize, program: &Program) {
        let mut all = 0;
        for path in warp.take_paths(|path| path.state == PathState::AtBarrier(id)) {
            let Kind::Barrier(barrier) = &program.operations[path.pc as usize].kind else {
                continue;
            };
            let every = |holds: bool| if holds { path.lanes } else { 0 };
            match barrier.action {
                BarrierAction::Count(target, _) => {
                    warp.registers.set(target, path.lanes, |_| self.ayes.into())
                }
                BarrierAction::All(target, _) => warp.registers.set_predicate(
                    target,
                    path.lanes,
                    every(self.ayes == self.voters),
                ),
                BarrierAction::Any(target, _) => {
                    warp.registers.set_predicate(target, path.lanes, every(self.ayes > 0))
                }
                BarrierAction::Arrive | BarrierAction::Sync => {}
            }
            warp.push(path.pc + 1, path.lanes, PathState::Ready);
            all |= path.lanes;
        }
        if let Some(trace) = &mut warp.trace {
            trace.depart(all, &self.rendezvous);
        }
    }
}

impl Executor<'_> {
    pub(super) fn arrive_at_barrier(
        &mut self,
        barrier: &Barrier,
        all: Lanes,
    ) -> Result<Step, Fault> {
        let ids = *self.warp.registers.row(barrier.id);
        for (id, lanes) in lanes::group_by(all, |lane| ids[lane] as u32 as usize) {
            self.arrive_at(id, barrier, lanes).map_err(|fault| self.blame(lanes, fault))?;
        }
        Ok(Step::Moved)
    }

    fn arrive_at(&mut self, id: usize, barrier: &Barrier, lanes: Lanes) -> Result<(), Fault> {
        let registers = &self.warp.registers;
        let threads = barrier.threads.map(|threads| registers.word(threads, lanes::first(lanes)));
        let Some(State { partial, phase }) = self.barriers.states.get_mut(id) else {
            return Err(Fault::illegal_instruction(format!(
                "used barrier {id}, but a block has 16"
            )));
        };
        if let Some(threads) = threads.filter(|&threads| threads == 0 || threads % 32 != 0) {
            return Err(Fault::illegal_instruction(format!(
                "waited at a barrier for {threads} threads, which are not whole warps"
            )));
        }
        let vote = match barrier.action {
            BarrierAction::Count(_, vote)
            | BarrierAction::All(_, vote)
            | BarrierAction::Any(_, vote) => Some(vote),
            BarrierAction::Arrive | BarrierAction::Sync => None,
        };
        let (other, reduces) = *phase.first.get_or_insert((self.pc, vote.is_some()));
        if reduces != vote.is_some() {
            return Err(Fault::illegal_instruction(format!(
                "reached a barrier while other threads wait at {}, and only one of the two counts votes. \
                 Every thread of a block must reach the same `__syncthreads`",
                self.program.lines[other as usize]
            )));
        }
        phase.expected_warps = threads.map(|threads| threads / 32);
        phase.voters += lanes.count_ones();
        phase.ayes += vote.map_or(0, |vote| (registers.lanes(vote) & lanes).count_ones());
        partial[self.warp.index as usize] |= lanes;
        match &self.warp.trace {
            Some(trace) if threads.is_some() => {
                trace.arrive(&mut self.machine.checker, lanes, true, &mut phase.rendezvous)
            }
            Some(trace) => trace.share(lanes, &mut phase.rendezvous),
            None => {}
        }
        match barrier.action {
            BarrierAction::Arrive => self.warp.push(self.pc + 1, lanes, PathState::Ready),
            _ => self.warp.push(self.pc, lanes, PathState::AtBarrier(id)),
        }
        self.barriers.count(id, self.warp);
        Ok(())
    }
}

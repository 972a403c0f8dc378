//! A resident block, and running it for one time slice.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use fastrand::Rng;
use gpu_sync_sys::driver::CUresult;

use super::GridInputs;
use super::barrier::Barriers;
use super::cluster::Cluster;
use super::executor::Executor;
use super::machine::Machine;
use super::warp::{PathState, Warp};
use crate::base::Fault;
use crate::base::lanes::{self, ALL_LANES};
use crate::program::Program;
use crate::race::{BlockTrace, WarpTrace};

/// One time slice in so many starts with a path that is chosen at random.
const SLICES_PER_RANDOM_PATH: u32 = 16;

/// Why a block's time slice ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SliceEnd {
    /// The slice's steps ran out, with this many warps still ready.
    Preempted {
        warps: u32,
    },
    /// The block is polling memory or the clock. `synchronized` tells whether any thread did more
    /// than poll, such as pass a barrier or exit.
    Waiting {
        synchronized: bool,
    },
    /// The block triggered programmatic dependent launch for the first time.
    Triggered,
    Ended,
}

/// Where a block is in its grid, and on the device.
pub(super) struct Position {
    pub(super) rank: u64,
    pub(super) index: [u32; 3],
    pub(super) rank_in_cluster: u32,
    pub(super) sm: u32,
}

impl Position {
    /// Says that `fault` is this block's.
    pub(super) fn blame(&self, program: &Program, fault: Fault) -> Fault {
        let (code, what) = fault.into_parts();
        Fault::new(code, format!("`{}`, block {:?}: {what}", program.name(), self.index))
    }
}

pub(super) struct Block {
    warps: Vec<Warp>,
    /// A bit for each warp that has a ready path, and for each that has a polling one.
    ready: u32,
    polling: u32,
    /// The warp from which the search for a ready one starts, and whether that goes downward.
    next_warp: u32,
    is_reversed: bool,
    barriers: Barriers,
    cluster: Rc<RefCell<Cluster>>,
    position: Position,
    trace: Option<Rc<BlockTrace>>,
    has_triggered: bool,
    inputs: Arc<GridInputs>,
}

impl Block {
    pub(super) fn new(
        inputs: Arc<GridInputs>,
        rank: u64,
        sm: u32,
        cluster: Rc<RefCell<Cluster>>,
        rng: &mut Rng,
    ) -> Result<Self, Fault> {
        let shape = inputs.shape;
        let program = &inputs.kernel.program;
        let cluster_blocks = u64::from(shape.cluster_blocks());
        let position = Position {
            rank,
            index: shape.block_index(rank),
            rank_in_cluster: (rank % cluster_blocks) as u32,
            sm,
        };
        let cluster_number = if cluster_blocks > 1 { rank / cluster_blocks + 1 } else { 0 };
        let trace = inputs
            .trace()
            .map(|launch| BlockTrace::new(launch, rank, position.index, cluster_number));
        let count = shape.threads().div_ceil(32);
        let warp = |index: u32| {
            let lanes = ALL_LANES >> (32 * (index + 1)).saturating_sub(shape.threads());
            let mut warp = Warp::new(
                index,
                lanes,
                program,
                trace.as_ref().map(|block| WarpTrace::new(block, index, lanes)),
            );
            warp.stack.reserve(program.frame_bytes as usize).map(|()| warp)
        };
        Ok(Self {
            warps: (0..count)
                .map(warp)
                .collect::<Option<_>>()
                .ok_or_else(Fault::out_of_host_memory)?,
            ready: u32::MAX >> (32 - count),
            polling: 0,
            next_warp: rng.u32(..count),
            is_reversed: rng.bool(),
            barriers: Barriers::new(program.barriers, count),
            cluster,
            position,
            trace,
            has_triggered: false,
            inputs,
        })
    }

    pub(super) fn has_triggered(&self) -> bool {
        self.has_triggered
    }

    /// Runs warps until all of them wait or have exited, or they have taken `steps` in all.
    pub(super) fn run_slice(
        &mut self,
        mut steps: u32,
        machine: &mut Machine,
        rng: &mut Rng,
    ) -> Result<SliceEnd, Fault> {
        lanes::each(self.polling).for_each(|index| self.warps[index].wake());
        self.ready |= std::mem::take(&mut self.polling);
        self.barriers.has_progressed = false;
        let mut choice = (rng.u32(..SLICES_PER_RANDOM_PATH) == 0).then(|| rng.usize(..32));
        while self.ready != 0 {
            if steps == 0 {
                return Ok(SliceEnd::Preempted { warps: self.ready.count_ones() });
            }
            let triggers = self.run_warp(&mut steps, choice.take(), machine)?;
            if triggers && !std::mem::replace(&mut self.has_triggered, true) {
                return Ok(SliceEnd::Triggered);
            }
        }
        let blame = |fault| self.position.blame(&self.inputs.kernel.program, fault);
        if self.barriers.have_all_exited() {
            let mut cluster = self.cluster.borrow_mut();
            if let Some(trace) = &self.trace {
                cluster.blocks[self.position.rank_in_cluster as usize].exited.end_block(trace);
            }
            cluster.remove(self.position.rank_in_cluster).map_err(blame)?;
            Ok(SliceEnd::Ended)
        } else if self.polling == 0 {
            Err(blame(Fault::new(
                CUresult::CUDA_ERROR_LAUNCH_TIMEOUT,
                format!("deadlock: {}", self.describe_waits()),
            )))
        } else {
            Ok(SliceEnd::Waiting { synchronized: self.barriers.has_progressed })
        }
    }

    /// Runs the next warp that is ready. Returns whether it has triggered dependent launch.
    fn run_warp(
        &mut self,
        steps: &mut u32,
        choice: Option<usize>,
        machine: &mut Machine,
    ) -> Result<bool, Fault> {
        let index = match self.is_reversed {
            false => self.next_warp + self.ready.rotate_right(self.next_warp).trailing_zeros(),
            true => {
                self.next_warp + 32 - self.ready.rotate_left(31 - self.next_warp).leading_zeros()
            }
        } % 32;
        self.next_warp = (index + if self.is_reversed { 31 } else { 1 }) % 32;

        let program = &*self.inputs.kernel.program;
        let cluster = &mut *self.cluster.borrow_mut();
        let warp = &mut self.warps[index as usize];
        let mut executor = Executor {
            warp,
            position: &self.position,
            barriers: &mut self.barriers,
            cluster,
            grid: &self.inputs,
            program,
            machine,
            pc: 0,
            has_triggered: false,
        };
        executor.run(steps, choice)?;
        let has_triggered = executor.has_triggered;
        self.ready &= !(u32::from(!warp.has(PathState::Ready)) << index);
        self.polling |= u32::from(warp.has(PathState::Polling)) << index;
        if self.barriers.has_complete() {
            let exited = &cluster.blocks[self.position.rank_in_cluster as usize].exited;
            let trace = self.trace.as_deref().map(|block| (block, exited));
            self.ready |=
                self.barriers.release(&mut self.warps, program, &mut machine.checker, trace);
        }
        Ok(has_triggered)
    }

    /// Says how many threads wait at each line, and for what.
    fn describe_waits(&self) -> String {
        let mut waits: Vec<(u32, PathState, u32)> = Vec::new();
        for path in self.warps.iter().flat_map(|warp| &warp.paths) {
            match waits.iter_mut().find(|(pc, state, _)| (*pc, *state) == (path.pc, path.state)) {
                Some((.., threads)) => *threads += path.lanes.count_ones(),
                None => waits.push((path.pc, path.state, path.lanes.count_ones())),
            }
        }
        waits.sort_by_key(|&(.., threads)| threads);
        let describe = |(pc, state, threads): (u32, PathState, u32)| {
            let subject = if threads == 1 {
                "1 thread waits".to_owned()
            } else {
                format!("{threads} threads wait")
            };
            let line = &self.inputs.kernel.program.lines[pc as usize];
            match state {
                PathState::InCollective(lanes) => {
                    format!("{subject} at {line} for the lanes {lanes:#010x}")
                }
                _ => format!("{subject} at the barrier at {line}"),
            }
        };
        Vec::from_iter(waits.into_iter().take(8).map(describe)).join(", and ")
    }
}

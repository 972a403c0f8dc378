//! The interpreter's loop, which runs one warp.

use std::sync::atomic::Ordering;

use super::barrier::Barriers;
use super::block::Position;
use super::cluster::Cluster;
use super::machine::Machine;
use super::warp::{Path, PathState, Warp};
use super::{GridInputs, coordinates};
use crate::base::Fault;
use crate::base::lanes::{self, Lanes};
use crate::program::operation::{Kind, Special};
use crate::program::{Program, Register};
use crate::race::{Checker, WarpTrace};

/// What becomes of the lanes that have run an operation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// They go on to the next one.
    Next,
    /// They are in paths of their own, or have exited.
    Moved,
}

/// One warp, with all that its instructions can reach.
pub(super) struct Executor<'a> {
    pub(super) warp: &'a mut Warp,
    pub(super) position: &'a Position,
    pub(super) barriers: &'a mut Barriers,
    pub(super) cluster: &'a mut Cluster,
    pub(super) grid: &'a GridInputs,
    pub(super) program: &'a Program,
    pub(super) machine: &'a mut Machine,
    /// The index of the operation that is running.
    pub(super) pc: u32,
    /// The warp has triggered programmatic dependent launch.
    pub(super) has_triggered: bool,
}

impl Executor<'_> {
    /// Runs the warp until none of its lanes is ready, a barrier is complete, or `steps` run out.
    ///
    /// `choice` picks the path that runs first, in place of the one with the lowest counter. That
    /// one would starve the others if it spun in a way that is not seen as polling.
    pub(super) fn run(&mut self, steps: &mut u32, mut choice: Option<usize>) -> Result<(), Fault> {
        let operations = &self.program.operations[..];
        while *steps > 0 && !self.barriers.has_complete() {
            let next = match choice.take() {
                Some(choice) => self.warp.take_any(choice).map(|path| (path, u32::MAX)),
                None => self.warp.take_next(),
            };
            let Some((Path { mut pc, mut lanes, .. }, mut next_pc)) = next else { break };
            while *steps > 0 && pc < next_pc {
                *steps -= 1;
                let operation = &operations[pc as usize];
                let active = lanes & self.warp.registers.lanes(operation.guard);
                match operation.kind {
                    _ if active == 0 => {}
                    Kind::Compute(ref compute) => compute(&mut self.warp.registers, active),
                    Kind::Branch(target) => {
                        let is_spinning = target <= pc && self.warp.is_spinning(active);
                        if active == lanes && !is_spinning {
                            pc = target;
                            continue;
                        }
                        self.warp.push(
                            target,
                            active,
                            if is_spinning { PathState::Polling } else { PathState::Ready },
                        );
                        lanes &= !active;
                        next_pc = 0;
                    }
                    ref kind => {
                        self.pc = pc;
                        if self.execute(kind, active)? == Step::Moved {
                            lanes &= !active;
                            next_pc = 0;
                        }
                    }
                }
                pc += 1;
            }
            self.warp.push(pc, lanes, PathState::Ready);
        }
        Ok(())
    }

    fn execute(&mut self, kind: &Kind, lanes: Lanes) -> Result<Step, Fault> {
        match *kind {
            Kind::Compute(_) | Kind::Branch(_) => unreachable!("`run` handles these itself"),
            Kind::Special(target, special) => self.read_special(target, special, lanes),
            Kind::ActiveMask(target) => self.warp.read_active_mask(target, lanes),
            Kind::Variable(target, index) => {
                let address = self.grid.kernel.image.variable_at(index).start as u64;
                self.warp.registers.set(target, lanes, |_| address);
            }
            Kind::BranchTable(index, ref targets) => {
                return self.branch_by_table(index, targets, lanes);
            }
            Kind::Call(ref call) => return self.call(call, lanes),
            Kind::Return => return self.return_or_exit(lanes),
            Kind::Exit => return self.unwind_and_exit(lanes),
            Kind::Trap => return Err(self.blame(lanes, Fault::launch_failed("trapped"))),
            Kind::Sleep => return Ok(self.sleep(self.pc + 1, lanes)),
            Kind::Unsupported(ref what) => {
                let message = format!("reached `{what}`, which the simulator does not support");
                return Err(self.blame(lanes, Fault::illegal_instruction(message)));
            }
            Kind::Load(ref access) => self.load(access, lanes)?,
            Kind::Store(ref access) => self.store(access, lanes)?,
            Kind::Atomic(ref atomic) => self.atomic(atomic, lanes)?,
            Kind::Fence(ordering) => {
                // The host's threads run at the same time as the device's.
                std::sync::atomic::fence(Ordering::SeqCst);
                let site = self.pc;
                self.trace(|warp, checker| warp.fence(checker, site, lanes, ordering));
            }
            Kind::ProxyFence => self.trace(|warp, checker| warp.fence_proxy(checker, lanes)),
            Kind::Barrier(ref barrier) => return self.arrive_at_barrier(barrier, lanes),
            Kind::Collective(ref collective) => return self.join_collective(collective, lanes),
            Kind::ClusterArrive(releases) => self.arrive_in_cluster(lanes, releases),
            Kind::ClusterWait => return Ok(self.wait_in_cluster(lanes)),
            Kind::Mbarrier(ref mbarrier) => self.mbarrier(mbarrier, lanes)?,
            Kind::WaitForPredecessor => return Ok(self.wait_for_predecessor(lanes)),
            Kind::ReleaseDependents => {
                self.has_triggered = true;
                return Ok(self.sleep(self.pc + 1, lanes));
            }
            Kind::Copy(ref copy) => self.copy(copy, lanes)?,
            Kind::Commit(group) => self.trace(|warp, checker| warp.commit(checker, lanes, group)),
            Kind::WaitForGroups(group, pending) => {
                self.trace(|warp, _| warp.wait_for_groups(lanes, group, pending))
            }
        }
        Ok(Step::Next)
    }

    /// Lets other threads run, and then resumes the lanes at `pc`.
    pub(super) fn sleep(&mut self, pc: u32, lanes: Lanes) -> Step {
        self.warp.push(pc, lanes, PathState::Polling);
        Step::Moved
    }

    /// Calls `update` if the launch is being checked for races.
    pub(super) fn trace(&mut self, update: impl FnOnce(&mut WarpTrace, &mut Checker)) {
        if let Some(warp) = &mut self.warp.trace {
            update(warp, &mut self.machine.checker);
        }
    }

    /// Says that the first of `lanes` did what `fault` describes, and where.
    #[cold]
    pub(super) fn blame(&self, lanes: Lanes, fault: Fault) -> Fault {
        let (code, what) = fault.into_parts();
        let thread = self.warp.thread(lanes::first(lanes));
        let line = &self.program.lines[self.pc as usize];
        self.position
            .blame(self.program, Fault::new(code, format!("at {line}, thread {thread} {what}")))
    }

    pub(super) fn exit(&mut self, lanes: Lanes) -> Result<Step, Fault> {
        self.warp.live &= !lanes;
        self.leave_cluster(lanes);
        self.barriers.note_exit(self.warp);
        self.retry_collectives().map(|()| Step::Moved)
    }

    fn branch_by_table(
        &mut self,
        index: Register,
        targets: &[u32],
        lanes: Lanes,
    ) -> Result<Step, Fault> {
        for lane in lanes::each(lanes) {
            let Some(&target) = targets.get(self.warp.registers.word(index, lane) as usize) else {
                return Err(self.blame(
                    1 << lane,
                    Fault::illegal_instruction("branched past the end of a table"),
                ));
            };
            self.warp.push(target, 1 << lane, PathState::Ready);
        }
        Ok(Step::Moved)
    }

    fn wait_for_predecessor(&mut self, lanes: Lanes) -> Step {
        let Some(before) = self.grid.predecessor.clock() else { return self.sleep(self.pc, lanes) };
        self.grid.run.has_waited.store(true, Ordering::Relaxed);
        self.trace(|warp, _| warp.acquire(lanes, before));
        Step::Next
    }

    fn read_special(&mut self, target: Register, special: Special, lanes: Lanes) {
        let Self { position, grid, .. } = *self;
        let shape = &grid.shape;
        let first = u64::from(self.warp.thread(0));
        let value: u64 = match special {
            Special::ThreadIndex(axis) if shape.block[1..] == [1, 1] => {
                let step = u64::from(axis == 0);
                return self.warp.registers.set(target, lanes, |lane| step * (first + lane as u64));
            }
            Special::ThreadIndex(axis) => {
                let index = |lane| coordinates(first + lane as u64, shape.block)[axis].into();
                return self.warp.registers.set(target, lanes, index);
            }
            Special::BlockSize(axis) => shape.block[axis].into(),
            Special::BlockIndex(axis) => position.index[axis].into(),
            Special::GridSize(axis) => shape.grid[axis].into(),
            Special::ClusterIndex(axis) => (position.index[axis] / shape.cluster[axis]).into(),
            Special::Clusters(axis) => (shape.grid[axis] / shape.cluster[axis]).into(),
            Special::IndexInCluster(axis) => (position.index[axis] % shape.cluster[axis]).into(),
            Special::ClusterSize(axis) => shape.cluster[axis].into(),
            Special::RankInCluster => position.rank_in_cluster.into(),
            Special::ClusterBlocks => shape.cluster_blocks().into(),
            Special::Warp => self.warp.index.into(),
            Special::Sm => position.sm.into(),
            Special::Sms => self.machine.profile.sms().into(),
            Special::Grid => grid.number,
            Special::DynamicSharedBytes => shape.dynamic_shared_bytes.into(),
            Special::SharedBytes => {
                (self.program.static_shared_bytes() + shape.dynamic_shared_bytes).into()
            }
            Special::Workspace { shift } => grid.workspace(self.machine.device) >> shift,
            Special::Clock { shift, poll } => {
                self.warp.note_poll(poll, lanes, [self.machine.nanoseconds].into_iter());
                self.machine.nanoseconds >> shift
            }
        };
        self.warp.registers.set(target, lanes, |_| value);
    }
}

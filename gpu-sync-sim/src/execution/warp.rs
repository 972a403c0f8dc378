//! A warp's threads, and where each of them stands.
//!
//! Each lane has a program counter of its own. Lanes that stand at one operation form a *path*, and
//! run together. The ready path with the lowest counter runs first, so that paths tend to meet
//! again after a branch.

use smallvec::SmallVec;

use super::stack::Stack;
use crate::base::lanes::Lanes;
use crate::program::{Program, Registers};
use crate::race::WarpTrace;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PathState {
    Ready,
    /// It resumes in the block's next time slice.
    Polling,
    /// It waits, at a collective operation, for these lanes.
    InCollective(Lanes),
    /// It waits at the block's barrier of that number.
    AtBarrier(usize),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Path {
    pub(super) pc: u32,
    pub(super) lanes: Lanes,
    pub(super) state: PathState,
}

pub(super) struct Warp {
    pub(super) index: u32,
    pub(super) registers: Registers,
    pub(super) stack: Stack,
    /// The lanes that have not exited.
    pub(super) live: Lanes,
    /// Apart from the one that is running.
    pub(super) paths: SmallVec<[Path; 4]>,
    /// The phase of the cluster's barrier at which lanes last arrived, and those lanes.
    pub(super) cluster_arrivals: (u64, Lanes),
    /// Each lane's last error from the device runtime, once there has been one.
    pub(super) runtime_errors: Option<Box<[u32; 32]>>,
    pub(super) trace: Option<WarpTrace>,
    /// A digest of what each operation that can poll last read.
    last_polls: Box<[u64]>,
    /// The lanes that have polled in vain since they last branched backward.
    idle: Lanes,
}

impl Warp {
    pub(super) fn new(
        index: u32,
        lanes: Lanes,
        program: &Program,
        trace: Option<WarpTrace>,
    ) -> Self {
        Self {
            index,
            registers: Registers::new(program),
            stack: Stack::new(lanes),
            live: lanes,
            paths: [Path { pc: 0, lanes, state: PathState::Ready }].into_iter().collect(),
            cluster_arrivals: (0, 0),
            runtime_errors: None,
            trace,
            last_polls: vec![0; program.polls as usize].into(),
            idle: 0,
        }
    }

    pub(super) fn thread(&self, lane: usize) -> u32 {
        self.index * 32 + lane as u32
    }

    pub(super) fn push(&mut self, pc: u32, lanes: Lanes, state: PathState) {
        match self.paths.iter_mut().find(|path| path.pc == pc && path.state == state) {
            Some(path) => path.lanes |= lanes,
            None if lanes == 0 => {}
            None => self.paths.push(Path { pc, lanes, state }),
        }
    }

    /// Removes the paths that are wanted.
    pub(super) fn take_paths(
        &mut self,
        mut is_wanted: impl FnMut(&Path) -> bool,
    ) -> SmallVec<[Path; 4]> {
        let mut taken = SmallVec::new();
        self.paths.retain(|path| {
            let is_taken = is_wanted(path);
            taken.extend(is_taken.then_some(*path));
            !is_taken
        });
        taken
    }

    /// Removes a ready path, chosen by `choice`.
    pub(super) fn take_any(&mut self, choice: usize) -> Option<Path> {
        let ready =
            (0..self.paths.len()).filter(|&index| self.paths[index].state == PathState::Ready);
        let index = ready.clone().nth(choice.checked_rem(ready.count())?)?;
        Some(self.paths.swap_remove(index))
    }

    /// Removes the path that is to run next. With it comes the counter of the one after that.
    pub(super) fn take_next(&mut self) -> Option<(Path, u32)> {
        let lowest = |paths: &[Path]| {
            let ready = paths.iter().enumerate().filter(|(_, path)| path.state == PathState::Ready);
            ready.map(|(index, path)| (path.pc, index)).min()
        };
        let (_, index) = lowest(&self.paths)?;
        let path = self.paths.swap_remove(index);
        Some((path, lowest(&self.paths).map_or(u32::MAX, |(pc, _)| pc)))
    }

    pub(super) fn has(&self, state: PathState) -> bool {
        self.paths.iter().any(|path| path.state == state)
    }

    pub(super) fn wake(&mut self) {
        for path in self.take_paths(|path| path.state == PathState::Polling) {
            self.push(path.pc, path.lanes, PathState::Ready);
        }
    }

    /// Notes what an operation that can poll has read. To read the same again is to poll in vain.
    pub(super) fn note_poll(&mut self, poll: u32, lanes: Lanes, values: impl Iterator<Item = u64>) {
        let digest = values.fold(lanes.into(), |digest: u64, value| {
            (digest.rotate_left(23) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        });
        if std::mem::replace(&mut self.last_polls[poll as usize], digest) == digest {
            self.idle |= lanes;
        }
    }

    /// Whether lanes that branch backward are spinning, and should let other threads run.
    #[inline]
    pub(super) fn is_spinning(&mut self, lanes: Lanes) -> bool {
        let is_spinning = self.idle & lanes != 0;
        self.idle &= !lanes;
        is_spinning
    }
}

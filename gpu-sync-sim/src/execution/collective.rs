//! The operations for which some lanes of a warp wait for each other.

use std::array;

use super::executor::{Executor, Step};
use super::warp::{Path, PathState};
use crate::base::Fault;
use crate::base::lanes::{self, ALL_LANES, Lanes};
use crate::program::arithmetic::transpose;
use crate::program::operation::{
    Collective, CollectiveKind, Kind, MatrixAccess, ShuffleMode, Strength,
};
use crate::program::{Program, Registers, Row};
use crate::race::{Direction, Footprint};

fn collective_at(program: &Program, pc: u32) -> &Collective {
    match &program.operations[pc as usize].kind {
        Kind::Collective(collective) => collective,
        _ => unreachable!("a path waits for its warp only at a collective operation"),
    }
}

impl Executor<'_> {
    pub(super) fn join_collective(
        &mut self,
        collective: &Collective,
        all: Lanes,
    ) -> Result<Step, Fault> {
        let masks = self.warp.registers.row(collective.members);
        if lanes::filter(all, |lane| masks[lane] as Lanes & self.warp.live == all) == all {
            self.perform(&[Path { pc: self.pc, lanes: all, state: PathState::Ready }], all)?;
            return Ok(Step::Next);
        }
        let masks = *masks;
        for (members, lanes) in lanes::group_by(all, |lane| masks[lane] as Lanes) {
            if lanes & !members != 0 {
                let message = format!("is not in the mask {members:#010x} that it passed");
                return Err(self.blame(lanes & !members, Fault::illegal_instruction(message)));
            }
            self.warp.push(self.pc, lanes, PathState::InCollective(members));
        }
        self.retry_collectives().map(|()| Step::Moved)
    }

    /// Performs each collective whose lanes have all arrived or exited.
    pub(super) fn retry_collectives(&mut self) -> Result<(), Fault> {
        let program = self.program;
        let meets = |ours: Path, theirs: &Path| {
            ours.state == theirs.state
                && collective_at(program, ours.pc).mnemonic
                    == collective_at(program, theirs.pc).mnemonic
        };
        loop {
            let warp = &*self.warp;
            let complete = warp.paths.iter().find_map(|&path| {
                let PathState::InCollective(members) = path.state else { return None };
                let arrived = warp
                    .paths
                    .iter()
                    .filter(|other| meets(path, other))
                    .fold(0, |all, other| all | other.lanes);
                (arrived == members & warp.live).then_some((path, arrived))
            });
            let Some((first, all)) = complete else { return Ok(()) };
            let paths = self.warp.take_paths(|other| meets(first, other));
            self.perform(&paths, all)?;
            paths.iter().for_each(|path| self.warp.push(path.pc + 1, path.lanes, PathState::Ready));
        }
    }

    /// The paths stand at operations of one kind, which may name different registers.
    fn perform(&mut self, paths: &[Path], all: Lanes) -> Result<(), Fault> {
        let program = self.program;
        let kinds = paths.iter().map(|path| (&collective_at(program, path.pc).kind, path.lanes));
        let registers = &mut self.warp.registers;
        match &collective_at(program, paths[0].pc).kind {
            CollectiveKind::Sync => self.trace(|warp, checker| warp.sync(checker, all)),
            CollectiveKind::Aligned(_) | CollectiveKind::Matrices(_)
                if all != ALL_LANES || paths.len() > 1 =>
            {
                self.pc = paths[0].pc;
                return Err(self.blame(
                    all,
                    Fault::illegal_instruction("used a matrix instruction without its whole warp"),
                ));
            }
            CollectiveKind::Aligned(compute) => compute(registers, all),
            CollectiveKind::Matrices(access) => return self.access_matrices(access),
            kind => {
                if let (CollectiveKind::Shuffle { .. }, Some(trace)) = (kind, &mut self.warp.trace)
                {
                    trace.shuffle(all);
                }
                let mut inputs = Inputs { values: [0; 32], ayes: 0, all };
                kinds.clone().for_each(|(kind, lanes)| inputs.gather(registers, kind, lanes));
                kinds.for_each(|(kind, lanes)| inputs.deliver(registers, kind, lanes));
            }
        }
        Ok(())
    }

    /// `ldmatrix` or `stmatrix`. Eight lanes give the addresses of each matrix's rows, and four
    /// lanes hold each row.
    fn access_matrices(&mut self, access: &MatrixAccess) -> Result<(), Fault> {
        let rows = self.addresses(&access.address, ALL_LANES);
        let arranged = |matrix: Row| if access.is_transposed { transpose(&matrix) } else { matrix };
        let direction = if access.is_store { Direction::Write } else { Direction::Read };
        // The instruction is the whole warp's, and no lane's in particular.
        self.trace(|warp, checker| warp.sync(checker, ALL_LANES));
        for (index, &register) in access.matrices.iter().enumerate() {
            let addresses: Row = array::from_fn(|lane| {
                rows[8 * index + lane / 4].wrapping_add(4 * (lane as u64 % 4))
            });
            let mut matrix = if access.is_store {
                arranged(*self.warp.registers.row(register))
            } else {
                [0; 32]
            };
            let mut remaining = ALL_LANES;
            for (lane, &row) in rows.iter().enumerate().skip(8 * index).take(8) {
                self.segment(lane, row, 16, 16)?;
            }
            while remaining != 0 {
                let (segment, lanes) = self.writable_segment(&addresses, remaining, 4)?;
                remaining &= !lanes;
                let mut footprint = Footprint::new(lanes, &addresses, 4, direction, Strength::Weak);
                footprint.unchanged = lanes::filter(lanes, |lane| {
                    access.is_store
                        && segment.read(lane, addresses[lane], 4) as u32 == matrix[lane] as u32
                });
                self.check(&segment, &footprint)?;
                for lane in lanes::each(lanes) {
                    match access.is_store {
                        true => segment.write(lane, addresses[lane], 4, matrix[lane].into()),
                        false => matrix[lane] = segment.read(lane, addresses[lane], 4) as u64,
                    }
                }
            }
            if !access.is_store {
                *self.warp.registers.row_mut(register) = arranged(matrix);
            }
        }
        self.trace(|warp, checker| warp.sync(checker, ALL_LANES));
        Ok(())
    }
}

/// What the lanes bring to a collective.
struct Inputs {
    values: Row,
    ayes: Lanes,
    all: Lanes,
}

impl Inputs {
    fn gather(&mut self, registers: &Registers, kind: &CollectiveKind, lanes: Lanes) {
        let (source, bits) = match *kind {
            CollectiveKind::Shuffle { sources: [source, ..], .. }
            | CollectiveKind::Reduce(_, source, _) => (source, 32),
            CollectiveKind::Match { source, bits, .. } => (source, bits),
            CollectiveKind::Ballot(_, vote) | CollectiveKind::Vote(_, vote, _) => {
                return self.ayes |= registers.lanes(vote) & lanes;
            }
            _ => return,
        };
        let row = registers.row(source);
        let mask = u64::MAX >> (64 - bits);
        match lanes == self.all {
            true => self.values = row.map(|value| value & mask),
            false => lanes::each(lanes).for_each(|lane| self.values[lane] = row[lane] & mask),
        }
    }

    fn deliver(&self, registers: &mut Registers, kind: &CollectiveKind, lanes: Lanes) {
        let Self { ref values, ayes, all } = *self;
        let every = |holds: bool| if holds { lanes } else { 0 };
        match *kind {
            CollectiveKind::Shuffle { mode, targets, sources: [_, offsets, limits] } => {
                let mut results = [0; 32];
                let [offsets, limits] = [registers.row(offsets), registers.row(limits)];
                let in_range = lanes::filter(lanes, |lane| {
                    let source =
                        source_lane(mode, lane, offsets[lane] as usize, limits[lane] as usize);
                    results[lane] = values[source.unwrap_or(lane) % 32];
                    source.is_some()
                });
                registers.set(targets.0, lanes, |lane| results[lane]);
                registers.set_predicate(targets.1, lanes, in_range);
            }
            CollectiveKind::Ballot(target, _) => registers.set(target, lanes, |_| ayes.into()),
            CollectiveKind::Vote(target, _, decide) => {
                registers.set_predicate(target, lanes, every(decide(ayes, all)))
            }
            CollectiveKind::Match { targets, needs_all, .. } => {
                let peers = |lane: usize| lanes::filter(all, |other| values[other] == values[lane]);
                let are_all_equal = peers(lanes::first(all)) == all;
                registers.set(targets.0, lanes, |lane| {
                    if needs_all && !are_all_equal { 0 } else { peers(lane).into() }
                });
                registers.set_predicate(targets.1, lanes, every(are_all_equal));
            }
            CollectiveKind::Reduce(target, _, update) => {
                let terms = lanes::each(all).map(|lane| u128::from(values[lane]));
                let total =
                    terms.reduce(|total, term| update.apply(total, term, false)).unwrap_or(0);
                registers.set(target, lanes, |_| total as u64);
            }
            CollectiveKind::Elect(leader, is_leader) => {
                registers.set(leader, lanes, |_| lanes::first(all) as u64);
                registers.set_predicate(is_leader, lanes, 1 << lanes::first(all));
            }
            CollectiveKind::Sync | CollectiveKind::Aligned(_) | CollectiveKind::Matrices(_) => {}
        }
    }
}

/// The lane that a shuffle reads, if that is in range. `limits` has a clamp in its low byte, and in
/// the next the bits of a lane that name its segment.
#[inline]
fn source_lane(mode: ShuffleMode, lane: usize, offset: usize, limits: usize) -> Option<usize> {
    let offset = offset % 32;
    let segment_bits = (limits >> 8) % 32;
    let bound = lane & segment_bits | (limits % 32) & !segment_bits;
    let source = match mode {
        ShuffleMode::Up => return lane.checked_sub(offset).filter(|&source| source >= bound),
        ShuffleMode::Down => lane + offset,
        ShuffleMode::Butterfly => lane ^ offset,
        ShuffleMode::Index => lane & segment_bits | offset & !segment_bits,
    };
    (source <= bound).then_some(source)
}

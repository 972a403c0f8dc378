//! Asynchronous copies.
//!
//! A copy moves its data at once, which is one of the things that a GPU may do. To the race checker
//! it stays in flight until a thread has waited for it.

use gpu_sync_ptx::Scope;

use super::executor::Executor;
use super::tensor_map::TensorMap;
use crate::base::Fault;
use crate::base::lanes::{self, Lanes};
use crate::program::arithmetic::Update;
use crate::program::operation::{
    Address, AsyncCopy, CopyCompletion, CopyGroup, CopySide, Ordering, Strength, Vector,
};
use crate::program::window;
use crate::race::{CopyUnit, Direction, Footprint};

/// A contiguous part of a copy.
#[derive(Clone, Copy)]
struct Piece {
    target: u64,
    bytes: u64,
    source: Source,
}

#[derive(Clone, Copy)]
enum Source {
    At(u64),
    /// Bytes that repeat from each multiple of 8.
    Pattern(u64),
}

/// What one lane's copy moves.
struct Plan {
    pieces: Vec<Piece>,
    /// What it counts for on an mbarrier.
    bytes: u64,
    update: Option<Update>,
    strength: Strength,
}

impl Plan {
    fn push(&mut self, piece: Piece) {
        match (self.pieces.last_mut(), piece.source) {
            (Some(Piece { target, bytes, source: Source::At(source) }), Source::At(next))
                if target.wrapping_add(*bytes) == piece.target
                    && source.wrapping_add(*bytes) == next =>
            {
                *bytes += piece.bytes
            }
            _ if piece.bytes == 0 => {}
            _ => self.pieces.push(piece),
        }
    }
}

impl Executor<'_> {
    pub(super) fn copy(&mut self, copy: &AsyncCopy, lanes: Lanes) -> Result<(), Fault> {
        for lane in lanes::each(lanes) {
            let plan = self.plan(copy, lane)?;
            let mbarrier = match copy.completion {
                CopyCompletion::Mbarrier(address) => self.address_of(&address, lane),
                CopyCompletion::Group(group) => {
                    self.transfer(&plan, lane, CopyUnit::Group(group), |target| target)?;
                    continue;
                }
            };
            let receivers =
                copy.multicast.map(|mask| self.warp.registers.word(mask, lane) & 0xffff);
            for rank in lanes::each(receivers.unwrap_or(1)) {
                let in_receiver = |address| {
                    if receivers.is_some() {
                        window::in_block(address, rank as u64)
                    } else {
                        address
                    }
                };
                let location = self.locate_mbarrier(in_receiver(mbarrier), 1 << lane)?;
                self.transfer(&plan, lane, location.copies(), in_receiver)?;
                self.complete_bytes(&location, plan.bytes)?;
            }
        }
        Ok(())
    }

    fn address_of(&self, address: &Address, lane: usize) -> u64 {
        self.addresses(address, 1 << lane)[lane]
    }

    fn plan(&mut self, copy: &AsyncCopy, lane: usize) -> Result<Plan, Fault> {
        let is_plain = matches!(copy.completion, CopyCompletion::Group(CopyGroup::Plain));
        let strength = if is_plain { Strength::Weak } else { Strength::Async };
        let mut plan = Plan { pieces: Vec::new(), bytes: 0, update: copy.update, strength };
        match (&copy.target, &copy.source) {
            (
                CopySide::Memory(target, Some(bytes)),
                CopySide::Memory(source, Some(source_bytes)),
            ) => {
                let [target, source] =
                    [target, source].map(|address| self.address_of(address, lane));
                let [bytes, read] = [bytes, source_bytes]
                    .map(|&size| u64::from(self.warp.registers.word(size, lane)));
                let alignment = if is_plain { bytes.clamp(4, 16).next_power_of_two() } else { 16 };
                if bytes % alignment != 0 || read > bytes {
                    return Err(self.blame(
                        1 << lane,
                        Fault::illegal_instruction(format!("cannot copy {read} of {bytes} bytes")),
                    ));
                }
                for (address, length) in
                    [(target, bytes), (source, read)].into_iter().filter(|&(_, length)| length > 0)
                {
                    self.segment(lane, address, length, alignment as u32)?;
                }
                plan.bytes = bytes;
                plan.push(Piece { target, bytes: read, source: Source::At(source) });
                plan.push(Piece {
                    target: target + read,
                    bytes: bytes - read,
                    source: Source::Pattern(0),
                });
            }
            (CopySide::Memory(target, _), CopySide::Registers(registers, of)) => {
                let start = self.address_of(target, lane);
                let bytes = u64::from(of.bytes());
                plan.bytes = bytes * registers.len() as u64;
                plan.strength = Strength::Weak;
                self.segment(lane, start, plan.bytes, of.bytes())?;
                for (&register, index) in registers.iter().zip(0..) {
                    let value = self.warp.registers.row(register)[lane];
                    let pattern =
                        if bytes == 4 { value << 32 | value & 0xffff_ffff } else { value };
                    plan.push(Piece {
                        target: start + index * bytes,
                        bytes,
                        source: Source::Pattern(pattern),
                    });
                }
            }
            (CopySide::Memory(shared, _), CopySide::Tile(map, origin)) => {
                self.plan_tile(&mut plan, lane, shared, (map, origin), true)?
            }
            (CopySide::Tile(map, origin), CopySide::Memory(shared, _)) => {
                self.plan_tile(&mut plan, lane, shared, (map, origin), false)?
            }
            _ => {
                return Err(
                    self.blame(1 << lane, Fault::illegal_instruction("copied between two tensors"))
                );
            }
        }
        Ok(plan)
    }

    fn plan_tile(
        &mut self,
        plan: &mut Plan,
        lane: usize,
        shared: &Address,
        (map, origin): (&Address, &Vector),
        is_load: bool,
    ) -> Result<(), Fault> {
        let bytes =
            self.read_bytes(lane, self.address_of(map, lane), size_of::<TensorMap>(), 64)?;
        let Some(map) = TensorMap::read(&bytes, origin.len()) else {
            let message = format!("used what is not a tensor map of {} dimensions", origin.len());
            return Err(self.blame(1 << lane, Fault::illegal_instruction(message)));
        };
        let start = self.address_of(shared, lane);
        self.segment(lane, start, map.tile_bytes(), 128)?;
        let coordinate = |axis: usize| {
            origin
                .get(axis)
                .map_or(0, |&register| i64::from(self.warp.registers.word(register, lane) as i32))
        };
        let bytes = map.element().bytes().into();
        plan.bytes = map.tile_bytes();
        plan.update = plan.update.map(|update| update.on(map.element()));
        for (shared, global) in map.elements(std::array::from_fn(coordinate), start) {
            match global {
                _ if is_load => plan.push(Piece {
                    target: shared,
                    bytes,
                    source: global.map_or(Source::Pattern(map.padding()), Source::At),
                }),
                Some(target) => plan.push(Piece { target, bytes, source: Source::At(shared) }),
                None => {}
            }
        }
        Ok(())
    }

    /// Moves the data. `relocate` gives the address that a target stands for.
    fn transfer(
        &mut self,
        plan: &Plan,
        lane: usize,
        copies: CopyUnit,
        relocate: impl Fn(u64) -> u64,
    ) -> Result<(), Fault> {
        for &Piece { target, bytes, source } in &plan.pieces {
            let target = relocate(target);
            let (from, source_address) = match source {
                Source::At(address) => (Some(self.segment(lane, address, bytes, 1)?), address),
                Source::Pattern(_) => (None, target),
            };
            let largest = 1 << (target | source_address | bytes | 8).trailing_zeros();
            let unit = plan.update.map_or(largest, |update| update.of.bytes());
            let to = self.segment(lane, target, bytes, unit)?;
            self.check_writable(&to, 1 << lane)?;
            if unit > largest {
                return Err(self
                    .blame(1 << lane, Fault::illegal_instruction("reduced a part of an element")));
            }
            let value_at = |offset: u64| match (&from, source) {
                (Some(from), _) => from.read(lane, source_address + offset, unit),
                (None, Source::Pattern(bits) | Source::At(bits)) => {
                    u128::from(bits >> (8 * ((target + offset) % 8)))
                        & u128::MAX >> (128 - 8 * unit)
                }
            };
            let offsets = (0..bytes).step_by(unit as usize);
            let is_unchanged = plan.update.is_none()
                && offsets
                    .clone()
                    .all(|offset| value_at(offset) == to.read(lane, target + offset, unit));
            let write_strength = plan
                .update
                .map_or(plan.strength, |_| Strength::Strong(Ordering::relaxed(Scope::Gpu)));
            let sides = [
                (from.as_ref(), source_address, Direction::Read, plan.strength),
                (Some(&to), target, Direction::Write, write_strength),
            ];
            for (segment, address, direction, strength) in sides {
                let addresses = [address; 32];
                let mut footprint =
                    Footprint::new(1 << lane, &addresses, bytes, direction, strength);
                footprint.copies = Some(copies);
                footprint.unchanged = Lanes::from(is_unchanged) << lane;
                segment.map_or(Ok(()), |segment| self.check(segment, &footprint))?;
            }
            for offset in offsets {
                let value = value_at(offset);
                let combined = plan.update.map_or(value, |update| {
                    update.apply(to.read(lane, target + offset, unit), value, false)
                });
                to.write(lane, target + offset, unit, combined);
            }
        }
        Ok(())
    }

    /// Reads memory on behalf of the driver or the hardware, which the race checker does not see.
    pub(super) fn read_bytes(
        &mut self,
        lane: usize,
        address: u64,
        length: usize,
        alignment: u32,
    ) -> Result<Vec<u8>, Fault> {
        let segment = self.segment(lane, address, length as u64, alignment)?;
        Ok((address..address + length as u64)
            .map(|address| segment.read(lane, address, 1) as u8)
            .collect())
    }
}

//! Loads, stores and atomics.

use super::executor::Executor;
use super::segment::{Place, Segment};
use crate::base::Fault;
use crate::base::lanes::{self, Lanes};
use crate::program::operation::{Access, Atomic, Ordering, Strength};
use crate::program::{Register, Registers, Row, window};
use crate::race::{Direction, Footprint, Reach};

/// Calls `body` with a constant for `bytes`, so that each size gets a loop of its own.
macro_rules! specialised {
    ($bytes:expr, |$size:ident| $body:expr) => {
        match $bytes {
            1 => {
                let $size = 1;
                $body
            }
            2 => {
                let $size = 2;
                $body
            }
            4 => {
                let $size = 4;
                $body
            }
            _ => {
                let $size = 8;
                $body
            }
        }
    };
}

impl Access {
    fn bytes(&self) -> u32 {
        self.element_bytes * self.elements.len() as u32
    }

    /// Each element's register, and its offset.
    fn parts(&self) -> impl Iterator<Item = (Register, u64)> {
        self.elements.iter().copied().zip((0..).step_by(self.element_bytes as usize))
    }
}

impl Executor<'_> {
    pub(super) fn load(&mut self, access: &Access, all: Lanes) -> Result<(), Fault> {
        let addresses = self.addresses(&access.address, all);
        let mut remaining = all;
        while remaining != 0 {
            let (segment, lanes) = self.next_segment(&addresses, remaining, access.bytes())?;
            remaining &= !lanes;
            read(&mut self.warp.registers, &segment, access, &addresses, lanes);
            self.check_load(&segment, access, &addresses, lanes)?;
            match access.strength.ordering() {
                Some(ordering) => self.observe_host(&segment, lanes, ordering),
                None => self.note_remote(&segment, lanes),
            }
        }
        if let Some(poll) = access.poll {
            self.note_poll(poll, &addresses, access.elements[0], all);
        }
        Ok(())
    }

    #[inline]
    fn check_load(
        &mut self,
        segment: &Segment,
        access: &Access,
        addresses: &Row,
        lanes: Lanes,
    ) -> Result<(), Fault> {
        let mut check = |addresses: &Row, bytes: u32| {
            self.check(
                segment,
                &Footprint::new(lanes, addresses, bytes.into(), Direction::Read, access.strength),
            )
        };
        if access.unused == 0 {
            return check(addresses, access.bytes());
        }
        let mut used =
            access.parts().enumerate().filter(|(index, _)| access.unused >> index & 1 == 0);
        used.try_for_each(|(_, (_, offset))| {
            check(&addresses.map(|address| address.wrapping_add(offset)), access.element_bytes)
        })
    }

    pub(super) fn store(&mut self, access: &Access, mut remaining: Lanes) -> Result<(), Fault> {
        let addresses = self.addresses(&access.address, remaining);
        while remaining != 0 {
            let (segment, lanes) = self.writable_segment(&addresses, remaining, access.bytes())?;
            remaining &= !lanes;
            if self.warp.trace.is_some() && !matches!(segment.place, Place::Local) {
                let mut footprint = Footprint::new(
                    lanes,
                    &addresses,
                    access.bytes().into(),
                    Direction::Write,
                    access.strength,
                );
                footprint.unchanged =
                    unchanged(&self.warp.registers, &segment, access, &addresses, lanes);
                self.check(&segment, &footprint)?;
                if access.strength == Strength::Weak {
                    self.note_remote(&segment, lanes);
                }
            }
            for (source, offset) in access.parts() {
                let values = self.warp.registers.row(source);
                specialised!(access.element_bytes, |bytes| for lane in lanes::each(lanes) {
                    segment.write(lane, addresses[lane] + offset, bytes, values[lane].into());
                });
            }
        }
        Ok(())
    }

    pub(super) fn atomic(&mut self, atomic: &Atomic, all: Lanes) -> Result<(), Fault> {
        let addresses = self.addresses(&atomic.address, all);
        let mut remaining = all;
        while remaining != 0 {
            // Whether a compare-and-swap writes depends on the lanes before it.
            let next =
                if atomic.expected.is_empty() { remaining } else { 1 << lanes::first(remaining) };
            let (segment, lanes) =
                self.writable_segment(&addresses, next, atomic.update.of.bytes())?;
            remaining &= !lanes;
            self.update(atomic, &segment, &addresses, lanes)?;
        }
        if let Some(&target) = atomic.target.first() {
            self.note_poll(atomic.poll, &addresses, target, all);
        }
        Ok(())
    }

    fn update(
        &mut self,
        atomic: &Atomic,
        segment: &Segment,
        addresses: &Row,
        lanes: Lanes,
    ) -> Result<(), Fault> {
        let bytes = atomic.update.of.bytes();
        let value = |registers: &Registers, parts: &[Register], lane: usize| {
            let whole = parts
                .iter()
                .rfold(0, |high, &part| high << 64 | u128::from(registers.row(part)[lane]));
            whole & u128::MAX >> (128 - 8 * bytes)
        };
        let is_expected = |registers: &Registers, lane, old| {
            atomic.expected.is_empty() || old == value(registers, &atomic.expected, lane)
        };

        let first = lanes::first(lanes);
        let direction = match is_expected(
            &self.warp.registers,
            first,
            segment.read(first, addresses[first], bytes),
        ) {
            false => Direction::Read,
            true if atomic.target.is_empty() => Direction::Reduce,
            true => Direction::Update,
        };
        self.check(
            segment,
            &Footprint::new(
                lanes,
                addresses,
                bytes.into(),
                direction,
                Strength::Strong(atomic.ordering),
            ),
        )?;

        let is_global = matches!(segment.place, Place::Global(_));
        let crosses_bus = segment.is_pinned() && !self.machine.profile.has_host_atomics;
        let registers = &mut self.warp.registers;
        for lane in lanes::each(lanes) {
            let operand = value(registers, &atomic.operand, lane);
            let old = loop {
                let old = segment.read(lane, addresses[lane], bytes);
                if !is_expected(registers, lane, old) {
                    break old;
                }
                let new = atomic.update.apply(old, operand, is_global);
                if crosses_bus {
                    // Over PCIe an atomic is a read and a later write, which loses any update
                    // between.
                    std::hint::spin_loop();
                } else if is_global && !segment.replace(lane, addresses[lane], bytes, old, new) {
                    continue;
                }
                if crosses_bus || !is_global {
                    segment.write(lane, addresses[lane], bytes, new);
                }
                break old;
            };
            for (&target, shift) in atomic.target.iter().zip([0, 64]) {
                registers.row_mut(target)[lane] = (old >> shift) as u64;
            }
        }
        if !atomic.target.is_empty() {
            self.observe_host(segment, lanes, atomic.ordering);
        }
        Ok(())
    }

    /// As `next_segment`, for a write.
    #[inline]
    pub(super) fn writable_segment(
        &mut self,
        addresses: &Row,
        lanes: Lanes,
        bytes: u32,
    ) -> Result<(Segment, Lanes), Fault> {
        let (segment, lanes) = self.next_segment(addresses, lanes, bytes)?;
        self.check_writable(&segment, lanes).map(|()| (segment, lanes))
    }

    #[inline]
    pub(super) fn check_writable(&self, segment: &Segment, lanes: Lanes) -> Result<(), Fault> {
        match segment.place {
            Place::Parameters => {
                Err(self.blame(lanes, Fault::illegal_address("wrote to the kernel's parameters")))
            }
            _ => Ok(()),
        }
    }

    fn note_poll(&mut self, poll: u32, addresses: &Row, target: Register, lanes: Lanes) {
        let values = *self.warp.registers.row(target);
        let is_local = window::of(addresses[lanes::first(lanes)]) == window::LOCAL;
        if !is_local {
            self.warp.note_poll(
                poll,
                lanes,
                lanes::each(lanes).flat_map(|lane| [addresses[lane], values[lane]]),
            );
        }
    }

    fn observe_host(&mut self, segment: &Segment, lanes: Lanes, ordering: Ordering) {
        if let Place::Global(mapping) = &segment.place
            && self.machine.checker.reach_of(&mapping.region) == Reach::Host
        {
            self.trace(|warp, checker| warp.observe_host(checker, lanes, ordering));
        }
    }

    /// Notes a plain access to another block's shared memory, which that block must outlast.
    #[inline]
    fn note_remote(&mut self, segment: &Segment, lanes: Lanes) {
        if let Place::Shared(rank) = segment.place
            && rank != self.position.rank_in_cluster
            && let Some(warp) = &self.warp.trace
        {
            self.cluster.blocks[rank as usize].remote_accesses.add(
                &self.machine.checker,
                warp,
                self.pc,
                lanes,
            );
        }
    }
}

fn read(
    registers: &mut Registers,
    segment: &Segment,
    access: &Access,
    addresses: &Row,
    lanes: Lanes,
) {
    // The host may change either half at any time, and the load must see both at one moment.
    if let &[low, high] = &access.elements[..]
        && access.element_bytes == 8
        && segment.is_pinned()
    {
        for lane in lanes::each(lanes) {
            let both = segment.read(lane, addresses[lane], 16);
            registers.row_mut(low)[lane] = both as u64;
            registers.row_mut(high)[lane] = (both >> 64) as u64;
        }
        return;
    }
    let sign = u64::from(access.is_signed) << (8 * access.element_bytes - 1);
    for (target, offset) in access.parts() {
        specialised!(access.element_bytes, |bytes| registers.set(target, lanes, |lane| {
            (segment.read(lane, addresses[lane] + offset, bytes) as u64 ^ sign).wrapping_sub(sign)
        }));
    }
}

/// The lanes that store what is there already, or what the last lane with their address stores.
fn unchanged(
    registers: &Registers,
    segment: &Segment,
    access: &Access,
    addresses: &Row,
    lanes: Lanes,
) -> Lanes {
    let mask = u64::MAX >> (64 - 8 * access.element_bytes);
    let mut earlier = [None; 32];
    let ascends =
        lanes::each(lanes).map(|lane| addresses[lane]).is_sorted_by(|low, high| low < high);
    if !ascends {
        for lane in lanes::each(lanes) {
            earlier[lane] = lanes::each(lanes & ((1 << lane) - 1))
                .filter(|&other| addresses[other] == addresses[lane])
                .last();
        }
    }
    access.parts().fold(lanes, |same, (source, offset)| {
        let values = registers.row(source);
        lanes::filter(same, |lane| {
            let in_memory =
                || segment.read(lane, addresses[lane] + offset, access.element_bytes) as u64;
            (earlier[lane].map_or_else(in_memory, |other| values[other]) ^ values[lane]) & mask == 0
        })
    })
}

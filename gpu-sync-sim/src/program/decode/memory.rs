//! Loads, stores, atomics, fences, and conversions of addresses.

use gpu_sync_ptx::{Opcode, Scope, Semantics, Space, Type};

use super::operands::invalid;
use super::{Decoded, Decoder, Undecoded, compute};
use crate::base::lanes;
use crate::program::arithmetic::Update;
use crate::program::operation::{
    Access, Address, Atomic, Kind, Ordering, Special, Strength, Vector,
};
use crate::program::window;

pub(super) fn ordering(semantics: Semantics, scope: Scope) -> Ordering {
    use Semantics::{AcqRel, Acquire, Release, Sc};
    Ordering {
        scope,
        acquires: matches!(semantics, Acquire | AcqRel | Sc),
        releases: matches!(semantics, Release | AcqRel | Sc),
    }
}

impl Decoder<'_, '_> {
    pub(super) fn load(&mut self) -> Decoded {
        let is_non_coherent = self.modifiers.take("nc") || self.opcode() == Opcode::Ldu;
        let mut access = self.access(1, |decoder, _| decoder.targets(0))?;
        if is_non_coherent {
            access.strength = Strength::NonCoherent;
        }
        if access.strength == Strength::Weak && self.function.swapped.contains(self.operand(1)?) {
            access.strength = Strength::Volatile;
        }
        access.unused = self.unused_elements(0)?;
        access.poll = access.strength.ordering().map(|_| self.new_poll());
        Ok(Kind::Load(Box::new(access)))
    }

    pub(super) fn store(&mut self) -> Decoded {
        Ok(Kind::Store(Box::new(self.access(0, |decoder, of| decoder.sources(1, of))?)))
    }

    fn access(
        &mut self,
        address: usize,
        elements: fn(&mut Self, Type) -> Decoded<Vector>,
    ) -> Decoded<Access> {
        self.modifiers.drop_cache_hints();
        self.modifiers.take("mmio");
        let strength = match self.modifiers.semantics() {
            None | Some(Semantics::Weak) => Strength::Weak,
            Some(Semantics::Volatile) => Strength::Volatile,
            Some(semantics) => Strength::Strong(ordering(
                semantics,
                self.modifiers.scope().ok_or(Undecoded::Form)?,
            )),
        };
        let space = self.modifiers.space();
        let length = self.modifiers.vector();
        let of = self.modifiers.type_if(|of| of != Type::Pred)?;
        let element_bytes = of.bytes().min(8);
        let elements = elements(self, of)?;
        let bytes = length * of.bytes() as usize;
        if elements.len() * element_bytes as usize != bytes || bytes > 32 {
            return Err(invalid("the registers do not match the type"));
        }
        let address = self.address(address, space)?;
        Ok(Access {
            address,
            elements,
            element_bytes,
            unused: 0,
            is_signed: of.is_signed(),
            strength,
            poll: None,
        })
    }

    pub(super) fn atomic(&mut self) -> Decoded {
        self.modifiers.drop_cache_hints();
        let semantics = self.modifiers.semantics().unwrap_or(Semantics::Relaxed);
        let ordering = ordering(semantics, self.modifiers.scope().unwrap_or(Scope::Gpu));
        let space = self.modifiers.space();
        let length = self.modifiers.vector();
        let update = Update::decode(&mut self.modifiers)?;
        let first = usize::from(self.opcode() == Opcode::Atom);
        let compares = update.is_compare_and_swap();

        let address = self.address(first, space)?;
        let target = if first == 1 { self.targets(0)? } else { Vector::new() };
        let expected = if compares { self.sources(first + 1, update.of)? } else { Vector::new() };
        let operand = self.sources(first + 1 + usize::from(compares), update.of)?;
        let width = update.of.bytes().div_ceil(8) as usize;
        let fits = |registers: &Vector| [0, length * width].contains(&registers.len());
        if operand.is_empty() || ![&target, &expected, &operand].into_iter().all(fits) {
            return Err(invalid("the registers do not match the type"));
        }
        // Each element of a vector is an atomic of its own.
        let element = |decoder: &mut Self, index: usize| {
            let part =
                |registers: &Vector| registers.chunks(width).nth(index).unwrap_or_default().into();
            let offset = address.offset.wrapping_add(index as i64 * i64::from(update.of.bytes()));
            Kind::Atomic(Box::new(Atomic {
                address: Address { offset, ..address },
                target: part(&target),
                operand: part(&operand),
                expected: part(&expected),
                update,
                ordering,
                poll: decoder.new_poll(),
            }))
        };
        for index in 0..length - 1 {
            let kind = element(self, index);
            self.emit(kind);
        }
        Ok(element(self, length - 1))
    }

    pub(super) fn fence(&mut self) -> Decoded {
        if self.modifiers.take("proxy") {
            let is_async =
                self.modifiers.take_word(|word| word.starts_with("async").then_some(())).is_some();
            // The simulator has no aliases, and no cache of tensor maps.
            let nothing = self.nothing();
            return Ok(if is_async { Kind::ProxyFence } else { nothing });
        }
        // A fence that is restricted to some operations is taken as a whole one.
        let is_restriction =
            |word: &str| word == "mbarrier_init" || word.starts_with("sync_restrict");
        self.modifiers.take_word(|word| is_restriction(word).then_some(()));
        let scope =
            self.modifiers.take("gl").then_some(Scope::Gpu).or_else(|| self.modifiers.scope());
        let semantics = self.modifiers.semantics().unwrap_or(Semantics::AcqRel);
        Ok(Kind::Fence(ordering(semantics, scope.ok_or(Undecoded::Form)?)))
    }

    pub(super) fn address_conversion(&mut self) -> Decoded {
        let space = self.modifiers.space();
        let start = match space {
            Some(Space::Shared | Space::SharedCta | Space::SharedCluster) => window::SHARED,
            Some(Space::Local) => window::LOCAL,
            Some(Space::Param | Space::ParamEntry) => window::PARAMETERS,
            _ => 0,
        };
        if self.opcode() == Opcode::Isspacep {
            return self.test_space(space.ok_or(Undecoded::Form)?, start);
        }
        let leaves_generic = self.modifiers.take("to");
        let of = self.modifiers.type_if(|of| matches!(of, Type::U32 | Type::U64))?;
        match self.opcode() {
            Opcode::Mapa => {
                self.map([of, Type::U32], |[address, rank]| window::in_block(address, rank))
            }
            Opcode::Getctarank => {
                let own = self.scratch(|target| Kind::Special(target, Special::RankInCluster))?;
                let (target, address) = (self.target(0)?, self.source(1, of)?);
                Ok(compute(move |registers, lanes| {
                    registers.map(target, [address, own], lanes, |[address, own], _| {
                        u64::from(address as u32 >> window::CLUSTER_RANK_SHIFT)
                            .checked_sub(1)
                            .unwrap_or(own)
                    });
                }))
            }
            _ => {
                let kept = if start == 0 { u64::MAX } else { u32::MAX.into() };
                let added = if leaves_generic { 0 } else { start };
                self.map([of], move |[address]| address & kept | added)
            }
        }
    }

    fn test_space(&mut self, space: Space, start: u64) -> Decoded {
        let own = self.scratch(|target| Kind::Special(target, Special::RankInCluster))?;
        let target = self.target_predicate()?;
        let source = self.source(1, Type::U64)?;
        let is_in_space = move |address: u64, own: u64| {
            let rank = u64::from(address as u32 >> window::CLUSTER_RANK_SHIFT);
            match space {
                Space::Global => ![window::SHARED, window::LOCAL].contains(&window::of(address)),
                Space::Const => false,
                Space::Shared | Space::SharedCta => {
                    window::of(address) == start && [0, own + 1].contains(&rank)
                }
                _ => window::of(address) == start,
            }
        };
        Ok(compute(move |registers, lanes| {
            let holds = lanes::filter(lanes, |lane| {
                is_in_space(registers.row(source)[lane], registers.row(own)[lane])
            });
            registers.set_predicate(target, lanes, holds);
        }))
    }
}

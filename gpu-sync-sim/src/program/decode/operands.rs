//! Turns an instruction's operands into registers and addresses.
//!
//! A source that is not a register or a constant, such as `%tid.x`, is first put in a scratch
//! register by an operation of its own.

use gpu_sync_ptx::{Literal, Operand, Space, Type};

use super::{Decoded, Decoder, Layout, Undecoded, compute};
use crate::program::arithmetic::literal_bits;
use crate::program::compile::RESERVED_SHARED;
use crate::program::names::Meaning;
use crate::program::operation::{Address, AddressSpace, Kind, Slot, Special, Vector};
use crate::program::{Definition, PARAMETER_BASE, Predicate, Register, window};

pub(super) fn invalid(reason: impl Into<String>) -> Undecoded {
    Undecoded::Invalid(reason.into())
}

impl Layout<'_> {
    pub(super) fn slot(&self, meaning: &Meaning<'_>) -> Option<Slot> {
        match *meaning {
            Meaning::Frame { offset, bytes } => Some(Slot::Frame { offset, bytes }),
            Meaning::Register { index, is_wide: false } => Some(Slot::Register(self.rows[index])),
            _ => None,
        }
    }
}

impl<'a> Decoder<'a, '_> {
    pub(crate) fn operand_count(&self) -> usize {
        self.flat.instruction.operands.len()
    }

    pub(crate) fn operand(&self, index: usize) -> Decoded<&'a Operand> {
        self.flat.instruction.operands.get(index).ok_or_else(|| invalid("an operand is missing"))
    }

    pub(super) fn meaning(&self, name: &str) -> Decoded<Meaning<'a>> {
        match self.flat.names.iter().find(|(found, _)| *found == name) {
            Some((_, Meaning::Opaque)) => Err(Undecoded::Name(name.into())),
            Some(&(_, meaning)) => Ok(meaning),
            None => Err(invalid(format!("`{name}` is not declared"))),
        }
    }

    pub(crate) fn constant(&mut self, value: u64) -> Register {
        let output = &mut *self.output;
        let index = *output.constant_indices.entry(value).or_insert_with(|| {
            output.constants.push(value);
            output.constants.len() as u32 - 1
        });
        Register(Register::CONSTANT_BIT | index)
    }

    /// The value of an operand that must be an integer constant.
    pub(crate) fn immediate(&self, index: usize) -> Decoded<i64> {
        match self.operand(index)? {
            Operand::Literal(Literal::Integer(value)) => Ok(*value),
            _ => Err(invalid("an operand must be an integer constant")),
        }
    }

    pub(crate) fn source(&mut self, index: usize, of: Type) -> Decoded<Register> {
        self.source_of(self.operand(index)?, of)
    }

    /// An integer source that the instruction may leave out.
    pub(crate) fn source_or(&mut self, index: usize, default: u64) -> Decoded<Register> {
        if index < self.operand_count() {
            self.source(index, Type::U32)
        } else {
            Ok(self.constant(default))
        }
    }

    pub(crate) fn target(&mut self, index: usize) -> Decoded<Register> {
        self.target_of(self.operand(index)?)
    }

    /// The elements of a vector, or one scalar. A value of 128 bits gives two registers.
    pub(crate) fn sources(&mut self, index: usize, of: Type) -> Decoded<Vector> {
        self.elements(self.operand(index)?, |decoder, element| decoder.source_of(element, of))
    }

    /// As [`Self::sources`].
    pub(crate) fn targets(&mut self, index: usize) -> Decoded<Vector> {
        self.elements(self.operand(index)?, Self::target_of)
    }

    /// A bit for each element of a vector of targets that no other instruction names.
    pub(super) fn unused_elements(&self, index: usize) -> Decoded<u8> {
        let Operand::Vector(elements) = self.operand(index)? else { return Ok(0) };
        let is_unused = |element: &Operand| {
            self.virtual_register(element)
                .is_none_or(|(index, _)| self.function.mentions[index] == 1)
        };
        Ok(elements
            .iter()
            .take(8)
            .rfold(0, |bits, element| bits << 1 | u8::from(is_unused(element))))
    }

    pub(super) fn elements(
        &mut self,
        operand: &Operand,
        convert: impl Fn(&mut Self, &Operand) -> Decoded<Register>,
    ) -> Decoded<Vector> {
        match (operand, self.virtual_register(operand)) {
            (Operand::Vector(elements), _) => {
                elements.iter().map(|element| convert(self, element)).collect()
            }
            (_, Some((index, true))) => Ok(self.function.rows[index..=index + 1].into()),
            (scalar, _) => Ok([convert(self, scalar)?].into_iter().collect()),
        }
    }

    /// The index of the register that `operand` names, and whether that has 128 bits.
    fn virtual_register(&self, operand: &Operand) -> Option<(usize, bool)> {
        let Operand::Name(name) = operand else { return None };
        let Ok(Meaning::Register { index, is_wide }) = self.meaning(name) else { return None };
        Some((index, is_wide))
    }

    pub(super) fn source_of(&mut self, operand: &Operand, of: Type) -> Decoded<Register> {
        match operand {
            Operand::Literal(literal) => Ok(self.constant(literal_bits(*literal, of))),
            Operand::Name(name) => self.value(name, 0),
            Operand::Offset(name, offset) => self.value(name, *offset),
            _ => Err(invalid("a source must be a name or a number")),
        }
    }

    fn target_of(&mut self, operand: &Operand) -> Decoded<Register> {
        match operand {
            Operand::Name(name) => self.register_named(name),
            _ => Err(invalid("a target must be a register")),
        }
    }

    fn register_named(&self, name: &str) -> Decoded<Register> {
        if name == "_" {
            return Ok(Register::SINK);
        }
        match self.meaning(name)? {
            Meaning::Register { index, .. } => Ok(self.function.rows[index]),
            _ => Err(invalid(format!("`{name}` is not a register"))),
        }
    }

    pub(super) fn predicate_named(&self, name: &str) -> Decoded<Predicate> {
        if name == "_" {
            return Ok(Predicate::SINK);
        }
        match self.meaning(name) {
            Ok(Meaning::Predicate(index)) => {
                Ok(Predicate::at(self.function.first_predicate + index))
            }
            Err(_) if name == "%is_explicit_cluster" => Err(Undecoded::Name(name.into())),
            found => found.and(Err(invalid(format!("`{name}` is not a predicate")))),
        }
    }

    pub(crate) fn predicate(&self, index: usize) -> Decoded<Predicate> {
        match self.operand(index)? {
            Operand::Name(name) => self.predicate_named(name),
            Operand::Not(name) => Ok(self.predicate_named(name)?.negated_if(true)),
            Operand::Literal(Literal::Integer(value)) => {
                Ok(Predicate::TRUE.negated_if(*value == 0))
            }
            _ => Err(invalid("an operand must be a predicate")),
        }
    }

    /// The names in a first operand such as `a|b`. If there is no `b`, it is the sink.
    fn target_names(&self) -> Decoded<(&'a str, &'a str)> {
        match self.operand(0)? {
            Operand::Name(name) => Ok((name, "_")),
            Operand::Pair(first, second) => Ok((first, second)),
            _ => Err(invalid("a target must be a register")),
        }
    }

    pub(crate) fn target_predicate(&self) -> Decoded<Predicate> {
        Ok(self.target_predicates()?.0)
    }

    pub(crate) fn target_predicates(&self) -> Decoded<(Predicate, Predicate)> {
        let (first, second) = self.target_names()?;
        Ok((self.predicate_named(first)?, self.predicate_named(second)?))
    }

    pub(super) fn target_and_predicate(&self) -> Decoded<(Register, Predicate)> {
        let (first, second) = self.target_names()?;
        Ok((self.register_named(first)?, self.predicate_named(second)?))
    }

    /// The address in brackets at `index`. With no space, it is generic.
    pub(super) fn address(&mut self, index: usize, space: Option<Space>) -> Decoded<Address> {
        let Operand::Address(parts) = self.operand(index)? else {
            return Err(invalid("an address must be in brackets"));
        };
        let mut space = match space {
            None => AddressSpace::Generic,
            Some(Space::Global | Space::Const) => AddressSpace::Global,
            Some(Space::Shared | Space::SharedCta | Space::SharedCluster) => AddressSpace::Shared,
            Some(Space::Local | Space::ParamFunc) => AddressSpace::Local,
            Some(Space::Param) if !self.function.is_kernel => AddressSpace::Local,
            Some(Space::Param | Space::ParamEntry) => AddressSpace::Parameters,
            Some(_) => return Err(Undecoded::Form),
        };
        let (name, offset) = match parts.first() {
            Some(Operand::Name(name)) => (name, 0),
            Some(Operand::Offset(name, offset)) => (name, *offset),
            Some(Operand::Literal(Literal::Integer(offset))) => {
                return Ok(Address { space, base: self.constant(0), offset: *offset });
            }
            _ => return Err(invalid("an address must be a name, a number or their sum")),
        };
        // A variable's name settles its space.
        match self.meaning(name)? {
            Meaning::Frame { offset: start, .. } => {
                let offset = offset.wrapping_add(start.into());
                return Ok(Address { space: AddressSpace::Local, base: Register::FRAME, offset });
            }
            Meaning::Parameter(_) => space = AddressSpace::Parameters,
            Meaning::Symbol(Definition::Shared(_)) => space = AddressSpace::Shared,
            _ => {}
        }
        Ok(Address { space, base: self.value(name, 0)?, offset })
    }

    /// A register's value, or an address within its state space, plus `offset`.
    fn value(&mut self, name: &str, offset: i64) -> Decoded<Register> {
        let (base, start) = match self.meaning(name) {
            Ok(Meaning::Register { index, .. }) => (Some(self.function.rows[index]), 0),
            Ok(Meaning::Frame { offset, .. }) => (Some(Register::FRAME), offset.into()),
            Ok(Meaning::Parameter(index)) => {
                (None, (PARAMETER_BASE + self.output.parameters[index].start).into())
            }
            Ok(Meaning::Symbol(Definition::Shared(variable))) => {
                (None, self.output.shared.offset_of(variable).into())
            }
            Ok(Meaning::Symbol(Definition::Function(index))) => {
                (None, window::FUNCTIONS + index as u64)
            }
            Ok(Meaning::Symbol(Definition::Variable(index))) => {
                (Some(self.scratch(|target| Kind::Variable(target, index))?), 0)
            }
            Ok(Meaning::Symbol(Definition::External)) => return Err(Undecoded::Name(name.into())),
            Ok(_) => return Err(invalid(format!("`{name}` has no value"))),
            Err(_) if name == "WARP_SZ" => (None, 32),
            Err(_) if name == "%nwarpid" => (None, 64),
            Err(_) if name == RESERVED_SHARED => (None, 0),
            Err(undeclared) => (Some(self.special(name).ok_or(undeclared)??), 0),
        };
        match (base, start.wrapping_add_signed(offset)) {
            (None, value) => Ok(self.constant(value)),
            (Some(base), 0) => Ok(base),
            (Some(base), addend) => self.scratch(|target| {
                compute(move |registers, lanes| {
                    registers.map(target, [base], lanes, |[value], _| value.wrapping_add(addend));
                })
            }),
        }
    }

    /// Emits the operation that `fill` makes for a scratch register, and returns that register.
    pub(crate) fn scratch(&mut self, fill: impl FnOnce(Register) -> Kind) -> Decoded<Register> {
        let register = Register(self.next_scratch);
        if register.0 == Register::FIRST_FREE {
            return Err(Undecoded::Form);
        }
        self.next_scratch += 1;
        self.emit(fill(register));
        Ok(register)
    }

    /// Reads a special register. Returns `None` if PTX has none of that name.
    fn special(&mut self, name: &str) -> Option<Decoded<Register>> {
        let (stem, axis) = name.strip_prefix('%')?.split_once('.').unwrap_or((&name[1..], "x"));
        let axis = ["x", "y", "z"].iter().position(|&letter| letter == axis)?;
        let by_lane: Option<fn(usize) -> u64> = match stem {
            "laneid" => Some(|lane| lane as u64),
            "lanemask_eq" => Some(|lane| 1 << lane),
            "lanemask_lt" => Some(|lane| (1 << lane) - 1),
            "lanemask_le" => Some(|lane| (2 << lane) - 1),
            "lanemask_ge" => Some(|lane| !0 << lane),
            "lanemask_gt" => Some(|lane| !1 << lane),
            _ => None,
        };
        if let Some(value) = by_lane {
            return Some(self.scratch(|target| {
                compute(move |registers, lanes| registers.set(target, lanes, value))
            }));
        }
        let special = match stem {
            "tid" => Special::ThreadIndex(axis),
            "ntid" => Special::BlockSize(axis),
            "ctaid" => Special::BlockIndex(axis),
            "nctaid" => Special::GridSize(axis),
            "clusterid" => Special::ClusterIndex(axis),
            "nclusterid" => Special::Clusters(axis),
            "cluster_ctaid" => Special::IndexInCluster(axis),
            "cluster_nctaid" => Special::ClusterSize(axis),
            "cluster_ctarank" => Special::RankInCluster,
            "cluster_nctarank" => Special::ClusterBlocks,
            "warpid" => Special::Warp,
            "smid" => Special::Sm,
            "nsmid" => Special::Sms,
            "gridid" => Special::Grid,
            "dynamic_smem_size" => Special::DynamicSharedBytes,
            "total_smem_size" => Special::SharedBytes,
            "clock" | "clock64" | "globaltimer" | "globaltimer_lo" => {
                Special::Clock { shift: 0, poll: self.new_poll() }
            }
            "clock_hi" | "globaltimer_hi" => Special::Clock { shift: 32, poll: self.new_poll() },
            "envreg1" => Special::Workspace { shift: 32 },
            "envreg2" => Special::Workspace { shift: 0 },
            _ => {
                let others = ["envreg", "pm", "reserved_smem", "aggr_smem", "current_graph"];
                let exists = others.iter().any(|start| stem.starts_with(start));
                return exists.then(|| Err(Undecoded::Name(name.into())));
            }
        };
        Some(self.scratch(|target| Kind::Special(target, special)))
    }
}

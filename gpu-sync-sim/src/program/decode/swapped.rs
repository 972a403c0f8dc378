//! The addresses of a function's compare-and-swaps.
//!
//! The usual loop, which CUDA's own guide shows, starts with a plain load of such an address. That
//! is only a first guess, so it is taken as `volatile`, and races with no atomic.

use std::collections::{HashMap, HashSet};

use gpu_sync_ptx::{Opcode, Operand};

use crate::program::names::FlatFunction;

#[derive(Default)]
pub(super) struct SwappedAddresses<'a> {
    /// For a register that is a copy of another, or of a variable's address, that name.
    originals: HashMap<&'a str, &'a str>,
    /// Each is an original name and an offset.
    addresses: HashSet<(&'a str, i64)>,
}

impl<'a> SwappedAddresses<'a> {
    pub(super) fn of(function: &FlatFunction<'a>) -> Self {
        let mut found = Self::default();
        for instruction in function.instructions.iter().map(|flat| flat.instruction) {
            match (&instruction.opcode, &instruction.operands[..]) {
                (Opcode::Mov | Opcode::Cvta, [Operand::Name(copy), Operand::Name(source)]) => {
                    found.originals.insert(copy, found.original(source));
                }
                (Opcode::Atom, [_, address, ..])
                    if instruction.modifiers.contains(&"cas".into()) =>
                {
                    found.addresses.extend(found.resolve(address));
                }
                _ => {}
            }
        }
        found
    }

    pub(super) fn contains(&self, address: &'a Operand) -> bool {
        self.resolve(address).is_some_and(|address| self.addresses.contains(&address))
    }

    fn original(&self, name: &'a str) -> &'a str {
        self.originals.get(name).copied().unwrap_or(name)
    }

    fn resolve(&self, address: &'a Operand) -> Option<(&'a str, i64)> {
        let Operand::Address(parts) = address else { return None };
        match parts.first()? {
            Operand::Name(name) => Some((self.original(name), 0)),
            Operand::Offset(name, offset) => Some((self.original(name), *offset)),
            _ => None,
        }
    }
}

//! Instructions and their operands.

use crate::{Opcode, Scope, Semantics, Space, Type};

/// An instruction, such as `@!%p1 ld.global.u32 %r1, [%rd1+4];`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instruction {
    /// The predicate that decides whether a thread runs it.
    pub guard: Option<Guard>,
    /// Its first word.
    pub opcode: Opcode,
    /// The words after that, in order.
    pub modifiers: Vec<Modifier>,
    /// In order, so any target comes first.
    pub operands: Vec<Operand>,
    /// Its line in the PTX. [`SourceLines`](crate::SourceLines) gives the line in the source.
    pub line: u32,
}

impl Instruction {
    /// The opcode with its modifiers, such as `ld.global.u32`.
    #[must_use]
    pub fn mnemonic(&self) -> String {
        let add = |text, modifier| format!("{text}.{modifier}");
        self.modifiers.iter().fold(self.opcode.to_string(), add)
    }

    /// Whether it has a modifier, which is given without its dot.
    #[must_use]
    pub fn has(&self, word: &str) -> bool {
        self.modifiers.contains(&word.into())
    }

    /// The first state space that it names.
    #[must_use]
    pub fn space(&self) -> Option<Space> {
        self.modifiers.iter().find_map(|modifier| match modifier {
            Modifier::Space(space) => Some(*space),
            _ => None,
        })
    }

    /// The first type that it names.
    #[must_use]
    pub fn first_type(&self) -> Option<Type> {
        self.modifiers.iter().find_map(|modifier| match modifier {
            Modifier::Type(of_type) => Some(*of_type),
            _ => None,
        })
    }

    /// The name and the offset in its first address, as in `[name+4]`.
    #[must_use]
    pub fn address(&self) -> Option<(&str, i64)> {
        let first = self.operands.iter().find_map(|operand| match operand {
            Operand::Address(parts) => parts.first(),
            _ => None,
        });
        match first? {
            Operand::Name(name) => Some((name, 0)),
            Operand::Offset(name, offset) => Some((name, *offset)),
            _ => None,
        }
    }

    /// If it is a call, the function that it calls, or the register that points to that.
    #[must_use]
    pub fn callee(&self) -> Option<&str> {
        self.operands.iter().filter(|_| self.opcode == Opcode::Call).find_map(|operand| {
            match operand {
                Operand::Name(name) => Some(&**name),
                _ => None,
            }
        })
    }
}

/// `@p` or `@!p`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Guard {
    /// The predicate's register.
    pub predicate: String,
    /// The instruction runs where the predicate is false.
    pub is_negated: bool,
}

/// A word that follows an opcode.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Modifier {
    /// Such as `.u32`.
    Type(Type),
    /// Such as `.global`.
    Space(Space),
    /// Such as `.gpu`.
    Scope(Scope),
    /// Such as `.acquire`.
    Semantics(Semantics),
    /// Any other, without its dot.
    Other(Box<str>),
}

impl From<&str> for Modifier {
    fn from(word: &str) -> Self {
        (word.parse().map(Self::Type))
            .or_else(|_| word.parse().map(Self::Space))
            .or_else(|_| word.parse().map(Self::Scope))
            .or_else(|_| word.parse().map(Self::Semantics))
            .unwrap_or_else(|_| Self::Other(word.into()))
    }
}

impl From<Space> for Modifier {
    fn from(space: Space) -> Self {
        Self::Space(space)
    }
}

/// A number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Literal {
    /// An unsigned one of 2⁶³ or more wraps.
    Integer(i64),
    /// The bits of a float that was written as `0f3F800000`.
    F32(u32),
    /// The bits of any other float.
    F64(u64),
}

/// An operand of an instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operand {
    /// A register, a variable, a function or a label. `%tid.x` is one name, and so is the sink `_`.
    Name(String),
    /// `name+4`
    Offset(String, i64),
    /// `!p`
    Not(String),
    /// `a|b`, the two targets of some instructions.
    Pair(String, String),
    /// A number, or the value of a constant expression.
    Literal(Literal),
    /// `[a+4]`. A tensor's or a texture's address has more parts, as in `[map, {x, y}]`.
    Address(Vec<Operand>),
    /// `{a, b}`
    Vector(Vec<Operand>),
    /// `(a, b)`, the results or the arguments of a call.
    List(Vec<Operand>),
}

impl Operand {
    /// Calls `visit` with each name in the operand.
    pub fn for_each_name<'a>(&'a self, visit: &mut impl FnMut(&'a str)) {
        match self {
            Self::Name(name) | Self::Offset(name, _) | Self::Not(name) => visit(name),
            Self::Pair(first, second) => {
                visit(first);
                visit(second);
            }
            Self::Literal(_) => {}
            Self::Address(parts) | Self::Vector(parts) | Self::List(parts) => {
                parts.iter().for_each(|part| part.for_each_name(visit));
            }
        }
    }
}

//! What each instruction means for a loop that it is in.

use std::collections::HashMap;

use crate::flow::{Flow, Node};
use crate::{Instruction, Modifier, Opcode, Operand, Semantics, Space};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    /// It only computes, or branches.
    None,
    /// It reads memory that others may write. Repeating it with the same operands changes nothing.
    Poll,
    /// A load that the compiler could have hoisted, had there been no fence in the loop.
    WeakLoad,
    /// These two are of shared or local memory, through which a poll's result may pass.
    ScratchLoad,
    ScratchStore,
    /// It changes what other threads see, or does something unknown.
    Write,
    Clock,
    Fence,
    Barrier,
    /// The kernel goes no further.
    Trap,
}

/// The effect of calling each function that the module defines.
pub(super) type Callees<'a> = HashMap<&'a str, Effect>;

impl Effect {
    pub(super) fn of(flow: &Flow<'_>, node: &Node<'_>, callees: &Callees<'_>) -> Self {
        let instruction = node.instruction;
        let has = |word: &str| instruction.has(word);
        let space = instruction.space();
        let is_scratch = is_of_scratch(instruction);
        let is_weak = instruction.modifiers.iter().all(
            |modifier| !matches!(modifier, Modifier::Semantics(order) if *order != Semantics::Weak),
        );
        let is_used = node.defines.iter().any(|&register| !flow.users[register].is_empty());
        match &instruction.opcode {
            _ if node.is_branch => Self::None,
            Opcode::Ld if !is_weak || has("cg") || has("cv") => Self::Poll,
            Opcode::Ld if is_scratch => Self::ScratchLoad,
            Opcode::Ld if matches!(space, None | Some(Space::Global)) && !has("nc") => {
                Self::WeakLoad
            }
            Opcode::St if !node.defines.is_empty() => Self::None,
            Opcode::St if is_scratch => Self::ScratchStore,
            Opcode::Atom if is_used && may_leave_unchanged(flow, node) => Self::Poll,
            Opcode::Mbarrier if has("try_wait") || has("test_wait") => Self::Poll,
            Opcode::Call => match instruction.callee() {
                // A spin may print now and then that it is stuck.
                Some("vprintf") => Self::None,
                Some("__assertfail") => Self::Trap,
                callee => callee.and_then(|name| callees.get(name).copied()).unwrap_or(Self::Write),
            },
            Opcode::St | Opcode::Atom | Opcode::Red | Opcode::Mbarrier => Self::Write,
            Opcode::Cp | Opcode::Stmatrix | Opcode::Other(_) => Self::Write,
            Opcode::Mov if instruction.operands.last().is_some_and(is_clock) => Self::Clock,
            Opcode::Fence | Opcode::Membar => Self::Fence,
            Opcode::Bar | Opcode::Barrier if !has("warp") => Self::Barrier,
            Opcode::Trap => Self::Trap,
            _ => Self::None,
        }
    }

    /// The effect of a call, given that of the callee's other instructions.
    pub(super) fn with(self, instruction: Self) -> Self {
        let is_either = |effect| self == effect || instruction == effect;
        [Self::Write, Self::Poll, Self::Clock]
            .into_iter()
            .find(|&effect| is_either(effect))
            .unwrap_or(Self::None)
    }
}

pub(super) fn is_of_scratch(instruction: &Instruction) -> bool {
    matches!(instruction.space(), Some(Space::Shared | Space::SharedCta | Space::Local))
}

/// Whether repeating the atomic changes nothing, as with a lock that stays taken, or an add of 0.
fn may_leave_unchanged(flow: &Flow<'_>, atomic: &Node<'_>) -> bool {
    let has = |word: &str| atomic.instruction.has(word);
    ["cas", "exch", "or", "and", "min", "max"].into_iter().any(has)
        || flow.constant(atomic, 2) == Some(0)
}

fn is_clock(operand: &Operand) -> bool {
    matches!(operand, Operand::Name(name) if name.starts_with("%clock") || name.starts_with("%globaltimer"))
}

/// Whether a value that keeps passing through the instruction can keep changing. One that is only
/// copied, chosen or masked soon settles, as a set of the conditions that have been met does.
pub(super) fn can_keep_changing(instruction: &Instruction) -> bool {
    use Opcode::*;
    match instruction.opcode {
        Mov | Cvt | Selp | Setp | And | Or | Not | Min | Max | Vote | Shfl | Bar | Barrier => false,
        Ld | St => instruction.modifiers.iter().all(|modifier| *modifier != Space::Param.into()),
        _ => true,
    }
}

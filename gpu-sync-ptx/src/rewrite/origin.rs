//! Finds the kernel parameter from which a polled address derives.

use std::collections::{BTreeSet, HashSet};

use crate::flow::{Flow, Node, Register};
use crate::{Function, Instruction, Opcode, Operand, Space};

/// The index of the parameter, and the pointer's offset in it. It is `None` unless the address is
/// certainly that pointer plus some offset.
pub(super) fn parameter_behind(
    kernel: &Function,
    flow: &Flow<'_>,
    poll: usize,
) -> Option<(usize, usize)> {
    let mut pointers = BTreeSet::new();
    let mut seen = HashSet::new();
    let mut open = address_of(&flow.nodes[poll]).to_vec();
    while let Some(register) = open.pop() {
        // With no definer, it is the address of a variable.
        let definers = Some(&flow.definers[register]).filter(|definers| !definers.is_empty())?;
        for node in definers.iter().map(|&definer| &flow.nodes[definer]) {
            let inputs = |operands: &[usize]| {
                Vec::from_iter(
                    operands
                        .iter()
                        .filter_map(|&operand| node.operands.get(operand))
                        .flatten()
                        .copied(),
                )
            };
            let sources = match (&node.instruction.opcode, node.instruction.space()) {
                (Opcode::Mov | Opcode::Cvta | Opcode::Sub, _) => inputs(&[1]),
                (Opcode::Add | Opcode::Selp, _) => inputs(&[1, 2]),
                (Opcode::Mad, _) => inputs(&[3]),
                (Opcode::Ld, Some(Space::Param | Space::ParamEntry)) => {
                    pointers.insert(loaded_parameter(kernel, flow, node)?);
                    Vec::new()
                }
                (Opcode::Ld | Opcode::Atom, _) => return None,
                // Whatever else computes a term is taken for the offset.
                _ => Vec::new(),
            };
            open.extend(sources.into_iter().filter(|&source| seen.insert(source)));
        }
    }
    pointers.pop_first().filter(|_| pointers.is_empty())
}

fn address_of<'a>(node: &'a Node<'_>) -> &'a [Register] {
    let is_address = |operand| matches!(operand, &Operand::Address(_));
    let position = node.instruction.operands.iter().position(is_address);
    position.and_then(|position| node.operands.get(position)).map_or(&[], Vec::as_slice)
}

/// nvcc names a parameter either in the load, or in a `mov` before it.
fn loaded_parameter(kernel: &Function, flow: &Flow<'_>, load: &Node<'_>) -> Option<(usize, usize)> {
    let (named, offset) = load.instruction.address()?;
    let name = match flow.definers[*address_of(load).first()?][..] {
        [] => named,
        [definer] => match flow.nodes[definer].instruction {
            Instruction { opcode: Opcode::Mov, operands, .. } => {
                let Operand::Name(name) = operands.get(1)? else { return None };
                name
            }
            _ => return None,
        },
        _ => return None,
    };
    let is_one_pointer = load.instruction.first_type()?.bits() == 64 && load.defines.len() == 1;
    let index = kernel.parameters.iter().position(|parameter| parameter.name == name)?;
    is_one_pointer.then_some((index, offset.try_into().ok()?))
}

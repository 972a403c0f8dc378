//! Keeps lanes from passing a warp's collective operation once a peer has given up.
//!
//! Such an operation does not wait for a lane that has exited, and gives the others an undefined
//! result. So the lanes look at the active mask after it. If one is missing, it may just have
//! diverged or returned, and the stream's stop flag tells.

use std::collections::BTreeSet;

use super::block_barrier::is_of_block;
use super::deadline::{self, GIVE_UP};
use super::edits::Edits;
use crate::flow::Flow;
use crate::{Instruction, Opcode};

const ALL_LANES: u32 = u32::MAX;

pub(super) fn is_collective(instruction: &Instruction) -> bool {
    has_mask(instruction) || needs_whole_warp(instruction)
}

/// The mask is then its last operand.
pub(super) fn has_mask(instruction: &Instruction) -> bool {
    match instruction.opcode {
        Opcode::Bar => instruction.has("warp"),
        Opcode::Shfl | Opcode::Vote | Opcode::Match | Opcode::Redux | Opcode::Elect => {
            instruction.has("sync")
        }
        _ => false,
    }
}

fn needs_whole_warp(instruction: &Instruction) -> bool {
    matches!(
        instruction.opcode,
        Opcode::Mma | Opcode::Ldmatrix | Opcode::Stmatrix | Opcode::Movmatrix
    ) || matches!(&instruction.opcode, Opcode::Other(name) if &**name == "wmma")
}

/// Checks the operations of `body` at which a lane may miss one that gave up at a node of
/// `giving_up`, and returns them.
pub(super) fn check(
    flow: &Flow<'_>,
    body: &BTreeSet<usize>,
    giving_up: &BTreeSet<usize>,
    launch: &str,
    edits: &mut Edits,
) -> Vec<usize> {
    let gathers_warp = |index: usize| {
        let node = &flow.nodes[index];
        let mask = || flow.constant(node, node.operands.len().checked_sub(1)?);
        !flow.is_guard(index)
            && (is_of_block(node.instruction)
                || needs_whole_warp(node.instruction)
                || (has_mask(node.instruction)
                    && mask().is_some_and(|mask| mask as u32 == ALL_LANES)))
    };
    // Other lanes may have taken any path from where the whole warp last met.
    let mut starts = Vec::from_iter(giving_up.iter().copied());
    starts.extend(flow.before(&starts, gathers_warp));
    let exposed = flow.after(&starts, gathers_warp);

    let mut checked = flow.find(is_collective);
    checked.retain(|node| body.contains(node) && exposed.contains(node));
    edits.prologue += ".reg .b32 %gpu_sync_lanes;\n";
    let test_stop = deadline::test_stop(launch, "holds");
    let check = format!(
        "{{
        .reg .pred holds; .reg .b32 active;
        activemask.b32 active;
        and.b32 active, active, %gpu_sync_lanes;
        setp.eq.u32 holds, active, %gpu_sync_lanes;
        @holds bra checked;
        {test_stop}
        @holds bra {GIVE_UP};
        checked:
        }}\n"
    );
    for &node in &checked {
        let instruction = flow.nodes[node].instruction;
        match instruction.operands.last().filter(|_| has_mask(instruction)) {
            Some(mask) => {
                edits.before(node, &format!("mov.b32 %gpu_sync_lanes, {mask};\n"));
                edits.after(node, &check);
            }
            // It would use the addresses in the missing lanes' registers, so the check comes first.
            None => edits.before(
                node,
                &format!(
                    "mov.b32 %gpu_sync_lanes, {ALL_LANES}; bar.warp.sync {ALL_LANES};\n{check}"
                ),
            ),
        }
    }
    checked
}

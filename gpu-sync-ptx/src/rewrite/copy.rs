//! Keeps a block resident while its asynchronous copies may be in flight. They would otherwise land
//! in the shared memory of whichever block comes next.
//!
//! A thread can wait for its own `cp.async`. A bulk copy reports to an mbarrier whose waiters may
//! have given up, so there the thread stays for far longer than any copy takes.

use super::abi::LINGER_NS;
use super::deadline;
use super::edits::Edits;
use crate::flow::Flow;
use crate::{Instruction, Opcode, Operand};

fn is_bulk(instruction: &Instruction) -> bool {
    let moves_data = matches!(instruction.operands[..], [Operand::Address(_), _, ..]);
    moves_data
        && instruction.has("async")
        && (instruction.has("bulk") || instruction.opcode != Opcode::Cp)
}

/// Returns what a thread does as it gives up. `ends` are the nodes at which a thread is done.
pub(super) fn drain(flow: &Flow<'_>, ends: &[usize], launch: &str, edits: &mut Edits) -> String {
    let is_plain =
        |copy: &Instruction| copy.opcode == Opcode::Cp && (copy.has("ca") || copy.has("cg"));
    let wait = if flow.find(is_plain).is_empty() { "" } else { "cp.async.wait_all;\n" };
    let bulk = flow.find(is_bulk);
    if bulk.is_empty() {
        return wait.into();
    }
    let linger = format!(
        "{{
        .reg .pred is_early; .reg .b32 start, now;
        mov.u32 start, %globaltimer_lo;
        lingering:
        nanosleep.u32 20000;
        mov.u32 now, %globaltimer_lo;
        sub.u32 now, now, start;
        setp.lt.u32 is_early, now, {LINGER_NS};
        @is_early bra lingering;
        }}\n"
    );
    // A producer may finish as usual, long after the consumers that were to wait for its copies.
    let test_stop = deadline::test_stop(launch, "is_stopped");
    let at_end = format!(
        "{{
        .reg .pred is_stopped;
        @!%gpu_sync_has_copied bra drained;
        {test_stop}
        @!is_stopped bra drained;
        {linger}
        drained:
        }}\n"
    );
    edits.prologue += ".reg .pred %gpu_sync_has_copied; setp.ne.u32 %gpu_sync_has_copied, 0, 0;\n";
    bulk.into_iter()
        .for_each(|node| edits.after(node, "setp.eq.u32 %gpu_sync_has_copied, 0, 0;\n"));
    ends.iter().for_each(|&node| edits.before(node, &at_end));
    linger + wait
}

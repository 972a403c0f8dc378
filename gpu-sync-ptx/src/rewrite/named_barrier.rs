//! Turns each barrier that is for only some of a block's threads into a spin on shared memory.
//!
//! The hardware's would wait for ever for a warp that has given up, and nothing could release its
//! threads. The spin ends once the stream has stopped. It has no deadline, since a warp may idle there
//! for as long as the others work.
//!
//! Each barrier has a word. Its low half counts the threads that have arrived, in whole warps, and its
//! high half the phases that are complete.

use std::collections::BTreeSet;

use super::block_barrier::{is_of_block, operands_of};
use super::inline::Flat;
use super::{Obstacle, kernel::SHARED_STATE};
use crate::flow::Flow;
use crate::{Function, Instruction, Opcode, Operand};

/// The bytes that the words take, at the start of the shared state.
pub(super) const STATE_BYTES: u32 = 16 * 4;
/// The name of the register that the spin loads ends in this.
const POLLED: &str = "gpu_sync_phase";

pub(super) fn is_partial(instruction: &Instruction) -> bool {
    is_of_block(instruction) && operands_of(instruction).1.is_some()
}

pub(super) fn is_polled_by(poll: &Instruction) -> bool {
    matches!(poll.operands.first(), Some(Operand::Name(name)) if name.ends_with(POLLED))
}

pub(super) fn lower(flat: &mut Flat) -> Result<(), Obstacle> {
    check(&flat.function)?;
    flat.lower(|_, instruction, _| is_partial(instruction).then(|| spin_for(instruction)))
}

fn check(function: &Function) -> Result<(), Obstacle> {
    let flow = Flow::of(function);
    let numbers_where = |is_for_some: bool| {
        let barriers =
            flow.find(|barrier| is_of_block(barrier) && is_partial(barrier) == is_for_some);
        let nodes = barriers.into_iter().map(|node| &flow.nodes[node]);
        BTreeSet::from_iter(
            nodes.filter_map(|node| flow.constant(node, node.instruction.has("red").into())),
        )
    };
    if let Some(number) = numbers_where(true).intersection(&numbers_where(false)).next() {
        return Err(format!("it uses barrier {number} both with a count of threads and without"));
    }
    match function.instructions().any(|barrier| is_partial(barrier) && barrier.has("red")) {
        true => Err("it takes a vote at a barrier that has a count of threads".into()),
        false => Ok(()),
    }
}

fn spin_for(barrier: &Instruction) -> String {
    let [number, threads] = <[_; 2]>::from(operands_of(barrier))
        .map(|operand| operand.map(Operand::to_string).unwrap_or_default());
    // Threads that arrive before the last phase's count has been taken off belong to the next.
    let arrive = format!(
        ".reg .pred #holds; .reg .b32 #word, #leader, #lane, #old, #count, #rest, #target, #{POLLED}, #ahead;
        .reg .pred #is_pending;
        mov.u32 #word, {SHARED_STATE};
        mad.lo.u32 #word, {number}, 4, #word;
        bar.warp.sync -1;
        setp.eq.u32 #holds, 0, 0;
        vote.sync.ballot.b32 #leader, #holds, -1;
        bfind.u32 #leader, #leader;
        mov.u32 #lane, %laneid;
        mov.u32 #target, 0;
        setp.ne.u32 #holds, #lane, #leader;
        @#holds bra #arrived;
        membar.cta;
        atom.shared.add.u32 #old, [#word], 32;
        and.b32 #count, #old, 0xffff;
        sub.u32 #target, #old, #count;
        div.u32 #rest, #count, {threads};
        add.u32 #rest, #rest, 1;
        mad.lo.u32 #target, #rest, 0x10000, #target;
        mul.lo.u32 #rest, #rest, {threads};
        add.u32 #count, #count, 32;
        setp.eq.u32 #holds, #count, #rest;
        sub.u32 #rest, 0x10000, {threads};
        @#holds red.shared.add.u32 [#word], #rest;
        #arrived:"
    );
    let wait = format!(
        "shfl.sync.idx.b32 #target, #target, #leader, 31, -1;
        #again:
        ld.volatile.shared.u32 #{POLLED}, [#word];
        sub.u32 #ahead, #{POLLED}, #target;
        setp.lt.s32 #is_pending, #ahead, 0;
        @#is_pending bra #again;
        membar.cta;"
    );
    let wait = if barrier.has("arrive") { "" } else { &wait };
    // What follows an aligned barrier may rely on the warp's being converged.
    let converge = if barrier.opcode == Opcode::Bar || barrier.has("aligned") {
        "bar.warp.sync -1;"
    } else {
        ""
    };
    [&arrive, wait, converge].concat()
}

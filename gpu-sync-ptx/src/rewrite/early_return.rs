//! Lets a thread return early from the body of a job or a service, as it can from a plain kernel.
//!
//! Such a thread does not exit. It votes at the block's barrier until all have returned, so two kinds
//! of instruction in the body must change:
//!
//! - A barrier must count votes too, and must not assume that its warp is together.
//! - A warp's operation must leave the lane out of its mask. A lane that finds its warp incomplete
//!   waits until each missing one has either arrived or returned. Words of the warp's say which.

use std::collections::BTreeSet;

use super::abi::{FLAG_ITEM, FLAG_REQUEST, SIGNATURE_FLAGS};
use super::block_barrier::is_of_block;
use super::edits::{Edits, without_guard};
use super::inline::Flat;
use super::kernel::{ENTRY_PREFIX, SHARED_STATE};
use super::{Obstacle, cluster, deadline, named_barrier, warp};
use crate::flow::Flow;
use crate::marker::{Marker, body_of};
use crate::{Function, Initializer, Instruction, Literal, Module, Operand, SourceLine};

/// The offset of a warp's first word, which has the lanes that have returned. The next five have those
/// that have arrived at an operation of at least 2, 4, 8, 16 and 32 lanes. Otherwise a lane that is in
/// an operation of its tile would seem to have arrived at one of its warp.
const RETURNED: u32 = cluster::STATE_END;
const WARP_BYTES: u32 = 6 * 4;
pub(super) const STATE_END: u32 = RETURNED + 32 * WARP_BYTES;

/// Whether it is the entry of a job or a service, as its signature says.
pub(super) fn is_persistent(module: &Module, kernel: &Function) -> bool {
    let flags = || {
        let symbol = ["gpu_sync_signature_", kernel.name.strip_prefix(ENTRY_PREFIX)?].concat();
        let signature = module.variables().find(|variable| variable.name == symbol)?;
        let Some(Initializer::List(bytes)) = &signature.initializer else { return None };
        let mut bytes = bytes.iter().skip(SIGNATURE_FLAGS as usize).take(4).rev();
        bytes.try_fold(0, |flags, byte| match byte {
            Initializer::Literal(Literal::Integer(byte)) => {
                Some(flags << 8 | u32::from(*byte as u8))
            }
            _ => None,
        })
    };
    flags().is_some_and(|flags| flags & (FLAG_ITEM | FLAG_REQUEST) != 0)
}

/// Whether the instruction goes wrong once a thread has returned. Of the library's own, only the
/// waits of a warp do, since its other calls begin with a vote of the block.
pub(super) fn is_affected(instruction: &Instruction, source: Option<&SourceLine>) -> bool {
    match source.and_then(SourceLine::library_header) {
        None => is_of_block(instruction) || warp::has_mask(instruction),
        Some(header) => header == "watch.cuh" && warp::has_mask(instruction),
    }
}

pub(super) fn lower_barriers(flat: &mut Flat) -> Result<(), Obstacle> {
    let flow = Flow::of(&flat.function);
    let in_body =
        BTreeSet::from_iter(body_of(&flow).into_iter().map(|node| flow.nodes[node].ordinal));
    flat.lower(|ordinal, barrier, source| {
        let is_wanted = is_of_block(barrier) && !named_barrier::is_partial(barrier);
        (is_wanted && in_body.contains(&ordinal) && is_affected(barrier, source))
            .then(|| as_count(barrier))
    })
}

/// A thread that has returned votes false, and so changes none of these results.
fn as_count(barrier: &Instruction) -> String {
    let count = |vote: &str| format!(".reg .b32 #votes; barrier.red.popc.u32 #votes, 0, {vote};");
    match &barrier.operands[..] {
        [result, .., vote] if barrier.has("popc") => {
            format!("{} mov.u32 {result}, #votes;", count(&vote.to_string()))
        }
        [result, .., vote] if barrier.has("or") => {
            format!("{} setp.ne.u32 {result}, #votes, 0;", count(&vote.to_string()))
        }
        [result, .., vote] if barrier.has("and") => {
            let against =
                if let Operand::Not(name) = vote { name.clone() } else { format!("!{vote}") };
            format!("{} setp.eq.u32 {result}, #votes, 0;", count(&against))
        }
        _ => format!(".reg .pred #vote; setp.eq.u32 #vote, 0, 0; {}", count("#vote")),
    }
}

/// The warp operations of the body that must allow for a lane that has returned.
pub(super) fn warp_operations(flat: &Flat, flow: &Flow<'_>, body: &BTreeSet<usize>) -> Vec<usize> {
    let mut nodes = flow.find(warp::has_mask);
    nodes.retain(|index| {
        let node = &flow.nodes[*index];
        body.contains(index) && is_affected(node.instruction, flat.sources[node.ordinal].as_ref())
    });
    nodes
}

/// Returns what a thread does as it gives up.
pub(super) fn mask_returned_lanes(
    flow: &Flow<'_>,
    operations: &[usize],
    edits: &mut Edits,
) -> String {
    let locate = locate();
    let note_return = format!("{{ {locate} red.shared.or.b32 [words+{RETURNED}], own; }}\n");
    let count_threads = deadline::count_threads("absent");
    // The lanes that a short warp lacks count as having returned.
    let note_entry = format!(
        "{{
        {locate}
        .reg .b32 absent;
        {count_threads}
        and.b32 rank, rank, -32;
        sub.u32 absent, absent, rank;
        shl.b32 absent, -1, absent;
        st.volatile.shared.u32 [words+{RETURNED}], absent;
        bar.warp.sync -1;
        }}\n"
    );
    Marker::EntersBody.nodes_in(flow).into_iter().for_each(|node| edits.after(node, &note_entry));
    Marker::LeavesBody.nodes_in(flow).into_iter().for_each(|node| edits.before(node, &note_return));
    for &node in operations {
        edits.replace(node, without_returned_lanes(flow.nodes[node].instruction));
    }
    note_return
}

/// With its warp together, the operation runs as it was written: a constant mask is quicker.
fn without_returned_lanes(operation: &Instruction) -> String {
    let locate = locate();
    let mut masked = operation.clone();
    let mask = masked.operands.pop().map(|mask| mask.to_string()).unwrap_or_default();
    masked.operands.push(Operand::Name("present".into()));
    let [operation, masked] = [operation, &masked].map(without_guard);
    format!(
        "{{
        .reg .pred holds; .reg .b32 present, returned, arrived, arrivals;
        activemask.b32 present;
        and.b32 present, present, {mask};
        setp.eq.u32 holds, present, {mask};
        @!holds bra incomplete;
        {operation}
        bra passed;
        incomplete:
        {{
        {locate}
        popc.b32 arrivals, {mask};
        bfind.u32 arrivals, arrivals;
        mad.lo.u32 arrivals, arrivals, 4, words;
        red.shared.or.b32 [arrivals+{RETURNED}], own;
        again:
        ld.volatile.shared.u32 returned, [words+{RETURNED}];
        ld.volatile.shared.u32 arrived, [arrivals+{RETURNED}];
        not.b32 present, returned;
        and.b32 present, present, {mask};
        and.b32 arrived, arrived, present;
        setp.ne.u32 holds, arrived, present;
        @holds bra again;
        {masked}
        not.b32 own, own;
        red.shared.and.b32 [arrivals+{RETURNED}], own;
        bar.warp.sync present;
        }}
        passed:
        }}\n"
    )
}

/// Declares the thread's `rank`, its `own` bit, and the address of its warp's `words`.
fn locate() -> String {
    let rank = deadline::rank_thread("rank");
    format!(
        ".reg .b32 rank, own, words;
        {rank}
        shr.u32 own, rank, 5;
        mov.u32 words, {SHARED_STATE};
        mad.lo.u32 words, own, {WARP_BYTES}, words;
        mov.u32 own, %lanemask_eq;\n"
    )
}

//! Ends a cluster's blocks together.
//!
//! A block that exits takes its shared memory with it, and a peer that still uses that kills the
//! context. So the last thread of each block stays until all blocks are done. Meanwhile it arrives at
//! the peers' cluster barriers, which pass as if it had exited. A thread that gives up sets a flag in
//! every block, and their threads read that after each cluster barrier.

use std::collections::BTreeSet;

use super::deadline::{self, GIVE_UP};
use super::edits::Edits;
use super::kernel::SHARED_STATE;
use super::named_barrier;
use crate::flow::Flow;
use crate::{Instruction, Opcode};

/// The offsets of three words in the shared state.
const HAS_GIVEN_UP: u32 = named_barrier::STATE_BYTES;
const THREADS_DONE: u32 = HAS_GIVEN_UP + 4;
const BLOCKS_DONE: u32 = THREADS_DONE + 4;
pub(super) const STATE_END: u32 = BLOCKS_DONE + 4;

pub(super) const BARRIER: &str = "barrier.cluster.arrive; barrier.cluster.wait;\n";
/// A thread must not arrive twice without waiting.
const FINISH_BARRIER: &str = "@%gpu_sync_has_arrived barrier.cluster.wait;\n";

pub(super) fn involves_cluster(instruction: &Instruction) -> bool {
    is_barrier(instruction)
        || instruction.opcode == Opcode::Mapa
        || instruction.has("multicast::cluster")
}

fn is_barrier(instruction: &Instruction) -> bool {
    instruction.opcode == Opcode::Barrier && instruction.has("cluster")
}

/// What a thread does as it gives up, and the nodes at which it may give up because another has.
pub(super) fn check(
    flow: &Flow<'_>,
    body: &BTreeSet<usize>,
    edits: &mut Edits,
) -> (String, Vec<usize>) {
    edits.prologue +=
        ".reg .pred %gpu_sync_has_arrived; setp.ne.u32 %gpu_sync_has_arrived, 0, 0;\n";
    let (mut own, of_entry): (Vec<_>, Vec<_>) =
        flow.find(is_barrier).into_iter().partition(|node| body.contains(node));
    for &node in &own {
        let arrives = flow.nodes[node].instruction.has("arrive");
        edits.after(
            node,
            &format!("setp.ne.u32 %gpu_sync_has_arrived, {}, 0;\n", u8::from(arrives)),
        );
    }
    own.retain(|&node| flow.nodes[node].instruction.has("wait"));
    let check = format!(
        "{{
        .reg .pred holds; .reg .b32 flag;
        ld.volatile.shared.u32 flag, [{SHARED_STATE}+{HAS_GIVEN_UP}];
        setp.ne.u32 holds, flag, 0;
        @holds bra {GIVE_UP};
        }}\n"
    );
    own.iter().for_each(|&node| edits.after(node, &check));

    let tell_peers = add_in_each_block(HAS_GIVEN_UP) + "fence.acq_rel.cluster;\n";
    // The entry of a `GPU_SYNC_KERNEL` that can fail keeps its blocks by itself.
    if !of_entry.is_empty() {
        return (tell_peers + FINISH_BARRIER, own);
    }
    for node in flow.find(|instruction| matches!(instruction.opcode, Opcode::Ret | Opcode::Exit)) {
        edits.replace(node, "bra gpu_sync_await_cluster;\n".into());
    }
    edits.epilogue += &await_cluster();
    (tell_peers, own)
}

fn await_cluster() -> String {
    let count_threads = deadline::count_threads("all");
    let tell_peers = add_in_each_block(BLOCKS_DONE);
    format!(
        "gpu_sync_await_cluster:
        {{
        .reg .pred holds; .reg .b32 done, all;
        {count_threads}
        fence.acq_rel.cta;
        atom.shared.add.u32 done, [{SHARED_STATE}+{THREADS_DONE}], 1;
        add.u32 done, done, 1;
        setp.ne.u32 holds, done, all;
        @holds exit;
        {FINISH_BARRIER}
        fence.acq_rel.cluster;
        {tell_peers}
        mov.u32 all, %cluster_nctarank;
        again:
        ld.acquire.cluster.shared.u32 done, [{SHARED_STATE}+{BLOCKS_DONE}];
        setp.eq.u32 holds, done, all;
        @holds exit;
        {BARRIER}
        bra again;
        }}\n"
    )
}

/// Adds 1 to a word of the shared state, in every block of the cluster.
fn add_in_each_block(offset: u32) -> String {
    format!(
        "{{
        .reg .pred has_more; .reg .b32 rank, own, remote;
        mov.u32 rank, %cluster_nctarank;
        mov.u32 own, {SHARED_STATE};
        next_block:
        .pragma \"nounroll\";
        sub.u32 rank, rank, 1;
        mapa.shared::cluster.u32 remote, own, rank;
        red.relaxed.cluster.shared::cluster.add.u32 [remote+{offset}], 1;
        setp.ne.u32 has_more, rank, 0;
        @has_more bra next_block;
        }}\n"
    )
}

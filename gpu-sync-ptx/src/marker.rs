//! The marks that gpu-sync's device headers leave in PTX. Each is an instruction that sets an unused
//! predicate, and so adds no machine code. `detail/rewriting.cuh` is the other side.

use std::collections::BTreeSet;

use crate::flow::Flow;
use crate::{Instruction, Opcode, Operand};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Marker {
    /// The entry of a `GPU_SYNC_KERNEL` calls the user's function.
    EntersBody,
    LeavesBody,
    /// The thread has begun the stream's report, and must complete it as it leaves.
    OwnsReport,
}

impl Marker {
    pub(crate) fn nodes_in(self, flow: &Flow<'_>) -> Vec<usize> {
        flow.find(|instruction| self.is(instruction))
    }

    /// Inlining puts a prefix before the predicate's name.
    pub(crate) fn is(self, instruction: &Instruction) -> bool {
        let predicate = match self {
            Self::EntersBody => "gpu_sync_enters_body",
            Self::LeavesBody => "gpu_sync_leaves_body",
            Self::OwnsReport => "gpu_sync_owns_report",
        };
        instruction.opcode == Opcode::Setp
            && matches!(instruction.operands.first(), Some(Operand::Name(name)) if name.ends_with(predicate))
    }
}

/// The nodes of the user's own code: those of an entry's body, or all of any other function.
pub(crate) fn body_of(flow: &Flow<'_>) -> BTreeSet<usize> {
    match &Marker::EntersBody.nodes_in(flow)[..] {
        [] => (0..flow.nodes.len()).collect(),
        starts => flow.after(starts, |node| Marker::LeavesBody.is(flow.nodes[node].instruction)),
    }
}

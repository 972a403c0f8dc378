//! Makes `barrier.red` work when the lanes of a warp reach it at different instructions.
//!
//! PTX allows that unless it is `.aligned`. But the GPU then runs only one of those instructions, for
//! the whole warp, and ptxas lets each have a result register of its own. So some lanes get no result,
//! and lose another register instead. Here, the lanes of a warp that is apart call one function.
//!
//! They wait for each other first. That joins lanes that are only late, and on the GPU lanes that wait
//! in the function while another runs on can get out of step with it.

use std::collections::BTreeMap;

use super::Obstacle;
use super::inline::Flat;
use crate::{Instruction, Opcode, Operand};

/// Whether the whole warp reaches the barrier together.
pub(super) fn is_aligned(barrier: &Instruction) -> bool {
    barrier.opcode == Opcode::Bar || barrier.has("aligned")
}

/// Removes the `bar.warp.sync` that `platform.cuh` puts ahead of such a barrier, since the code below
/// adds its own. A lane that ran both would be out of step with one at a user's barrier, which has one.
pub(super) fn remove_headers_waits(flat: &mut Flat) -> Result<(), Obstacle> {
    flat.lower(|_, instruction, _| {
        let is_wait = instruction.opcode == Opcode::Bar
            && matches!(&instruction.operands[..], [Operand::Name(mask)] if mask.ends_with("gpu_sync_whole_warp"));
        is_wait.then(String::new)
    })
}

/// The functions that one kernel calls.
pub(super) struct ReducingBarriers<'a> {
    kernel: &'a str,
    /// Their definitions, by name.
    functions: BTreeMap<String, String>,
}

impl<'a> ReducingBarriers<'a> {
    pub(super) fn new(kernel: &'a str) -> Self {
        Self { kernel, functions: BTreeMap::new() }
    }

    /// The code for `barrier.red` with that operation, which is `popc`, `and` or `or`.
    pub(super) fn code(
        &mut self,
        operation: &str,
        result: &str,
        number: &Operand,
        vote: &str,
    ) -> String {
        let (result_type, declare, widen, narrow) = match operation {
            "popc" => ("u32", ".reg .b32", "mov.b32 word, reduced", "mov.b32 {}, gpu_sync_word"),
            _ => (
                "pred",
                ".reg .pred",
                "selp.u32 word, 1, 0, reduced",
                "setp.ne.u32 {}, gpu_sync_word, 0",
            ),
        };
        let barrier = format!("barrier.red.{operation}.{result_type}");
        // A number in a register would make the kernel reserve all 16 barriers.
        let inner =
            if matches!(number, Operand::Literal(_)) { &number.to_string() } else { "number" };
        let name = format!("gpu_sync_{operation}_{inner}_{}", self.kernel);
        self.functions.entry(name.clone()).or_insert_with(|| {
            format!(
                "\n.func (.param .b32 result) {name}(.param .b32 barrier_number, .param .b32 vote) {{
                .reg .b32 number, word; .reg .pred holds; {declare} reduced;
                ld.param.u32 number, [barrier_number];
                ld.param.u32 word, [vote];
                setp.ne.u32 holds, word, 0;
                {barrier} reduced, {inner}, holds;
                {widen};
                st.param.b32 [result], word;
                ret;
                }}\n"
            )
        });
        let (vote_name, votes) =
            vote.strip_prefix('!').map_or((vote, "1, 0"), |name| (name, "0, 1"));
        let narrow = narrow.replace("{}", result);
        format!(
            "{{
            .reg .pred gpu_sync_is_apart; .reg .b32 gpu_sync_word;
            activemask.b32 gpu_sync_word;
            setp.ne.u32 gpu_sync_is_apart, gpu_sync_word, -1;
            @!gpu_sync_is_apart bra together;
            bar.warp.sync -1;
            activemask.b32 gpu_sync_word;
            setp.ne.u32 gpu_sync_is_apart, gpu_sync_word, -1;
            @gpu_sync_is_apart bra apart;
            together:
            {barrier} {result}, {number}, {vote};
            bra met;
            apart:
            {{
            .param .b32 gpu_sync_result; .param .b32 gpu_sync_number; .param .b32 gpu_sync_vote;
            selp.u32 gpu_sync_word, {votes}, {vote_name};
            st.param.b32 [gpu_sync_vote], gpu_sync_word;
            mov.u32 gpu_sync_word, {number};
            st.param.b32 [gpu_sync_number], gpu_sync_word;
            call (gpu_sync_result), {name}, (gpu_sync_number, gpu_sync_vote);
            ld.param.b32 gpu_sync_word, [gpu_sync_result];
            {narrow};
            }}
            met:
            }}\n"
        )
    }

    /// The same for any barrier of the block. Gives `None` for one that reduces nothing.
    pub(super) fn in_place_of(&mut self, barrier: &Instruction) -> Option<String> {
        let [result, number, vote] = &barrier.operands[..] else { return None };
        let operation = ["popc", "and", "or"].into_iter().find(|word| barrier.has(word))?;
        Some(self.code(operation, &result.to_string(), number, &vote.to_string()))
    }

    /// The PTX to put ahead of the kernel.
    pub(super) fn definitions(self) -> String {
        self.functions.into_values().collect()
    }
}

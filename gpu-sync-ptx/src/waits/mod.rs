//! Finds the loops in which a thread waits for others.
//!
//! The search takes each strongly connected part of a function's control-flow graph, removes the
//! instructions that make progress, and looks again at what is left. A part with none to remove is a
//! wait if its exits depend on a poll. That separates a spin from the loop around it, even where the
//! compiler has given the two one header.

mod cycle;
mod effect;
mod flow;

use std::collections::HashMap;
use std::fmt;

use self::cycle::{Cycle, Facts};
use self::effect::{Callees, Effect, callee_of};
use self::flow::Flow;
use crate::{Error, Function, Instruction, Module, SourceLine, SourceLines};

/// How often, on average, [`Module::waits`] may look at each instruction of a function.
pub const MAX_PASSES: usize = 256;

/// A loop that only another thread, or the host, can end. It prints as its first poll's source line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wait<'a> {
    /// The kernel or the function that it is in.
    pub function: &'a Function,
    /// The reads on which its branches depend, in order. There is at least one.
    pub polls: Vec<Poll<'a>>,
    /// It has a block or cluster barrier in it, outside any function that it calls.
    pub has_barrier: bool,
}

/// A read by which a [`Wait`] learns of another thread's write.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Poll<'a> {
    /// A load, an atomic, an mbarrier's test, or a call of a function that has one.
    pub instruction: &'a Instruction,
    /// Where it was written, if the PTX was compiled with `-lineinfo`.
    pub source: Option<SourceLine>,
}

impl fmt::Display for Wait<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.polls.first().map_or(Ok(()), |poll| match &poll.source {
            Some(source) => source.fmt(f),
            None => write!(f, "line {} of the PTX", poll.instruction.line),
        })
    }
}

impl Module {
    /// Lists the loops that can hang because another thread never writes, in the order of the text.
    ///
    /// A wait is a cycle that makes no progress of its own, and whose end depends on a *poll*:
    ///
    /// - a `volatile`, relaxed or acquire load, or one that skips L1;
    /// - a plain load of global memory, in a loop that has a fence and no barrier;
    /// - an atomic that may change nothing, such as a compare-and-swap, an exchange or an add of 0;
    /// - a test of an mbarrier.
    ///
    /// It may have back-off, votes, block barriers and inner loops. These are not waits, however long
    /// they run: a loop that writes global memory or computes a result, one that moves on to other
    /// addresses, a lock-free retry, and one that gives up by itself, unless it does so by a trap.
    ///
    /// ```
    /// let module: gpu_sync_ptx::Module = r#".version 8.0 .target sm_90
    ///     .entry lock(.param .u64 address) {
    ///         .reg .b64 %lock; .reg .b32 %old; .reg .pred %is_taken;
    ///         ld.param.u64 %lock, [address];
    ///         .loc 1 12 3
    ///     again:
    ///         atom.global.cas.b32 %old, [%lock], 0, 1;
    ///         setp.ne.u32 %is_taken, %old, 0;
    ///         @%is_taken bra again;
    ///     }
    ///     .file 1 "src/lock.cu""#
    ///     .parse()?;
    /// let waits = module.waits()?;
    /// assert_eq!(waits.len(), 1);
    /// assert_eq!(waits[0].to_string(), "lock.cu:12");
    /// # Ok::<(), gpu_sync_ptx::Error>(())
    /// ```
    ///
    /// Where it cannot tell, it finds no wait. So it misses a loop that:
    ///
    /// - writes on every turn, such as one that takes from a semaphore and gives back;
    /// - counts its turns, and at some count writes, or calls a function that is not inlined;
    /// - gives an atomic a value that it has just read, as a lock that is one bit of a word may;
    /// - passes values through generic addresses, as `nvcc -G` emits.
    ///
    /// # Errors
    ///
    /// If a function's loops are so entangled that it would take more than [`MAX_PASSES`].
    pub fn waits(&self) -> Result<Vec<Wait<'_>>, Error> {
        let defined = self.functions().filter(|function| function.body.is_some());
        let flows = Vec::from_iter(defined.map(|function| (function, Flow::of(function))));
        let callees = effects_of_calling(&flows);
        let mut source_lines = SourceLines::new(self);
        let mut waits = Vec::new();
        for (function, flow) in &flows {
            let resolved = flow.locations.iter().map(|location| source_lines.resolve(location));
            let sources = Vec::from_iter([None].into_iter().chain(resolved));
            let poll = |index: usize| {
                let node = &flow.nodes[index];
                Poll { instruction: node.instruction, source: sources[node.locations].clone() }
            };
            let mut found = search(&facts_of(flow, &callees)).ok_or_else(|| Error {
                line: flow.nodes[0].instruction.line,
                message: format!("the loops of `{}` are too entangled to search", function.name),
            })?;
            found.sort();
            waits.extend(found.into_iter().map(|(polls, has_barrier)| Wait {
                function,
                polls: polls.into_iter().map(poll).collect(),
                has_barrier,
            }));
        }
        Ok(waits)
    }
}

fn effects_of_calling<'a>(flows: &[(&'a Function, Flow<'a>)]) -> Callees<'a> {
    let names = || flows.iter().map(|(function, _)| &*function.name);
    let numbers: HashMap<&str, usize> = names().zip(0..).collect();
    let harmless: Callees<'_> = names().map(|name| (name, Effect::None)).collect();
    let mut callers = vec![Vec::new(); flows.len()];
    let mut changes = Vec::new();
    for (number, (_, flow)) in flows.iter().enumerate() {
        for node in &flow.nodes {
            let effect = match Effect::of(flow, node, &harmless) {
                // Values are not followed into a callee, so this may be progress.
                Effect::ScratchStore => Effect::Write,
                effect => effect,
            };
            changes.push((number, effect));
            if let Some(&callee) = callee_of(node.instruction).and_then(|name| numbers.get(name)) {
                callers[callee].push(number);
            }
        }
    }
    let mut effects = vec![Effect::None; flows.len()];
    while let Some((number, effect)) = changes.pop() {
        let before = effects[number];
        effects[number] = before.with(effect);
        if effects[number] != before {
            changes.extend(callers[number].iter().map(|&caller| (caller, effect)));
        }
    }
    names().zip(effects).collect()
}

fn facts_of<'a>(flow: &'a Flow<'a>, callees: &Callees<'_>) -> Facts<'a> {
    let effects = Vec::from_iter(flow.nodes.iter().map(|node| Effect::of(flow, node, callees)));
    let mut is_doomed = vec![false; flow.nodes.len() + 1];
    let mut ways_out = Vec::from_iter(flow.nodes.iter().map(|node| node.successors.len()));
    let mut open = Vec::from_iter((0..effects.len()).filter(|&node| effects[node] == Effect::Trap));
    while let Some(node) = open.pop() {
        if std::mem::replace(&mut is_doomed[node], true) {
            continue;
        }
        for &predecessor in &flow.predecessors[node] {
            ways_out[predecessor] -= 1;
            open.extend((ways_out[predecessor] == 0).then_some(predecessor));
        }
    }
    let mut outermost_loops = vec![None; flow.nodes.len() + 1];
    for (number, members) in flow.cycles_in(&Vec::from_iter(0..effects.len())).iter().enumerate() {
        members.iter().for_each(|&member| outermost_loops[member] = Some(number));
    }
    Facts { flow, effects, is_doomed, outermost_loops }
}

/// Gives each wait's polls, and whether it has a barrier, unless that would take too long.
fn search(facts: &Facts<'_>) -> Option<Vec<(Vec<usize>, bool)>> {
    let Facts { flow, effects, is_doomed, .. } = facts;
    let mut budget = Some(MAX_PASSES * flow.size_of(&Vec::from_iter(0..effects.len())));
    let mut spend = |steps: usize| {
        budget = budget.and_then(|left| left.checked_sub(steps));
        budget.is_some()
    };
    let can_wait = |&node: &usize| effects[node] != Effect::Write && !is_doomed[node];
    let mut open = flow.cycles_in(&Vec::from_iter((0..effects.len()).filter(can_wait)));
    let mut waits = Vec::new();
    while let Some(mut members) = open.pop().filter(|members| spend(flow.size_of(members))) {
        let has = |effect| members.iter().any(|&member| effects[member] == effect);
        if !has(Effect::Poll) && !has(Effect::Fence) {
            continue;
        }
        let cycle = Cycle::new(facts, &members);
        let mut removed = cycle.progress(&mut spend);
        if removed.is_empty() {
            let polls = cycle.awaited_polls();
            waits.extend((!polls.is_empty()).then(|| (polls, has(Effect::Barrier))));
            // There may be more waits inside.
            removed = cycle.headers();
        }
        removed.sort_unstable();
        members.retain(|member| removed.binary_search(member).is_err());
        open.extend(flow.cycles_in(&members));
    }
    budget.map(|_| waits)
}

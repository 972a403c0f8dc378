//! Finds the loops in which a thread waits for others.
//!
//! The search takes each strongly connected part of a function's control-flow graph, removes the
//! instructions that make progress, and looks again at what is left. A part with none to remove is a
//! wait if its exits depend on a poll. That separates a spin from the loop around it, even where the
//! compiler has given the two one header.

mod control;
mod cycle;
mod effect;

use std::collections::{HashMap, HashSet};
use std::fmt;

use self::cycle::{Cycle, Facts};
use self::effect::{Callees, Effect};
use crate::flow::Flow;
use crate::marker::body_of;
use crate::{Error, Function, Instruction, Module, SourceLine, SourceLines, Statement};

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
    /// Its line in the function that has the loop, if the PTX was compiled with `-lineinfo`.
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
    /// Nor are the loops in gpu-sync's own headers, which takes `-lineinfo` to tell.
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
    /// - polls several addresses in turn, and keeps its place from one turn to the next;
    /// - passes values through generic addresses, as `nvcc -G` emits.
    ///
    /// # Errors
    ///
    /// If a function's loops are so entangled that it would take more than [`MAX_PASSES`].
    pub fn waits(&self) -> Result<Vec<Wait<'_>>, Error> {
        let search = Search::of(self);
        let mut waits = Vec::new();
        for Searched { function, flow, sources } in &search.functions {
            for spin in search.spins_in(function, flow, sources)? {
                let poll = |&node: &usize| Poll {
                    instruction: flow.nodes[node].instruction,
                    source: spin.source_of(node, flow, sources),
                };
                let polls = spin.polls.iter().map(poll).collect();
                waits.push(Wait { function, polls, has_barrier: spin.has_barrier });
            }
        }
        Ok(waits)
    }
}

/// A wait, as nodes of its function's graph. Both lists are in order.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Spin {
    pub(crate) polls: Vec<usize>,
    pub(crate) members: Vec<usize>,
    has_barrier: bool,
}

impl Spin {
    /// Whether the branches that repeat and end it were all written in gpu-sync's headers. Such a loop
    /// has a deadline already, or needs none.
    fn is_in_library(&self, flow: &Flow<'_>, sources: &[Option<SourceLine>]) -> bool {
        let mut lines = self.lines_of_branches(flow, sources).peekable();
        lines.peek().is_some() && lines.all(|line| line.library_header().is_some())
    }

    /// Where one of its polls was written. If that is in a function which the loop calls, it is the
    /// line of the call, since many loops may share the function.
    pub(crate) fn source_of(
        &self,
        poll: usize,
        flow: &Flow<'_>,
        sources: &[Option<SourceLine>],
    ) -> Option<SourceLine> {
        let depth = self.lines_of_branches(flow, sources).map(SourceLine::depth).min();
        Some(sources[flow.nodes[poll].ordinal].as_ref()?.at_depth(depth.unwrap_or(usize::MAX)))
    }

    /// Of the branches that repeat or end it.
    fn lines_of_branches<'a>(
        &'a self,
        flow: &'a Flow<'_>,
        sources: &'a [Option<SourceLine>],
    ) -> impl Iterator<Item = &'a SourceLine> {
        let repeats_or_ends = |&&member: &&usize| {
            let leads_on =
                |next: &usize| *next > member && self.members.binary_search(next).is_ok();
            !flow.nodes[member].successors.iter().all(leads_on)
        };
        self.members
            .iter()
            .filter(repeats_or_ends)
            .filter_map(|&member| sources[flow.nodes[member].ordinal].as_ref())
    }
}

/// The functions that a module defines, ready to be searched.
pub(crate) struct Search<'a> {
    pub(crate) functions: Vec<Searched<'a>>,
    callees: Callees<'a>,
}

pub(crate) struct Searched<'a> {
    pub(crate) function: &'a Function,
    pub(crate) flow: Flow<'a>,
    /// Where each of its instructions was written.
    pub(crate) sources: Vec<Option<SourceLine>>,
}

impl<'a> Search<'a> {
    pub(crate) fn of(module: &'a Module) -> Self {
        let defined = module.functions().filter(|function| function.body.is_some());
        let mut source_lines = SourceLines::new(module);
        let functions = Vec::from_iter(defined.map(|function| {
            let mut sources = Vec::new();
            let mut current = None;
            for statement in function.statements() {
                match statement {
                    Statement::Location(location) => current = source_lines.resolve(location),
                    Statement::Instruction(_) => sources.push(current.clone()),
                    _ => {}
                }
            }
            Searched { function, flow: Flow::of(function), sources }
        }));
        Self { callees: effects_of_calling(&functions), functions }
    }

    /// Whether a call of the function counts as a poll.
    pub(crate) fn polls(&self, function: &str) -> bool {
        self.callees.get(function) == Some(&Effect::Poll)
    }

    /// The waits in a function that calls only this module's. One may lie within another.
    pub(crate) fn spins_in(
        &self,
        function: &Function,
        flow: &Flow<'_>,
        sources: &[Option<SourceLine>],
    ) -> Result<Vec<Spin>, Error> {
        let mut spins = search(&facts_of(flow, &self.callees)).ok_or_else(|| Error {
            line: flow.nodes[0].instruction.line,
            message: format!("the loops of `{}` are too entangled to search", function.name),
        })?;
        spins.retain(|spin| !spin.is_in_library(flow, sources));
        spins.sort();
        Ok(spins)
    }
}

fn effects_of_calling<'a>(functions: &[Searched<'a>]) -> Callees<'a> {
    let names = || functions.iter().map(|searched| &*searched.function.name);
    let numbers: HashMap<&str, usize> = names().zip(0..).collect();
    let harmless: Callees<'_> = names().map(|name| (name, Effect::None)).collect();
    let mut callers = vec![Vec::new(); functions.len()];
    let mut changes = Vec::new();
    for (number, Searched { flow, .. }) in functions.iter().enumerate() {
        for node in &flow.nodes {
            let effect = match Effect::of(flow, node, &harmless) {
                // Values are not followed into a callee, so this may be progress.
                Effect::ScratchStore => Effect::Write,
                effect => effect,
            };
            changes.push((number, effect));
            if let Some(&callee) = node.instruction.callee().and_then(|name| numbers.get(name)) {
                callers[callee].push(number);
            }
        }
    }
    let mut effects = vec![Effect::None; functions.len()];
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

/// Gives the waits, unless that would take too long.
fn search(facts: &Facts<'_>) -> Option<Vec<Spin>> {
    let Facts { flow, effects, is_doomed, .. } = facts;
    let mut budget = Some(MAX_PASSES * flow.size_of(&Vec::from_iter(0..effects.len())));
    let mut spend = |steps: usize| {
        budget = budget.and_then(|left| left.checked_sub(steps));
        budget.is_some()
    };
    let can_wait = |&node: &usize| effects[node] != Effect::Write && !is_doomed[node];
    let mut open = flow.cycles_in(&Vec::from_iter(body_of(flow).into_iter().filter(can_wait)));
    let mut waits = Vec::new();
    while let Some(mut members) = open.pop().filter(|members| spend(flow.size_of(members))) {
        let has = |effect| members.iter().any(|&member| effects[member] == effect);
        if !has(Effect::Poll) && !has(Effect::Fence) {
            continue;
        }
        let cycle = Cycle::new(facts, &members);
        let mut removed = cycle.progress(&mut spend);
        let without_headers = || {
            let headers = cycle.headers();
            Vec::from_iter(
                members.iter().copied().filter(|node| headers.binary_search(node).is_err()),
            )
        };
        if removed.is_empty() {
            let polls = cycle.awaited_polls();
            if !polls.is_empty() {
                waits.push(Spin {
                    polls,
                    members: members.clone(),
                    has_barrier: has(Effect::Barrier),
                });
            }
            // There may be more waits inside.
            removed = cycle.headers();
        } else {
            // An inner loop is judged by itself. Seen from here, a register that it shares with the
            // code around it can look like a count.
            let inner = HashSet::<usize>::from_iter(flow.cycles_in(&without_headers()).concat());
            if !removed.iter().all(|node| inner.contains(node)) {
                removed.retain(|node| !inner.contains(node));
            }
        }
        removed.sort_unstable();
        members.retain(|member| removed.binary_search(member).is_err());
        open.extend(flow.cycles_in(&members));
    }
    budget.map(|_| waits)
}

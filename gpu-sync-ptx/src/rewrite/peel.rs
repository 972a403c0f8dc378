//! Loop peeling, for a short loop of block barriers that follows a wait.
//!
//! Only the first barrier after a wait has to count its threads. In a loop, that barrier would test in
//! each pass whether it is the first, and the test keeps ptxas from unrolling the loop. Once the first
//! pass is a copy of its own, ptxas drops the test from the others.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use super::Obstacle;
use super::block_barrier::is_of_block;
use super::inline::{Flat, branch};
use super::reducing_barrier::is_aligned;
use crate::flow::Flow;
use crate::waits::Search;
use crate::{Opcode, Operand, Statement};

/// In a longer loop, the test costs too little to be worth a copy.
const MAX_INSTRUCTIONS: usize = 256;

/// An innermost loop: a label, and all that follows it up to a branch back to it.
struct Loop {
    statements: Range<usize>,
    /// The numbers of its instructions in the function.
    ordinals: Range<usize>,
}

impl Loop {
    fn nodes(&self, flow: &Flow<'_>) -> Range<usize> {
        let first_of = |ordinal| flow.nodes.partition_point(|node| node.ordinal < ordinal);
        first_of(self.ordinals.start)..first_of(self.ordinals.end)
    }
}

pub(super) fn peel_loops(flat: &mut Flat, search: &Search<'_>) -> Result<(), Obstacle> {
    let mut loops = short_loops_of_barriers(flat.function.body.as_deref().unwrap_or_default());
    if loops.is_empty() {
        return Ok(());
    }
    let flow = Flow::of(&flat.function);
    let spins =
        search.spins_in(&flat.function, &flow, &flat.sources).map_err(|error| error.message)?;
    let waiting = BTreeSet::from_iter(spins.into_iter().flat_map(|spin| spin.members));
    let up_to_barriers = |starts: Vec<usize>| flow.after(&starts, |node| is_barrier(&flow, node));
    let after_waits = up_to_barriers(waiting.iter().copied().collect());
    let in_loops = loops.iter().flat_map(|each| each.nodes(&flow));
    let after_loops = up_to_barriers(in_loops.filter(|&node| is_barrier(&flow, node)).collect());
    loops.retain(|each| {
        let nodes = each.nodes(&flow);
        after_waits.contains(&nodes.start)
            && waiting.range(nodes.clone()).next().is_none()
            && is_passed_in_step(&flow, nodes, &after_loops)
    });

    let body = flat.function.body.take().unwrap_or_default();
    let sources = std::mem::take(&mut flat.sources);
    let mut peeled = Vec::new();
    let mut done = Loop { statements: 0..0, ordinals: 0..0 };
    for next in loops {
        peeled.extend_from_slice(&body[done.statements.end..next.statements.start]);
        peeled.extend(peel(&body[next.statements.clone()]));
        flat.sources.extend_from_slice(&sources[done.ordinals.end..next.ordinals.end]);
        flat.sources.push(sources[next.ordinals.end - 1].clone());
        flat.sources.extend_from_slice(&sources[next.ordinals.clone()]);
        done = next;
    }
    peeled.extend_from_slice(&body[done.statements.end..]);
    flat.sources.extend_from_slice(&sources[done.ordinals.end..]);
    flat.function.body = Some(peeled);
    Ok(())
}

fn is_barrier(flow: &Flow<'_>, node: usize) -> bool {
    is_of_block(flow.nodes[node].instruction) && !flow.is_guard(node)
}

/// Whether the threads that meet at one of the loop's barriers are all in their first pass, or none is.
/// Otherwise peeling would split a warp between two copies of an aligned barrier.
///
/// So no pass may skip a barrier, and the loop is entered only at its start. A thread that leaves it
/// must also meet the others before it comes back: `after_loops` has all that it can reach until then.
fn is_passed_in_step(flow: &Flow<'_>, nodes: Range<usize>, after_loops: &BTreeSet<usize>) -> bool {
    let is_sound_edge = |from: usize, to: usize| match nodes.contains(&from) {
        true => !(from + 1..to).any(|skipped| is_barrier(flow, skipped)),
        false => to == nodes.start && !after_loops.contains(&from),
    };
    nodes.clone().all(|to| flow.predecessors[to].iter().all(|&from| is_sound_edge(from, to)))
}

/// Leaves out loops that declare anything but labels, that jump through a table, or whose barriers a
/// warp may reach apart.
fn short_loops_of_barriers(body: &[Statement]) -> Vec<Loop> {
    let mut loops = Vec::new();
    let mut labels = HashMap::new();
    let mut ordinal = 0;
    let mut last_barrier = 0;
    // No loop that starts before this statement qualifies.
    let mut earliest = 0;
    for (index, statement) in body.iter().enumerate() {
        let instruction = match statement {
            Statement::Instruction(instruction) => instruction,
            Statement::Label(name) => {
                labels.insert(&**name, (index, ordinal));
                continue;
            }
            Statement::Location(_) | Statement::Pragma(_) => continue,
            _ => {
                earliest = index;
                continue;
            }
        };
        ordinal += 1;
        if instruction.opcode == Opcode::Brx {
            earliest = index;
        } else if is_of_block(instruction) {
            *(if is_aligned(instruction) { &mut last_barrier } else { &mut earliest }) = index;
        } else if let Some(&(start, first)) = target_of(statement).and_then(|name| labels.get(name))
        {
            if (earliest..last_barrier).contains(&start) && ordinal - first <= MAX_INSTRUCTIONS {
                loops.push(Loop { statements: start..index + 1, ordinals: first..ordinal });
            }
            earliest = index;
        }
    }
    loops
}

/// Gives the loop's first pass, a branch past the rest, and the rest. The first pass keeps the labels,
/// so that other code enters there.
fn peel(statements: &[Statement]) -> Vec<Statement> {
    let own_labels = HashSet::<&str>::from_iter(statements.iter().filter_map(label_of));
    let in_later_passes = |name: &str| format!("{name}_gpu_sync_rest");
    let rename = |statement: &Statement| match (statement, target_of(statement)) {
        (Statement::Label(name), _) => Statement::Label(in_later_passes(name)),
        (Statement::Instruction(jump), Some(target)) if own_labels.contains(target) => {
            Statement::Instruction(branch(jump.guard.clone(), &in_later_passes(target), jump.line))
        }
        _ => statement.clone(),
    };
    let [pass @ .., back @ Statement::Instruction(jump)] = statements else { return Vec::new() };
    let past = format!("{}_gpu_sync_past", target_of(back).unwrap_or_default());
    let mut peeled = pass.to_vec();
    peeled.extend([rename(back), Statement::Instruction(branch(None, &past, jump.line))]);
    peeled.extend(statements.iter().map(rename));
    peeled.push(Statement::Label(past));
    peeled
}

fn label_of(statement: &Statement) -> Option<&str> {
    let Statement::Label(name) = statement else { return None };
    Some(name)
}

fn target_of(statement: &Statement) -> Option<&str> {
    let Statement::Instruction(instruction) = statement else { return None };
    match (&instruction.opcode, &instruction.operands[..]) {
        (Opcode::Bra, [Operand::Name(target)]) => Some(target),
        _ => None,
    }
}

//! Keeps threads from passing a block's barrier once a peer has given up.
//!
//! The hardware does not wait for a thread that has exited. So a barrier that may follow a wait
//! becomes one that counts its threads. If some are missing, they either returned as the kernel
//! intends, or gave up, and the stream's stop flag tells which. This takes no shared memory.
//!
//! A barrier that counts must never meet one that does not, which is an illegal instruction. Threads
//! may meet at different instructions, so the graph is cut at its barriers into *regions*, such that
//! all threads of a block are always in the same one. The barriers that end a region change together.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::unionfind::UnionFind;

use super::deadline::{self, GIVE_UP};
use super::edits::{Edits, without_guard};
use super::reducing_barrier::{ReducingBarriers, is_aligned};
use crate::flow::Flow;
use crate::{Instruction, Opcode, Operand};

/// Whether it is any of the block's 16 barriers.
pub(super) fn is_of_block(instruction: &Instruction) -> bool {
    matches!(instruction.opcode, Opcode::Bar | Opcode::Barrier)
        && !instruction.has("warp")
        && !instruction.has("cluster")
}

/// The barrier's number, and the threads that it is for unless that is all of them.
pub(super) fn operands_of(barrier: &Instruction) -> (Option<&Operand>, Option<&Operand>) {
    match &barrier.operands[..] {
        [_, inner @ .., _] if barrier.has("red") => (inner.first(), inner.get(1)),
        all => (all.first(), all.get(1)),
    }
}

/// `giving_up` are the nodes at which some threads of a block may exit without the rest.
pub(super) fn check(
    flow: &Flow<'_>,
    giving_up: &BTreeSet<usize>,
    launch: &str,
    reducing: &mut ReducingBarriers<'_>,
    edits: &mut Edits,
) {
    let barriers = flow.find(is_of_block);
    let regions = Regions::of(flow, &barriers);
    let is_barrier =
        |node: usize| is_of_block(flow.nodes[node].instruction) && !flow.is_guard(node);
    let mut leading = flow.before(&Vec::from_iter(giving_up.iter().copied()), is_barrier);
    leading.extend(giving_up);

    // Each way into a region: the region that is left, or `None` for the start of the kernel. Its
    // value is whether a thread that comes that way may give up before the next barrier.
    let mut ways =
        BTreeMap::from([((regions.before(0), None), leading.contains(&0) && !is_barrier(0))]);
    for &barrier in &barriers {
        let way = (regions.after(barrier), Some(regions.before(barrier)));
        *ways.entry(way).or_default() |= leading.contains(&barrier);
    }
    let risks_of = |region: usize| {
        let into = ways.range((region, None)..(region + 1, None));
        (into.clone().any(|(_, &is_risky)| is_risky), into.clone().any(|(_, &is_risky)| !is_risky))
    };
    // Where only some ways are risky, a predicate says which was taken. A loop of barriers behind a
    // wait then counts its threads only once.
    let note = |way: (usize, Option<usize>)| match risks_of(way.0) {
        (true, true) => format!("setp.ne.u32 %gpu_sync_must_count, {}, 0;\n", u8::from(ways[&way])),
        _ => String::new(),
    };

    edits.prologue += &format!(
        ".reg .pred %gpu_sync_must_count; .reg .b32 %gpu_sync_present;\n{}{}",
        deadline::count_threads("%gpu_sync_present"),
        note((regions.before(0), None)),
    );
    let mut exits = BTreeMap::<usize, usize>::new();
    barriers.iter().for_each(|&node| *exits.entry(regions.before(node)).or_default() += 1);
    for &node in &barriers {
        let barrier = flow.nodes[node].instruction;
        // A warp's lanes can meet at different instructions only if their region has several.
        let can_be_apart = !is_aligned(barrier) && exits[&regions.before(node)] > 1;
        let mut reducing = can_be_apart.then_some(&mut *reducing);
        let own = reducing.as_mut().and_then(|reducing| reducing.in_place_of(barrier));
        let own = own.unwrap_or_else(|| without_guard(barrier));
        let counting = || {
            counting_form(barrier, launch, reducing) + if barrier.has("red") { &own } else { "" }
        };
        let code = match risks_of(regions.before(node)) {
            (false, _) => own,
            (true, false) => counting(),
            (true, true) => {
                // Out of line, so that the usual path takes no branch.
                let [count, passed] =
                    ["count", "passed"].map(|name| format!("gpu_sync_{name}_{node}"));
                edits.epilogue += &format!("{count}:\n{}bra {passed};\n", counting());
                format!("@%gpu_sync_must_count bra {count};\n{own}{passed}:\n")
            }
        };
        edits.replace(node, code);
        edits.after(node, &note((regions.after(node), Some(regions.before(node)))));
    }
}

/// The second barrier makes the threads agree, even if the stream stops while they look.
fn counting_form(
    barrier: &Instruction,
    launch: &str,
    reducing: Option<&mut ReducingBarriers<'_>>,
) -> String {
    let Some(number) = operands_of(barrier).0 else { return without_guard(barrier) };
    let alignment = if is_aligned(barrier) { ".aligned" } else { "" };
    let [count, agree] = match reducing {
        None => [
            format!("barrier.red.popc{alignment}.u32 present, {number}, holds;"),
            format!("barrier.red.or{alignment}.pred holds, {number}, holds;"),
        ],
        Some(reducing) => [
            reducing.code("popc", "present", number, "holds"),
            reducing.code("or", "holds", number, "holds"),
        ],
    };
    let test_stop = deadline::test_stop(launch, "holds");
    format!(
        "{{
        .reg .pred holds; .reg .b32 present;
        setp.eq.u32 holds, 0, 0;
        {count}
        setp.eq.u32 holds, present, %gpu_sync_present;
        @holds bra checked;
        mov.u32 %gpu_sync_present, present;
        {test_stop}
        {agree}
        @holds bra {GIVE_UP};
        checked:
        }}\n"
    )
}

/// Vertex `2 * node` is the point before a node, and the next vertex the point after it.
struct Regions(UnionFind<usize>);

impl Regions {
    fn of(flow: &Flow<'_>, barriers: &[usize]) -> Self {
        let mut points = UnionFind::new(2 * flow.nodes.len());
        for (index, node) in flow.nodes.iter().enumerate() {
            if barriers.binary_search(&index).is_err() {
                points.union(2 * index, 2 * index + 1);
            }
            for &next in node.successors.iter().filter(|&&next| next < flow.nodes.len()) {
                points.union(2 * index + 1, 2 * next);
            }
        }
        // Threads that leave a region together must enter the next together. `exits` has one
        // barrier that ends each region.
        let mut exits = BTreeMap::new();
        let mut open = barriers.to_vec();
        while let Some(barrier) = open.pop() {
            let other = *exits.entry(points.find_mut(2 * barrier)).or_insert(barrier);
            let entered = [barrier, other].map(|barrier| points.find_mut(2 * barrier + 1));
            if points.union(entered[0], entered[1]) {
                open.extend(entered.iter().filter_map(|region| exits.remove(region)));
            }
        }
        Self(points)
    }

    fn before(&self, node: usize) -> usize {
        self.0.find(2 * node)
    }

    fn after(&self, node: usize) -> usize {
        self.0.find(2 * node + 1)
    }
}

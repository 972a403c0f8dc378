//! Control dependence within one turn of a loop.

use std::collections::BTreeSet;

use petgraph::algo::dominators::simple_fast;
use petgraph::graph::{DiGraph, NodeIndex};

use crate::flow::Flow;

/// The branches that decide whether a turn reaches any of `targets`. A turn ends where it leaves the
/// `members`, or comes to one of the `headers`. Both are in order. `spend` can cut the work short.
pub(super) fn branches_deciding(
    flow: &Flow<'_>,
    members: &[usize],
    headers: &[usize],
    targets: &[usize],
    spend: &mut impl FnMut(usize) -> bool,
) -> Vec<usize> {
    // A vertex is an index into `members`, and the one past those is the end of a turn.
    let end = members.len();
    let successors = |vertex: usize| {
        flow.nodes[members[vertex]].successors.iter().map(move |next| {
            members
                .binary_search(next)
                .ok()
                .filter(|_| headers.binary_search(next).is_err())
                .unwrap_or(end)
        })
    };
    let edges = (0..end).flat_map(|from| successors(from).map(move |to| (from, to)));
    let reversed = DiGraph::<(), (), usize>::from_edges(edges.clone().map(|(from, to)| (to, from)));
    let post_dominators = simple_fast(&reversed, NodeIndex::new(end));
    let parent =
        |vertex| post_dominators.immediate_dominator(NodeIndex::new(vertex)).map(NodeIndex::index);

    let mut deciders = vec![Vec::new(); end + 1];
    for (branch, first) in edges {
        let path = std::iter::successors(Some(first), |&vertex| parent(vertex));
        for vertex in path.take_while(|&vertex| Some(vertex) != parent(branch) && spend(1)) {
            deciders[vertex].push(branch);
        }
    }
    let mut found = BTreeSet::new();
    let mut open =
        Vec::from_iter(targets.iter().filter_map(|target| members.binary_search(target).ok()));
    while let Some(vertex) = open.pop() {
        open.extend(deciders[vertex].iter().copied().filter(|&branch| found.insert(branch)));
    }
    found.into_iter().map(|vertex| members[vertex]).collect()
}

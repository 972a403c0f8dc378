//! Which nodes of a graph come before which. This is pure bookkeeping, in linear memory.
//!
//! A conditional is a *barrier*: it follows every earlier node, and every later one follows it or
//! is in it. So only the nodes since the last barrier can run side by side.
//!
//! The nodes are divided into *chains*, in which each has an edge from the one before. Two nodes of
//! one chain are known to be ordered, so a search for a path visits only the edges between chains.

use std::collections::BTreeMap;
use std::mem;

use smallvec::SmallVec;

/// Indices of nodes.
pub(super) type Nodes = SmallVec<[usize; 2]>;

#[derive(Default)]
pub(super) struct Order {
    nodes: Vec<Vertex>,
    chains: Vec<Chain>,
    /// The first node since the last barrier.
    floor: usize,
    /// That barrier, unless the nodes since are in one of its bodies.
    barrier: Option<usize>,
    /// How many of the nodes since then have no successor.
    sinks: usize,
    /// What the next node follows.
    frontier: Nodes,
}

struct Vertex {
    /// Its edges, all from nodes of its own body, and latest first.
    predecessors: Nodes,
    /// The edges from it that cross no barrier, earliest first.
    successors: Nodes,
    chain: usize,
    /// It follows every node before this one, whether or not edges show that.
    follows_all_before: usize,
}

struct Chain {
    last: usize,
    /// The edges from other chains, in order of their targets.
    entries: Vec<Edge>,
}

struct Edge {
    source: usize,
    target: usize,
}

impl Order {
    pub(super) fn predecessors(&self, node: usize) -> &[usize] {
        &self.nodes[node].predecessors
    }

    /// Whether `node` follows `earlier` and every node before that. It may say no although it does,
    /// but only if edges lead from `earlier` to `node`.
    pub(super) fn follows_all_through(&self, node: usize, earlier: usize) -> bool {
        earlier < self.nodes[node].follows_all_before
    }

    pub(super) fn are_ordered(&self, first: usize, second: usize) -> bool {
        first == second || self.follows(first.max(second), first.min(second))
    }

    pub(super) fn follows(&self, node: usize, earlier: usize) -> bool {
        let Vertex { successors, chain: goal, .. } = &self.nodes[earlier];
        let is_known = |later: usize| {
            count_step();
            self.nodes[later].chain == *goal || self.follows_all_through(later, earlier)
        };
        if node <= earlier {
            return false;
        }
        if is_known(node) {
            return true;
        }
        let Some(&first_successor) = successors.first() else { return false };
        // For each chain, the first node whose entries have not been searched.
        let mut unsearched = BTreeMap::new();
        let mut pending = Nodes::from_slice(&[node]);
        while let Some(later) = pending.pop() {
            let chain = self.nodes[later].chain;
            let from = unsearched.entry(chain).or_insert(first_successor);
            let from = mem::replace(from, (later + 1).max(*from));
            let entries = &self.chains[chain].entries;
            let entries = entries[entries.partition_point(|edge| edge.target < from)..].iter();
            for &Edge { source, .. } in entries.take_while(|edge| edge.target <= later) {
                count_step();
                if source >= earlier {
                    if is_known(source) {
                        return true;
                    }
                    pending.push(source);
                }
            }
        }
        false
    }

    /// An upper bound on the total weight of the nodes that can run at once. Counting stops beyond
    /// `most`, which is less than [`Cover::MAX_SEQUENCES`].
    pub(super) fn width(&self, weight_of: impl Fn(usize) -> usize, most: usize) -> usize {
        let mut cover = Cover::new(self);
        let mut heaviest = Vec::new();
        for node in 0..self.nodes.len() {
            cover.visit(node, self.predecessors(node));
            let weight = weight_of(node);
            if weight > 0
                && let Some(chain) = cover.add(node)
            {
                heaviest.resize(cover.ends.len(), 0);
                heaviest[chain] = weight.max(heaviest[chain]);
            }
            if heaviest.len() > most {
                break;
            }
        }
        heaviest.iter().sum()
    }

    /// For each node, whether it can run at the same time as some other node that `is_marked`. If
    /// more than [`Cover::MAX_SEQUENCES`] of those may run at once, it says so of every node.
    pub(super) fn runs_beside(&self, is_marked: impl Fn(usize) -> bool) -> Vec<bool> {
        let count = self.nodes.len();
        let mut is_beside = vec![false; count];
        for is_forwards in [true, false] {
            let mut cover = Cover::new(self);
            for step in 0..count {
                let node = if is_forwards { step } else { count - 1 - step };
                let Vertex { predecessors, successors, .. } = &self.nodes[node];
                cover.visit(node, if is_forwards { predecessors } else { successors });
                is_beside[node] |= cover.ordered[node].count_ones() as usize != cover.ends.len();
                if is_marked(node) && cover.add(node).is_none() {
                    return vec![true; count];
                }
            }
        }
        is_beside
    }

    pub(super) fn set_frontier(&mut self, nodes: Nodes) {
        self.frontier = nodes;
    }

    /// The nodes that every node since the last barrier is, or comes before.
    pub(super) fn sinks(&self) -> impl Iterator<Item = usize> {
        (self.floor..self.nodes.len()).filter(|&node| self.nodes[node].successors.is_empty())
    }

    /// The fewest edges that make a new node follow the frontier and `conflicts`, latest first.
    pub(super) fn edges_for(&self, conflicts: impl Iterator<Item = usize>) -> Nodes {
        let wanted = conflicts.chain(self.frontier.iter().copied());
        let mut wanted: SmallVec<[_; 8]> = wanted.filter(|&node| node >= self.floor).collect();
        wanted.sort_unstable();
        wanted.dedup();
        let mut edges = Nodes::new();
        for &node in wanted.iter().rev() {
            let first_successor =
                self.nodes[node].successors.first().copied().unwrap_or(usize::MAX);
            let may_follow = &edges[..edges.partition_point(|&later| later >= first_successor)];
            if !may_follow.iter().rev().any(|&later| self.follows(later, node)) {
                edges.push(node);
            }
        }
        if edges.is_empty() {
            edges.extend(self.barrier);
        }
        edges
    }

    /// Adds a node with the edges that [`edges_for`](Self::edges_for) gave, and returns its index.
    pub(super) fn push(&mut self, predecessors: Nodes) -> usize {
        let node = self.nodes.len();
        let floor = self.floor;
        let sources = || predecessors.iter().copied().filter(|&source| source >= floor);
        let ends_chain = |&source: &usize| self.chains[self.nodes[source].chain].last == source;
        // The oldest chain, so that one goes on through every join.
        let continued = sources().filter(ends_chain).min_by_key(|&source| self.nodes[source].chain);
        let chain = continued.map_or(self.chains.len(), |source| self.nodes[source].chain);
        if continued.is_none() {
            self.chains.push(Chain { last: node, entries: Vec::new() });
        }
        self.chains[chain].last = node;

        let mut follows_all_before = floor;
        for source in sources() {
            let vertex = &mut self.nodes[source];
            self.sinks -= usize::from(vertex.successors.is_empty());
            vertex.successors.push(node);
            follows_all_before = follows_all_before.max(vertex.follows_all_before);
            if Some(source) != continued {
                self.chains[chain].entries.push(Edge { source, target: node });
            }
        }
        if self.sinks == 0 {
            follows_all_before = node;
        }
        self.sinks += 1;
        self.nodes.push(Vertex {
            predecessors,
            successors: Nodes::new(),
            chain,
            follows_all_before,
        });
        self.frontier = Nodes::from_slice(&[node]);
        node
    }

    /// Makes later nodes follow all nodes so far. They get an edge from `barrier`, if there is one.
    pub(super) fn cut(&mut self, barrier: Option<usize>) {
        self.floor = self.nodes.len();
        self.barrier = barrier;
        self.sinks = 0;
    }
}

/// Divides some of the nodes into sequences that are each ordered, in one pass over the graph in
/// either direction.
struct Cover<'a> {
    order: &'a Order,
    /// The node that was last added to each sequence.
    ends: Vec<usize>,
    /// For each node, a bit for each sequence whose end it was ordered with when it was visited.
    ordered: Vec<u128>,
}

impl<'a> Cover<'a> {
    const MAX_SEQUENCES: usize = u128::BITS as usize;

    fn new(order: &'a Order) -> Self {
        Self { order, ends: Vec::new(), ordered: vec![0; order.nodes.len()] }
    }

    /// `neighbours` are the nodes that have been visited and share an edge with `node`.
    fn visit(&mut self, node: usize, neighbours: &[usize]) {
        for (index, &end) in self.ends.iter().enumerate() {
            count_step();
            // A neighbour that was visited before `end` has the bit of an earlier end.
            let leads_to_end = |&neighbour: &usize| {
                node.abs_diff(neighbour) <= node.abs_diff(end)
                    && self.ordered[neighbour] >> index & 1 == 1
            };
            if self.order.follows_all_through(node.max(end), node.min(end))
                || neighbours.iter().any(leads_to_end)
            {
                self.ordered[node] |= 1 << index;
            }
        }
    }

    /// Adds the node just visited to a sequence, and says which, unless there are too many.
    fn add(&mut self, node: usize) -> Option<usize> {
        let index = self.ends.len().min(self.ordered[node].trailing_zeros() as usize);
        match self.ends.get_mut(index) {
            Some(end) => *end = node,
            None if index < Self::MAX_SEQUENCES => self.ends.push(node),
            None => return None,
        }
        self.ordered[node] |= 1 << index;
        Some(index)
    }
}

/// Lets the tests measure how the work grows with the graph.
#[inline(always)]
fn count_step() {
    #[cfg(test)]
    tests::STEPS.set(tests::STEPS.get() + 1);
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    thread_local! {
        pub(super) static STEPS: Cell<usize> = const { Cell::new(0) };
    }

    /// Gives the nodes that a node must follow.
    type Shape = fn(usize) -> Vec<usize>;

    fn add(order: &mut Order, after: impl IntoIterator<Item = usize>) -> usize {
        order.set_frontier(Nodes::new());
        order.push(order.edges_for(after.into_iter()))
    }

    /// The steps for each node to build a graph, to summarise it, and to compare neighbours.
    fn steps_for_each(count: usize, after: Shape) -> usize {
        STEPS.set(0);
        let mut order = Order::default();
        for node in 0..count {
            add(&mut order, after(node));
            order.are_ordered(node.saturating_sub(3), node);
        }
        order.width(|_| 1, 32);
        order.runs_beside(|node| node % 2 == 0);
        STEPS.get().div_ceil(count)
    }

    #[test]
    fn the_steps_for_each_node_do_not_grow_with_the_graph() {
        let shapes: [(&str, Shape); 6] = [
            ("chain", |node| Vec::from_iter(node.checked_sub(1))),
            ("wide", |_| Vec::new()),
            ("chain that shares its first node's output", |node| match node {
                0 => Vec::new(),
                _ => vec![0, node - 1],
            }),
            ("diamonds beside a lone node", |node| match (node, node % 3) {
                (0 | 1, _) => Vec::new(),
                (_, 1) => vec![1, node - 2, node - 1],
                (_, 2) => vec![1, node - 1],
                _ => vec![1, node - 2],
            }),
            ("two-stage pipeline", |node| match (node, node % 2) {
                (0, _) => Vec::new(),
                (1, _) => vec![0],
                (_, 0) => vec![node - 2],
                _ => vec![0, node - 2, node - 1],
            }),
            ("branches that are joined twice", |node| match node % 500 {
                498 => Vec::from_iter(node - 498..node),
                499 => Vec::from_iter(node - 499..node - 1),
                _ => Vec::new(),
            }),
        ];
        for (shape, after) in shapes {
            let [small, large] = [1000, 10_000].map(|count| steps_for_each(count, after));
            assert!(large <= small + 1, "{shape}: {small}, and then {large}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(200))]

        #[test]
        fn every_answer_agrees_with_the_transitive_closure(
            nodes in vec((vec(0..12usize, 0..4), 0..40u8, prop::bool::weighted(0.2)), 1..60),
        ) {
            let mut order = Order::default();
            let mut ancestors: Vec<u64> = Vec::new();
            let mut before_barrier = 0;
            for (node, (distances, barrier, _)) in nodes.iter().enumerate() {
                let mut after = Vec::from_iter(distances.iter().filter_map(|back| node.checked_sub(back + 1)));
                if *barrier == 0 {
                    after.extend(order.sinks());
                }
                let with_ancestors = |&earlier: &usize| ancestors[earlier] | 1 << earlier;
                let own = after.iter().map(with_ancestors).fold(before_barrier, |all, more| all | more);
                add(&mut order, after);
                let edges = order.predecessors(node);
                prop_assert_eq!(edges.iter().map(with_ancestors).fold(0, |all, more| all | more), own);
                for &edge in edges {
                    prop_assert!(edges.iter().all(|&other| ancestors[other] >> edge & 1 == 0));
                }
                ancestors.push(own);
                if *barrier == 0 {
                    order.cut(Some(node));
                    before_barrier = own | 1 << node;
                }
            }

            let all = || 0..nodes.len();
            let are_ordered = |first: usize, second: usize| {
                first == second || ancestors[first.max(second)] >> first.min(second) & 1 == 1
            };
            let is_marked = |node: usize| nodes[node].2;
            let is_beside = order.runs_beside(is_marked);
            let mut side_by_side = Vec::new();
            for node in all() {
                for other in all() {
                    prop_assert_eq!(order.are_ordered(node, other), are_ordered(node, other));
                }
                let expected = all().any(|other| is_marked(other) && !are_ordered(node, other));
                prop_assert_eq!(is_beside[node], expected);
                if side_by_side.iter().all(|&other| !are_ordered(node, other)) {
                    side_by_side.push(node);
                }
            }
            let mut ends: Vec<usize> = Vec::new();
            for node in all() {
                match ends.iter_mut().find(|end| are_ordered(**end, node)) {
                    Some(end) => *end = node,
                    None => ends.push(node),
                }
            }
            prop_assert_eq!(order.width(|_| 1, 64), ends.len());
            prop_assert!(ends.len() >= side_by_side.len());
        }
    }
}

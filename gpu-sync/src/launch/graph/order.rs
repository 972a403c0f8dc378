//! Which nodes of a graph come before which. This is pure bookkeeping.
//!
//! A conditional is a *barrier*: it follows every earlier node, and every later one follows it or
//! is in it. So only the nodes since the last barrier can run side by side.

#[derive(Default)]
pub(super) struct Order {
    nodes: Vec<Ancestry>,
    /// The first node since the last barrier.
    floor: usize,
    /// That barrier, unless the nodes since are in one of its bodies.
    barrier: Option<usize>,
    /// What the next node follows.
    frontier: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Ancestry {
    /// Its edges, all from nodes of its own body.
    pub(super) after: Vec<usize>,
    floor: usize,
    /// A bit for each node from `floor` on that it follows.
    ancestors: Vec<u64>,
}

impl Ancestry {
    pub(super) fn follows(&self, node: usize) -> bool {
        let is_set = |bit: usize| {
            self.ancestors.get(bit / 64).is_some_and(|word| word >> (bit % 64) & 1 == 1)
        };
        node.checked_sub(self.floor).is_none_or(is_set)
    }

    fn follow(&mut self, node: usize, ancestry: &Self) {
        let bit = node - self.floor;
        self.ancestors.resize(self.ancestors.len().max(bit / 64 + 1), 0);
        self.ancestors
            .iter_mut()
            .zip(&ancestry.ancestors)
            .for_each(|(ours, theirs)| *ours |= theirs);
        self.ancestors[bit / 64] |= 1 << (bit % 64);
        self.after.push(node);
    }
}

impl Order {
    pub(super) fn of(&self, node: usize) -> &Ancestry {
        &self.nodes[node]
    }

    pub(super) fn are_ordered(&self, first: usize, second: usize) -> bool {
        first == second || self.nodes[first.max(second)].follows(first.min(second))
    }

    /// An upper bound on the total weight of the nodes that can run at once. `nodes` gives each
    /// index with its weight, in order of index. Counting stops beyond `most`, to keep the time
    /// linear.
    pub(super) fn width(&self, nodes: impl Iterator<Item = (usize, usize)>, most: usize) -> usize {
        // The last node of each chain, and the greatest weight in that chain.
        let mut chains: Vec<(usize, usize)> = Vec::new();
        for (node, weight) in nodes.filter(|&(_, weight)| weight > 0) {
            match chains.iter_mut().find(|(last, _)| self.nodes[node].follows(*last)) {
                Some(chain) => *chain = (node, chain.1.max(weight)),
                None => chains.push((node, weight)),
            }
            if chains.len() > most {
                break;
            }
        }
        chains.iter().map(|&(_, weight)| weight).sum()
    }

    pub(super) fn set_frontier(&mut self, nodes: Vec<usize>) {
        self.frontier = nodes;
    }

    /// The ancestry of a new node that follows the frontier, and each node that it `conflicts`
    /// with.
    pub(super) fn next(&self, conflicts: impl Fn(usize) -> bool) -> Ancestry {
        let mut ancestry = Ancestry { floor: self.floor, ..Ancestry::default() };
        for node in (self.floor..self.nodes.len()).rev() {
            if !ancestry.follows(node) && (self.frontier.contains(&node) || conflicts(node)) {
                ancestry.follow(node, &self.nodes[node]);
            }
        }
        if ancestry.after.is_empty() {
            ancestry.after.extend(self.barrier);
        }
        ancestry
    }

    pub(super) fn push(&mut self, ancestry: Ancestry) -> usize {
        self.nodes.push(ancestry);
        self.frontier = vec![self.nodes.len() - 1];
        self.nodes.len() - 1
    }

    /// Makes later nodes follow all nodes so far. They get an edge from `barrier`, if there is one.
    pub(super) fn cut(&mut self, barrier: Option<usize>) {
        self.floor = self.nodes.len();
        self.barrier = barrier;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn is_reachable(order: &Order, from: usize, to: usize) -> bool {
        let mut reached = vec![false; to + 1];
        reached[to] = true;
        for node in (from..=to).rev() {
            if reached[node] {
                order.of(node).after.iter().for_each(|&earlier| reached[earlier] = true);
            }
        }
        reached[from]
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        #[test]
        fn nodes_are_ordered_just_when_edges_join_them(
            nodes in prop::collection::vec((0..20u8, any::<Option<usize>>(), 0..40u8), 1..90),
        ) {
            let mut order = Order::default();
            for (index, &(buffer, after, barrier)) in nodes.iter().enumerate() {
                order.set_frontier(after.and_then(|node| node.checked_rem(index)).into_iter().collect());
                let ancestry = order.next(|other| barrier == 0 || nodes[other].0 == buffer);
                order.push(ancestry);
                if barrier == 0 {
                    order.cut(Some(index));
                }
                for (other, &(other_buffer, ..)) in nodes[..index].iter().enumerate() {
                    let is_ordered = order.are_ordered(other, index);
                    prop_assert_eq!(is_ordered, is_reachable(&order, other, index));
                    prop_assert!(is_ordered || other_buffer != buffer);
                }
            }
        }
    }
}

//! A replay: one launch of an executable graph, and its progress.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use fastrand::Rng;

use super::engines::Engines;
use super::grid::Grid;
use crate::base::{Fault, Handle, Latch};
use crate::causality::Clock;
use crate::device::memory::MemOpBatch;
use crate::device::objects::{
    Condition, ConditionalKind, ExecGraph, ExecOperation, Executable, Launch,
};
use crate::execution::ConditionValues;

#[derive(Debug)]
pub(crate) struct Replay {
    root: GraphRun,
    shared: SharedState,
}

/// The state that a replay's root graph shares with its child graphs and bodies.
#[derive(Debug)]
struct SharedState {
    launches: Arc<BTreeMap<Handle, Launch>>,
    conditions: Arc<ConditionValues>,
    rng: Rng,
}

/// One run of the root graph, a child graph or a body.
#[derive(Debug)]
struct GraphRun {
    graph: Arc<ExecGraph>,
    /// For each node, the dependencies that have yet to let it begin.
    unmet_dependencies: Vec<Dependencies>,
    /// For each node, those that have yet to end, and a latch that fires when all have.
    unended_dependencies: Vec<(Dependencies, Latch)>,
    /// What happens before the ends of the nodes so far.
    ended: Clock,
    ready: Vec<usize>,
    active: Vec<(usize, NodeState)>,
}

/// Some of a node's dependencies, and what happens before the others.
#[derive(Clone, Debug)]
struct Dependencies {
    count: usize,
    met: Clock,
}

impl Dependencies {
    /// Returns whether that was the last.
    fn meet(&mut self, clock: &Clock) -> bool {
        self.met.merge(clock);
        self.count -= 1;
        self.count == 0
    }
}

/// What a node that has begun is waiting for.
#[derive(Debug)]
enum NodeState {
    Done,
    Kernel {
        /// Taken once it has fired, and the kernel's dependents have been told.
        triggered: Option<Latch>,
        ended: Latch,
    },
    MemOps(MemOpBatch),
    Once(GraphRun),
    Loop {
        handle: u64,
        body: GraphRun,
    },
}

impl Replay {
    pub(crate) fn new(executable: &Executable, seed: u64) -> Self {
        let shared = SharedState {
            launches: Arc::clone(&executable.launches),
            conditions: Arc::new(ConditionValues::new(&executable.conditions)),
            rng: Rng::with_seed(seed),
        };
        Self { root: GraphRun::new(&executable.graph), shared }
    }

    pub(super) fn branches(&self) -> usize {
        self.root.graph.branches
    }

    /// Begins every node that can begin. Returns whether all nodes have ended.
    pub(super) fn advance(
        &mut self,
        engines: &mut Engines,
        order: &mut Clock,
    ) -> Result<bool, Fault> {
        self.root.advance(&mut self.shared, engines, order)
    }
}

impl GraphRun {
    fn new(graph: &Arc<ExecGraph>) -> Self {
        let all = graph
            .nodes
            .iter()
            .map(|node| Dependencies { count: node.dependencies, met: Clock::default() });
        let with_latch = |all: Dependencies| {
            let latch = if all.count == 0 { Latch::fired() } else { Latch::default() };
            (all, latch)
        };
        Self {
            graph: Arc::clone(graph),
            unmet_dependencies: all.clone().collect(),
            unended_dependencies: all.map(with_latch).collect(),
            ended: Clock::default(),
            ready: (0..graph.nodes.len())
                .filter(|&node| graph.nodes[node].dependencies == 0)
                .collect(),
            active: Vec::new(),
        }
    }

    /// `order` is what the whole graph comes after, and is advanced once every node has ended.
    fn advance(
        &mut self,
        shared: &mut SharedState,
        engines: &mut Engines,
        order: &mut Clock,
    ) -> Result<bool, Fault> {
        for (node, state) in mem::take(&mut self.active) {
            self.advance_node(node, state, shared, engines)?;
        }
        while !self.ready.is_empty() {
            // The driver promises no order among parallel nodes, so the seed picks one.
            let node = self.ready.swap_remove(shared.rng.usize(..self.ready.len()));
            let predecessors = self.unended_dependencies[node].1.clone();
            let node_order = &mut self.unmet_dependencies[node].met;
            *node_order = order.clone().merged(node_order);
            let state = shared.begin(
                &self.graph.nodes[node].operation,
                predecessors,
                engines,
                node_order,
            )?;
            self.advance_node(node, state, shared, engines)?;
        }
        if self.active.is_empty() {
            order.merge(&self.ended);
        }
        Ok(self.active.is_empty())
    }

    /// Advances a node that has begun. If it triggers or ends, its successors may become ready.
    fn advance_node(
        &mut self,
        node: usize,
        mut state: NodeState,
        shared: &mut SharedState,
        engines: &mut Engines,
    ) -> Result<(), Fault> {
        let order = &mut self.unmet_dependencies[node].met;
        let end = state.advance(shared, engines, order)?.then(|| mem::take(order));
        let is_kernel = matches!(state, NodeState::Kernel { .. });
        let trigger = match &mut state {
            NodeState::Kernel { triggered, .. } => triggered.take_if(|latch| latch.has_fired()),
            _ => None,
        };
        for &successor in &self.graph.nodes[node].successors {
            let is_programmatic = is_kernel && self.graph.nodes[successor].is_dependent;
            let met = if is_programmatic {
                trigger.as_ref().and_then(Latch::clock)
            } else {
                end.as_ref()
            };
            if met.is_some_and(|clock| self.unmet_dependencies[successor].meet(clock)) {
                self.ready.push(successor);
            }
            let (unended, all_ended) = &mut self.unended_dependencies[successor];
            if end.as_ref().is_some_and(|clock| unended.meet(clock)) {
                all_ended.fire(mem::take(&mut unended.met));
            }
        }
        match end {
            Some(clock) => self.ended.merge(&clock),
            None => self.active.push((node, state)),
        }
        Ok(())
    }
}

impl SharedState {
    fn begin(
        &mut self,
        operation: &ExecOperation,
        predecessors: Latch,
        engines: &mut Engines,
        order: &mut Clock,
    ) -> Result<NodeState, Fault> {
        Ok(match operation {
            ExecOperation::Kernel { node, is_leaf } => {
                let launch = self.launches[node].clone();
                let conditions = self.conditions.clone();
                let grid = Grid::new(launch, self.rng.u64(..), predecessors, Some(conditions));
                let triggered = Some(grid.triggered.latch.clone());
                let grid_done = grid.ended.latch.clone();
                let descendants_done = engines.launch(grid, order);
                // With driver 580, a graph does not wait for the child grids of a leaf kernel.
                let ended = if *is_leaf { grid_done } else { descendants_done };
                NodeState::Kernel { triggered, ended }
            }
            ExecOperation::Transfer(transfer) => {
                engines.transfer(transfer, order).map(|()| NodeState::Done)?
            }
            ExecOperation::MemOps(batch) => NodeState::MemOps(batch.clone()),
            ExecOperation::Child(graph) => NodeState::Once(GraphRun::new(graph)),
            &ExecOperation::Conditional(Condition { kind, handle }, ref bodies) => {
                let value = self.conditions.get(handle);
                let chosen = match kind {
                    ConditionalKind::If | ConditionalKind::While => usize::from(value == 0),
                    ConditionalKind::Switch => value as usize,
                };
                match bodies.get(chosen).map(GraphRun::new) {
                    None => NodeState::Done,
                    Some(body) if kind == ConditionalKind::While => {
                        NodeState::Loop { handle, body }
                    }
                    Some(body) => NodeState::Once(body),
                }
            }
        })
    }
}

impl NodeState {
    /// Returns whether the node has ended.
    fn advance(
        &mut self,
        shared: &mut SharedState,
        engines: &mut Engines,
        order: &mut Clock,
    ) -> Result<bool, Fault> {
        match self {
            Self::Done => Ok(true),
            Self::Kernel { ended, .. } => Ok(ended.acquire(order)),
            Self::MemOps(batch) => engines.run_batch(batch, order),
            Self::Once(run) => run.advance(shared, engines, order),
            Self::Loop { handle, body } => {
                // A body with no kernel ends at once. Bound the iterations here, or such a loop
                // would keep the worker from running blocks.
                for _ in 0..2 {
                    if !body.advance(shared, engines, order)? {
                        return Ok(false);
                    }
                    if shared.conditions.get(*handle) == 0 {
                        return Ok(true);
                    }
                    *body = GraphRun::new(&body.graph);
                }
                engines.poll_next_round();
                Ok(false)
            }
        }
    }
}

//! A replay: one launch of an executable graph, and its progress.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use fastrand::Rng;

use super::engines::Engines;
use super::grid::Grid;
use crate::base::{Handle, Latch};
use crate::device::memory::MemOpBatch;
use crate::device::objects::{
    Condition, ConditionalKind, ExecGraph, ExecOperation, Executable, Launch,
};
use crate::execution::{ConditionValues, Fault};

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
    /// For each node, how many of its dependencies have yet to let it begin.
    unmet_dependencies: Vec<usize>,
    /// For each node, how many of them have yet to end, and a latch that fires when all have.
    unended_dependencies: Vec<(usize, Latch)>,
    ready: Vec<usize>,
    active: Vec<(usize, NodeState)>,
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
    pub(super) fn advance(&mut self, engines: &mut Engines) -> Result<bool, Fault> {
        self.root.advance(&mut self.shared, engines)
    }
}

impl GraphRun {
    fn new(graph: &Arc<ExecGraph>) -> Self {
        let unmet_dependencies: Vec<_> = graph.nodes.iter().map(|node| node.dependencies).collect();
        let ready =
            (0..unmet_dependencies.len()).filter(|&node| unmet_dependencies[node] == 0).collect();
        let with_latch =
            |&count| (count, if count == 0 { Latch::fired() } else { Latch::default() });
        let unended_dependencies = unmet_dependencies.iter().map(with_latch).collect();
        Self {
            graph: Arc::clone(graph),
            unmet_dependencies,
            unended_dependencies,
            ready,
            active: Vec::new(),
        }
    }

    fn advance(&mut self, shared: &mut SharedState, engines: &mut Engines) -> Result<bool, Fault> {
        for (node, state) in mem::take(&mut self.active) {
            self.advance_node(node, state, shared, engines)?;
        }
        while !self.ready.is_empty() {
            // The driver promises no order among parallel nodes, so the seed picks one.
            let node = self.ready.swap_remove(shared.rng.usize(..self.ready.len()));
            let predecessors = self.unended_dependencies[node].1.clone();
            let state = shared.begin(&self.graph.nodes[node].operation, predecessors, engines)?;
            self.advance_node(node, state, shared, engines)?;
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
        let has_ended = state.advance(shared, engines)?;
        let is_kernel = matches!(state, NodeState::Kernel { .. });
        let has_triggered = match &mut state {
            NodeState::Kernel { triggered, .. } => {
                triggered.take_if(|latch| has_ended || latch.has_fired()).is_some()
            }
            _ => false,
        };
        for &successor in &self.graph.nodes[node].successors {
            let is_programmatic = is_kernel && self.graph.nodes[successor].is_dependent;
            if (is_programmatic && has_triggered) || (!is_programmatic && has_ended) {
                self.unmet_dependencies[successor] -= 1;
                self.ready.extend((self.unmet_dependencies[successor] == 0).then_some(successor));
            }
            let (unended, all_ended) = &mut self.unended_dependencies[successor];
            *unended -= usize::from(has_ended);
            if *unended == 0 {
                all_ended.fire();
            }
        }
        if !has_ended {
            self.active.push((node, state));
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
    ) -> Result<NodeState, Fault> {
        Ok(match operation {
            ExecOperation::Kernel { node, is_leaf } => {
                let launch = self.launches[node].clone();
                let conditions = self.conditions.clone();
                let grid = Grid::new(launch, self.rng.u64(..), predecessors, Some(conditions));
                let triggered = Some(grid.triggered.latch.clone());
                let grid_done = grid.ended.latch.clone();
                let descendants_done = engines.launch(grid)?;
                // With driver 580, a graph does not wait for the child grids of a leaf kernel.
                let ended = if *is_leaf { grid_done } else { descendants_done };
                NodeState::Kernel { triggered, ended }
            }
            ExecOperation::Transfer(transfer) => {
                engines.transfer(transfer).map(|()| NodeState::Done)?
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
    fn advance(&mut self, shared: &mut SharedState, engines: &mut Engines) -> Result<bool, Fault> {
        match self {
            Self::Done => Ok(true),
            Self::Kernel { ended, .. } => Ok(ended.has_fired()),
            Self::MemOps(batch) => engines.run_batch(batch),
            Self::Once(run) => run.advance(shared, engines),
            Self::Loop { handle, body } => {
                // A body with no kernel ends at once. Bound the iterations here, or such a loop
                // would keep the worker from running blocks.
                for _ in 0..2 {
                    if !body.advance(shared, engines)? {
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

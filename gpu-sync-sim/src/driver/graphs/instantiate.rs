//! Checking a graph, and making an executable one of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpu_sync_sys::driver::CUgraphExec;

use crate::base::{Handle, Outcome};
use crate::device::objects::{
    Executable, Graph, KernelNode, Launch, Node, Operation, Plan, Step, Task,
};
use crate::driver::call::argument::{INVALID_VALUE, Out, require};
use crate::driver::call::{Call, Session};

/// `CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY`. Nodes keep their priorities either way.
const USE_NODE_PRIORITY: u64 = 8;

pub(crate) fn instantiate(call: Call, out: Out<CUgraphExec>, graph: Handle, flags: u64) -> Outcome {
    let mut session = call.in_context_of(graph)?;
    require(!session.graphs.get(graph)?.is_nested)?;
    if flags & !USE_NODE_PRIORITY != 0 {
        return Err(session.unsupported(format_args!("the instantiation flags {flags:#x}")));
    }
    let mut planner = Planner {
        session: &mut session,
        launches: BTreeMap::new(),
        conditions: Vec::new(),
        used_conditions: Vec::new(),
    };
    let plan = planner.plan(graph, Position { is_in_body: false, is_last: true })?;
    let executable = planner.finish(plan)?;
    out.set_with(|| Ok(session.add(|state| &mut state.executables, executable).pointer()))
}

/// Where a node or a nested graph stands in the whole.
#[derive(Clone, Copy)]
struct Position {
    is_in_body: bool,
    /// No work follows it.
    is_last: bool,
}

struct Planner<'a> {
    session: &'a mut Session,
    launches: BTreeMap<Handle, Launch>,
    conditions: Vec<(u64, u32)>,
    used_conditions: Vec<u64>,
}

impl Planner<'_> {
    fn plan(&mut self, graph: Handle, outer: Position) -> Outcome<Arc<Plan>> {
        let Graph { nodes, conditions, user_objects, .. } = self.session.graphs.get(graph)?.clone();
        self.conditions.extend(conditions);
        let mut followers = vec![(Vec::new(), outer); nodes.len()];
        let mut steps = Vec::new();
        // Backwards, so that all that follows a node is known when its turn comes.
        while let Some((successors, position)) = followers.pop() {
            let index = followers.len();
            let Node { dependencies, operation, .. } =
                self.session.nodes.get(nodes[index])?.clone();
            let task = self.task(nodes[index], operation, position)?;
            for &dependency in &dependencies {
                let (successors, earlier) = &mut followers[dependency];
                successors.push(index);
                earlier.is_last &= position.is_last && task.is_empty();
            }
            steps.push(Step { task, dependencies: dependencies.len(), successors });
        }
        steps.reverse();
        Ok(Arc::new(Plan::new(steps, user_objects)))
    }

    fn task(&mut self, node: Handle, operation: Operation, position: Position) -> Outcome<Task> {
        if position.is_in_body
            && let Some(what) = self.unfit_for_a_body(&operation)
        {
            let why = format_args!("a conditional node's body cannot hold {what}");
            return Err(self.session.refuse(INVALID_VALUE, why));
        }
        Ok(match operation {
            Operation::Kernel(KernelNode { records_events: true, .. }) => {
                return Err(self.session.unsupported("running a graph with launch events"));
            }
            Operation::Transfer(transfer) if transfer.uses_pageable_memory() => {
                return Err(self.session.unsupported("running a graph with pageable copies"));
            }
            Operation::Kernel(KernelNode { launch, .. }) => {
                self.launches.insert(node, launch);
                Task::Kernel { node, is_leaf: position.is_last }
            }
            Operation::Transfer(transfer) => Task::Transfer(transfer),
            Operation::Values(batch) => Task::Values(batch),
            Operation::Child(graph) => Task::Child(self.plan(graph, position)?),
            Operation::Conditional { control, bodies } => {
                self.used_conditions.push(control.condition);
                let inside = Position { is_in_body: true, ..position };
                let bodies = bodies.iter().map(|&body| self.plan(body, inside));
                Task::Conditional(control, bodies.collect::<Outcome<_>>()?)
            }
        })
    }

    fn unfit_for_a_body(&self, operation: &Operation) -> Option<&'static str> {
        match operation {
            Operation::Values(_) => Some("a value operation"),
            Operation::Kernel(KernelNode { launch, .. }) => {
                if launch.context != self.session.device.primary_context() {
                    return Some("a kernel of a green context");
                }
                launch.kernel.needs.launches_children.then_some("a kernel that launches children")
            }
            _ => None,
        }
    }

    fn finish(self, plan: Arc<Plan>) -> Outcome<Executable> {
        let Self { session, launches, mut conditions, mut used_conditions } = self;
        conditions.sort_unstable();
        used_conditions.sort_unstable();
        if !conditions.iter().map(|&(handle, _)| handle).eq(used_conditions) {
            let why =
                "each conditional handle must be the graph's, and be used by exactly one node";
            return Err(session.refuse(INVALID_VALUE, why));
        }
        Ok(Executable { plan, launches: Arc::new(launches), conditions, last_run: None })
    }
}

//! Checking a graph and instantiating it.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpu_sync_sys::driver::CUgraphExec;

use crate::base::{DriverResult, Handle};
use crate::device::objects::{
    ExecGraph, ExecNode, ExecOperation, Executable, Graph, KernelNode, Launch, Node, Operation,
};
use crate::driver::call::argument::{INVALID_VALUE, Out, require};
use crate::driver::call::{Call, DeviceGuard};
use crate::driver::streams::stream::take_streams;

/// `CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY`. Nodes keep their priorities either way.
const USE_NODE_PRIORITY: u64 = 8;

pub(crate) fn instantiate(
    call: Call,
    out: Out<CUgraphExec>,
    graph: Handle,
    flags: u64,
) -> DriverResult {
    let mut guard = call.in_context_of(graph)?;
    require(!guard.graphs.get(graph)?.is_nested)?;
    if flags & !USE_NODE_PRIORITY != 0 {
        return Err(guard.unsupported(format_args!("the instantiation flags {flags:#x}")));
    }
    let mut instantiator = Instantiator {
        guard: &mut guard,
        launches: BTreeMap::new(),
        conditions: Vec::new(),
        used_conditions: Vec::new(),
    };
    let root = instantiator.graph(graph, Position { is_in_body: false, is_last: true })?;
    let executable = instantiator.finish(root)?;
    for &context in &executable.contexts {
        take_streams(&mut guard, context, executable.graph.streams)?;
    }
    out.set_with(|| Ok(guard.add(|state| &mut state.executables, executable).pointer()))
}

/// The position of a node or a nested graph within the root graph.
#[derive(Clone, Copy)]
struct Position {
    is_in_body: bool,
    /// No work depends on it, at any level of nesting.
    is_last: bool,
}

struct Instantiator<'a> {
    guard: &'a mut DeviceGuard,
    launches: BTreeMap<Handle, Launch>,
    conditions: Vec<(u64, u32)>,
    used_conditions: Vec<u64>,
}

impl Instantiator<'_> {
    fn graph(&mut self, graph: Handle, outer: Position) -> DriverResult<Arc<ExecGraph>> {
        let Graph { nodes, conditions, user_objects, .. } = self.guard.graphs.get(graph)?.clone();
        self.conditions.extend(conditions);
        let mut unvisited = vec![(Vec::new(), outer); nodes.len()];
        let mut exec_nodes = Vec::new();
        // Visit the nodes in reverse order, so that each one's successors are already known.
        while let Some((successors, position)) = unvisited.pop() {
            let index = unvisited.len();
            let Node { dependencies, operation, .. } = self.guard.nodes.get(nodes[index])?.clone();
            let is_dependent = self.guard.device.profile.has_hopper_features()
                && matches!(operation, Operation::Kernel(KernelNode { is_dependent: true, .. }));
            let operation = self.operation(nodes[index], operation, position)?;
            for &dependency in &dependencies {
                let (successors, earlier) = &mut unvisited[dependency];
                successors.push(index);
                earlier.is_last &= position.is_last && operation.is_empty();
            }
            exec_nodes.push(ExecNode {
                operation,
                dependencies: dependencies.len(),
                successors,
                is_dependent,
            });
        }
        exec_nodes.reverse();
        Ok(Arc::new(ExecGraph::new(exec_nodes, user_objects)))
    }

    fn operation(
        &mut self,
        node: Handle,
        operation: Operation,
        position: Position,
    ) -> DriverResult<ExecOperation> {
        if position.is_in_body
            && let Some(what) = self.forbidden_in_body(&operation)
        {
            let why = format_args!("a conditional node's body cannot hold {what}");
            return Err(self.guard.refuse(INVALID_VALUE, why));
        }
        Ok(match operation {
            Operation::Kernel(KernelNode { records_events: true, .. }) => {
                return Err(self.guard.unsupported("running a graph with launch events"));
            }
            Operation::Transfer(transfer) if transfer.uses_pageable_memory() => {
                return Err(self.guard.unsupported("running a graph with pageable copies"));
            }
            Operation::Kernel(KernelNode { launch, .. }) => {
                self.launches.insert(node, launch);
                ExecOperation::Kernel { node, is_leaf: position.is_last }
            }
            Operation::Transfer(transfer) => ExecOperation::Transfer(transfer),
            Operation::MemOps(batch) => ExecOperation::MemOps(batch),
            Operation::Child(graph) => ExecOperation::Child(self.graph(graph, position)?),
            Operation::Conditional { condition, bodies } => {
                self.used_conditions.push(condition.handle);
                let inside = Position { is_in_body: true, ..position };
                let bodies = bodies.iter().map(|&body| self.graph(body, inside));
                ExecOperation::Conditional(condition, bodies.collect::<DriverResult<_>>()?)
            }
        })
    }

    fn forbidden_in_body(&self, operation: &Operation) -> Option<&'static str> {
        match operation {
            Operation::MemOps(_) => Some("a value operation"),
            Operation::Kernel(KernelNode { launch, .. }) => {
                if launch.context != self.guard.device.primary_context() {
                    return Some("a kernel of a green context");
                }
                launch.kernel.program.launches_children.then_some("a kernel that launches children")
            }
            _ => None,
        }
    }

    fn finish(self, root: Arc<ExecGraph>) -> DriverResult<Executable> {
        let Self { guard, launches, mut conditions, mut used_conditions } = self;
        conditions.sort_unstable();
        used_conditions.sort_unstable();
        if !conditions.iter().map(|&(handle, _)| handle).eq(used_conditions) {
            let why =
                "each conditional handle must be the graph's, and be used by exactly one node";
            return Err(guard.refuse(INVALID_VALUE, why));
        }
        let of_kernels = launches.values().map(|launch| launch.context);
        let contexts = of_kernels.chain([guard.device.primary_context()]).collect();
        Ok(Executable {
            graph: root,
            launches: Arc::new(launches),
            contexts,
            conditions,
            last_run: None,
        })
    }
}

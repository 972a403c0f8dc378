//! Graphs as they are built, and the captures that build them.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread::ThreadId;

use gpu_sync_sys::driver::{
    CUgraphEdgeData, CUlaunchAttributeID, CUlaunchAttributeValue, CUresult, CUstreamCaptureMode,
};

use super::{Batch, Handle, Launch, Outcome, State, Transfer, UserObject};

/// A stream's capture in progress.
pub(crate) struct Capture {
    pub(crate) id: Handle,
    pub(crate) graph: Handle,
    /// The graph was made for this capture, and is not yet the caller's.
    pub(crate) owns_graph: bool,
    /// The nodes that the next one will follow.
    pub(crate) leaves: Vec<Handle>,
    /// The ordinary edges from the leaves, kept for a caller that has asked for them.
    pub(crate) edges: Vec<CUgraphEdgeData>,
    pub(crate) mode: CUstreamCaptureMode,
    pub(crate) thread: ThreadId,
    pub(crate) is_invalid: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Graph {
    /// In order of creation, so each comes after all that it depends on.
    pub(crate) nodes: Vec<Handle>,
    /// The conditional handles that were created on it, with the value that a launch gives each.
    pub(crate) conditions: Vec<(u64, u32)>,
    pub(crate) user_objects: Vec<Arc<UserObject>>,
    /// It is part of a node, and is destroyed with that.
    pub(crate) is_nested: bool,
}

#[derive(Clone)]
pub(crate) struct Node {
    graph: Handle,
    /// Its place among that graph's nodes.
    index: usize,
    /// The places of the nodes that it follows.
    pub(crate) dependencies: Vec<usize>,
    pub(crate) operation: Operation,
}

#[derive(Clone)]
pub(crate) enum Operation {
    Kernel(KernelNode),
    Transfer(Arc<Transfer>),
    Values(Batch),
    Child(Handle),
    Conditional { control: Control, bodies: Arc<[Handle]> },
}

#[derive(Clone)]
pub(crate) struct KernelNode {
    pub(crate) launch: Launch,
    pub(crate) attributes: HashMap<CUlaunchAttributeID, AttributeValue>,
    pub(crate) records_events: bool,
}

/// A launch attribute, kept to be handed back.
#[derive(Clone)]
pub(crate) struct AttributeValue(pub(crate) CUlaunchAttributeValue);

// SAFETY: the pointers that it may hold are never followed.
unsafe impl Send for AttributeValue {}

/// How a conditional node chooses a body.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Control {
    pub(crate) kind: ControlKind,
    pub(crate) condition: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ControlKind {
    If,
    While,
    Switch,
}

impl State {
    pub(crate) fn add_graph(&mut self, is_nested: bool) -> Handle {
        self.add(|state| &mut state.graphs, Graph { is_nested, ..Graph::default() })
    }

    /// The places of `nodes` in `graph`. Fails unless they are distinct nodes of it.
    pub(crate) fn places(&mut self, graph: Handle, nodes: &[Handle]) -> Outcome<Vec<usize>> {
        self.graphs.get(graph)?;
        let place = |&node| Some(self.nodes.get(node).ok().filter(|it| it.graph == graph)?.index);
        let mut places: Vec<_> = nodes.iter().filter_map(place).collect();
        places.sort_unstable();
        places.dedup();
        (places.len() == nodes.len()).then_some(places).ok_or(CUresult::CUDA_ERROR_INVALID_VALUE)
    }

    pub(crate) fn add_node(
        &mut self,
        graph: Handle,
        dependencies: Vec<usize>,
        operation: Operation,
    ) -> Outcome<Handle> {
        let index = self.graphs.get(graph)?.nodes.len();
        let node = Node { graph, index, dependencies, operation };
        let node = self.add(|state| &mut state.nodes, node);
        self.graphs.get(graph)?.nodes.push(node);
        Ok(node)
    }

    /// Makes a nested copy of a graph that has no conditional node.
    pub(crate) fn clone_graph(&mut self, original: Handle) -> Outcome<Handle> {
        let Graph { nodes, user_objects, .. } = self.graphs.get(original)?.clone();
        let copy = self.add_graph(true);
        self.graphs.get(copy)?.user_objects = user_objects;
        for node in nodes {
            let Node { dependencies, mut operation, .. } = self.nodes.get(node)?.clone();
            if let Operation::Child(child) = &mut operation {
                *child = self.clone_graph(*child)?;
            }
            self.add_node(copy, dependencies, operation)?;
        }
        Ok(copy)
    }

    pub(crate) fn destroy_graph(&mut self, graph: Handle) -> Outcome {
        for node in self.graphs.remove(graph)?.nodes {
            match self.nodes.remove(node)?.operation {
                Operation::Child(child) => self.destroy_graph(child)?,
                Operation::Conditional { bodies, .. } => {
                    bodies.iter().try_for_each(|&body| self.destroy_graph(body))?;
                }
                Operation::Kernel(_) | Operation::Transfer(_) | Operation::Values(_) => {}
            }
        }
        Ok(())
    }

    /// Ends a capture whose graph nobody will be given.
    pub(crate) fn abandon(&mut self, capture: Capture) -> Outcome {
        if capture.owns_graph { self.destroy_graph(capture.graph) } else { Ok(()) }
    }
}

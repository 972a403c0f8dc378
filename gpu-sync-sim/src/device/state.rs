//! The state that driver calls and the worker share, under the device's one lock.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use gpu_sync_sys::driver::{CUlimit, CUresult};

use super::call_log::CallLog;
use super::memory::{Allocator, Pool};
use super::objects::{
    CallerReferences, Capture, Event, Executable, Function, Graph, Module, Node, Operation,
    Overrides, SmResource, Stream, StreamPool,
};
use super::work::Queues;
use crate::base::{DriverResult, Handle, HandleTable};
use crate::environment;
use crate::hardware::partition::Partition;
use crate::hardware::profile::Profile;

const DEFAULT_LIMITS: [(CUlimit, usize); 6] = [
    (CUlimit::CU_LIMIT_STACK_SIZE, 1024),
    (CUlimit::CU_LIMIT_PRINTF_FIFO_SIZE, 1 << 20),
    (CUlimit::CU_LIMIT_MALLOC_HEAP_SIZE, 8 << 20),
    (CUlimit::CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT, 2048),
    (CUlimit::CU_LIMIT_MAX_L2_FETCH_GRANULARITY, 64),
    (CUlimit::CU_LIMIT_PERSISTING_L2_CACHE_SIZE, 0),
];

pub(crate) struct State {
    /// The error that killed the context. Every later call that needs the context returns it.
    pub(crate) sticky_error: Option<CUresult>,
    pub(crate) call_log: CallLog,
    last_handle: Handle,

    /// The SMs of the primary context, and of each green one.
    pub(crate) contexts: HandleTable<Arc<Partition>>,
    /// Never shrinks, and nor does `descriptors`: the driver API cannot destroy either kind.
    pub(crate) resources: HandleTable<SmResource>,
    pub(crate) descriptors: HandleTable<Partition>,
    /// Includes the null stream, under [`Handle::NULL`].
    pub(crate) streams: HandleTable<Stream>,
    pub(crate) events: HandleTable<Event>,
    pub(crate) modules: HandleTable<Module>,
    pub(crate) functions: HandleTable<Function>,
    pub(crate) pools: HandleTable<Pool>,
    pub(crate) graphs: HandleTable<Graph>,
    pub(crate) nodes: HandleTable<Node>,
    pub(crate) executables: HandleTable<Executable>,
    /// Each stays until its destructor has returned.
    pub(crate) user_objects: HandleTable<CallerReferences>,
    pub(crate) memory: Allocator,
    pub(crate) limits: HashMap<CUlimit, usize>,
    /// By kernel name.
    pub(crate) overrides: BTreeMap<String, Overrides>,

    pub(crate) checks_races: bool,
    pub(crate) context_retains: usize,
    /// Whether the device-side system calls `printf`, `malloc` and `assert` have been set up.
    pub(crate) has_syscalls: bool,
    /// By context.
    stream_pools: BTreeMap<Handle, StreamPool>,
    /// The number of calls that are waiting for all work to end. In the real driver they hold a
    /// lock that launches need, so launches block while this is not zero.
    pub(crate) draining_calls: usize,

    pub(crate) queues: Queues,
    /// The worker increments this, and wakes blocked calls, at a fixed interval of rounds. Those
    /// calls measure their wait in it, so a slow host does not make them look stalled.
    pub(crate) heartbeats: u64,
    pub(super) has_worker: bool,
    pub(super) has_new_work: bool,
}

impl State {
    pub(super) fn new(ordinal: u32, profile: &Profile) -> Self {
        let primary = Handle::context(ordinal);
        let mut contexts = HandleTable::default();
        contexts.insert(primary, Arc::new(Partition::whole(profile)));
        let mut streams = HandleTable::default();
        streams.insert(Handle::NULL, Stream::new(primary, 0));
        Self {
            sticky_error: None,
            call_log: CallLog::default(),
            last_handle: primary,
            contexts,
            resources: HandleTable::default(),
            descriptors: HandleTable::default(),
            streams,
            events: HandleTable::default(),
            modules: HandleTable::default(),
            functions: HandleTable::default(),
            pools: HandleTable::default(),
            graphs: HandleTable::default(),
            nodes: HandleTable::default(),
            executables: HandleTable::default(),
            user_objects: HandleTable::default(),
            memory: Allocator::new(ordinal),
            limits: DEFAULT_LIMITS.into(),
            overrides: BTreeMap::new(),
            checks_races: environment::checks_races().unwrap_or(true),
            context_retains: 0,
            has_syscalls: false,
            stream_pools: BTreeMap::new(),
            draining_calls: 0,
            queues: Queues::default(),
            heartbeats: 0,
            has_worker: false,
            has_new_work: false,
        }
    }

    /// Puts an object in its table, under a new handle.
    pub(crate) fn add<T>(
        &mut self,
        table: fn(&mut Self) -> &mut HandleTable<T>,
        object: T,
    ) -> Handle {
        let handle = self.new_handle();
        table(self).insert(handle, object);
        handle
    }

    pub(crate) fn new_handle(&mut self) -> Handle {
        self.last_handle = self.last_handle.next();
        self.last_handle
    }

    pub(crate) fn created_streams(&self) -> usize {
        self.streams.len() - 1
    }

    pub(crate) fn stream_pool(&mut self, context: Handle) -> &mut StreamPool {
        self.stream_pools.entry(context).or_default()
    }

    pub(crate) fn green_contexts(&self) -> usize {
        self.contexts.len() - 1
    }

    /// The SMs of a context. Fails if it is a green context that has been destroyed.
    pub(crate) fn partition(&mut self, context: Handle) -> DriverResult<Arc<Partition>> {
        self.contexts.get(context).cloned().map_err(|_| CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED)
    }

    pub(crate) fn is_capturing(&mut self, stream: Handle) -> DriverResult<bool> {
        Ok(self.streams.get(stream)?.capture.is_some())
    }

    /// Kills the context, and discards all queued work.
    pub(super) fn kill(&mut self, code: CUresult) {
        self.sticky_error.get_or_insert(code);
        self.queues = Queues::default();
    }

    pub(crate) fn add_graph(&mut self, is_nested: bool) -> Handle {
        self.add(|state| &mut state.graphs, Graph { is_nested, ..Graph::default() })
    }

    /// The indices of `nodes` in `graph`. Fails unless they are distinct nodes of that graph.
    pub(crate) fn node_indices(
        &mut self,
        graph: Handle,
        nodes: &[Handle],
    ) -> DriverResult<Vec<usize>> {
        self.graphs.get(graph)?;
        let index_of =
            |&node| Some(self.nodes.get(node).ok().filter(|node| node.graph == graph)?.index);
        let mut indices: Vec<_> = nodes.iter().filter_map(index_of).collect();
        indices.sort_unstable();
        indices.dedup();
        (indices.len() == nodes.len()).then_some(indices).ok_or(CUresult::CUDA_ERROR_INVALID_VALUE)
    }

    pub(crate) fn add_node(
        &mut self,
        graph: Handle,
        dependencies: Vec<usize>,
        operation: Operation,
    ) -> DriverResult<Handle> {
        let index = self.graphs.get(graph)?.nodes.len();
        let node = Node { graph, index, dependencies, operation };
        let node = self.add(|state| &mut state.nodes, node);
        self.graphs.get(graph)?.nodes.push(node);
        Ok(node)
    }

    /// Makes a nested copy of a graph that has no conditional node.
    pub(crate) fn clone_graph(&mut self, original: Handle) -> DriverResult<Handle> {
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

    pub(crate) fn destroy_graph(&mut self, graph: Handle) -> DriverResult {
        for node in self.graphs.remove(graph)?.nodes {
            match self.nodes.remove(node)?.operation {
                Operation::Child(child) => self.destroy_graph(child)?,
                Operation::Conditional { bodies, .. } => {
                    bodies.iter().try_for_each(|&body| self.destroy_graph(body))?;
                }
                Operation::Kernel(_) | Operation::Transfer(_) | Operation::MemOps(_) => {}
            }
        }
        Ok(())
    }

    /// Ends a capture without returning its graph, and destroys the graph if the capture created
    /// it.
    pub(crate) fn abandon(&mut self, capture: Capture) -> DriverResult {
        if capture.owns_graph { self.destroy_graph(capture.graph) } else { Ok(()) }
    }
}

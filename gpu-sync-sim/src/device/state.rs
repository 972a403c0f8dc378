//! All that driver calls and the worker share, under the device's one lock.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use gpu_sync_sys::driver::{CUlimit, CUresult};

use super::Outcome;
use super::function::{Function, Module, Overrides};
use super::graph::{Capture, Graph, Node};
use super::handle::{Handle, Table};
use super::ledger::Ledger;
use super::memory::Memory;
use super::plan::Executable;
use super::pool::Pool;
use super::queue::Queues;
use super::user_object::CallerReferences;
use crate::partition::Partition;
use crate::profile::Profile;
use crate::signal::Signal;

const DEFAULT_LIMITS: [(CUlimit, usize); 6] = [
    (CUlimit::CU_LIMIT_STACK_SIZE, 1024),
    (CUlimit::CU_LIMIT_PRINTF_FIFO_SIZE, 1 << 20),
    (CUlimit::CU_LIMIT_MALLOC_HEAP_SIZE, 8 << 20),
    (CUlimit::CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT, 2048),
    (CUlimit::CU_LIMIT_MAX_L2_FETCH_GRANULARITY, 64),
    (CUlimit::CU_LIMIT_PERSISTING_L2_CACHE_SIZE, 0),
];

pub(crate) struct State {
    /// The error that killed the context.
    pub(crate) fatal: Option<CUresult>,
    pub(crate) ledger: Ledger,
    last_handle: Handle,

    /// The SMs of the primary context, and of each green one.
    pub(crate) contexts: Table<Arc<Partition>>,
    /// The driver has no call that destroys these, or their descriptors.
    pub(crate) resources: Table<Resource>,
    pub(crate) descriptors: Table<Partition>,
    /// Those that were created, and the null stream under the null handle.
    pub(crate) streams: Table<Stream>,
    pub(crate) events: Table<Event>,
    pub(crate) modules: Table<Module>,
    pub(crate) functions: Table<Function>,
    pub(crate) pools: Table<Pool>,
    pub(crate) graphs: Table<Graph>,
    pub(crate) nodes: Table<Node>,
    pub(crate) executables: Table<Executable>,
    /// Each stays until its destructor has returned.
    pub(crate) user_objects: Table<CallerReferences>,
    pub(crate) memory: Memory,
    pub(crate) limits: HashMap<CUlimit, usize>,
    /// By kernel name.
    pub(crate) overrides: BTreeMap<String, Overrides>,

    pub(crate) context_retains: usize,
    /// Whether `printf`, `malloc` and `assert` have been set up.
    pub(crate) has_services: bool,
    /// The most streams there have been at once.
    pub(crate) most_streams: usize,
    /// The calls that wait for the device to drain. They hold a lock that launches need.
    pub(crate) draining_calls: usize,

    pub(crate) queues: Queues,
    /// Rises, and wakes callers, once in many rounds of running blocks or of polling words.
    pub(crate) beats: u64,
    pub(super) has_worker: bool,
    pub(super) has_new_work: bool,
}

impl State {
    pub(super) fn new(ordinal: u32, profile: &Profile) -> Self {
        let primary = Handle::context(ordinal);
        let mut contexts = Table::default();
        contexts.insert(primary, Arc::new(Partition::whole(profile)));
        let mut streams = Table::default();
        streams.insert(Handle::NULL, Stream::new(primary, 0));
        Self {
            fatal: None,
            ledger: Ledger::default(),
            last_handle: primary,
            contexts,
            resources: Table::default(),
            descriptors: Table::default(),
            streams,
            events: Table::default(),
            modules: Table::default(),
            functions: Table::default(),
            pools: Table::default(),
            graphs: Table::default(),
            nodes: Table::default(),
            executables: Table::default(),
            user_objects: Table::default(),
            memory: Memory::new(ordinal),
            limits: DEFAULT_LIMITS.into(),
            overrides: BTreeMap::new(),
            context_retains: 0,
            has_services: false,
            most_streams: 0,
            draining_calls: 0,
            queues: Queues::default(),
            beats: 0,
            has_worker: false,
            has_new_work: false,
        }
    }

    /// Puts an object in its table, under a new handle.
    pub(crate) fn add<T>(&mut self, table: fn(&mut Self) -> &mut Table<T>, object: T) -> Handle {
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

    pub(crate) fn green_contexts(&self) -> usize {
        self.contexts.len() - 1
    }

    /// The SMs of a context that something still refers to.
    pub(crate) fn partition(&mut self, context: Handle) -> Outcome<Arc<Partition>> {
        self.contexts.get(context).cloned().map_err(|_| CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED)
    }

    pub(crate) fn is_capturing(&mut self, stream: Handle) -> Outcome<bool> {
        Ok(self.streams.get(stream)?.capture.is_some())
    }

    /// Kills the context. Queued work never happens.
    pub(super) fn die(&mut self, code: CUresult) {
        self.fatal.get_or_insert(code);
        self.queues = Queues::default();
    }
}

/// Some SMs, as a query or a split has named them.
#[derive(Clone, Debug)]
pub(crate) struct Resource {
    pub(crate) partition: Partition,
    /// The split that gave it, if one did.
    pub(crate) split: Option<Handle>,
}

pub(crate) struct Stream {
    pub(crate) context: Handle,
    pub(crate) priority: i32,
    /// Its work and the null stream's wait for each other.
    pub(crate) is_blocking: bool,
    /// The end of its last work.
    pub(crate) idle: Signal,
    /// If that work is a launch, the point at which a dependent launch may start.
    pub(crate) released: Option<Signal>,
    pub(crate) launches: u64,
    pub(crate) capture: Option<Capture>,
}

impl Stream {
    pub(crate) fn new(context: Handle, priority: i32) -> Self {
        Self {
            context,
            priority,
            is_blocking: false,
            idle: Signal::fired(),
            released: None,
            launches: 0,
            capture: None,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Event {
    pub(crate) is_timed: bool,
    pub(crate) record: Record,
}

/// What an event stands for.
#[derive(Clone, Debug)]
pub(crate) enum Record {
    Never,
    /// If `cuEventRecord` made it, it has the stream and the time of that call.
    Point(Signal, Option<(Handle, Instant)>),
    /// A moment of a captured launch.
    Captured,
}

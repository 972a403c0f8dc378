//! Adding nodes, and putting them in order.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::node::NodeInfo;
use super::order::{Nodes, Order};
use super::users::MemoryUsers;
use super::{Graph, Node};
use crate::base::sync::{AtomicU64, Ordering};
use crate::driver::{Current, Position, RawGraph, RawStream};
use crate::error::{Error, Result};
use crate::launch::{KernelNode, OwnedGraph};
use crate::runtime::admission::Queues;
use crate::runtime::memory::SharedUse;
use crate::runtime::stream::Stream;

/// A [`Graph`] that is being built. [`Stream::graph`] makes one.
///
/// Each node follows the one before it, as on a stream, unless [`after`](Self::after) says
/// otherwise. Buffers order nodes too: one that writes a buffer follows every earlier use of it,
/// and one that reads it follows every earlier write. Nodes that take the same [`Condition`] run in
/// the order in which they were added. Borrows end when each call returns.
///
/// A call that is refused adds nothing. After a failure of the driver, or of a conditional's body,
/// every later call fails.
///
/// ```
/// # use gpu_sync::Blocks;
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let scale = kernels.scale.plan(&stream, Blocks::new(1).threads(32))?;
/// let mut x = stream.zeroed(2)?;
/// let mut y = stream.zeroed(2)?;
/// let mut builder = stream.graph()?;
/// builder.fill(&mut x, 1.5)?;
/// builder.launch(scale.call(2.0, &mut x))?;
/// builder.copy(&x, &mut y)?;
/// builder.finish()?.replay()?;
/// assert_eq!(stream.download(&y)?, [3.0, 3.0]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
///
/// [`Condition`]: crate::Condition
pub struct GraphBuilder {
    pub(super) id: u64,
    /// Before `stream`, which may be all that keeps its nodes' green context alive.
    pub(super) raw: OwnedGraph,
    pub(super) stream: Stream,
    pub(super) order: Order,
    pub(super) nodes: Vec<NodeInfo>,
    pub(super) memory_users: MemoryUsers,
    /// The last node that may set each condition, by its handle. CUDA leaves racing sets undefined.
    pub(super) last_setters: BTreeMap<u64, usize>,
    /// The conditional's body that new nodes go in. 0 is the graph itself.
    pub(super) body: usize,
    /// The handles of the conditions that steer no conditional yet.
    pub(super) unused_conditions: BTreeSet<u64>,
    /// A call failed half way, so the driver's graph may hold a node that `nodes` lacks.
    pub(super) is_poisoned: bool,
}

/// The place in the driver's graph where the next operation goes.
pub(super) struct Cursor<'a> {
    pub(super) current: Current<'static>,
    pub(super) graph: &'a mut RawGraph,
    pub(super) stream: &'a Stream,
    pub(super) body: usize,
    /// The kernel that the next operation follows, if it follows nothing else.
    pub(super) predecessor: Option<&'a KernelNode>,
    leaves: Nodes,
}

impl Cursor<'_> {
    /// Adds the calls that `record` makes on the stream that it is given.
    pub(super) fn chain(
        &mut self,
        record: impl FnOnce(&Current<'_>, &RawStream) -> Result<()>,
    ) -> Result<()> {
        let private = self.stream.lease_for_capture()?;
        self.add(|current, graph, position| {
            let record = || record(current, &private);
            Ok(vec![current.add_chain(graph, position, &private, record)?])
        })
    }

    /// Adds whatever `add` does. That returns the nodes that the next operation must follow.
    pub(super) fn add(
        &mut self,
        add: impl FnOnce(&Current<'_>, &mut RawGraph, Position<'_>) -> Result<Vec<usize>>,
    ) -> Result<()> {
        let position = Position { body: self.body, after: &self.leaves, is_programmatic: false };
        self.leaves = Nodes::from_slice(&add(&self.current, self.graph, position)?);
        self.predecessor = None;
        Ok(())
    }
}

/// What a node needs from the nodes before it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Needs {
    /// It follows the conflicting uses of its buffers.
    Buffers,
    /// It follows those, and its kernels must find the stream stopped if a host step has failed.
    HostFailure,
    /// It follows every node, and must find the stream stopped if a host step has failed.
    AllNodes,
}

impl Stream {
    /// Starts a graph that is to be replayed on this stream.
    ///
    /// # Errors
    ///
    /// Only if the driver fails.
    #[doc(alias("cuGraphCreate", "cuStreamBeginCapture"))]
    pub fn graph(&self) -> Result<GraphBuilder> {
        static GRAPHS: AtomicU64 = AtomicU64::new(0);
        // A program that only builds and replays would otherwise never release its dropped graphs.
        self.gpu().collect()?;
        Ok(GraphBuilder {
            id: GRAPHS.fetch_add(1, Ordering::Relaxed),
            stream: self.clone(),
            raw: OwnedGraph::new(self.gpu(), self.gpu().enter()?.create_graph()?),
            order: Order::default(),
            nodes: Vec::new(),
            body: 0,
            memory_users: MemoryUsers::default(),
            last_setters: BTreeMap::new(),
            unused_conditions: BTreeSet::new(),
            is_poisoned: false,
        })
    }
}

impl GraphBuilder {
    /// Makes the next node follow just these, and not the last one. With none, it starts a branch.
    ///
    /// Branches may run at the same time, but need not: put kernels that wait for each other in a
    /// [group](Self::group).
    ///
    /// ```
    /// # use gpu_sync::Blocks;
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let mut x = stream.zeroed(1)?;
    /// let mut y = stream.zeroed(1)?;
    /// let axpy = kernels.axpy.plan(&stream, Blocks::new(1).threads(32))?;
    /// let mut builder = stream.graph()?;
    /// let left = builder.fill(&mut x, 1.0)?;
    /// let right = builder.after(&[])?.fill(&mut y, 2.0)?;
    /// builder.after(&[left, right])?.launch(axpy.call(10.0, &x, &mut y))?;
    /// builder.finish()?.replay()?;
    /// assert_eq!(stream.download(&y)?, [12.0]);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] for another graph's node.
    pub fn after(&mut self, nodes: &[Node]) -> Result<&mut Self> {
        let indices = nodes.iter().map(|node| node.index_in(self.id)).collect::<Result<_>>()?;
        self.order.set_frontier(indices);
        Ok(self)
    }

    /// Makes the graph ready to replay.
    ///
    /// # Errors
    ///
    /// - [`Error::WouldStall`] if a node waits for one that it does not follow.
    /// - [`Error::Invalid`] if no conditional uses one of its conditions.
    /// - [`Error::WaiterLive`] if a waiter does not end in time, and the graph has captured calls,
    ///   a conditional, more than 512 nodes, or more branches than the driver has spare streams
    ///   for. Instantiating such a graph may wait for running kernels.
    /// - [`Error::Unsupported`] if it needs a background thread, and none can be started.
    #[doc(alias = "cuGraphInstantiate")]
    pub fn finish(self) -> Result<Graph> {
        self.check_not_poisoned()?;
        if self.body != 0 {
            return Err(invalid("it cannot be finished from within a body"));
        }
        if !self.unused_conditions.is_empty() {
            return Err(invalid("one of its conditions steers no `if`, `while` or `switch`"));
        }
        Graph::new(self)
    }

    /// Adds another library's captured calls as one node. They may print.
    pub(crate) fn add_child(
        &mut self,
        child: &mut RawGraph,
        shared_uses: Vec<SharedUse>,
        queues: Queues,
    ) -> Result<Node> {
        let label = "captured calls".into();
        let info = NodeInfo {
            label,
            shared_uses: shared_uses.into(),
            queues,
            is_captured: true,
            prints: true,
            ..NodeInfo::default()
        };
        self.add(info, Needs::Buffers, |cursor, _| {
            cursor.add(|current, graph, position| {
                Ok(vec![current.add_child(graph, position, child)?])
            })
        })
    }

    pub(super) fn check_not_poisoned(&self) -> Result<()> {
        match self.is_poisoned {
            true => Err(invalid("an earlier call on its builder failed or panicked half way")),
            false => Ok(()),
        }
    }

    /// Adds a node. `record` adds it to the driver's graph, and may complete its `NodeInfo`.
    pub(super) fn add(
        &mut self,
        mut info: NodeInfo,
        needs: Needs,
        record: impl FnOnce(&mut Cursor<'_>, &mut NodeInfo) -> Result<()>,
    ) -> Result<Node> {
        self.check_not_poisoned()?;
        let gpu = self.stream.gpu();
        info.shared_uses.iter().try_for_each(|shared| shared.memory.check_retainable(gpu))?;
        let edges = self.edges_for(&info, needs);
        let predecessors = || edges.iter().map(|&index| &self.nodes[index]);
        let mut leaves: Nodes =
            predecessors().flat_map(|earlier| earlier.leaves.iter().copied()).collect();
        // A node that is empty passes on the leaves before it, so some may come twice.
        leaves.sort_unstable();
        leaves.dedup();
        let mut launches = predecessors().flat_map(|earlier| &earlier.launches);
        let predecessor = launches.find(|launch| leaves[..] == [launch.node]);
        let stream = &self.stream;
        let mut cursor = Cursor {
            current: gpu.enter()?,
            graph: &mut self.raw,
            stream,
            body: self.body,
            predecessor: predecessor.map(|launch| &launch.kernel),
            leaves,
        };

        self.is_poisoned = true;
        let follows_host_step = predecessors().any(|earlier| earlier.host_may_have_failed);
        info.follows_failure_copy = follows_host_step && needs != Needs::Buffers;
        info.host_may_have_failed |= follows_host_step && needs == Needs::Buffers;
        if info.follows_failure_copy {
            cursor
                .chain(|current, private| stream.timeline().copy_host_failed(current, private))?;
        }
        record(&mut cursor, &mut info)?;
        self.is_poisoned = false;
        let leaves = cursor.leaves;
        let index = self.order.push(edges);
        for (position, used) in info.shared_uses.iter().enumerate() {
            self.memory_users.add(index, position, &used.memory, used.access);
        }
        self.last_setters.extend(info.conditions.iter().map(|condition| (condition.handle, index)));
        self.nodes.push(NodeInfo { body: self.body, leaves, ..info });
        Ok(Node { graph: self.id, index })
    }

    /// The nodes from which a new one needs edges.
    fn edges_for(&self, info: &NodeInfo, needs: Needs) -> Nodes {
        if needs == Needs::AllNodes {
            return self.order.edges_for(self.order.sinks());
        }
        let index = self.nodes.len();
        let uses = info.shared_uses.iter();
        let users =
            uses.flat_map(|used| self.memory_users.conflicts(index, &used.memory, used.access));
        let conditions = info.conditions.iter();
        let setters = conditions.filter_map(|condition| self.last_setters.get(&condition.handle));
        self.order.edges_for(users.chain(setters.copied()))
    }
}

pub(super) fn invalid(reason: impl Into<String>) -> Error {
    Error::Invalid { what: "graph", reason: reason.into() }
}

impl fmt::Debug for GraphBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes = self.nodes.len();
        f.debug_struct("GraphBuilder").field("nodes", &nodes).field("stream", &self.stream).finish()
    }
}

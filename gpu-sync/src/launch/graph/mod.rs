//! Work that is recorded once, and replayed with one launch.

#![allow(unsafe_code)]

mod builder;
mod conditional;
mod dot;
mod kernels;
mod node;
mod order;
mod queues;
mod signals;
mod steps;
mod summary;
mod transfers;
mod update;
mod users;

use std::{fmt, mem};

pub use self::builder::GraphBuilder;
use self::node::NodeInfo;
use self::order::Order;
use self::signals::SignalUsers;
use self::steps::Steps;
use self::summary::Summary;
use self::users::MemoryUsers;
use crate::base::sync::{Arc, AtomicBool, OnceLock, Ordering};
use crate::driver::{Executable, trace};
use crate::error::{Error, Result};
use crate::launch::OwnedGraph;
use crate::runtime::completion::Completion;
use crate::runtime::stream::{
    Access, AccessTracker, ReleaseThreads, Reporting, Setup, Stream, Submission, SyncPoint, Waits,
    Work, WorkKind,
};

/// Uploading a graph of 1,600 nodes does not wait for running kernels, and one of 5,000 does. One
/// of our nodes can be a few of the driver's.
const MAX_NODES_WITHOUT_GAP: usize = 512;

/// A node of one graph. Give it to [`GraphBuilder::after`] or [`Graph::update`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    graph: u64,
    index: usize,
}

impl Node {
    fn index_in(self, graph: u64) -> Result<usize> {
        match self.graph == graph {
            true => Ok(self.index),
            false => Err(builder::invalid("it was given another graph's node")),
        }
    }
}

/// Work that is replayed as one piece on its stream. A [`GraphBuilder`] makes it.
///
/// It keeps alive all that it uses, and may be dropped while replays are queued. Its buffers stay
/// the caller's: each replay is ordered with their other uses, as a launch is, so they can be read
/// and refilled between replays. Replays from several threads are serialised. A replay waits while
/// another thread reads or writes one of its buffers from the host.
///
/// ```
/// # use gpu_sync::Blocks;
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let mut x = stream.upload(&[1.0])?;
/// let scale = kernels.scale.plan(&stream, Blocks::new(1).threads(32))?;
/// let mut builder = stream.graph()?;
/// builder.launch(scale.call(2.0, &mut x))?;
/// let graph = builder.finish()?;
/// for _ in 0..3 {
///     graph.replay()?;
/// }
/// assert_eq!(stream.download(&x)?, [8.0]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[doc(alias("CUgraph", "CUgraphExec"))]
pub struct Graph {
    id: u64,
    stream: Stream,
    raw: OwnedGraph,
    nodes: Vec<NodeInfo>,
    order: Order,
    memory_users: MemoryUsers,
    signal_users: SignalUsers,
    summary: Summary,
    /// Worked out by the first numbered replay, and again after an update has changed an endpoint.
    waits: OnceLock<Waits>,
    /// Set if the driver failed in the middle of an update. Every later replay returns it.
    failure: Arc<OnceLock<Error>>,
}

impl Graph {
    fn new(builder: GraphBuilder) -> Result<Self> {
        let GraphBuilder { id, stream, mut raw, order, nodes, memory_users, .. } = builder;
        let mut signal_users = SignalUsers::default();
        for (index, node) in nodes.iter().enumerate() {
            if node.launches.iter().any(|launch| !launch.endpoints.is_empty()) {
                signal_users.add(index, &node.wait_set()?);
            }
        }
        signal_users.check(&order)?;
        let summary = Summary::of(&nodes, &order)?;
        raw.needs_gap = raw.len() > MAX_NODES_WITHOUT_GAP || nodes.iter().any(NodeInfo::needs_gap);
        let launches = nodes.iter().flat_map(|node| &node.launches);
        let streams = launches.map(|launch| &launch.kernel.stream).chain([&stream]);
        raw.instantiate("finishing a graph", streams)?;
        Ok(Self {
            id,
            stream,
            raw,
            nodes,
            order,
            memory_users,
            signal_users,
            summary,
            waits: OnceLock::new(),
            failure: Arc::default(),
        })
    }

    /// The stream that it is replayed on.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Queues the whole graph. A stall, a bad index or a failed host step in it fails the replay as
    /// it would a launch.
    ///
    /// A graph of kernels that take only values and spans is launched with one driver call.
    ///
    /// # Errors
    ///
    /// - [`Error::WouldStall`] if it would follow, or not fit beside, a waiter that needs it, or if
    ///   it must be [held](crate#held-work) and cannot be.
    /// - [`Error::InUse`] if a job or a service has one of its buffers.
    #[doc(alias("cuGraphLaunch", "launch"))]
    pub fn replay(&self) -> Result<Completion> {
        if let Some(failure) = self.failure.get() {
            return Err(failure.clone());
        }
        let summary = &self.summary;
        let setup =
            Setup { prints: summary.prints, urgency: summary.urgency.as_ref(), ..Setup::default() };
        let work = Work {
            demand: summary.demand,
            setup,
            ..Work::new(WorkKind::Launch, self.memory_users.uses())
        };
        let (point, reporting) = if summary.is_numbered {
            (self.submit_numbered(work)?, Reporting::Stream)
        } else {
            (self.enqueue(self.stream.accept(work)?, Replay::launch)?, Reporting::None)
        };
        trace::graph_replayed(self.nodes.len(), point.epoch.timeline.id());
        Ok(Completion::of_launch(point, summary.wait_set.name, reporting))
    }

    #[inline(never)]
    fn submit_numbered<'a>(
        &self,
        work: Work<'_, impl Iterator<Item = (&'a AccessTracker, Access)> + Clone>,
    ) -> Result<SyncPoint> {
        let mut waits = self.waits.get_or_init(|| self.summary.waits(&self.nodes)).clone();
        let setup = Setup { reporting: Reporting::Stream, checks_for_failure: true, ..work.setup };
        let start_limit = waits.set.start_limit;
        let work = Work { setup, waits: Some(&mut waits), start_limit, ..work };
        let submission = self.stream.accept(work)?;
        let steps =
            self.summary.release_threads.map(|threads| (threads, Arc::clone(&self.summary.steps)));
        self.enqueue(submission, |replay, submission| replay.launch_numbered(submission, steps))
    }

    #[inline(always)]
    fn enqueue(
        &self,
        submission: Submission<'_>,
        launch: impl FnOnce(Replay, &mut Submission<'_>) -> Result<()> + Send + 'static,
    ) -> Result<SyncPoint> {
        let replay =
            Replay { graph: self.raw.executable(), counting_blocks: self.summary.counting_blocks };
        if !submission.is_held() {
            return submission.enqueue_now(|submission| launch(replay, submission));
        }
        // An update that is held ahead of this may yet fail.
        let failure = Arc::clone(&self.failure);
        submission.enqueue(move |submission| match failure.get() {
            Some(failure) => Err(failure.clone()),
            None => launch(replay, submission),
        })
    }
}

/// What the driver needs to launch a graph. It is made for work that uses all the graph's memory.
#[derive(Clone, Copy)]
struct Replay {
    graph: Executable,
    counting_blocks: u64,
}

impl Replay {
    #[inline(always)]
    fn launch(self, submission: &mut Submission<'_>) -> Result<()> {
        let context = submission.timeline.gpu.context();
        let stream = submission.stream();
        // SAFETY: each kernel has a checked shape and its declared arguments. The uses of all
        // memory have been added, and the graph's `drop` keeps the rest until this work has ended.
        // The submission has the graph's stream to itself.
        let launch = || unsafe { context.launch_graph(self.graph, stream) };
        submission.log_replay(self.counting_blocks, launch)
    }

    /// Launches between two writes of the replay's sequence number.
    fn launch_numbered(
        self,
        submission: &mut Submission<'_>,
        steps: Option<(ReleaseThreads, Steps)>,
    ) -> Result<()> {
        submission.report_started()?;
        // The launch may block until the host steps have run, so their release task comes first.
        let was_refused = Arc::new(AtomicBool::new(false));
        if let Some((release_threads, steps)) = steps {
            submission.note_host_may_fail();
            let task = steps::release_task(steps, submission.point(), Arc::clone(&was_refused));
            release_threads.add(&submission.point(), task);
        }
        self.launch(submission).inspect_err(|_| was_refused.store(true, Ordering::Release))?;
        // The replay is running, so it must stay in the wait graph. If this fails, a query of the
        // driver finds its end.
        let _ = submission.report_finished();
        Ok(())
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let mut nodes = mem::take(&mut self.nodes);
        nodes.iter_mut().for_each(NodeInfo::release_uses);
        // A borrowed stream may be all that keeps the nodes' green context alive.
        let borrowed = self.stream.timeline().is_borrowed().then(|| self.stream.clone());
        self.stream.keep_alive((self.raw.take(), nodes, borrowed));
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes: Vec<_> = self.nodes.iter().map(|node| &node.label).collect();
        f.debug_struct("Graph").field("nodes", &nodes).field("stream", &self.stream).finish()
    }
}

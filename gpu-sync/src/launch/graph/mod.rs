//! Work that is recorded once, and replayed with one launch.

#![allow(unsafe_code)]

mod builder;
mod conditional;
mod dot;
mod kernels;
mod node;
mod order;
mod queues;
mod steps;
mod summary;
mod transfers;

use std::{fmt, mem};

pub use self::builder::GraphBuilder;
use self::node::NodeInfo;
use self::order::Order;
use self::summary::Summary;
use crate::base::sync::{Arc, AtomicBool, Ordering};
use crate::driver::trace;
use crate::error::{Error, Result};
use crate::launch::OwnedGraph;
use crate::runtime::completion::Completion;
use crate::runtime::stream::{
    Access, AccessTracker, Reporting, Stream, Submission, SyncPoint, Work,
};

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
    summary: Summary,
    /// Set if the driver failed in the middle of an update. Every later replay returns it.
    failure: Option<Error>,
}

impl Graph {
    fn new(builder: GraphBuilder) -> Result<Self> {
        let GraphBuilder { id, stream, mut raw, order, nodes, .. } = builder;
        let gpu = stream.gpu();
        let summary = Summary::of(&nodes, &order)?;
        let current = gpu.enter()?;
        gpu.admission().sync_call("finishing a graph", || {
            current.instantiate(&mut raw, gpu.utility_stream())
        })?;
        Ok(Self { id, stream, raw, nodes, order, summary, failure: None })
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
    /// - [`Error::WouldStall`] if it cannot run beside the waiters that are live, or if its
    ///   branches would fill the hardware queues behind one.
    /// - [`Error::InUse`] if a job or a service has one of its buffers.
    #[doc(alias("cuGraphLaunch", "launch"))]
    pub fn replay(&self) -> Result<Completion> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let summary = &self.summary;
        let work =
            Work { demand: summary.demand, prints: summary.prints, ..Work::using(summary.uses()) };
        let (point, reporting) = if summary.is_numbered {
            (self.submit_numbered(work)?, Reporting::Stream)
        } else {
            (self.stream.submit(work, |submission| self.launch(submission))?, Reporting::None)
        };
        trace::graph_replayed(self.nodes.len(), point.epoch.timeline.id());
        Ok(Completion::of_launch(point, summary.waits.set.name, reporting))
    }

    #[inline(never)]
    fn submit_numbered<'a>(
        &self,
        work: Work<'_, impl Iterator<Item = (&'a AccessTracker, Access)> + Clone>,
    ) -> Result<SyncPoint> {
        let mut waits = self.summary.waits.clone();
        let work = Work {
            reporting: Reporting::Stream,
            waits: Some(&mut waits),
            checks_for_failure: true,
            ..work
        };
        self.stream.submit(work, |submission| self.launch_numbered(submission))
    }

    /// Launches between two writes of the replay's sequence number.
    fn launch_numbered(&self, submission: &mut Submission<'_>) -> Result<()> {
        submission.report_started()?;
        // The launch may block until the host steps have run, so their release task comes first.
        let was_refused = Arc::new(AtomicBool::new(false));
        if let Some(release_threads) = self.summary.release_threads {
            submission.note_host_may_fail();
            let steps = Arc::clone(&self.summary.steps);
            let task = steps::release_task(steps, submission.point(), Arc::clone(&was_refused));
            release_threads.add(&submission.point(), task);
        }
        self.launch(submission).inspect_err(|_| was_refused.store(true, Ordering::Release))?;
        // The replay is running, so it must stay in the wait graph. If this fails, a query of the
        // driver finds its end.
        let _ = submission.report_finished();
        Ok(())
    }

    #[inline(always)]
    fn launch(&self, submission: &mut Submission<'_>) -> Result<()> {
        let context = submission.timeline.gpu.context();
        let stream = submission.stream();
        // SAFETY: each kernel has a checked shape and its declared arguments. The uses of all
        // memory have been added, and `drop` keeps the rest. The submission has the graph's stream
        // to itself.
        let launch = || unsafe { context.launch_graph(&self.raw, stream) };
        submission.log_replay(self.summary.counting_blocks, launch)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let mut nodes = mem::take(&mut self.nodes);
        nodes.iter_mut().for_each(NodeInfo::release_uses);
        self.stream.keep_alive((self.raw.take(), nodes));
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nodes: Vec<_> = self.nodes.iter().map(|node| &node.label).collect();
        f.debug_struct("Graph").field("nodes", &nodes).field("stream", &self.stream).finish()
    }
}

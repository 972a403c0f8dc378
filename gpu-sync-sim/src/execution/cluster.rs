//! What the blocks of a cluster share: each other's shared memory, and a barrier. Without clusters,
//! each block is one by itself.

use std::cell::RefCell;
use std::collections::HashMap;

use super::executor::{Executor, Step};
use crate::base::lanes::Lanes;
use crate::base::{Fault, RawBytes};
use crate::race::{RemoteAccesses, Rendezvous, Shadow};

pub(super) struct Cluster {
    pub(super) blocks: Vec<Member>,
    shared_bytes: u32,
    /// The number of times that the barrier has completed.
    phase: u64,
    live_threads: u32,
    /// Those of them that have yet to arrive at the barrier.
    pending_threads: u32,
    arrivals: Rendezvous,
    completed: Rendezvous,
}

/// The part of a block that its peers can reach.
pub(super) struct Member {
    /// `None` once the block has exited.
    memory: Option<RawBytes>,
    pub(super) shadow: RefCell<Shadow>,
    /// By offset: what the arrivals at each mbarrier know, and what they knew as it last completed.
    pub(super) mbarriers: HashMap<u32, [Rendezvous; 2]>,
    pub(super) remote_accesses: RemoteAccesses,
    /// What the block's exited threads knew.
    pub(super) exited: Rendezvous,
}

impl Cluster {
    /// Returns `None` if the host is out of memory.
    pub(super) fn new(blocks: u32, threads_per_block: u32, shared_bytes: u32) -> Option<Self> {
        let member = |_| {
            Some(Member {
                memory: Some(RawBytes::new(shared_bytes as usize)?),
                shadow: RefCell::default(),
                mbarriers: HashMap::new(),
                remote_accesses: RemoteAccesses::default(),
                exited: Rendezvous::default(),
            })
        };
        Some(Self {
            blocks: (0..blocks).map(member).collect::<Option<_>>()?,
            shared_bytes,
            phase: 0,
            live_threads: blocks * threads_per_block,
            pending_threads: blocks * threads_per_block,
            arrivals: Rendezvous::default(),
            completed: Rendezvous::default(),
        })
    }

    /// A block's shared memory, and its length. `address` is for the message.
    #[inline]
    pub(super) fn shared_memory(&self, rank: u32, address: u32) -> Result<(*mut u8, u64), Fault> {
        match self.blocks.get(rank as usize) {
            Some(Member { memory: Some(memory), .. }) => {
                Ok((memory.as_ptr(), self.shared_bytes.into()))
            }
            Some(_) => Err(Fault::launch_failed(format!(
                "used the shared memory of block {rank} of its cluster, which has exited. \
                 {EXIT_REMEDY}"
            ))),
            None => Err(Fault::illegal_address(format!(
                "used the shared address {address:#x}, which no block of its cluster has"
            ))),
        }
    }

    /// Takes away the shared memory of a block whose threads have all exited. Fails if a peer's use
    /// of it could have come later.
    pub(super) fn remove(&mut self, rank: u32) -> Result<(), Fault> {
        let member = &mut self.blocks[rank as usize];
        member.memory = None;
        member.remote_accesses.unordered_with_exit(&member.exited).map_or(Ok(()), |access| {
            Err(Fault::launch_failed(format!(
                "it has exited without waiting for {access}, which uses its shared memory. \
                 {EXIT_REMEDY}"
            )))
        })
    }

    fn count_arrivals(&mut self, threads: u32) {
        self.pending_threads -= threads;
        if self.pending_threads == 0 && self.live_threads > 0 {
            self.phase += 1;
            self.pending_threads = self.live_threads;
            self.completed = self.arrivals.clone();
        }
    }
}

const EXIT_REMEDY: &str = "Call `cluster.sync()` before a block exits";

impl Executor<'_> {
    /// The warp's lanes that have arrived at the barrier's current phase.
    fn arrived_in_cluster(&self) -> Lanes {
        let (phase, lanes) = self.warp.cluster_arrivals;
        if phase == self.cluster.phase { lanes } else { 0 }
    }

    pub(super) fn arrive_in_cluster(&mut self, lanes: Lanes, releases: bool) {
        let earlier = self.arrived_in_cluster();
        self.warp.cluster_arrivals = (self.cluster.phase, earlier | lanes);
        if let Some(trace) = &self.warp.trace {
            trace.arrive(&mut self.machine.checker, lanes, releases, &mut self.cluster.arrivals);
        }
        self.cluster.count_arrivals((lanes & !earlier).count_ones());
    }

    pub(super) fn wait_in_cluster(&mut self, lanes: Lanes) -> Step {
        if self.arrived_in_cluster() & lanes != 0 {
            return self.sleep(self.pc, lanes);
        }
        self.barriers.has_progressed = true;
        if let Some(trace) = &mut self.warp.trace {
            trace.pass(lanes, true, &self.cluster.completed);
        }
        Step::Next
    }

    /// A thread that exits counts as having arrived.
    pub(super) fn leave_cluster(&mut self, lanes: Lanes) {
        if let Some(trace) = &self.warp.trace {
            trace.share(
                lanes,
                &mut self.cluster.blocks[self.position.rank_in_cluster as usize].exited,
            );
        }
        self.cluster.live_threads -= lanes.count_ones();
        match self.cluster.blocks.len() {
            1 => self.cluster.count_arrivals((lanes & !self.arrived_in_cluster()).count_ones()),
            _ => self.arrive_in_cluster(lanes, true),
        }
    }
}

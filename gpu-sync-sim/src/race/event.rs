//! What the checker records of launches, blocks and accesses.

use std::rc::Rc;
use std::sync::Arc;

use gpu_sync_ptx::Scope;
use parking_lot::Mutex;

use crate::base::lanes::Lanes;
use crate::causality::{Agent, Clock, Map, Time};
use crate::program::Program;
use crate::program::operation::Strength;

/// The key under which a release is published to all of a device's threads.
pub(super) const DEVICE_DOMAIN: u64 = 0;

#[derive(Debug)]
pub(super) enum Subject {
    Kernel { program: Arc<Program>, is_dependent: bool },
    Transfer(&'static str),
}

#[derive(Debug)]
pub(crate) struct LaunchTrace {
    pub(super) chain: u32,
    pub(super) start: Time,
    /// What happens before each of its threads starts.
    pub(super) base: Clock,
    /// What an atomic write publishes if no fence has come before it.
    pub(super) unfenced: Map<Clock>,
    /// See [`super::Checker::before_host_flags`].
    pub(super) finished_reads: Clock,
    pub(super) subject: Subject,
    /// What happens before the ends of its blocks so far.
    acquired: Mutex<Clock>,
}

impl LaunchTrace {
    pub(super) fn new(
        chain: u32,
        start: Time,
        order: &Clock,
        finished_reads: Clock,
        subject: Subject,
    ) -> Self {
        let base = order.clone().merged(&Clock::of_chain(chain, start));
        let unfenced = Map::single(DEVICE_DOMAIN, base.clone());
        Self {
            chain,
            start,
            acquired: Mutex::new(base.clone()),
            base,
            unfenced,
            finished_reads,
            subject,
        }
    }

    pub(super) fn acquire(&self, clock: &Clock) {
        self.acquired.lock().merge(clock);
    }

    pub(super) fn acquired(&self) -> Clock {
        self.acquired.lock().clone()
    }
}

#[derive(Debug)]
pub(crate) struct BlockTrace {
    pub(super) launch: Arc<LaunchTrace>,
    pub(super) rank: u64,
    pub(super) index: [u32; 3],
    /// The rank of its cluster in the grid, plus 1, or 0 if the grid has no clusters.
    cluster: u64,
}

impl BlockTrace {
    pub(crate) fn new(
        launch: &Arc<LaunchTrace>,
        rank: u64,
        index: [u32; 3],
        cluster: u64,
    ) -> Rc<Self> {
        Rc::new(Self { launch: Arc::clone(launch), rank, index, cluster })
    }

    pub(super) fn agent(&self, unit: u32) -> Agent {
        Agent { chain: self.launch.chain, block: self.rank, unit }
    }

    /// The accesses so far of some lanes of one of its units.
    pub(super) fn clock_of(&self, unit: u32, lanes: Lanes, now: Time) -> Clock {
        Clock::of_lanes(self.agent(unit), lanes, self.launch.start, now)
    }

    pub(super) fn is_in_launch_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.launch, &other.launch)
    }

    /// The narrowest scope that includes both blocks.
    pub(super) fn scope_with(&self, other: &Self) -> Scope {
        match self.is_in_launch_of(other) {
            true if self.rank == other.rank => Scope::Cta,
            true if self.cluster != 0 && self.cluster == other.cluster => Scope::Cluster,
            _ => Scope::Gpu,
        }
    }

    /// Each scope up to `widest` that has threads of its own, with the key of this block's share of
    /// it. A chain's later launches reuse the keys, since they come after the earlier ones anyway.
    pub(super) fn domains(&self, widest: Scope) -> impl Iterator<Item = (Scope, u64)> + use<> {
        let key = |number: u64, kind: u64| u64::from(self.launch.chain) << 42 ^ number << 2 | kind;
        let cluster = (self.cluster != 0).then(|| (Scope::Cluster, key(self.cluster, 2)));
        let all =
            [Some((Scope::Cta, key(self.rank, 1))), cluster, Some((Scope::Gpu, DEVICE_DOMAIN))];
        all.into_iter().flatten().filter(move |&(scope, _)| scope <= widest)
    }
}

/// One instruction, as some lanes ran it.
#[derive(Clone, Debug)]
pub(super) struct Origin {
    pub(super) block: Rc<BlockTrace>,
    pub(super) warp: u32,
    /// The index of the operation in its program.
    pub(super) site: u32,
    pub(super) time: Time,
}

/// The accesses that one instruction made.
#[derive(Clone, Debug)]
pub(super) struct Event {
    pub(super) origin: Origin,
    /// The warp's index, or that of the set of copies that it belongs to.
    pub(super) unit: u32,
    pub(super) is_write: bool,
    pub(super) strength: Strength,
    /// What an atomic write offers to those who read it.
    pub(super) published: Option<Rc<Publication>>,
    /// The last flag that the lanes had seen. It serves only to explain a race.
    pub(super) observed: Option<Rc<Observation>>,
}

impl Event {
    pub(super) fn agent(&self) -> Agent {
        self.origin.block.agent(self.unit)
    }

    /// The lanes whose accesses are in `clock`.
    pub(super) fn lanes_in(&self, clock: &Clock) -> Lanes {
        clock.lanes_at(self.agent(), self.origin.time)
    }

    pub(super) fn scope(&self) -> Option<Scope> {
        self.strength.ordering().map(|ordering| ordering.scope)
    }

    /// Whether both are atomic, and the scope of each includes the other. PTX calls that *morally
    /// strong*.
    pub(super) fn is_atomic_with(&self, other: &Self) -> bool {
        self.scope().min(other.scope()) >= Some(self.origin.block.scope_with(&other.origin.block))
    }
}

/// A fence, or the release or acquire that an access makes itself.
#[derive(Clone, Debug)]
pub(super) struct Fence {
    pub(super) scope: Scope,
    pub(super) site: u32,
    /// What happens before it.
    pub(super) clock: Clock,
}

/// An atomic write, as a flag that may guard other data.
#[derive(Clone, Debug)]
pub(super) struct Publication {
    /// What a reader acquires, by [domain](BlockTrace::domains).
    pub(super) clocks: Map<Clock>,
    pub(super) origin: Origin,
    pub(super) lanes: Lanes,
    pub(super) scope: Scope,
    /// What the writer knew.
    pub(super) known: Clock,
    pub(super) release: Option<Fence>,
}

/// An atomic read of a flag.
#[derive(Clone, Debug)]
pub(super) struct Observation {
    pub(super) flag: Rc<Publication>,
    pub(super) origin: Origin,
    pub(super) scope: Scope,
    /// The scope and the site of the acquire that has followed it.
    pub(super) acquire: Option<(Scope, u32)>,
}

//! Checks a configuration, and works out the grid and the attributes that the driver is given.

use std::iter;

use super::config::{GridSize, Settings};
use super::{Cluster, Requirements, SyncDomain};
use crate::base::abi::{self, Flag};
use crate::base::shape::Shape;
use crate::base::sync::Arc;
use crate::driver::{Attribute, ClusterPolicy, LaunchConfig, RawAttribute};
use crate::error::{Bytes, Error, Resource, Result};
use crate::kernel::module::Function;
use crate::occupancy::{self, Block, Capacity, GridDemand, Limits, Violation};
use crate::runtime::stream::Stream;

/// A launch that the device can run.
#[derive(Debug)]
pub(super) struct Geometry {
    pub(super) grid: Shape,
    pub(super) threads: Shape,
    pub(super) dynamic_shared_memory: u32,
    pub(super) attributes: Vec<RawAttribute>,
    pub(super) blocks_per_sm: u32,
    /// Set only if it is more.
    pub(super) blocks_per_sm_without_deadlines: Option<u32>,
    pub(super) demand: GridDemand,
    /// The plan's, or else its stream's.
    pub(super) priority_level: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Planner<'a> {
    pub(super) function: &'a Arc<Function>,
    pub(super) requirements: &'a Requirements,
    pub(super) settings: &'a Settings,
    pub(super) stream: &'a Stream,
}

impl Planner<'_> {
    /// Plans the kernel's bounded copy if it has one that is wanted and fits, and else the kernel.
    pub(super) fn plan(&self) -> Result<(Arc<Function>, Geometry)> {
        if self.settings.bounds_waits == Some(true)
            && let Some(reason) = self.function.name.spin_loops.why_unbounded()
        {
            return self
                .valid(Err(format!("its spin loops cannot have deadlines, since {reason}")));
        }
        let as_compiled = self.geometry();
        let Some(bounded) =
            self.function.bounded.as_ref().filter(|_| self.settings.bounds_waits != Some(false))
        else {
            return Ok((Arc::clone(self.function), as_compiled?));
        };
        let mut geometry = match (Planner { function: bounded, ..*self }.geometry(), &as_compiled) {
            (Err(_), Ok(_)) if self.settings.bounds_waits.is_none() => {
                return Ok((Arc::clone(self.function), as_compiled?));
            }
            (Err(refusal), Ok(_)) => {
                return self.valid(Err(self.blame_deadlines(bounded, &refusal)));
            }
            (planned, _) => planned?,
        };
        let without = as_compiled.ok().map(|geometry| geometry.blocks_per_sm);
        geometry.blocks_per_sm_without_deadlines =
            without.filter(|&blocks| blocks > geometry.blocks_per_sm);
        Ok((Arc::clone(bounded), geometry))
    }

    fn blame_deadlines(&self, bounded: &Function, refusal: &Error) -> Violation {
        let needs = |function: &Function| {
            let shared_memory = Bytes(function.traits.static_shared_memory.into());
            format!(
                "{} registers and {shared_memory} of shared memory",
                function.traits.registers_per_thread
            )
        };
        format!(
            "it fits only with `bound_waits(false)`. With deadlines for its spin loops it takes {} \
             in place of {}, and then {refusal}",
            needs(bounded),
            needs(self.function)
        )
    }

    fn geometry(&self) -> Result<Geometry> {
        self.check_features()?;
        self.valid(self.requirements.check(self.settings))?;
        self.valid(self.settings.persistent_config.check())?;
        self.valid(self.check_compiled_shapes())?;
        if self.has(Flag::Item) && self.settings.cluster.is_some() {
            let reason = "its blocks leave one by one, so they cannot be clusters";
            return self.valid(Err(reason.into()));
        }
        let block = self.valid(self.block())?;
        let dynamic_shared_memory = block.shared_memory - self.function.traits.static_shared_memory;
        let by_driver = self.driver_occupancy(block.threads, dynamic_shared_memory)?;
        let block = Block { barriers: self.most_barriers(by_driver)?, ..block };
        let capacity = self.capacity(block, dynamic_shared_memory, by_driver)?;

        let grid = self.grid(&capacity);
        self.valid(occupancy::check_grid(self.limits(), grid, self.cluster()))?;
        if self.settings.size.is_cooperative() || self.has(Flag::Group) {
            capacity.admit(self.function.name.name, grid.count()).map_err(Error::DoesNotFit)?;
        } else if capacity.blocks() == 0 {
            let reason = format!("the device cannot hold {} such blocks at once", self.cluster());
            return self.valid(Err(reason));
        }
        Ok(Geometry {
            grid,
            threads: self.settings.threads,
            dynamic_shared_memory,
            attributes: self.valid(self.attributes())?,
            blocks_per_sm: capacity.blocks_per_sm(),
            blocks_per_sm_without_deadlines: None,
            demand: self.demand(block, grid.count(), capacity.blocks()),
            priority_level: self
                .settings
                .priority
                .unwrap_or(self.stream.priority())
                .level(self.limits()),
        })
    }

    fn demand(&self, block: Block, blocks: u64, capacity: u32) -> GridDemand {
        let stream_pool = &self.stream.timeline().stream_pool;
        let cluster_blocks = self.cluster().count();
        let needs_all = self.settings.size.is_cooperative()
            || (self.has(Flag::WaitsForItself) && !self.has(Flag::Item));
        GridDemand {
            kernel: self.function.name.name,
            block,
            blocks,
            needed: if needs_all { blocks } else { cluster_blocks },
            capacity,
            cluster_blocks: cluster_blocks as u32,
            sms: self.limits().sms,
            partition: stream_pool.partition,
            may_wait: self.has(Flag::Waits),
            yields: self.has(Flag::Item),
            node: 0,
        }
    }

    /// Kernels can share an SM only if they agree on its carve-out. So those that communicate with
    /// others all get the same one by default.
    fn carve_out(&self) -> Option<u8> {
        self.settings.carve_out.or(self.has(Flag::HasPartners).then_some(100))
    }

    fn has(&self, flag: Flag) -> bool {
        self.function.layout.has(flag)
    }

    fn limits(&self) -> &Limits {
        &self.stream.timeline().stream_pool.limits
    }

    fn cluster(&self) -> Shape {
        self.settings.cluster.map_or(1.into(), |cluster| cluster.shape)
    }

    fn valid<T>(&self, checked: Result<T, Violation>) -> Result<T> {
        checked.map_err(|reason| Error::InvalidPlan { kernel: self.function.name.name, reason })
    }

    fn check_features(&self) -> Result<()> {
        let gpu = self.stream.gpu();
        gpu.check_owns("kernel", self.function.module.gpu())?;
        let unsupported = |feature, needs| {
            let (major, minor) = self.limits().compute_capability;
            let reason = format!("it needs compute capability {needs}; {gpu} has {major}.{minor}");
            Err(Error::Unsupported { feature, reason })
        };
        if self.settings.cluster.is_some() && !self.limits().has_clusters {
            return unsupported("a cluster launch", "9.0");
        }
        // Such code takes each block for a whole cluster, so `sync_cluster` would wait for no peer.
        let is_blind = self.function.traits.architecture < 90 && !self.function.layout.is_foreign;
        if self.settings.cluster.is_some() && is_blind && self.has(Flag::Waits) {
            let reason =
                "the kernel was built for an older GPU. Add `sm_90` to its architectures".into();
            return Err(Error::Unsupported { feature: "a cluster launch", reason });
        }
        match self.settings.access_window {
            Some(_) if self.limits().access_window == 0 => unsupported("an access window", "8.0"),
            Some(window) => gpu.check_owns("access window", window.gpu),
            None => Ok(()),
        }
    }

    fn check_compiled_shapes(&self) -> Result<(), Violation> {
        let traits = self.function.traits;
        let threads = self.settings.threads;
        if let Some(only) = traits.only_threads.filter(|&only| only != threads) {
            return Err(format!("it was compiled for blocks of {only}, not {threads}"));
        }
        match (traits.cluster, self.settings.cluster.map(|cluster| cluster.shape)) {
            (Some(compiled), Some(given)) if compiled != given => {
                Err(format!("it was compiled for clusters of {compiled}, not {given}"))
            }
            (_, None) if traits.needs_cluster => {
                Err("it was compiled to run in clusters, so give it one".into())
            }
            _ => Ok(()),
        }
    }

    fn block(&self) -> Result<Block, Violation> {
        let limits = self.limits();
        let traits = self.function.traits;
        let Settings { threads, shared_memory, size, .. } = *self.settings;
        let carve_out = self.carve_out();
        if let Some(percent @ 101..) = carve_out {
            return Err(format!("its carve-out is {percent}%, but the most is 100%"));
        }
        let threads = occupancy::check_threads(limits, threads, traits.max_threads)?;
        let shared_memory =
            occupancy::check_shared_memory(limits, traits.static_shared_memory, shared_memory)?;
        let block = Block {
            threads,
            registers_per_thread: traits.registers_per_thread,
            shared_memory,
            // `most_barriers` sets it. The driver can be asked only about a block that is valid.
            barriers: 0,
            carve_out,
        };
        Ok(match size {
            GridSize::OnePerSm { .. } => block.padded_to_own_an_sm(limits),
            _ => block,
        })
    }

    /// The blocks that the driver says an SM holds.
    fn driver_occupancy(&self, threads: u32, dynamic_shared_memory: u32) -> Result<u32> {
        self.stream.gpu().enter()?.blocks_per_sm(&self.function.raw, threads, dynamic_shared_memory)
    }

    /// An upper bound on the kernel's named barriers, inferred from the driver's occupancy. The
    /// smallest block gives the tightest bound, since other resources limit it least. `by_driver`
    /// is the occupancy of the planned block.
    fn most_barriers(&self, by_driver: u32) -> Result<u32> {
        let threads = self.function.traits.only_threads.map_or(1, |only| only.count() as u32);
        let smallest = self.driver_occupancy(threads, 0)?;
        Ok(occupancy::most_barriers(self.limits(), smallest.max(by_driver)))
    }

    fn capacity(
        &self,
        block: Block,
        dynamic_shared_memory: u32,
        by_driver: u32,
    ) -> Result<Capacity<'_>> {
        let mut capacity = Capacity::new(self.limits(), block).within_driver_occupancy(by_driver);
        if let GridSize::OnePerSm { .. } = self.settings.size {
            capacity = capacity.with_one_block_per_sm();
        }
        if let Some(cluster) = self.settings.cluster {
            let blocks = self.valid(occupancy::check_cluster(self.limits(), cluster.shape))?;
            let padding =
                block.without_carve_out(self.limits()).shared_memory - block.shared_memory;
            let one_cluster = LaunchConfig {
                grid: cluster.shape,
                threads: self.settings.threads,
                dynamic_shared_memory: dynamic_shared_memory + padding,
                attributes: &self.clustering().map(RawAttribute::from).collect::<Vec<_>>(),
                stream: &self.stream.timeline().raw,
            };
            let clusters =
                self.stream.gpu().enter()?.resident_clusters(&self.function.raw, &one_cluster)?;
            capacity = capacity.within_clusters(blocks, clusters);
        }
        if self.has(Flag::Grid) || self.has(Flag::Item) {
            capacity = capacity.at_most(abi::MAX_GRID_BLOCKS, Resource::GridCounter);
        }
        Ok(capacity)
    }

    /// The block and the cluster have been checked, so neither is empty.
    fn grid(&self, capacity: &Capacity<'_>) -> Shape {
        let cluster = self.cluster();
        let in_a_row = |clusters: u64| {
            let [x, y, z] = cluster.extents();
            let length = clusters.max(1).saturating_mul(x.into());
            [u32::try_from(length).unwrap_or(u32::MAX), y, z].into()
        };
        match self.settings.size {
            GridSize::Ordinary(shape) | GridSize::Cooperative(shape) => shape,
            GridSize::Covering { threads } => {
                in_a_row((threads as u64).div_ceil(self.settings.threads.count() * cluster.count()))
            }
            GridSize::Largest | GridSize::Filling => {
                in_a_row(u64::from(capacity.blocks()) / cluster.count())
            }
            GridSize::OnePerSm { sms } => sms.unwrap_or(self.limits().sms).into(),
        }
    }

    fn clustering(&self) -> impl Iterator<Item = Attribute<'static>> {
        let attributes_of = |Cluster { shape, policy }| {
            let policy =
                (policy != ClusterPolicy::Default).then_some(Attribute::ClusterPolicy(policy));
            iter::once(Attribute::Cluster(shape)).chain(policy)
        };
        self.settings.cluster.into_iter().flat_map(attributes_of)
    }

    fn attributes(&self) -> Result<Vec<RawAttribute>, Violation> {
        let limits = self.limits();
        let settings = self.settings;
        // Code compiled for an older architecture has no instruction to wait with.
        let can_overlap = limits.has_dependent_launch && self.function.traits.architecture >= 90;
        let is_remote = settings.sync_domain == SyncDomain::Remote && limits.sync_domains > 1;
        let others = [
            self.carve_out().map(|percent| Attribute::CarveOut { percent }),
            settings.size.is_cooperative().then_some(Attribute::Cooperative),
            (self.has(Flag::Predecessor) && can_overlap).then_some(Attribute::Dependent),
            settings.priority.map(|priority| Attribute::Priority { level: priority.level(limits) }),
            is_remote.then_some(Attribute::RemoteSyncDomain),
            settings.access_window.map(|window| window.attribute()).transpose()?,
        ];
        Ok(self.clustering().chain(others.into_iter().flatten()).map(Into::into).collect())
    }
}

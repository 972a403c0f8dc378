//! The shape and the attributes of a launch.

use gpu_sync::untyped::{Kernel, Plan};
use gpu_sync::{
    AccessWindow, Blocks, Caching, Cluster, ClusterPolicy, Config, Cooperative, Deadline, Items,
    Priority, Resident, Shape, Stream, SyncDomain,
};
use strum::FromRepr;

use crate::boundary::{Result, invalid};
use crate::job::gpu_sync_footprint;
use crate::resource::gpu_sync_resource;
use crate::time::{self, gpu_sync_deadline};

/// What a configuration's `blocks` means. Any other kernel's blocks must not wait for each other,
/// but a cooperative grid's are all resident together. A service's grid is cooperative.
#[derive(Clone, Copy, FromRepr)]
#[repr(C)]
pub enum gpu_sync_grid {
    /// An ordinary grid of that shape.
    Blocks = 0,
    /// An ordinary grid with a thread for each of `blocks[0]` elements.
    Covering = 1,
    /// A cooperative grid of that shape.
    Cooperative = 2,
    /// The largest cooperative grid that fits.
    Largest = 3,
    /// A cooperative grid with one block on each of `blocks[0]` SMs, or with 0 on every SM.
    OnePerSm = 4,
    /// A job's items, for a kernel that takes an `Item`.
    Items = 5,
}

/// Whether a kernel's own spin loops have the deadline.
#[derive(Clone, Copy, FromRepr)]
#[repr(C)]
pub enum gpu_sync_spin_loops {
    /// They have, unless they cannot, or the launch fits only without.
    Default = 0,
    /// They have, or else planning fails.
    Bounded = 1,
    /// The kernel runs as it was compiled.
    Unbounded = 2,
}

#[derive(Clone, Copy, FromRepr)]
#[repr(C)]
pub enum gpu_sync_cluster_policy {
    Default = 0,
    Spread = 1,
    LoadBalancing = 2,
}

#[derive(Clone, Copy, FromRepr)]
#[repr(C)]
pub enum gpu_sync_caching {
    Normal = 0,
    Streaming = 1,
    Persisting = 2,
}

/// A launch's shape and attributes. In each shape, a second or third extent of 0 counts as 1.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gpu_sync_config {
    pub size: usize,
    /// A `gpu_sync_grid`.
    pub grid: u32,
    pub threads: [u32; 3],
    pub blocks: [u64; 3],
    /// How long any one wait in the kernel may last.
    pub deadline: gpu_sync_deadline,
    /// The bytes of dynamic shared memory for each block.
    pub shared_memory: usize,
    /// A `gpu_sync_spin_loops`.
    pub spin_loops: u32,
    /// The shape of a cluster, or 0 for none.
    pub cluster: [u32; 3],
    /// A `gpu_sync_cluster_policy`.
    pub cluster_policy: u32,
    /// The levels above normal, in place of the stream's priority. It counts only with
    /// `has_priority`.
    pub priority: u32,
    /// The percentage of an SM's shared memory to keep from its L1 cache. It counts only with
    /// `has_carve_out`.
    pub carve_out: u8,
    pub has_carve_out: bool,
    pub has_priority: bool,
    /// Puts the kernel in the memory sync domain for remote writes.
    pub has_remote_sync_domain: bool,
    /// For a kernel that launches kernels: the most launches that are pending at once.
    pub pending_launches: u32,
    /// A buffer for an L2 access-policy window, or null.
    pub window: *const gpu_sync_resource,
    /// A `gpu_sync_caching`.
    pub window_caching: u32,
    /// The part of the window that is treated so. 0 is all of it.
    pub window_fraction: f32,
    /// How much of the device a job starts on.
    pub footprint: gpu_sync_footprint,
    /// A service leaves the device after so many seconds with no request. The default is 0.01.
    pub idle_time: f64,
    /// It also leaves after so many seconds however busy it is. The default is 0.1.
    pub longest_residency: f64,
}

growable!(gpu_sync_config);

fn filled<T: Ord + From<u8>>([x, y, z]: [T; 3]) -> [T; 3] {
    [x, y.max(1.into()), z.max(1.into())]
}

impl gpu_sync_config {
    fn blocks(&self) -> Result<Shape> {
        let [x, y, z] = filled(self.blocks).map(|extent| {
            u32::try_from(extent)
                .map_err(|_| invalid(format_args!("a grid cannot be {extent} blocks wide")))
        });
        Ok([x?, y?, z?].into())
    }

    fn threads(&self) -> Shape {
        filled(self.threads).into()
    }

    /// The size of a cooperative grid, or `None` for any other.
    fn cooperative(&self) -> Result<Option<Cooperative>> {
        Ok(match variant!(gpu_sync_grid, self.grid)? {
            gpu_sync_grid::Cooperative => Some(Cooperative::blocks(self.blocks()?)),
            gpu_sync_grid::Largest => Some(Cooperative::largest()),
            gpu_sync_grid::OnePerSm => Some(match self.blocks()?.extents() {
                [0, ..] => Cooperative::one_block_per_sm(),
                [sms, ..] => Cooperative::one_block_on_each_of(sms),
            }),
            _ => None,
        })
    }

    /// # Safety
    ///
    /// `window` is null or valid.
    pub(crate) unsafe fn for_handle(&self, deadline: Deadline) -> Result<Config<Cooperative>> {
        let grid =
            self.cooperative()?.ok_or_else(|| invalid("a handle's grid must be cooperative"))?;
        // SAFETY: the caller guarantees it.
        unsafe { self.with_attributes(grid.threads(self.threads()), deadline) }
    }

    /// # Safety
    ///
    /// `window` is null or valid.
    pub(crate) unsafe fn plan(
        &self,
        kernel: &Kernel,
        stream: &Stream,
        deadline: Deadline,
    ) -> Result<Plan> {
        macro_rules! plan {
            ($config:expr) => {{
                let config = $config;
                // SAFETY: the caller guarantees it.
                kernel.plan(stream, unsafe { self.with_attributes(config, deadline) }?)?
            }};
        }
        let threads = self.threads();
        let ordinary =
            |blocks: Blocks| blocks.threads(threads).pending_launches(self.pending_launches);
        Ok(match (self.cooperative()?, variant!(gpu_sync_grid, self.grid)?) {
            (Some(grid), _) if kernel.request().is_some() => plan!(self.resident(grid)?),
            (None, _) if kernel.request().is_some() => {
                return Err(invalid("a kernel that takes a `Request` needs a cooperative grid"));
            }
            (Some(grid), _) => plan!(grid.threads(threads)),
            (None, gpu_sync_grid::Items) => {
                plan!(
                    Items::grid(filled(self.blocks))
                        .threads(threads)
                        .footprint(self.footprint.convert()?)
                )
            }
            (None, gpu_sync_grid::Covering) => {
                plan!(ordinary(Blocks::covering(self.blocks[0].try_into().unwrap_or(usize::MAX))))
            }
            (None, _) => plan!(ordinary(Blocks::new(self.blocks()?))),
        })
    }

    fn resident(&self, grid: Cooperative) -> Result<Config<Resident>> {
        let mut config = Resident::grid(grid).threads(self.threads());
        if self.idle_time != 0.0 {
            config = config.idle_time(time::duration("`idle_time`", self.idle_time)?);
        }
        if self.longest_residency != 0.0 {
            config = config
                .longest_residency(time::duration("`longest_residency`", self.longest_residency)?);
        }
        Ok(config)
    }

    /// # Safety
    ///
    /// `window` is null or valid.
    unsafe fn with_attributes<Mode>(
        &self,
        config: Config<Mode>,
        deadline: Deadline,
    ) -> Result<Config<Mode>> {
        let mut config = config.deadline(deadline).shared_memory(self.shared_memory);
        config = match variant!(gpu_sync_spin_loops, self.spin_loops)? {
            gpu_sync_spin_loops::Default => config,
            gpu_sync_spin_loops::Bounded => config.bound_waits(true),
            gpu_sync_spin_loops::Unbounded => config.bound_waits(false),
        };
        let policy = match variant!(gpu_sync_cluster_policy, self.cluster_policy)? {
            gpu_sync_cluster_policy::Default => ClusterPolicy::Default,
            gpu_sync_cluster_policy::Spread => ClusterPolicy::Spread,
            gpu_sync_cluster_policy::LoadBalancing => ClusterPolicy::LoadBalancing,
        };
        if self.cluster != [0; 3] {
            config = config.cluster(Cluster::new(filled(self.cluster)).policy(policy));
        }
        if self.has_priority {
            config = config.priority(Priority::raised_by(self.priority));
        }
        if self.has_carve_out {
            config = config.carve_out(self.carve_out);
        }
        if self.has_remote_sync_domain {
            config = config.sync_domain(SyncDomain::Remote);
        }
        // SAFETY: the caller guarantees it.
        let Some(buffer) = (unsafe { self.window.as_ref() }) else { return Ok(config) };
        let caching = match variant!(gpu_sync_caching, self.window_caching)? {
            gpu_sync_caching::Normal => Caching::Normal,
            gpu_sync_caching::Streaming => Caching::Streaming,
            gpu_sync_caching::Persisting => Caching::Persisting,
        };
        let fraction = if self.window_fraction == 0.0 { 1.0 } else { self.window_fraction };
        Ok(config.access_window(
            AccessWindow::new(buffer.buffer()?.as_bytes(), caching).fraction(fraction),
        ))
    }
}

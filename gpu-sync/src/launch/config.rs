//! How a kernel is to be launched. Nothing is checked until it is planned.

use std::marker::PhantomData;

use super::persistent_config::PersistentConfig;
use super::{AccessWindow, Cluster, SyncDomain};
use crate::base::shape::Shape;
use crate::runtime::deadline::Deadline;
use crate::runtime::stream::Priority;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum GridSize {
    Ordinary(Shape),
    Covering {
        threads: usize,
    },
    /// As many blocks as fit, though they need not all be resident.
    Filling,
    Cooperative(Shape),
    Largest,
    OnePerSm {
        sms: Option<u32>,
    },
}

impl GridSize {
    pub(super) fn is_cooperative(self) -> bool {
        !matches!(self, Self::Ordinary(_) | Self::Covering { .. } | Self::Filling)
    }
}

/// The size of an ordinary grid, whose blocks start as SMs become free. They must not wait for each
/// other.
///
/// ```
/// # use gpu_sync::Blocks;
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let plan = kernels.scale.plan(&stream, Blocks::covering(1000).threads(256))?;
/// assert_eq!(plan.blocks(), 4);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocks(GridSize);

impl Blocks {
    /// A grid of that shape.
    pub fn new(blocks: impl Into<Shape>) -> Self {
        Self(GridSize::Ordinary(blocks.into()))
    }

    /// The fewest blocks, at least one, that give a thread to each of `items`.
    pub fn covering(items: usize) -> Self {
        Self(GridSize::Covering { threads: items })
    }

    /// The shape of each block.
    pub fn threads(self, threads: impl Into<Shape>) -> Config<Self> {
        Config::new(self.0, threads.into())
    }
}

/// The size of a cooperative grid, whose blocks are all resident together and so may wait for each
/// other. Planning refuses one that does not fit.
///
/// ```cpp
/// __device__ void normalize(Grid& grid, Span<float> x) {
///   float sum = 0;
///   for (size_t i : grid_stride(x.size())) sum += x[i] * x[i];
///   if (!grid.all_reduce(sum)) return;
///   for (size_t i : grid_stride(x.size())) x[i] /= sqrtf(sum);
/// }
/// ```
///
/// ```
/// # use gpu_sync::{Cooperative, Error};
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let mut x = stream.upload(&[2.0; 4])?;
/// kernels.normalize.plan(&stream, Cooperative::blocks(2).threads(32))?.launch(&mut x)?;
/// assert_eq!(stream.download(&x)?, [0.5; 4]);
///
/// let too_large = kernels.normalize.plan(&stream, Cooperative::blocks(1 << 20).threads(32));
/// assert!(matches!(too_large, Err(Error::DoesNotFit(_))));
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "cuLaunchCooperativeKernel")]
pub struct Cooperative(pub(super) GridSize);

impl Cooperative {
    /// A grid of exactly that shape.
    pub fn blocks(blocks: impl Into<Shape>) -> Self {
        Self(GridSize::Cooperative(blocks.into()))
    }

    /// The most blocks that fit.
    ///
    /// ```
    /// # use gpu_sync::Cooperative;
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let plan = kernels.normalize.plan(&stream, Cooperative::largest().threads(128))?;
    /// assert_eq!(plan.blocks(), plan.capacity() as usize);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    pub fn largest() -> Self {
        Self(GridSize::Largest)
    }

    /// Exactly one block on every SM.
    ///
    /// The plan pads each block's dynamic shared memory to just over half an SM's, so that no SM
    /// can hold two. That leaves less L1 cache.
    pub fn one_block_per_sm() -> Self {
        Self(GridSize::OnePerSm { sms: None })
    }

    /// Exactly one block on each of `sms` SMs, padded as for
    /// [`one_block_per_sm`](Self::one_block_per_sm). The device picks the SMs.
    pub fn one_block_on_each_of(sms: u32) -> Self {
        Self(GridSize::OnePerSm { sms: Some(sms) })
    }

    /// The shape of each block.
    pub fn threads(self, threads: impl Into<Shape>) -> Config<Self> {
        Config::new(self.0, threads.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Settings {
    pub(super) size: GridSize,
    pub(super) threads: Shape,
    pub(super) shared_memory: usize,
    pub(super) carve_out: Option<u8>,
    pub(super) cluster: Option<Cluster>,
    pub(super) priority: Option<Priority>,
    pub(super) sync_domain: SyncDomain,
    pub(super) access_window: Option<AccessWindow>,
    pub(super) deadline: Deadline,
    /// `None` means wherever the launch fits with them.
    pub(super) bounds_waits: Option<bool>,
    pub(super) counter_origin: u64,
    pub(super) persistent_config: PersistentConfig,
    pub(super) pending_launches: u32,
}

/// A launch's shape and attributes. Start from [`Blocks`], [`Cooperative`], [`Items`](crate::Items)
/// or [`Resident`](crate::Resident), which is its `Mode`.
///
/// ```
/// # use std::time::Duration;
/// # use gpu_sync::Cooperative;
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let config = Cooperative::largest()
///     .threads([16, 16])
///     .shared_memory(16 << 10)
///     .deadline(Duration::from_millis(200));
/// let plan = kernels.normalize.plan(&stream, config)?;
/// assert_eq!(plan.threads().count(), 256);
/// assert_eq!(plan.shared_memory(), 16 << 10);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
#[doc(alias("CUlaunchConfig", "CUlaunchAttribute"))]
pub struct Config<Mode> {
    pub(super) settings: Settings,
    mode: PhantomData<Mode>,
}

impl<Mode> Config<Mode> {
    pub(super) fn new(size: GridSize, threads: Shape) -> Self {
        let settings = Settings {
            size,
            threads,
            shared_memory: 0,
            carve_out: None,
            cluster: None,
            priority: None,
            sync_domain: SyncDomain::Default,
            access_window: None,
            deadline: Deadline::default(),
            bounds_waits: None,
            counter_origin: 0,
            pending_launches: 0,
            persistent_config: PersistentConfig::default(),
        };
        Self { settings, mode: PhantomData }
    }

    /// The bytes of dynamic shared memory for each block. More than 48 KiB needs no opt-in.
    pub fn shared_memory(mut self, bytes: usize) -> Self {
        self.settings.shared_memory = bytes;
        self
    }

    /// The percentage of an SM's shared memory to keep from its L1 cache. The device rounds it up,
    /// and always leaves enough for one block.
    pub fn carve_out(mut self, percent: u8) -> Self {
        self.settings.carve_out = Some(percent);
        self
    }

    /// Groups the blocks into clusters.
    pub fn cluster(mut self, cluster: Cluster) -> Self {
        self.settings.cluster = Some(cluster);
        self
    }

    /// Overrides the stream's priority.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.settings.priority = Some(priority);
        self
    }

    /// The memory sync domain.
    pub fn sync_domain(mut self, domain: SyncDomain) -> Self {
        self.settings.sync_domain = domain;
        self
    }

    /// The L2 access-policy window.
    pub fn access_window(mut self, window: AccessWindow) -> Self {
        self.settings.access_window = Some(window);
        self
    }

    /// How long any one wait in the kernel may last: a `Duration`, or [`Deadline::CancelOnly`].
    ///
    /// For a foreign kernel that `waits`, it also bounds the host's wait for the running kernel.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use gpu_sync::{Blocks, Error};
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
    /// let (_notifier, listener) = stream.signals(1)?; // Nothing raises the signal.
    /// let mut x = stream.upload(&[1.0])?;
    /// let config = Blocks::new(1).threads(32).deadline(Duration::from_millis(10));
    /// let launched = kernels.double_when_ready.plan(&stream, config)?.launch(&listener, &mut x)?;
    /// assert!(matches!(launched.wait(), Err(Error::Stalled(_))));
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    pub fn deadline(mut self, deadline: impl Into<Deadline>) -> Self {
        self.settings.deadline = deadline.into();
        self
    }

    /// Whether the kernel's own [spin loops](crate::SpinLoops) have the deadline, and notice a
    /// cancel. Without that, the plan launches the kernel as it was compiled.
    ///
    /// By default they do, unless the launch fits the device only without the registers and shared
    /// memory that this takes. With `true`, planning refuses such a launch, and a kernel that was left
    /// as it was compiled.
    ///
    /// ```
    /// # use gpu_sync::Blocks;
    /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open_foreign()?;
    /// let config = Blocks::new(1).threads(32).bound_waits(false);
    /// let plan = kernels.spin.plan(&stream, config)?;
    /// assert_eq!(plan.blocks_per_sm_without_deadlines(), None);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    pub fn bound_waits(mut self, bounds_waits: bool) -> Self {
        self.settings.bounds_waits = Some(bounds_waits);
        self
    }

    /// Where the grid's counters start, so that a test can make them wrap.
    #[doc(hidden)]
    pub fn counter_origin(mut self, origin: u64) -> Self {
        self.settings.counter_origin = origin;
        self
    }
}

impl Config<Blocks> {
    /// For a kernel that takes a `Launcher` or `launches_children`: the most launches by it and its
    /// descendants that have been made and have not ended, at any one time.
    ///
    /// The device has one limit for all, which starts at 2,048. Planning raises it to the sum of
    /// what the live plans declare, at about 9 KiB of device memory each. A launch beyond the limit
    /// fails with [`Error::LaunchLost`](crate::Error::LaunchLost). In a foreign kernel, only the
    /// kernel itself sees that its launch has failed.
    #[doc(alias = "CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT")]
    pub fn pending_launches(mut self, most: u32) -> Self {
        self.settings.pending_launches = most;
        self
    }
}

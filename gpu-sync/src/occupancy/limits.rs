//! What a device has, as its driver reports it.

use crate::base::shape::Shape;

macro_rules! limits {
    (
        $($(#[$doc:meta])* $name:ident: $type:ty,)*
        // Occupancy is computed in `u32`, but callers size memory in `usize`.
        [$($(#[$bytes_doc:meta])* $bytes:ident,)*]
    ) => {
        /// A device's size and features. See [`Gpu::limits`](crate::Gpu::limits).
        ///
        /// ```
        /// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
        /// let one_per_sm = gpu_sync::Cooperative::one_block_per_sm().threads(32);
        /// let plan = kernels.normalize.plan(&stream, one_per_sm)?;
        /// assert_eq!(plan.blocks(), gpu.limits().sms() as usize);
        /// # Ok::<(), gpu_sync::Error>(())
        /// ```
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[doc(alias = "cuDeviceGetAttribute")]
        pub struct Limits {
            $(pub(crate) $name: $type,)*
            $(pub(crate) $bytes: u32,)*
        }

        impl Limits {
            $(
                $(#[$doc])*
                pub fn $name(&self) -> $type {
                    self.$name
                }
            )*
            $(
                $(#[$bytes_doc])*
                pub fn $bytes(&self) -> usize {
                    self.$bytes as usize
                }
            )*
        }
    };
}

limits! {
    /// The major and minor compute capability, such as `(9, 0)`.
    compute_capability: (u32, u32),
    /// The streaming multiprocessors.
    sms: u32,
    /// The device's memory, in bytes.
    memory: usize,
    /// The most blocks along each axis of a grid.
    grid_shape: Shape,
    /// The most threads along each axis of a block.
    block_shape: Shape,
    /// The most threads in a block.
    threads_per_block: u32,
    /// The most threads resident on an SM.
    threads_per_sm: u32,
    /// The most blocks resident on an SM.
    blocks_per_sm: u32,
    /// An SM's 32-bit registers.
    registers_per_sm: u32,
    /// How many different [priorities](crate::Priority) there are.
    priority_levels: u32,
    /// How many [memory sync domains](crate::SyncDomain) there are.
    sync_domains: u32,
    /// The largest [access window](crate::AccessWindow), in bytes; 0 if there are none.
    access_window: usize,
    /// The most of the L2 cache that can be set aside for persisting accesses, in bytes.
    persisting_cache: usize,
    /// The hardware queues that the process's streams share: 8, or 2 under MPS, unless
    /// `CUDA_DEVICE_MAX_CONNECTIONS` gives another number.
    hardware_queues: u32,
    /// The hardware queues for copies to the host. Copies from the host have as many.
    copy_queues: u32,
    /// Whether blocks can form [clusters](crate::Cluster).
    has_clusters: bool,
    /// Whether a kernel can start before the one ahead of it has ended.
    has_dependent_launch: bool,
    /// Whether atomics on mapped memory are atomic against the host's too. Over PCIe they are not.
    has_host_atomics: bool,
    [
        /// An SM's shared memory, in bytes.
        shared_memory_per_sm,
        /// The most shared memory, static and dynamic, that a block can have.
        shared_memory_per_block,
        /// The shared memory that the system takes for each block, beyond the block's own.
        reserved_shared_memory_per_block,
    ]
}

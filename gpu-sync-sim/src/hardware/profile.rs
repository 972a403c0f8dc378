//! The hardware that a simulator imitates.

pub(crate) const WARP_SIZE: u32 = 32;
pub(crate) const MAX_THREADS_PER_BLOCK: u32 = 1024;
pub(crate) const MAX_BLOCK_SIZE: [u32; 3] = [1024, 1024, 64];
pub(crate) const MAX_GRID_SIZE: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
pub(crate) const REGISTERS_PER_SM: u32 = 65_536;
/// The shared memory that a block may use unless its kernel opts in to more.
pub(crate) const DEFAULT_SHARED_BYTES: u32 = 48 << 10;

/// A kind of GPU. Each SM is like the real one, but there are few of them.
///
/// # Examples
///
/// ```
/// use gpu_sync_sim::{Profile, Simulator};
///
/// let hopper = Simulator::new(Profile::hopper()).gpu()?;
/// let turing = Simulator::new(Profile::turing()).gpu()?;
/// assert!(hopper.limits().has_clusters());
/// assert!(!turing.limits().has_clusters());
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    pub(crate) name: &'static str,
    pub(crate) compute_capability: (u32, u32),
    /// The SMs in each GPC. A cluster lies within one GPC.
    pub(crate) gpcs: Vec<u32>,
    pub(crate) warps_per_sm: u32,
    pub(crate) blocks_per_sm: u32,
    /// The named barriers that an SM's blocks share, or `u32::MAX` if they never run out.
    pub(crate) barriers_per_sm: u32,
    /// The shared-memory sizes that an SM can be configured with, in KiB and ascending.
    carveouts: &'static [u32],
    pub(crate) reserved_shared_bytes: u32,
    pub(crate) shared_unit: u32,
    pub(crate) timer_tick_ns: u64,
    pub(crate) memory_bytes: usize,
    pub(crate) has_host_atomics: bool,
    pub(crate) has_memory_pools: bool,
    pub(crate) has_stream_memory_operations: bool,
    pub(crate) has_peer_path: bool,
    pub(crate) is_under_mps: bool,
}

impl Profile {
    /// Compute capability 9.0, with clusters and dependent launches: 12 SMs, in GPCs of 10 and 2.
    #[must_use]
    pub fn hopper() -> Self {
        Self {
            name: "Hopper",
            compute_capability: (9, 0),
            gpcs: vec![10, 2],
            warps_per_sm: 64,
            blocks_per_sm: 32,
            barriers_per_sm: 64,
            carveouts: &[0, 8, 16, 32, 64, 100, 132, 164, 196, 228],
            reserved_shared_bytes: 1024,
            shared_unit: 128,
            timer_tick_ns: 32,
            memory_bytes: 2 << 30,
            has_host_atomics: false,
            has_memory_pools: true,
            has_stream_memory_operations: true,
            has_peer_path: true,
            is_under_mps: false,
        }
    }

    /// Compute capability 7.5, with no clusters, no dependent launches and a 1 µs timer: 8 SMs.
    #[must_use]
    pub fn turing() -> Self {
        Self {
            name: "Turing",
            compute_capability: (7, 5),
            gpcs: vec![4, 4],
            warps_per_sm: 32,
            blocks_per_sm: 16,
            barriers_per_sm: u32::MAX,
            carveouts: &[32, 64],
            reserved_shared_bytes: 0,
            shared_unit: 256,
            timer_tick_ns: 1000,
            memory_bytes: 2 << 30,
            has_host_atomics: false,
            has_memory_pools: true,
            has_stream_memory_operations: true,
            has_peer_path: true,
            is_under_mps: false,
        }
    }

    /// Sets the number of SMs in each graphics processing cluster (GPC), and so the total. A thread
    /// block cluster must fit within one GPC.
    ///
    /// # Examples
    ///
    /// ```
    /// use gpu_sync_sim::{Profile, Simulator};
    ///
    /// let gpu = Simulator::new(Profile::hopper().gpcs([16, 18])).gpu()?;
    /// assert_eq!(gpu.stream()?.sms(), 34);
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    #[must_use]
    pub fn gpcs(self, sms_in_each: impl IntoIterator<Item = u8>) -> Self {
        Self { gpcs: sms_in_each.into_iter().map(u32::from).collect(), ..self }
    }

    /// Sets the size of device memory. The same amount of host memory can be pinned. The default is
    /// 2 GiB.
    ///
    /// # Examples
    ///
    /// ```
    /// use gpu_sync_sim::{Profile, Simulator};
    ///
    /// let small = Simulator::new(Profile::hopper().memory(1 << 20));
    /// let stream = small.gpu()?.stream()?;
    /// assert!(stream.upload(&vec![0_u8; 2 << 20]).is_err());
    /// # Ok::<(), gpu_sync::Error>(())
    /// ```
    #[must_use]
    pub fn memory(self, bytes: usize) -> Self {
        Self { memory_bytes: bytes, ..self }
    }

    /// Sets whether `_system` atomics are atomic against the host's too, as over NVLink-C2C. By
    /// default they can lose the host's updates, as over PCIe.
    #[must_use]
    pub fn host_atomics(self, has_host_atomics: bool) -> Self {
        Self { has_host_atomics, ..self }
    }

    /// Sets whether the device has memory pools, as it does by default. Some virtual GPUs have
    /// none.
    #[must_use]
    pub fn memory_pools(self, has_memory_pools: bool) -> Self {
        Self { has_memory_pools, ..self }
    }

    /// Sets whether streams can write 64-bit words and wait for them, as they can by default.
    #[must_use]
    pub fn stream_memory_operations(self, has_stream_memory_operations: bool) -> Self {
        Self { has_stream_memory_operations, ..self }
    }

    /// Sets whether the device can be another's peer, as it can by default.
    #[must_use]
    pub fn peer_path(self, has_peer_path: bool) -> Self {
        Self { has_peer_path, ..self }
    }

    /// Sets whether the process is a client of the Multi-Process Service (MPS). A client has 2
    /// hardware queues and not 8, unless `CUDA_DEVICE_MAX_CONNECTIONS` is set.
    #[must_use]
    pub fn mps(self, is_under_mps: bool) -> Self {
        Self { is_under_mps, ..self }
    }

    pub(crate) fn sms(&self) -> u32 {
        self.gpcs.iter().sum()
    }

    /// Whether the device has clusters, programmatic dependent launch and memory sync domains.
    pub(crate) fn has_hopper_features(&self) -> bool {
        self.compute_capability >= (9, 0)
    }

    pub(crate) fn shared_bytes_per_sm(&self) -> u32 {
        self.carveouts.last().map_or(0, |kib| kib << 10)
    }

    pub(crate) fn max_shared_bytes_per_block(&self) -> u32 {
        self.shared_bytes_per_sm() - self.reserved_shared_bytes
    }

    /// The smallest carve-out that holds `bytes`, or else the largest.
    pub(crate) fn carveout_for(&self, bytes: u32) -> u32 {
        let mut sizes = self.carveouts.iter().map(|kib| kib << 10);
        sizes.find(|&size| size >= bytes).unwrap_or(self.shared_bytes_per_sm())
    }

    pub(crate) fn max_access_window_bytes(&self) -> u32 {
        if self.has_hopper_features() { 128 << 20 } else { 0 }
    }
}

//! Modules and functions: loaded images and their kernels, with the attributes that the driver
//! keeps.

use std::sync::Arc;

use crate::base::Handle;
use crate::hardware::occupancy::{self, Footprint};
use crate::hardware::profile::{DEFAULT_SHARED_BYTES, Profile};
use crate::image::abi::KernelRecord;
use crate::image::{Image, Kernel};

/// Registers per thread. This many never limit occupancy.
pub(crate) const DEFAULT_REGISTERS: u32 = 32;

#[derive(Debug)]
pub(crate) struct Module {
    pub(crate) image: Arc<Image>,
    pub(crate) functions: Vec<Handle>,
}

/// A kernel's resource use as a test has set it. Only nvcc knows the real figures.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Overrides {
    pub(crate) registers: Option<u32>,
    pub(crate) barriers: Option<u32>,
    pub(crate) local_bytes: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct Function {
    pub(crate) kernel: Arc<Kernel>,
    pub(crate) module: Handle,
    pub(crate) is_loaded: bool,
    pub(crate) registers: u32,
    barriers: u32,
    pub(crate) local_bytes: u32,
    pub(crate) max_dynamic_shared_bytes: u32,
    pub(crate) carveout_percent: Option<u32>,
    pub(crate) allows_large_clusters: bool,
}

impl Function {
    pub(crate) fn new(
        kernel: Kernel,
        module: Handle,
        overrides: Overrides,
        is_loaded: bool,
    ) -> Self {
        // A kernel whose launch bounds ask for a number of blocks per SM takes all the registers
        // that this allows.
        let registers = match kernel.record {
            KernelRecord { min_blocks: 0, .. } => DEFAULT_REGISTERS,
            bounds => occupancy::max_registers(bounds.max_threads, bounds.min_blocks),
        };
        Self {
            module,
            is_loaded,
            registers: overrides.registers.unwrap_or(registers),
            barriers: overrides.barriers.unwrap_or(1),
            local_bytes: overrides.local_bytes,
            max_dynamic_shared_bytes: DEFAULT_SHARED_BYTES
                .saturating_sub(kernel.usage.shared_bytes),
            carveout_percent: None,
            allows_large_clusters: false,
            kernel: Arc::new(kernel),
        }
    }

    pub(crate) fn max_threads(&self) -> u32 {
        let by_registers = occupancy::max_threads(self.registers);
        match self.kernel.record.max_threads {
            0 => by_registers,
            bound => bound.min(by_registers),
        }
    }

    pub(crate) fn max_cluster_blocks(&self) -> u32 {
        if self.allows_large_clusters { 16 } else { 8 }
    }

    /// The resources that a block takes, or `None` if the block exceeds the kernel's limits.
    pub(crate) fn footprint(
        &self,
        profile: &Profile,
        threads: u32,
        dynamic_shared_bytes: u32,
        carveout_percent: Option<u32>,
    ) -> Option<Footprint> {
        let is_allowed = (1..=self.max_threads()).contains(&threads)
            && dynamic_shared_bytes <= self.max_dynamic_shared_bytes;
        is_allowed.then(|| {
            let shared_bytes = self.kernel.usage.shared_bytes + dynamic_shared_bytes;
            let carveout_percent = carveout_percent.or(self.carveout_percent);
            Footprint::new(profile, threads, self.registers, shared_bytes, carveout_percent)
                .with_barriers(self.barriers)
        })
    }
}

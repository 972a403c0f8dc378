//! Modules and functions: loaded images and their kernels, with the attributes that the driver
//! keeps.

use std::sync::Arc;

use crate::base::Handle;
use crate::hardware::occupancy::{self, Footprint};
use crate::hardware::profile::{DEFAULT_SHARED_BYTES, Profile};
use crate::image::{Image, Kernel};
use crate::program::LaunchBounds;

/// The registers of each thread of a kernel that has no cubin. This many never limit occupancy.
const DEFAULT_REGISTERS: u32 = 32;

#[derive(Debug)]
pub(crate) struct Module {
    pub(crate) image: Arc<Image>,
    pub(crate) functions: Vec<Handle>,
}

/// A kernel's resource use as a test has set it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Overrides {
    pub(crate) registers: Option<u32>,
    pub(crate) barriers: Option<u32>,
    pub(crate) local_bytes: Option<u32>,
}

#[derive(Clone, Debug)]
pub(crate) struct Function {
    pub(crate) kernel: Kernel,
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
        let program = &kernel.program;
        Self {
            module,
            is_loaded,
            registers: overrides.registers.unwrap_or_else(|| registers_of(&kernel)),
            barriers: overrides.barriers.unwrap_or(program.barriers.max(1)),
            local_bytes: overrides.local_bytes.unwrap_or(kernel.usage.stack_bytes),
            max_dynamic_shared_bytes: DEFAULT_SHARED_BYTES
                .saturating_sub(program.static_shared_bytes()),
            carveout_percent: None,
            allows_large_clusters: false,
            kernel,
        }
    }

    pub(crate) fn max_threads(&self) -> u32 {
        let by_registers = occupancy::max_threads(self.registers);
        self.kernel.program.bounds.max_threads.map_or(by_registers, |bound| bound.min(by_registers))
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
            let shared_bytes = self.kernel.program.static_shared_bytes() + dynamic_shared_bytes;
            let carveout_percent = carveout_percent.or(self.carveout_percent);
            Footprint::new(profile, threads, self.registers, shared_bytes, carveout_percent)
                .with_barriers(self.barriers)
        })
    }
}

/// With no cubin to tell, a kernel whose launch bounds ask for a number of blocks per SM takes all
/// the registers that this allows.
pub(crate) fn registers_of(kernel: &Kernel) -> u32 {
    kernel.usage.registers.unwrap_or(match kernel.program.bounds {
        LaunchBounds {
            max_threads: Some(threads @ ..=1024),
            min_blocks_per_sm: Some(blocks @ ..=32),
            ..
        } => occupancy::max_registers(threads, blocks),
        _ => DEFAULT_REGISTERS,
    })
}

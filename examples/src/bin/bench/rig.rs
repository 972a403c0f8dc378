//! What every row is measured with.

use gpu_sync::{Gpu, Stream};
use gpu_sync_examples::Failure;
use gpu_sync_kernels::bench::speed;

use crate::stock::Stock;

/// L2 latency varies by about 7% with the address. So the rows that L2 latency dominates give each
/// side this many separate allocations ("placements"), and use each in turn.
pub(crate) const PLACEMENTS: usize = 16;

pub(crate) struct Rig {
    pub(crate) gpu: Gpu,
    pub(crate) stream: Stream,
    pub(crate) kernels: speed::Kernels,
    pub(crate) stock: Stock,
}

impl Rig {
    pub(crate) fn open() -> Result<Self, Failure> {
        if std::env::var_os("GPU_SYNC_DEVICE").is_some_and(|device| device == "sim") {
            return Err("the simulator says nothing about speed; unset GPU_SYNC_DEVICE".into());
        }
        let gpu = Gpu::open(0)?;
        let kernels = speed::load(gpu)?;
        let stock = Stock::load(gpu)?;
        Ok(Self { gpu, stream: gpu.stream()?, kernels, stock })
    }

    pub(crate) fn sms(&self) -> u32 {
        self.gpu.limits().sms()
    }
}

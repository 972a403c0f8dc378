//! A kernel launch, with its configuration and a copy of its parameters.

use std::sync::Arc;

use crate::base::{Handle, RawBytes};
use crate::device::memory::Region;
use crate::execution::{Fault, Shape};
use crate::hardware::occupancy::Footprint;
use crate::hardware::partition::Partition;
use crate::image::Kernel;

/// A launch that has passed its checks. A stream runs it once, and a graph any number of times.
#[derive(Clone, Debug)]
pub(crate) struct Launch {
    pub(crate) function: Handle,
    pub(crate) kernel: Arc<Kernel>,
    pub(crate) context: Handle,
    pub(crate) partition: Arc<Partition>,
    pub(crate) shape: Shape,
    pub(crate) parameters: Arc<RawBytes>,
    pub(crate) footprint: Footprint,
    pub(crate) is_cooperative: bool,
    pub(crate) has_host_atomics: bool,
    /// A lower number is a higher priority.
    pub(crate) priority: i32,
}

impl Launch {
    /// Faults if a parameter points into a peer's memory that device `accessor` may not use. The
    /// simulator does not see a kernel's loads and stores, so it treats every aligned word of the
    /// parameters as a possible pointer.
    pub(crate) fn check_pointers(&self, accessor: u32) -> Result<(), Fault> {
        let count = self.kernel.record.parameter_bytes as usize / size_of::<usize>();
        let words = self.parameters.as_ptr().cast::<usize>();
        let region_at = |address| Region::containing(address, 0).ok().flatten();
        for index in 0..count {
            // SAFETY: the parameters are aligned and `count` words long, and nothing writes to them
            // once the launch exists.
            let address = unsafe { words.add(index).read() };
            let Some(region) = region_at(address).filter(|region| region.device != accessor) else {
                continue;
            };
            // The address may instead point just past the end of one of the accessor's own buffers.
            if region_at(address - 1).is_none_or(|before| before.device != accessor) {
                let what = format!("`{}`", self.kernel.short_name());
                region.check_access(accessor, &what, address)?;
            }
        }
        Ok(())
    }
}

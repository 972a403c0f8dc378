//! Signals that start from 0 in each launch.

use std::fmt;

use bytemuck::Zeroable;

use crate::base::abi::{self, RawTagged};
use crate::base::sync::Arc;
use crate::error::{Error, MemoryKind, Result};
use crate::primitives::endpoint::{Endpoint, EndpointArg};
use crate::primitives::parameter::{Argument, Parameter, ParameterType};
use crate::primitives::tagged::TaggedMemory;
use crate::runtime::stream::Stream;

/// Launches alternate between them, and each zeroes the other.
const SETS: u64 = 2;

/// Signals that are 0 at the start of each launch or replay, however the last one ended. The blocks
/// of one grid, or the members of one [`Group`](crate::Group), both raise and await them. Clones are
/// handles to the same signals.
///
/// Launches that take the same signals run one after another, as if they were a buffer that each
/// writes.
///
/// ```cpp
/// __device__ void add_in_turn(LaunchSignals done, Span<uint32_t> digits) {
///   if (!done.wait(0, blockIdx.x)) return;
///   if (threadIdx.x == 0) digits[0] = 10 * digits[0] + blockIdx.x + 1;
///   done.notify(0);
/// }
/// ```
///
/// ```
/// # use gpu_sync::Cooperative;
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// let done = stream.launch_signals(1)?;
/// let mut digits = stream.zeroed(1)?;
/// let plan = kernels.add_in_turn.plan(&stream, Cooperative::blocks(3).threads(32))?;
/// plan.launch(&done, &mut digits)?;
/// plan.launch(&done, &mut digits)?;
/// assert_eq!(stream.download(&digits)?, [123_123]);
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[derive(Clone)]
pub struct LaunchSignals(Arc<TaggedMemory>);

impl LaunchSignals {
    /// The number of signals.
    pub fn len(&self) -> usize {
        self.0.size()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl fmt::Debug for LaunchSignals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LaunchSignals").field("len", &self.len()).finish()
    }
}

// SAFETY: it sends a `RawTagged`, and lists the signals' memory.
#[allow(unsafe_code)]
unsafe impl<'a> Parameter<'a> for &'a LaunchSignals {
    fn describe() -> ParameterType {
        ParameterType::new::<RawTagged, ()>("&LaunchSignals")
    }

    #[inline]
    fn argument(&self) -> Argument<'a, '_> {
        self.0.argument_with(*self)
    }
}

/// They order memory at device scope, and nothing outside the launch can wait for them.
impl Endpoint for LaunchSignals {
    fn arg(&self) -> EndpointArg {
        EndpointArg::default()
    }
}

impl Stream {
    /// Makes `len` [`LaunchSignals`]. Each takes 256 bytes.
    ///
    /// # Errors
    ///
    /// [`Error::OutOfMemory`].
    pub fn launch_signals(&self, len: usize) -> Result<LaunchSignals> {
        let bytes = (len as u64).saturating_mul(SETS * size_of::<abi::SignalCell>() as u64);
        let size = u32::try_from(len)
            .map_err(|_| Error::OutOfMemory { memory: MemoryKind::Device, bytes })?;
        TaggedMemory::new(self, RawTagged { bytes, size, ..RawTagged::zeroed() }, 0)
            .map(LaunchSignals)
    }
}

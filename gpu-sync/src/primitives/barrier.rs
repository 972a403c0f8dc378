//! The device memory behind a cooperative grid's barriers, all-reduces and teams. The device's side
//! is `detail/barrier.cuh`, `detail/all_reduce.cuh` and `team.cuh`.

use bytemuck::Zeroable;

use crate::base::abi;
use crate::driver::Address;
use crate::error::Result;
use crate::runtime::memory::{Allocation, Buffer};
use crate::runtime::stream::Stream;

/// When newly uploaded barrier state must be ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ready {
    /// For the stream's next work.
    InStreamOrder,
    /// For work on any stream.
    AtOnce,
}

impl Stream {
    /// Uploads the state of a grid or a group. The caller keeps it until their launches have ended.
    pub(crate) fn upload_state(&self, bytes: &[u8], ready: Ready) -> Result<Buffer<u8>> {
        // A borrowed stream may be being captured, so nothing is queued on one.
        match ready == Ready::AtOnce || self.timeline().is_borrowed() {
            true => Ok(Buffer::new(Allocation::upload_sync(self.gpu(), bytes)?, bytes.len())),
            false => self.upload(bytes),
        }
    }
}

/// The barrier state of one plan. Each launch restores it, however the launch ends.
#[derive(Debug)]
pub(crate) struct GridState(Buffer<u8>);

impl GridState {
    /// Counters start at `origin`, and may wrap. Only `stream`'s launches may use the state, and
    /// the caller keeps it until they have ended.
    pub(crate) fn new(stream: &Stream, blocks: u64, origin: u64, ready: Ready) -> Result<Self> {
        let mut header = abi::GridState::zeroed();
        header.origin = origin;
        header.sums.as_flattened_mut().fill(origin);
        header.arrivals = origin as u32;
        let mut bytes = bytemuck::bytes_of(&header).to_vec();
        let block_bytes = size_of::<abi::BlockState>() + abi::TEAM_BYTES_PER_BLOCK as usize;
        bytes.resize(bytes.len() + blocks as usize * block_bytes, 0);
        stream.upload_state(&bytes, ready).map(Self)
    }

    pub(crate) fn address(&self) -> Address {
        self.0.as_raw()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.len()
    }
}

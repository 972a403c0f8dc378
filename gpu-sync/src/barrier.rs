//! The device memory through which a cooperative grid's blocks meet. The device's side is
//! `barrier.cuh` and `all_reduce.cuh`.

use bytemuck::Zeroable;

use crate::abi;
use crate::driver::Address;
use crate::error::Result;
use crate::memory::Buffer;
use crate::stream::Stream;

/// One plan's. Each launch leaves it as it found it, however the launch ends.
#[derive(Debug)]
pub(crate) struct GridState(Buffer<u8>);

impl GridState {
    /// Counters start at `origin`, and may wrap. Only `stream`'s launches may use the state, and
    /// the caller keeps it until they have ended.
    pub(crate) fn new(stream: &Stream, blocks: u64, origin: u64) -> Result<Self> {
        let mut header = abi::GridState::zeroed();
        header.origin = origin;
        header.sums.as_flattened_mut().fill(origin);
        header.arrivals = origin as u32;
        let mut bytes = bytemuck::bytes_of(&header).to_vec();
        bytes.resize(bytes.len() + blocks as usize * abi::BLOCK_RECORD_BYTES, 0);
        stream.upload(&bytes).map(Self)
    }

    pub(crate) fn address(&self) -> Address {
        self.0.as_raw()
    }
}

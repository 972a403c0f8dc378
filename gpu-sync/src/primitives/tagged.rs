//! Device memory that is empty at the start of each launch, without being cleared. The device's
//! side is `detail/tags.cuh`.

use std::mem::offset_of;

use crate::base::abi::{self, RawTagged};
use crate::base::sync::Arc;
use crate::driver::Address;
use crate::error::{MemoryKind, Result};
use crate::primitives::endpoint::Endpoint;
use crate::primitives::parameter::Argument;
use crate::runtime::memory::{Allocation, SharedUse, bytes_for};
use crate::runtime::stream::{Access, Stream};

#[derive(Debug)]
pub(crate) struct TaggedMemory {
    /// Launches write it through a shared borrow, which does not keep other threads' launches out.
    shared: SharedUse,
    raw: RawTagged,
}

impl TaggedMemory {
    /// Allocates the tagged memory that `layout` describes, and so many more bytes after it. Either
    /// size may have saturated.
    pub(crate) fn new(
        stream: &Stream,
        layout: RawTagged,
        untagged_bytes: u64,
    ) -> Result<Arc<Self>> {
        let bytes = layout.bytes.saturating_add(untagged_bytes);
        let bytes = bytes.saturating_add(size_of::<abi::TaggedState>() as u64);
        let bytes = bytes_for::<u8>(bytes.try_into().unwrap_or(usize::MAX), MemoryKind::Device)?;
        let memory = Allocation::with_host_part(stream, bytes, 0)?;
        let raw = RawTagged { state: memory.address(), ..layout };
        Ok(Arc::new(Self { shared: SharedUse::new(&memory, Access::Write), raw }))
    }

    pub(crate) fn address(&self) -> Address {
        self.raw.state
    }

    pub(crate) fn size(&self) -> usize {
        self.raw.size as usize
    }

    /// It counts as written, so that the launches that take it run one after another.
    #[inline]
    pub(crate) fn argument(&self) -> Argument<'_, '_> {
        Argument::sending(self.raw).using(&self.shared.memory, Access::Write)
    }

    /// The same for a primitive that has something to tell admission.
    #[inline]
    pub(crate) fn argument_with<'value>(
        &self,
        endpoint: &'value dyn Endpoint,
    ) -> Argument<'_, 'value> {
        let memory = &self.shared.memory;
        Argument::sending(self.raw).sharing(memory, endpoint).using(memory, Access::Write)
    }

    /// Queues a jump of the tags to `origin`, which is a multiple of `abi::TAG_STEP`.
    pub(crate) fn set_origin(&self, stream: &Stream, origin: u32) -> Result<()> {
        let offset = offset_of!(abi::TaggedState, tags) + offset_of!(abi::TagState, origin);
        stream
            .write_region(
                &origin.to_ne_bytes(),
                self.shared.memory.region(offset, 4),
                Access::Write,
            )
            .map(drop)
    }
}

//! Which of our work has written cudarc's slices. A slice is lent for one call at a time, so this
//! table is what carries a failure from one call to the next.

use std::ops::Range;

use crate::base::sync::{Arc, Mutex, rank};
use crate::driver::Address;
use crate::runtime::memory::Allocation;
use crate::runtime::stream::{Access, Stream, SyncPoint};

/// Each write stays here until it has been seen to succeed, or its failure has been acknowledged.
static WRITERS: Mutex<rank::CudarcWriters, Vec<(Range<Address>, SyncPoint)>> =
    Mutex::new(Vec::new());

/// Makes the uses of `memory` follow other streams' work that has written any of its `bytes`, and
/// fail with that work. The work of `stream` itself is ahead of them already.
pub(super) fn follow_writers(stream: &Stream, memory: &Allocation, bytes: usize) {
    let own = range_of(memory, bytes);
    for (written, writer) in WRITERS.lock().iter() {
        let timeline = &writer.epoch.timeline;
        let is_other = timeline.gpu == stream.gpu() && !Arc::ptr_eq(timeline, stream.timeline());
        if is_other && written.start < own.end && own.start < written.end {
            memory.uses.add_writer(writer);
        }
    }
}

/// Notes the last write of `memory` on `stream`, if there was one.
pub(super) fn record_writer(stream: &Stream, memory: &Allocation, bytes: usize) {
    let is_own = |writer: &SyncPoint| Arc::ptr_eq(&writer.epoch.timeline, stream.timeline());
    let Some(last) = memory.uses.conflicts(Access::Read).into_iter().find(is_own) else { return };
    let own = range_of(memory, bytes);
    let mut writers = WRITERS.lock();
    writers.retain(|(written, writer)| {
        let is_replaced = *written == own && is_own(writer);
        !is_replaced && writer.epoch.may_pass_on_failure(writer.sequence)
    });
    writers.push((own, last));
}

fn range_of(memory: &Allocation, bytes: usize) -> Range<Address> {
    memory.address()..memory.address() + bytes as Address
}

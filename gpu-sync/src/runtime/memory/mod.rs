//! Memory that kernels use: on the device, pinned on the host, or shared with the host as it runs.

mod allocation;
mod buffer;
mod copies;
mod mapped;
mod shared;
mod shared_use;
mod slice;
mod transfer;
mod word;

use std::ops::{Bound, Range, RangeBounds};

use bytemuck::Pod;

pub(crate) use self::allocation::{Allocation, Initialization, Region, merge_uses};
pub use self::buffer::{Buffer, OnDevice, Pinned};
pub use self::mapped::Mapped;
pub use self::shared::{Input, Output, Shared};
pub(crate) use self::shared_use::SharedUse;
pub use self::slice::{Slice, SliceMut};
pub(crate) use self::transfer::{doublings, pattern_for, seed_for};
pub(crate) use self::word::Update;
pub use self::word::Word;
use crate::error::{Error, MemoryKind, Result};

pub(crate) fn bytes_for<T>(len: usize, memory: MemoryKind) -> Result<usize> {
    let bytes = (len as u64).saturating_mul(size_of::<T>() as u64);
    isize::try_from(bytes)
        .map(isize::unsigned_abs)
        .map_err(|_| Error::OutOfMemory { memory, bytes })
}

pub(crate) fn zeroed_vec<T: Pod>(len: usize) -> Result<Vec<T>> {
    let bytes = bytes_for::<T>(len, MemoryKind::Heap)? as u64;
    bytemuck::allocation::try_zeroed_vec(len)
        .map_err(|()| Error::OutOfMemory { memory: MemoryKind::Heap, bytes })
}

/// `bytemuck::cast_slice`, for zero-sized types too.
pub(crate) fn as_bytes<T: Pod>(values: &[T]) -> &[u8] {
    bytemuck::try_cast_slice(values).unwrap_or_default()
}

pub(crate) fn as_bytes_mut<T: Pod>(values: &mut [T]) -> &mut [u8] {
    bytemuck::try_cast_slice_mut(values).unwrap_or_default()
}

/// `len` elements from `start`. If that overflows, a range that [`resolve`] refuses.
fn span(start: usize, len: usize) -> (Bound<usize>, Bound<usize>) {
    let end = start.checked_add(len).map_or(Bound::Included(usize::MAX), Bound::Excluded);
    (Bound::Included(start), end)
}

pub(crate) fn check_lengths(from: usize, into: usize) -> Result<()> {
    if from == into { Ok(()) } else { Err(Error::LengthMismatch { from, into }) }
}

pub(crate) fn resolve(range: impl RangeBounds<usize>, len: usize) -> Result<Range<usize>> {
    let start = match range.start_bound() {
        Bound::Included(&start) => Some(start),
        Bound::Excluded(&before) => before.checked_add(1),
        Bound::Unbounded => Some(0),
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last.checked_add(1),
        Bound::Excluded(&end) => Some(end),
        Bound::Unbounded => Some(len),
    };
    match (start, end) {
        (Some(start), Some(end)) if start <= end && end <= len => Ok(start..end),
        _ => Err(Error::OutOfRange {
            start: start.unwrap_or(usize::MAX),
            end: end.unwrap_or(usize::MAX),
            len,
        }),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn any_bound() -> impl Strategy<Value = Bound<usize>> {
        let index = || prop_oneof![4 => 0..10usize, 1 => Just(usize::MAX)];
        prop_oneof![
            index().prop_map(Bound::Included),
            index().prop_map(Bound::Excluded),
            Just(Bound::Unbounded),
        ]
    }

    proptest! {
        #[test]
        fn a_range_resolves_as_a_slice_would(bounds in (any_bound(), any_bound()), len in 0..8usize) {
            let values: Vec<usize> = (0..len).collect();
            let resolved = resolve(bounds, len).ok().map(|range| &values[range]);
            prop_assert_eq!(resolved, values.get(bounds));
        }
    }
}

//! Sets of a warp's lanes.

/// A bit for each lane.
pub(crate) type Lanes = u32;

pub(crate) const ALL_LANES: Lanes = Lanes::MAX;

/// The indices of the bits that are set, from the lowest.
#[inline]
pub(crate) fn each(mut bits: u32) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        let index = (bits != 0).then(|| first(bits))?;
        bits &= bits - 1;
        Some(index)
    })
}

/// The lowest of some lanes.
#[inline]
pub(crate) fn first(lanes: Lanes) -> usize {
    lanes.trailing_zeros() as usize % 32
}

/// Those of `lanes` for which `holds`.
#[inline]
pub(crate) fn filter(lanes: Lanes, mut holds: impl FnMut(usize) -> bool) -> Lanes {
    if lanes == ALL_LANES {
        (0..32).fold(0, |found, lane| found | Lanes::from(holds(lane)) << lane)
    } else {
        each(lanes).fold(0, |found, lane| found | Lanes::from(holds(lane)) << lane)
    }
}

/// Splits `lanes` into the sets that have the same key.
pub(crate) fn group_by<K: PartialEq>(
    mut lanes: Lanes,
    key: impl Fn(usize) -> K,
) -> impl Iterator<Item = (K, Lanes)> {
    std::iter::from_fn(move || {
        let shared = (lanes != 0).then(|| key(first(lanes)))?;
        let group = filter(lanes, |lane| key(lane) == shared);
        lanes &= !group;
        Some((shared, group))
    })
}

//! The shape of a tensor and of its tiles, and the hardware's rules for them.

use super::{Address, Promotion, Swizzle};
use crate::base::abi::TypeClass;
use crate::occupancy::Violation;

/// How a [`TensorMap`](crate::TensorMap) sees its buffer. Each array starts with the innermost
/// dimension, whose elements are adjacent, and counts in elements.
///
/// There are 1 to 5 dimensions, and elements have 1, 2, 4 or 8 bytes. The tensor's start, its outer
/// strides and the width of a tile are multiples of 16 bytes. A tile's extents are at most 256.
///
/// ```
/// use gpu_sync::{Swizzle, Tiling};
///
/// // 1,000 rows of 512 elements, copied 8 rows of 64 at a time.
/// let tiling = Tiling::new([512, 1000], [64, 8]).swizzle(Swizzle::Bytes128);
/// assert_eq!(tiling, tiling.strides([1, 512])); // By default the rows have no padding.
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Tiling<const RANK: usize> {
    pub(super) extents: [u64; RANK],
    strides: [u64; RANK],
    pub(super) tile: [u32; RANK],
    pub(super) steps: [u32; RANK],
    pub(super) swizzle: Option<Swizzle>,
    pub(super) promotion: Option<Promotion>,
    pub(super) pads_with_nan: bool,
}

impl<const RANK: usize> Tiling<RANK> {
    /// A dense tensor, and the box that each copy moves.
    pub fn new(extents: [u64; RANK], tile: [u32; RANK]) -> Self {
        const { assert!(matches!(RANK, 1..=5), "a tensor has one to five dimensions") };
        let stride = |axis| extents[..axis].iter().copied().fold(1, u64::saturating_mul);
        let strides = std::array::from_fn(stride);
        let steps = [1; RANK];
        Self { extents, strides, tile, steps, swizzle: None, promotion: None, pads_with_nan: false }
    }

    /// The distance between neighbours in each dimension, for a tensor with padding. The first is 1.
    pub fn strides(self, strides: [u64; RANK]) -> Self {
        Self { strides, ..self }
    }

    /// Copies only every nth element of each dimension, where n is from 1 to 8. The first is 1.
    pub fn steps(self, steps: [u32; RANK]) -> Self {
        Self { steps, ..self }
    }

    /// Shuffles each tile in shared memory.
    pub fn swizzle(self, swizzle: Swizzle) -> Self {
        Self { swizzle: Some(swizzle), ..self }
    }

    /// Has the L2 cache fetch more for each miss.
    pub fn promotion(self, promotion: Promotion) -> Self {
        Self { promotion: Some(promotion), ..self }
    }

    /// Loads NaN, and not zero, where a tile reaches beyond a tensor of floats.
    pub fn pad_with_nan(self) -> Self {
        Self { pads_with_nan: true, ..self }
    }

    /// Checks a tensor in the `bytes` at `address`, and returns its strides in bytes.
    pub(crate) fn check(
        &self,
        address: Address,
        bytes: usize,
        (class, size): (TypeClass, usize),
    ) -> Result<[u64; RANK], Violation> {
        let Self { extents, strides, tile, steps, .. } = *self;
        let in_bytes = strides.map(|stride| stride.saturating_mul(size as u64));
        let reach = |axis: usize| extents[axis].saturating_sub(1).saturating_mul(strides[axis]);
        let needed = (0..RANK).map(reach).fold(1, u64::saturating_add);
        let len = bytes / size.max(1);
        let width = (tile[0] as usize).saturating_mul(size);
        Err(match self.swizzle {
            _ if !matches!(size, 1 | 2 | 4 | 8) => {
                format!("its elements have {size} bytes, not 1, 2, 4 or 8")
            }
            _ if extents.iter().any(|extent| !(1..=1 << 32).contains(extent)) => {
                format!("its extents are {extents:?}, but each must be from 1 to 2^32")
            }
            _ if tile.iter().any(|extent| !(1..=256).contains(extent)) => {
                format!("its tile is {tile:?}, but each extent must be from 1 to 256")
            }
            _ if steps[0] != 1 || steps.iter().any(|step| !(1..=8).contains(step)) => {
                format!(
                    "its steps are {steps:?}, but the first must be 1, and the rest from 1 to 8"
                )
            }
            _ if needed > len as u64 => {
                format!("it spans {needed} elements, but its target has {len}")
            }
            _ if !address.is_multiple_of(16) => {
                "its target does not start at a multiple of 16 bytes".into()
            }
            _ if strides[0] != 1
                || in_bytes[1..].iter().any(|stride| stride % 16 != 0 || *stride >= 1 << 40) =>
            {
                format!(
                    "its strides are {in_bytes:?} bytes, but the first must be one element, and \
                     the rest multiples of 16 below 2^40"
                )
            }
            _ if !width.is_multiple_of(16) => {
                format!("its tile is {width} bytes wide, not a multiple of 16")
            }
            Some(swizzle) if width > swizzle as usize => {
                format!(
                    "its tile is {width} bytes wide, but its swizzle allows {}",
                    swizzle as usize
                )
            }
            _ if self.pads_with_nan && !class.is_float() => {
                "only floats can be padded with NaN".into()
            }
            _ => return Ok(in_bytes),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const F32: (TypeClass, usize) = (TypeClass::Float, 4);

    #[test]
    fn each_rule_is_named() {
        let good = Tiling::new([64, 10], [16, 2]);
        assert_eq!(good.check(256, 2560, F32), Ok([4, 256]));
        for (refusal, text) in [
            (good.check(256, 2556, F32), "it spans 640 elements, but its target has 639"),
            (good.check(260, 2560, F32), "does not start at a multiple of 16"),
            (good.check(256, 9999, (TypeClass::Other, 3)), "elements have 3 bytes"),
            (Tiling::new([64, 0], [16, 2]).check(256, 2560, F32), "extents are [64, 0]"),
            (Tiling::new([64, 10], [16, 257]).check(256, 2560, F32), "tile is [16, 257]"),
            (Tiling::new([64, 10], [6, 2]).check(256, 2560, F32), "24 bytes wide"),
            (Tiling::new([63, 10], [16, 2]).check(256, 2560, F32), "strides are [4, 252] bytes"),
            (good.strides([2, 128]).check(256, 9999, F32), "strides are [8, 512] bytes"),
            (good.steps([1, 9]).check(256, 2560, F32), "steps are [1, 9]"),
            (good.swizzle(Swizzle::Bytes32).check(256, 2560, F32), "its swizzle allows 32"),
            (good.pad_with_nan().check(256, 2560, (TypeClass::Signed, 4)), "only floats"),
        ] {
            assert!(
                refusal.as_ref().is_err_and(|reason| reason.contains(text)),
                "{text}: {refusal:?}"
            );
        }
    }

    proptest! {
        #[test]
        fn an_accepted_tensor_lies_within_its_target(
            extents in prop::array::uniform3(prop_oneof![3 => 1..9u64, 1 => any::<u64>()]),
            outer in prop::array::uniform2(prop_oneof![3 => 0..9u64, 1 => 0..u64::MAX / 4]),
            bytes in 0..2000usize,
        ) {
            let strides = [1, 4 * outer[0], 4 * outer[1]];
            if Tiling::new(extents, [4, 1, 1]).strides(strides).check(256, bytes, F32).is_ok() {
                let reach = |axis: usize| u128::from(extents[axis] - 1) * u128::from(strides[axis]);
                let last: u128 = (0..3).map(reach).sum();
                prop_assert!(4 * (last + 1) <= bytes as u128);
            }
        }
    }
}

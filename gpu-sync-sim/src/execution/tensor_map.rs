//! Tensor maps, in a layout of the simulator's own, and the tiles that they describe.

use bytemuck::{Pod, Zeroable};
use gpu_sync_ptx::Type;

/// Tells a map from other bytes.
const MAGIC: u32 = 0x7e50_3a90;

/// The type of each `CUtensorMapDataType`.
const ELEMENT_TYPES: [Type; 13] = {
    use Type::*;
    [U8, U16, U32, S32, U64, S64, F16, F32, F64, Bf16, F32, F32, F32]
};

/// Every array is innermost first.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct TensorMap {
    address: u64,
    extents: [u64; 5],
    /// In bytes.
    strides: [u64; 5],
    tile: [u16; 5],
    steps: [u16; 5],
    magic: u32,
    rank: u32,
    element: u32,
    /// The bytes within which 16-byte chunks are shuffled. 16 means that they are not.
    swizzle: u32,
    pads_with_nan: u32,
}

/// The arguments of `cuTensorMapEncodeTiled`.
pub(crate) struct Tiling<'a> {
    pub(crate) element: u32,
    pub(crate) address: u64,
    pub(crate) extents: &'a [u64],
    /// Without the innermost.
    pub(crate) strides: &'a [u64],
    pub(crate) tile: &'a [u32],
    pub(crate) steps: &'a [u32],
    pub(crate) swizzle: u32,
    pub(crate) pads_with_nan: bool,
}

impl TensorMap {
    /// Returns `None` if the driver would refuse the arguments.
    pub(crate) fn new(tiling: &Tiling<'_>) -> Option<Self> {
        let Tiling { element, address, extents, strides, tile, steps, swizzle, pads_with_nan } =
            *tiling;
        let of = *ELEMENT_TYPES.get(element as usize)?;
        let row_bytes = tile.first()?.checked_mul(of.bytes())?;
        let is_valid = extents.len() <= 5
            && address % 16 == 0
            && extents.iter().all(|extent| (1..=1 << 32).contains(extent))
            && strides.iter().all(|&stride| stride % 16 == 0 && stride < 1 << 40)
            && tile.iter().all(|length| (1..=256).contains(length))
            && steps.iter().all(|step| (1..=8).contains(step))
            && row_bytes % 16 == 0
            && (swizzle == 16 || row_bytes <= swizzle)
            && !(pads_with_nan && of.is_integer());
        let short = |values: &[u32]| {
            std::array::from_fn(|axis| values.get(axis).map_or(1, |&value| value as u16))
        };
        is_valid.then(|| Self {
            address,
            extents: std::array::from_fn(|axis| extents.get(axis).copied().unwrap_or(1)),
            strides: std::array::from_fn(|axis| {
                axis.checked_sub(1)
                    .map_or(of.bytes().into(), |outer| strides.get(outer).copied().unwrap_or(0))
            }),
            tile: short(tile),
            // The hardware does not skip elements of a row.
            steps: [1, short(steps)[1], short(steps)[2], short(steps)[3], short(steps)[4]],
            magic: MAGIC,
            rank: extents.len() as u32,
            element,
            swizzle,
            pads_with_nan: pads_with_nan.into(),
        })
    }

    /// Returns `None` unless the bytes are a map of that rank.
    pub(super) fn read(bytes: &[u8], rank: usize) -> Option<Self> {
        let map: Self = bytemuck::try_pod_read_unaligned(bytes).ok()?;
        let is_intact = (map.element as usize) < ELEMENT_TYPES.len()
            && [16, 32, 64, 128].contains(&map.swizzle)
            && !map.steps.contains(&0)
            && map.tile.iter().all(|length| (1..=256).contains(length));
        (is_intact && map.magic == MAGIC && map.rank as usize == rank).then_some(map)
    }

    pub(super) fn element(&self) -> Type {
        ELEMENT_TYPES[self.element as usize]
    }

    /// The bits of an element that lies outside the tensor.
    pub(super) fn padding(&self) -> u64 {
        if self.pads_with_nan == 0 { 0 } else { 0x7ff7_7ff7_7ff7_7ff7 }
    }

    fn row_bytes(&self) -> u64 {
        u64::from(self.tile[0]) * u64::from(self.element().bytes())
    }

    fn lengths(&self) -> [u64; 5] {
        std::array::from_fn(|axis| self.tile[axis].div_ceil(self.steps[axis]).into())
    }

    pub(super) fn tile_bytes(&self) -> u64 {
        self.rows() * self.row_bytes()
    }

    fn rows(&self) -> u64 {
        self.lengths()[1..].iter().product()
    }

    /// Each element of the tile at `origin`, which lies at the shared address `start`: its shared
    /// address, and its global address unless it is outside the tensor.
    pub(super) fn elements(
        &self,
        origin: [i64; 5],
        start: u64,
    ) -> impl Iterator<Item = (u64, Option<u64>)> {
        let lengths = self.lengths();
        // A swizzled row takes the whole width of the pattern.
        let pitch = self.row_bytes().max(self.swizzle.into());
        let chunk_bits = u64::from(self.swizzle) / 16 - 1;
        (0..self.rows() * lengths[0]).map(move |index| {
            let linear = start
                + index / lengths[0] * pitch
                + index % lengths[0] * u64::from(self.element().bytes());
            let mut rest = index;
            let global = (0..5).try_fold(self.address, |address, axis| {
                let position =
                    origin[axis] + (rest % lengths[axis]) as i64 * i64::from(self.steps[axis]);
                rest /= lengths[axis];
                let position = u64::try_from(position)
                    .ok()
                    .filter(|&position| position < self.extents[axis])?;
                Some(address.wrapping_add(position.wrapping_mul(self.strides[axis])))
            });
            (linear ^ (linear >> 7 & chunk_bits) << 4, global)
        })
    }
}

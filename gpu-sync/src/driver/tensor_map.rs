//! Descriptors for the tensor memory accelerator.

use std::ptr;

use gpu_sync_sys::driver::{
    CUtensorMap, CUtensorMapDataType as Raw, CUtensorMapFloatOOBfill, CUtensorMapInterleave,
    CUtensorMapL2promotion, CUtensorMapSwizzle,
};

use super::{Address, Current, Tiling};
use crate::base::abi::TypeClass;
use crate::error::Result;

pub(crate) const TENSOR_MAP_BYTES: usize = size_of::<CUtensorMap>();

/// How a tile's 16-byte chunks are shuffled in shared memory, to spread them over its banks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Swizzle {
    /// Within rows of at most 32 bytes.
    Bytes32 = 32,
    /// Within rows of at most 64 bytes.
    Bytes64 = 64,
    /// Within rows of at most 128 bytes.
    Bytes128 = 128,
}

/// How much the L2 cache fetches for each miss of a tile copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Promotion {
    /// 64 bytes.
    Bytes64,
    /// 128 bytes.
    Bytes128,
    /// 256 bytes.
    Bytes256,
}

impl Current<'_> {
    /// `element` has a size of 1, 2, 4 or 8, and `strides` are in bytes: see [`Tiling::check`].
    pub(crate) fn encode_tensor_map<const RANK: usize>(
        &self,
        tiling: &Tiling<RANK>,
        address: Address,
        element: (TypeClass, usize),
        strides: [u64; RANK],
    ) -> Result<[u8; TENSOR_MAP_BYTES]> {
        let swizzle = match tiling.swizzle {
            None => CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_NONE,
            Some(Swizzle::Bytes32) => CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_32B,
            Some(Swizzle::Bytes64) => CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_64B,
            Some(Swizzle::Bytes128) => CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
        };
        let promotion = match tiling.promotion {
            None => CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_NONE,
            Some(Promotion::Bytes64) => CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_64B,
            Some(Promotion::Bytes128) => CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            Some(Promotion::Bytes256) => CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        };
        let padding = match tiling.pads_with_nan {
            true => CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA,
            false => CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        };
        let mut map = CUtensorMap::default();
        // SAFETY: each array has `RANK` entries, less the innermost stride, and `map` is writable.
        unsafe {
            call!(
                self,
                cuTensorMapEncodeTiled(
                    &mut map,
                    raw_element(element),
                    RANK as u32,
                    ptr::without_provenance_mut(address as usize),
                    tiling.extents.as_ptr(),
                    strides[1..].as_ptr(),
                    tiling.tile.as_ptr(),
                    tiling.steps.as_ptr(),
                    CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                    swizzle,
                    promotion,
                    padding
                )
            )
        }?;
        Ok(bytemuck::cast(map.opaque))
    }
}

/// The class matters only to reductions and to padding, so other types are copied as bits.
fn raw_element(element: (TypeClass, usize)) -> Raw {
    match element {
        (TypeClass::BrainFloat, _) => Raw::CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
        (TypeClass::Float, 2) => Raw::CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        (TypeClass::Float, 4) => Raw::CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
        (TypeClass::Float, 8) => Raw::CU_TENSOR_MAP_DATA_TYPE_FLOAT64,
        (TypeClass::Signed, 4) => Raw::CU_TENSOR_MAP_DATA_TYPE_INT32,
        (TypeClass::Signed, 8) => Raw::CU_TENSOR_MAP_DATA_TYPE_INT64,
        (_, 8) => Raw::CU_TENSOR_MAP_DATA_TYPE_UINT64,
        (_, 4) => Raw::CU_TENSOR_MAP_DATA_TYPE_UINT32,
        (_, 2) => Raw::CU_TENSOR_MAP_DATA_TYPE_UINT16,
        _ => Raw::CU_TENSOR_MAP_DATA_TYPE_UINT8,
    }
}

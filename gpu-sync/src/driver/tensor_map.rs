//! Descriptors for the tensor memory accelerator.

use std::ptr;

use gpu_sync_sys::driver::{
    CUtensorMap, CUtensorMapDataType as Raw, CUtensorMapFloatOOBfill, CUtensorMapInterleave,
    CUtensorMapL2promotion, CUtensorMapSwizzle,
};

use super::{Address, Current};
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

/// A tiled tensor. Its slices have one length, and start with the innermost dimension.
#[derive(Debug)]
pub(crate) struct Encoding<'a> {
    pub(crate) address: Address,
    /// The class of an element, and its size: 1, 2, 4 or 8.
    pub(crate) element: (TypeClass, usize),
    pub(crate) extents: &'a [u64],
    /// In bytes.
    pub(crate) strides: &'a [u64],
    pub(crate) tile: &'a [u32],
    pub(crate) steps: &'a [u32],
    pub(crate) swizzle: Option<Swizzle>,
    pub(crate) promotion: Option<Promotion>,
    pub(crate) pads_with_nan: bool,
}

impl Current<'_> {
    pub(crate) fn encode_tensor_map(
        &self,
        tensor: &Encoding<'_>,
    ) -> Result<[u8; TENSOR_MAP_BYTES]> {
        let Encoding { extents, strides, tile, steps, .. } = *tensor;
        let rank = extents.len();
        assert!(rank > 0 && [strides.len(), tile.len(), steps.len()] == [rank; 3], "of one rank");
        let swizzle = match tensor.swizzle {
            None => CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_NONE,
            Some(Swizzle::Bytes32) => CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_32B,
            Some(Swizzle::Bytes64) => CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_64B,
            Some(Swizzle::Bytes128) => CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
        };
        let promotion = match tensor.promotion {
            None => CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_NONE,
            Some(Promotion::Bytes64) => CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_64B,
            Some(Promotion::Bytes128) => CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            Some(Promotion::Bytes256) => CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
        };
        let padding = match tensor.pads_with_nan {
            true => CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA,
            false => CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        };
        let mut map = CUtensorMap::default();
        // SAFETY: each array has `rank` entries, less the innermost stride, and `map` is writable.
        unsafe {
            call!(
                self,
                cuTensorMapEncodeTiled(
                    &mut map,
                    raw_element(tensor.element),
                    rank as u32,
                    ptr::without_provenance_mut(tensor.address as usize),
                    extents.as_ptr(),
                    strides[1..].as_ptr(),
                    tile.as_ptr(),
                    steps.as_ptr(),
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

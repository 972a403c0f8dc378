//! Encoding tensor maps.

use std::ffi::c_void;
use std::slice;

use gpu_sync_sys::driver::{
    CUtensorMap, CUtensorMapDataType, CUtensorMapFloatOOBfill, CUtensorMapInterleave,
    CUtensorMapL2promotion, CUtensorMapSwizzle,
};

use crate::base::DriverResult;
use crate::driver::call::Call;
use crate::driver::call::argument::{INVALID_VALUE, Out, require};
use crate::execution::{TensorMap, Tiling};

/// # Safety
///
/// Each array is null or has `rank` elements, but `strides` has one fewer.
#[allow(clippy::too_many_arguments, reason = "they are the driver's")]
pub(crate) unsafe fn encode_tiled(
    call: Call,
    out: Out<CUtensorMap>,
    element: CUtensorMapDataType,
    rank: u32,
    address: *mut c_void,
    extents: *const u64,
    strides: *const u64,
    tile: *const u32,
    steps: *const u32,
    interleave: CUtensorMapInterleave,
    swizzle: CUtensorMapSwizzle,
    _promotion: CUtensorMapL2promotion,
    padding: CUtensorMapFloatOOBfill,
) -> DriverResult {
    let mut guard = call.in_current_context()?;
    if !guard.device.profile.has_hopper_features() || interleave.0 != 0 || swizzle.0 > 3 {
        return Err(
            guard.unsupported("interleaved tensor maps, or any before compute capability 9.0")
        );
    }
    let rank = rank as usize;
    require((1..=5).contains(&rank) && !extents.is_null() && !tile.is_null() && !steps.is_null())?;
    require(rank == 1 || !strides.is_null())?;
    // SAFETY: no array that is read is null, so each has that many elements.
    let tiling = unsafe {
        Tiling {
            element: element.0,
            address: address.addr() as u64,
            extents: slice::from_raw_parts(extents, rank),
            strides: if rank == 1 { &[] } else { slice::from_raw_parts(strides, rank - 1) },
            tile: slice::from_raw_parts(tile, rank),
            steps: slice::from_raw_parts(steps, rank),
            swizzle: 16 << swizzle.0,
            pads_with_nan: padding.0 != 0,
        }
    };
    out.set(CUtensorMap { opaque: bytemuck::cast(TensorMap::new(&tiling).ok_or(INVALID_VALUE)?) })
}

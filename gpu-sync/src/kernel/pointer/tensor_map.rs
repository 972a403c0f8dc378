//! Descriptors by which the tensor memory accelerator copies tiles of a buffer.

#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;

use super::{Target, access_to};
use crate::base::abi::TypeClass;
use crate::driver::{TENSOR_MAP_BYTES, Tiling};
use crate::error::{Error, Result};
use crate::primitives::parameter::{CLayout, PackedArguments, Pointers};
use crate::runtime::memory::SharedUse;

/// A `CUtensorMap`, which keeps its buffer alive. `P` is `*const T` if kernels only load tiles
/// through it, and `*mut T` if they may store them. It needs compute capability 9.0.
///
/// A kernel takes it as `&TensorMap<P>`, and receives a `const __grid_constant__ CUtensorMap`. The
/// buffer stays the caller's: each launch is ordered with its other uses as if it took it.
///
/// In a [struct](crate::c_struct) it is aligned to 64 bytes, as CUDA 12 has it. CUDA 13 aligns it
/// to 128: give the struct `#[repr(align(128))]`, and put its maps first or pad them to that.
///
/// ```
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open()?;
/// use gpu_sync::{Error, TensorMap, Tiling};
///
/// let matrix = stream.zeroed::<f32>(100 * 512)?;
/// let map = TensorMap::new(&matrix, &Tiling::new([512, 100], [64, 8]));
/// assert_eq!(map.is_ok(), gpu.limits().compute_capability() >= (9, 0));
///
/// let one_row_too_many = TensorMap::new(&matrix, &Tiling::new([512, 101], [64, 8]));
/// assert!(matches!(one_row_too_many, Err(Error::Invalid { .. })));
/// # Ok::<(), gpu_sync::Error>(())
/// ```
#[doc(alias("CUtensorMap", "TMA"))]
pub struct TensorMap<P> {
    encoded: [u8; TENSOR_MAP_BYTES],
    target: SharedUse,
    points_to: PhantomData<fn() -> P>,
}

impl<P> TensorMap<P> {
    /// Describes the tensor that starts at `target`.
    ///
    /// Stores may overwrite the padding after each row, up to a multiple of 16 bytes. So if the
    /// target is written, its length is rounded down to such a multiple.
    ///
    /// # Errors
    ///
    /// - [`Error::Invalid`] if the tensor reaches beyond `target`, or breaks a rule of [`Tiling`].
    /// - [`Error::Unsupported`] before compute capability 9.0.
    #[doc(alias = "cuTensorMapEncodeTiled")]
    pub fn new<'a, T: Target<'a, Pointer = P>, const RANK: usize>(
        target: T,
        tiling: &Tiling<RANK>,
    ) -> Result<Self> {
        let region = target.elements().region();
        let gpu = region.allocation.gpu;
        region.allocation.check_retainable(gpu)?;
        let element = (TypeClass::of::<T::Element>(), size_of::<T::Element>());
        // A store writes whole units of 16 bytes, even where the tensor ends within one.
        let bytes = if T::IS_WRITTEN { region.bytes / 16 * 16 } else { region.bytes };
        let strides = tiling
            .check(region.address(), bytes, element)
            .map_err(|reason| Error::Invalid { what: "tensor map", reason })?;
        if gpu.limits().compute_capability < (9, 0) {
            let reason = format!("it needs a GPU of compute capability 9.0, which {gpu} is not");
            return Err(Error::Unsupported { feature: "a tensor map", reason });
        }
        Ok(Self {
            encoded: gpu.enter()?.encode_tensor_map(tiling, region.address(), element, strides)?,
            target: SharedUse::new(region.allocation, access_to::<T>()),
            points_to: PhantomData,
        })
    }
}

// SAFETY: `pack` writes one map, and records the use of its buffer, which `new` has checked the
// tensor to lie within.
unsafe impl<'a, P> Pointers<'a> for &'a TensorMap<P> {
    fn layout() -> CLayout {
        CLayout::new(TENSOR_MAP_BYTES, 64)
    }

    fn pack(&self, offset: usize, packed: &mut PackedArguments<'a>) {
        packed.write(offset, &self.encoded);
        packed.uses.push((&self.target.memory, self.target.access));
    }
}

impl<P> fmt::Debug for TensorMap<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(std::any::type_name::<Self>()).finish_non_exhaustive()
    }
}

//! Pointers on their own, and in options, arrays and structs.

#![allow(unsafe_code)]

use bytemuck::Pod;

use crate::primitives::parameter::{CLayout, PackedArguments, Pointers};
use crate::runtime::memory::{Shared, Slice, SliceMut};
use crate::runtime::stream::Access;

macro_rules! pointers {
    ($($type:ident: $access:ident $(, .$field:tt)?;)*) => {$(
        // SAFETY: `pack` writes one pointer, as `layout` says, and records the use of its memory.
        unsafe impl<'a, T: Pod> Pointers<'a> for $type<'a, T> {
            fn layout() -> CLayout {
                CLayout::POINTER
            }

            fn pack(&self, offset: usize, packed: &mut PackedArguments<'a>) {
                packed.point_to(offset, self$(.$field)?.region(), Access::$access);
            }
        }
    )*};
}

pointers! {
    Slice: Read;
    SliceMut: Write, .0;
    Shared: Write, .0;
}

// SAFETY: `Some` is packed as `P` is, and `None` leaves zeros, which point at no memory.
unsafe impl<'a, P: Pointers<'a>> Pointers<'a> for Option<P> {
    fn layout() -> CLayout {
        P::layout()
    }

    fn pack(&self, offset: usize, packed: &mut PackedArguments<'a>) {
        if let Some(pointers) = self {
            Pointers::pack(pointers, offset, packed);
        }
    }
}

// SAFETY: each element is packed as `P` is, at its own offset within the array.
unsafe impl<'a, P: Pointers<'a>, const N: usize> Pointers<'a> for [P; N] {
    fn layout() -> CLayout {
        let mut layout = P::layout();
        layout.size *= N;
        layout
    }

    fn pack(&self, offset: usize, packed: &mut PackedArguments<'a>) {
        for (index, element) in self.iter().enumerate() {
            Pointers::pack(element, offset + index * P::layout().size, packed);
        }
    }
}

/// Defines structs that hold buffers, and that a kernel receives as C++ structs of pointers.
///
/// ```cpp
/// struct Sum {
///   const float* terms[2];
///   const float* bias;
///   float* out;
///   int n;
/// };
///
/// __global__ void add(Sum sum) {
///   for (int i = threadIdx.x; i < sum.n; i += blockDim.x) {
///     sum.out[i] = sum.terms[0][i] + sum.terms[1][i] + (sum.bias ? *sum.bias : 0);
///   }
/// }
/// ```
///
/// ```
/// use gpu_sync::{Blocks, Slice, SliceMut};
///
/// gpu_sync::c_struct! {
///     pub struct Sum<'a> {
///         terms: [Slice<'a, f32>; 2],
///         bias: Option<Slice<'a, f32>>,
///         out: SliceMut<'a, f32>,
///         n: i32,
///     }
/// }
///
/// gpu_sync::kernels! {
///     // SAFETY: it touches only its arguments, given what its documentation asks.
///     unsafe extern mod sums {
///         /// # Safety
///         ///
///         /// Each term and `out` have `n` elements, and any bias has one.
///         #[foreign]
///         unsafe fn add(sum: Sum<'a>);
///     }
/// }
///
/// # fn main() -> gpu_sync::Result<()> {
/// # let (gpu, stream, kernels) = gpu_sync_fixtures::open_foreign()?;
/// # // SAFETY: the module has that kernel.
/// # let kernels = unsafe { sums::from_module(kernels.scale.module()) }?;
/// let x = stream.upload(&[1.0, 2.0, 3.0])?;
/// let mut out = stream.zeroed(2)?;
/// let terms = [x.slice(..2)?, x.slice(1..)?];
/// let sum = Sum { terms, bias: None, out: out.slice_mut(..)?, n: 2 };
/// let add = kernels.add.plan(&stream, Blocks::new(1).threads(32))?;
/// // SAFETY: each slice has two elements.
/// unsafe { add.launch(sum) }?;
/// assert_eq!(stream.download(&out)?, [3.0, 5.0]);
/// # Ok(())
/// # }
/// ```
///
/// | Field | In C++ |
/// |---|---|
/// | [`Slice<'a, T>`](crate::Slice) | `const T*` |
/// | [`SliceMut<'a, T>`](crate::SliceMut), [`Shared<'a, T>`](crate::Shared) | `T*` |
/// | [`Volatile<'a, T>`](crate::Volatile) | `volatile T*` |
/// | [`&'a PointerTable<*const T>`](crate::PointerTable), or of `*mut T` | `const T* const*`, or `T* const*` |
/// | [`&'a TensorMap<*const T>`](crate::TensorMap), or of `*mut T` | `CUtensorMap` |
/// | Another such struct, or an array of any of these | The same |
/// | An `Option` of any of these | Null, or all zeroes, for `None` |
/// | A [`Pod`] type, or `bool` | The same layout |
///
/// Each of those can also be a kernel's parameter. Fields lie in order, each at its alignment, as
/// in C. Give the struct `#[repr(align(N))]` for `alignas(N)`. It may have [`Pod`]
/// type parameters after its lifetime. Loading checks only its whole size.
#[macro_export]
macro_rules! c_struct {
    ($(
        $(#[$attribute:meta])* $visibility:vis struct $name:ident<$a:lifetime $(, $generic:ident)*> {
            $($(#[$field_attribute:meta])* $field_visibility:vis $field:ident: $type:ty),* $(,)?
        }
    )+) => {$(
        $(#[$attribute])*
        $visibility struct $name<$a $(, $generic)*> {
            $($(#[$field_attribute])* $field_visibility $field: $type,)*
        }

        #[allow(unsafe_code)]
        // SAFETY: each field is packed in the place that `layout` gives it.
        unsafe impl<$a $(, $generic: $crate::bytemuck::Pod)*> $crate::__private::Pointers<$a>
            for $name<$a $(, $generic)*>
        {
            #[inline]
            fn layout() -> $crate::__private::CLayout {
                let mut layout = $crate::__private::CLayout::start(::core::mem::align_of::<Self>());
                $(layout.place($crate::__private::CLayout::of_field::<$type, _>());)*
                layout.padded()
            }

            fn pack(&self, offset: usize, packed: &mut $crate::__private::PackedArguments<$a>) {
                let mut layout = $crate::__private::CLayout::start(1);
                $(
                    let field = layout.place($crate::__private::CLayout::of_field::<$type, _>());
                    $crate::__private::Argument::of(&self.$field).pack(offset + field, packed);
                )*
            }
        }
    )+};
}

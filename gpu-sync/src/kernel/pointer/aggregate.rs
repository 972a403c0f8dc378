//! Pointers on their own, and in options, arrays and structs.

#![allow(unsafe_code)]

use bytemuck::{NoUninit, Pod};

use super::{CLayout, PackedArguments};
use crate::base::abi::TypeClass;
use crate::runtime::memory::{Shared, Slice, SliceMut};
use crate::runtime::stream::Access;

/// A type whose values hold device pointers.
///
/// # Safety
///
/// `pack` writes a value of that form, and lists all the memory that it names.
pub unsafe trait Pointers<'a> {
    #[doc(hidden)]
    fn form() -> CLayout
    where
        Self: Sized;

    /// The bytes from `at` on are zero so far.
    #[doc(hidden)]
    fn pack(&self, at: usize, packed: &mut PackedArguments<'a>);
}

/// A parameter or a field of either kind. `Kind` is inferred, and only keeps the two apart.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be passed to a kernel",
    note = "use a `Pod` type, or one that the documentation of `gpu_sync::c_struct!` lists"
)]
pub trait Field<'a, Kind> {
    #[doc(hidden)]
    fn form() -> CLayout;
    #[doc(hidden)]
    fn pack(&self, at: usize, packed: &mut PackedArguments<'a>);
    #[doc(hidden)]
    fn representation(&self) -> Representation<'a, '_>;
    #[doc(hidden)]
    fn class() -> Class {
        Class(TypeClass::Other)
    }
}

#[allow(missing_debug_implementations, reason = "it is taken apart at once")]
pub enum Representation<'a, 'value> {
    Bytes(&'value [u8]),
    Pointers(&'value dyn Pointers<'a>),
}

#[derive(Debug)]
pub struct Class(pub(crate) TypeClass);

#[derive(Debug)]
pub enum IsPlain {}

#[derive(Debug)]
pub enum HasPointers {}

impl<'a, T: NoUninit> Field<'a, IsPlain> for T {
    #[inline]
    fn form() -> CLayout {
        CLayout::new(size_of::<T>(), align_of::<T>())
    }

    #[inline]
    fn pack(&self, at: usize, packed: &mut PackedArguments<'a>) {
        packed.write(at, bytemuck::bytes_of(self));
    }

    #[inline]
    fn representation(&self) -> Representation<'a, '_> {
        Representation::Bytes(bytemuck::bytes_of(self))
    }

    fn class() -> Class {
        Class(TypeClass::of::<T>())
    }
}

impl<'a, T: Pointers<'a>> Field<'a, HasPointers> for T {
    #[inline]
    fn form() -> CLayout {
        <T as Pointers>::form()
    }

    #[inline]
    fn pack(&self, at: usize, packed: &mut PackedArguments<'a>) {
        Pointers::pack(self, at, packed);
    }

    #[inline]
    fn representation(&self) -> Representation<'a, '_> {
        Representation::Pointers(self)
    }
}

macro_rules! pointers {
    ($($type:ident: $access:ident, |$it:ident| $slice:expr;)*) => {$(
        // SAFETY: it writes one pointer, and lists that memory.
        unsafe impl<'a, T: Pod> Pointers<'a> for $type<'a, T> {
            fn form() -> CLayout {
                CLayout::POINTER
            }

            fn pack(&self, at: usize, packed: &mut PackedArguments<'a>) {
                let $it = self;
                packed.point_to(at, $slice.region(), Access::$access);
            }
        }
    )*};
}

pointers! {
    Slice: Read, |it| it;
    SliceMut: Write, |it| it.0;
    Shared: Write, |it| it.0;
}

// SAFETY: `None` leaves zeroes, which name no memory.
unsafe impl<'a, P: Pointers<'a>> Pointers<'a> for Option<P> {
    fn form() -> CLayout {
        <P as Pointers>::form()
    }

    fn pack(&self, at: usize, packed: &mut PackedArguments<'a>) {
        if let Some(pointers) = self {
            Pointers::pack(pointers, at, packed);
        }
    }
}

// SAFETY: each element is packed in its own place.
unsafe impl<'a, P: Pointers<'a>, const N: usize> Pointers<'a> for [P; N] {
    fn form() -> CLayout {
        let mut form = <P as Pointers>::form();
        form.size *= N;
        form
    }

    fn pack(&self, at: usize, packed: &mut PackedArguments<'a>) {
        for (index, element) in self.iter().enumerate() {
            Pointers::pack(element, at + index * <P as Pointers>::form().size, packed);
        }
    }
}

/// Defines structs that hold buffers, and that a kernel receives as C++ structs of pointers.
///
/// ```
/// use gpu_sync::{Slice, SliceMut};
///
/// gpu_sync::c_struct! {
///     /// `struct Layer { const float* weights[4]; const float* bias; float* out; int width; };`
///     pub struct Layer<'a> {
///         pub weights: [Slice<'a, f32>; 4],
///         pub bias: Option<Slice<'a, f32>>,
///         pub out: SliceMut<'a, f32>,
///         pub width: i32,
///     }
/// }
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
/// | A [`Pod`](bytemuck::Pod) type, or `bool` | The same layout |
///
/// Each of those can also be a kernel's parameter. Fields lie in order, each at its alignment, as
/// in C. Give the struct `#[repr(align(N))]` for `alignas(N)`. It may have [`Pod`](bytemuck::Pod)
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
        // SAFETY: each field is packed in the place that `form` gives it.
        unsafe impl<$a $(, $generic: $crate::bytemuck::Pod)*> $crate::__private::Pointers<$a>
            for $name<$a $(, $generic)*>
        {
            #[inline]
            fn form() -> $crate::__private::CLayout {
                let mut form = $crate::__private::CLayout::start(::core::mem::align_of::<Self>());
                $(form.place(<$type as $crate::__private::Field<$a, _>>::form());)*
                form.padded()
            }

            fn pack(&self, at: usize, packed: &mut $crate::__private::PackedArguments<$a>) {
                let mut form = $crate::__private::CLayout::start(1);
                $(
                    let offset = form.place(<$type as $crate::__private::Field<$a, _>>::form());
                    $crate::__private::Field::pack(&self.$field, at + offset, packed);
                )*
            }
        }
    )+};
}

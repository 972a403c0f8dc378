//! Arguments that are, or hold, bare device pointers, laid out as C++ has them.

mod aggregate;
mod table;
mod tensor_map;
mod volatile;

use bytemuck::Pod;

pub use self::table::PointerTable;
pub use self::tensor_map::TensorMap;
pub use self::volatile::{Volatile, VolatilePointer};
use crate::runtime::memory::{Buffer, Slice, SliceMut};
use crate::runtime::stream::Access;

/// What a [`PointerTable`] or a [`TensorMap`] can point at. `&buffer` and a [`Slice`] give a
/// `*const T`, and `&mut buffer` and a [`SliceMut`] a `*mut T`.
pub trait Target<'a>: sealed::Target<'a> {
    /// `*const T` or `*mut T`.
    type Pointer;
}

mod sealed {
    use super::{Pod, Slice};

    pub trait Target<'a> {
        type Element: Pod;
        const IS_WRITTEN: bool;
        fn elements(self) -> Slice<'a, Self::Element>;
    }
}

fn access_to<'a, T: Target<'a>>() -> Access {
    if T::IS_WRITTEN { Access::Write } else { Access::Read }
}

macro_rules! targets {
    ($([$($location:ident)?] $target:ty => $pointer:ty, $is_written:literal;)*) => {$(
        impl<'a, T: Pod, $($location)?> Target<'a> for $target {
            type Pointer = $pointer;
        }

        impl<'a, T: Pod, $($location)?> sealed::Target<'a> for $target {
            type Element = T;
            const IS_WRITTEN: bool = $is_written;

            fn elements(self) -> Slice<'a, T> {
                self.into()
            }
        }
    )*};
}

targets! {
    [] Slice<'a, T> => *const T, false;
    [] SliceMut<'a, T> => *mut T, true;
    [Location] &'a Buffer<T, Location> => *const T, false;
    [Location] &'a mut Buffer<T, Location> => *mut T, true;
}

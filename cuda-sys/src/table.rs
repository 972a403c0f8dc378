//! The macro that defines the function tables of the driver and the runtime.

/// Gives the function type inside bindgen's `Option<unsafe extern "C" fn(..)>`.
pub trait Nullable {
    /// The pointer that is never null.
    type Function;
}

impl<F> Nullable for Option<F> {
    type Function = F;
}

macro_rules! function_table {
    ($table:ident { $($name:ident: $pointer:ty = $version:literal,)* }) => {
        /// The API's functions. Each method returns the C function of the same name, or
        /// [`MissingSymbol`](crate::Error::MissingSymbol) if the library lacks it.
        #[derive(Debug)]
        #[allow(non_snake_case)]
        pub struct $table {
            $($name: $pointer,)*
        }

        #[allow(non_snake_case)]
        impl $table {
            /// # Safety
            ///
            /// Given a name and a version, `resolve` returns null, or a function with that
            /// signature that stays loaded for the rest of the process.
            unsafe fn resolve(
                mut resolve: impl FnMut(&core::ffi::CStr, i32) -> *mut core::ffi::c_void,
            ) -> Self {
                let mut address = |name: &str, version| {
                    core::ffi::CStr::from_bytes_with_nul(name.as_bytes())
                        .map_or(core::ptr::null_mut(), |name| resolve(name, version))
                };
                Self {
                    // SAFETY: `resolve` returns a function of this signature, or null, which
                    // is the representation of `None`.
                    $($name: unsafe {
                        core::mem::transmute::<*mut core::ffi::c_void, $pointer>(
                            address(concat!(stringify!($name), "\0"), $version),
                        )
                    },)*
                }
            }

            $(
                #[doc = concat!("`", stringify!($name), "`")]
                #[inline]
                pub fn $name(
                    &self,
                ) -> Result<<$pointer as crate::table::Nullable>::Function, crate::Error> {
                    self.$name.ok_or(crate::Error::MissingSymbol(stringify!($name)))
                }
            )*
        }
    };
}

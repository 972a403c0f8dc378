//! Safe forms of the driver's raw arguments.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use gpu_sync_sys::driver::CUresult;

use crate::base::{DriverResult, Handle};

pub(crate) const INVALID_VALUE: CUresult = CUresult::CUDA_ERROR_INVALID_VALUE;

/// Fails with `CUDA_ERROR_INVALID_VALUE` unless `condition` holds.
pub(crate) fn require(condition: bool) -> DriverResult {
    condition.then_some(()).ok_or(INVALID_VALUE)
}

/// Gives the parameter types of a `PFN_*` function pointer, in order. The unused ones are `()`.
pub(crate) trait Signature {
    type A;
    type B;
    type C;
    type D;
    type E;
    type F;
    type G;
    type H;
    type I;
    type J;
    type K;
    type L;
}

macro_rules! signature {
    ($($present:ident),* ; $($absent:ident),*) => {
        impl<$($present),*> Signature for Option<unsafe extern "C" fn($($present),*) -> CUresult> {
            $(type $present = $present;)*
            $(type $absent = ();)*
        }
    };
}

signature!(A; B, C, D, E, F, G, H, I, J, K, L);
signature!(A, B; C, D, E, F, G, H, I, J, K, L);
signature!(A, B, C; D, E, F, G, H, I, J, K, L);
signature!(A, B, C, D; E, F, G, H, I, J, K, L);
signature!(A, B, C, D, E; F, G, H, I, J, K, L);
signature!(A, B, C, D, E, F; G, H, I, J, K, L);
signature!(A, B, C, D, E, F, G; H, I, J, K, L);
signature!(A, B, C, D, E, F, G, H, I, J, K, L;);

pub(crate) trait FromRaw<Raw> {
    /// Converts a C argument to the type that a function's body takes.
    ///
    /// # Safety
    ///
    /// Unless `raw` is a handle, a pointer is null, or valid for as long as the result is used.
    unsafe fn from_raw(raw: Raw) -> Self;
}

impl<T> FromRaw<T> for T {
    unsafe fn from_raw(raw: T) -> Self {
        raw
    }
}

impl<T> FromRaw<*mut T> for Handle {
    unsafe fn from_raw(raw: *mut T) -> Self {
        Self::from_pointer(raw)
    }
}

impl<T> FromRaw<*const T> for Option<&T> {
    unsafe fn from_raw(raw: *const T) -> Self {
        // SAFETY: `raw` is null, or readable for as long as the reference is used.
        unsafe { raw.as_ref() }
    }
}

impl<T> FromRaw<*mut T> for Option<&mut T> {
    unsafe fn from_raw(raw: *mut T) -> Self {
        // SAFETY: `raw` is null, or writable for as long as the reference is used.
        unsafe { raw.as_mut() }
    }
}

impl FromRaw<*const c_char> for Option<&CStr> {
    unsafe fn from_raw(raw: *const c_char) -> Self {
        // SAFETY: `raw` is not null, so it is a C string that outlasts the reference.
        (!raw.is_null()).then(|| unsafe { CStr::from_ptr(raw) })
    }
}

/// An output parameter, which may be null or uninitialised.
pub(crate) struct Out<'a, T>(Option<&'a mut MaybeUninit<T>>);

impl<T> FromRaw<*mut T> for Out<'_, T> {
    unsafe fn from_raw(raw: *mut T) -> Self {
        // SAFETY: `raw` is null or writable, and `MaybeUninit` assumes nothing about its contents.
        Self(unsafe { raw.cast::<MaybeUninit<T>>().as_mut() })
    }
}

impl<T> Out<'_, T> {
    pub(crate) fn set(self, value: T) -> DriverResult {
        self.set_with(|| Ok(value))
    }

    /// Calls `make` only if the pointer is not null, so that a failed call leaks no object.
    pub(crate) fn set_with(self, make: impl FnOnce() -> DriverResult<T>) -> DriverResult {
        let slot = self.0.ok_or(INVALID_VALUE)?;
        slot.write(make()?);
        Ok(())
    }

    pub(crate) fn is_wanted(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn set_if_wanted(self, value: T) {
        if let Some(slot) = self.0 {
            slot.write(value);
        }
    }
}

/// Writes as many of `values` as fit in an array, and returns how many that was.
///
/// # Safety
///
/// `array` is null, or writable for `capacity` elements.
pub(crate) unsafe fn write_array<T>(
    array: *mut T,
    capacity: usize,
    values: impl IntoIterator<Item = T>,
) -> DriverResult<usize> {
    require(!array.is_null())?;
    let mut written = 0;
    for value in values.into_iter().take(capacity) {
        // SAFETY: `array` is not null, so it has `capacity` elements, and `written` is below that.
        unsafe { array.add(written).write(value) };
        written += 1;
    }
    Ok(written)
}

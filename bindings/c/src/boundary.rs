//! What every function does with its caller's pointers, and with a failure or a panic.

use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::panic::{self, AssertUnwindSafe};
use std::{fmt, slice};

use crate::report::{self, gpu_sync_status};

/// No struct will grow beyond this, so a larger `size` was never set.
const MOST_STRUCT_BYTES: usize = 4096;

pub(crate) enum Failure {
    Library(gpu_sync::Error),
    /// A mistake that the Rust API's types rule out.
    Argument(String),
    Panic(String),
}

pub(crate) type Result<T = ()> = std::result::Result<T, Failure>;

impl From<gpu_sync::Error> for Failure {
    fn from(error: gpu_sync::Error) -> Self {
        Self::Library(error)
    }
}

#[cold]
pub(crate) fn invalid(reason: impl fmt::Display) -> Failure {
    Failure::Argument(reason.to_string())
}

#[cold]
pub(crate) fn null(name: &str) -> Failure {
    invalid(format_args!("`{name}` is null"))
}

/// Unwraps each of these arguments, or fails with the name of the first that is null.
macro_rules! require {
    ($($name:ident),+) => {
        $(let Some($name) = $name else {
            return Err($crate::boundary::null(stringify!($name)));
        };)+
    };
}

/// Converts a number from C to an enum that derives `FromRepr`, or fails.
macro_rules! variant {
    ($type:ident, $number:expr) => {
        $type::from_repr($number as usize).ok_or_else(|| {
            $crate::boundary::invalid(format_args!("{} is no `{}`", $number, stringify!($type)))
        })
    };
}

/// Runs a function's body, and keeps its failure or its panic as the thread's last report.
#[inline]
pub(crate) fn guard(body: impl FnOnce() -> Result) -> gpu_sync_status {
    let outcome = panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref().copied());
        Err(Failure::Panic(text.unwrap_or_default().into()))
    });
    outcome.map_or_else(|failure| report::keep(&failure), |()| gpu_sync_status::Ok)
}

/// Makes an object for the caller. Nothing is made if there is nowhere to put it.
pub(crate) fn create<T>(
    result: Option<&mut MaybeUninit<Box<T>>>,
    make: impl FnOnce() -> Result<T>,
) -> gpu_sync_status {
    give(result, || make().map(Box::new))
}

/// As [`create`], for a value.
pub(crate) fn give<T>(
    result: Option<&mut MaybeUninit<T>>,
    make: impl FnOnce() -> Result<T>,
) -> gpu_sync_status {
    guard(|| {
        require!(result);
        result.write(make()?);
        Ok(())
    })
}

/// Writes a result that the caller need not ask for.
pub(crate) fn offer<T>(result: Option<&mut MaybeUninit<T>>, value: impl FnOnce() -> T) {
    if let Some(result) = result {
        result.write(value());
    }
}

pub(crate) fn destroy<T>(object: Option<Box<T>>) {
    guard(|| {
        drop(object);
        Ok(())
    });
}

/// Text for C. The library's own has no NUL, and a user's came from C.
pub(crate) fn c_string(text: impl Into<Vec<u8>>) -> CString {
    CString::new(text).unwrap_or_default()
}

/// # Safety
///
/// The pointer is null, or to a string that lasts for `'a`.
pub(crate) unsafe fn text<'a>(name: &str, text: *const c_char) -> Result<&'a str> {
    if text.is_null() {
        return Err(null(name));
    }
    // SAFETY: it is not null, and the caller guarantees the rest.
    let text = unsafe { CStr::from_ptr(text) };
    text.to_str().map_err(|_| invalid(format_args!("`{name}` is not UTF-8")))
}

/// An array that is empty may be null.
///
/// # Safety
///
/// The pointer is null, or to `count` elements that last for `'a`.
#[inline]
pub(crate) unsafe fn array<'a, T>(name: &str, start: *const T, count: usize) -> Result<&'a [T]> {
    Ok(match check_array(name, start, count)? {
        0 => &[],
        // SAFETY: it is not null or too long, and the caller guarantees the rest.
        _ => unsafe { slice::from_raw_parts(start, count) },
    })
}

/// Gives bytes for the library to write.
///
/// # Safety
///
/// The pointer is null, or to `size` bytes that nothing else uses for `'a`.
pub(crate) unsafe fn bytes_mut<'a>(
    name: &str,
    start: *mut c_void,
    size: usize,
) -> Result<&'a mut [u8]> {
    let start = start.cast::<u8>();
    Ok(match check_array(name, start, size)? {
        0 => &mut [],
        // SAFETY: it is not null or too long, and the caller guarantees the rest. The library only
        // writes these bytes, so they need not be initialised.
        _ => unsafe { slice::from_raw_parts_mut(start, size) },
    })
}

#[inline]
fn check_array<T>(name: &str, start: *const T, count: usize) -> Result<usize> {
    match count {
        1.. if start.is_null() => Err(null(name)),
        _ if count > isize::MAX as usize / size_of::<T>() => {
            Err(invalid(format_args!("`{name}` cannot have {count} elements")))
        }
        _ => Ok(count),
    }
}

/// A struct that starts with its size, as a `usize`.
///
/// # Safety
///
/// It is `repr(C)`, and does start so.
pub(crate) unsafe trait Growable: Copy {
    const NAME: &str;

    /// The bytes that the caller's version has beyond ours.
    ///
    /// # Safety
    ///
    /// The pointer is null, or to a struct whose size is initialised.
    unsafe fn excess(theirs: *const Self) -> Result<usize> {
        let name = Self::NAME;
        // SAFETY: the size comes first, and the caller guarantees that it can be read.
        let size = unsafe { theirs.cast::<usize>().as_ref() };
        let size = *size.ok_or_else(|| invalid(format_args!("the `{name}` is null")))?;
        size.checked_sub(size_of::<Self>()).filter(|_| size <= MOST_STRUCT_BYTES).ok_or_else(|| {
            invalid(format_args!(
                "the `size` of the `{name}` is {size}. Set it to `sizeof({name})`"
            ))
        })
    }

    /// Reads an argument. It may be of a later version, if it sets none of that version's fields.
    ///
    /// # Safety
    ///
    /// The pointer is null, or to as many initialised bytes as its size says.
    unsafe fn read(theirs: *const Self) -> Result<Self> {
        // SAFETY: `excess` has found our fields and that many bytes to be within the caller's size.
        unsafe {
            let excess = Self::excess(theirs)?;
            match slice::from_raw_parts(theirs.add(1).cast::<u8>(), excess)
                .iter()
                .all(|&byte| byte == 0)
            {
                true => Ok(theirs.read()),
                false => Err(invalid(format_args!(
                    "the `{}` sets a field that this version of the library lacks",
                    Self::NAME
                ))),
            }
        }
    }

    /// Writes a result. The fields of a later version become 0, and the size stays as it is.
    ///
    /// # Safety
    ///
    /// The pointer is null, or to as many writable bytes as its size says.
    unsafe fn write(self, theirs: *mut Self) -> Result {
        // SAFETY: as in `read`.
        unsafe {
            let excess = Self::excess(theirs)?;
            theirs.write(self);
            theirs.cast::<usize>().write(size_of::<Self>() + excess);
            theirs.add(1).cast::<u8>().write_bytes(0, excess);
        }
        Ok(())
    }
}

macro_rules! growable {
    ($type:ident) => {
        const _: () = assert!(std::mem::offset_of!($type, size) == 0);

        // SAFETY: the line above checks where its size is, and cbindgen needs it to be `repr(C)`.
        unsafe impl $crate::boundary::Growable for $type {
            const NAME: &str = stringify!($type);
        }
    };
}

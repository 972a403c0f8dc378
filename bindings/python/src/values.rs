//! Element types, values and times, from Python and back.

use std::time::Duration;

use gpu_sync::Deadline;
use gpu_sync::untyped::{Class, Element};
use half::{bf16, f16};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyFloat, PyInt, PyMemoryView};
use smallvec::SmallVec;

/// One value's bytes.
pub(crate) type Bytes = SmallVec<[u8; 16]>;

/// An element type: a name such as `"float32"`, a NumPy or PyTorch dtype, or a struct's size.
pub(crate) struct Dtype(pub(crate) Element);

impl FromPyObject<'_, '_> for Dtype {
    type Error = PyErr;

    fn extract(dtype: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let name = dtype.getattr("__name__").unwrap_or_else(|_| dtype.to_owned()).str()?;
        let name = name.to_str()?.trim_start_matches("torch.");
        let digits = name.trim_start_matches(|letter: char| letter.is_ascii_lowercase());
        let class = match (&name[..name.len() - digits.len()], digits) {
            ("int", "8" | "16" | "32" | "64") => Some(Class::Signed),
            ("uint", "8" | "16" | "32" | "64") => Some(Class::Unsigned),
            ("float", "16" | "32" | "64") => Some(Class::Float),
            ("bfloat", "16") => Some(Class::BrainFloat),
            _ => None,
        };
        if let Some(class) = class {
            return Ok(Self(Element::new(class, digits.parse::<usize>()? / 8)));
        }
        let size = dtype.getattr("itemsize").unwrap_or_else(|_| dtype.to_owned()).extract();
        match size {
            Ok(size @ 1..) => Ok(Self(Element::new(Class::Other, size))),
            _ => Err(PyTypeError::new_err(format!(
                "{} is not an element type. Give one such as \"float32\", or a struct's size in bytes",
                dtype.repr()?
            ))),
        }
    }
}

/// Converts a number to `element`, or takes a struct's bytes as they are.
pub(crate) fn to_bytes(value: &Bound<'_, PyAny>, element: Element) -> PyResult<Bytes> {
    let out_of_range =
        || PyOverflowError::new_err(format!("{value} is out of range for {element}"));
    let size = element.size();
    match element.class() {
        Class::Signed | Class::Unsigned if size <= 16 => {
            let number = match value.extract::<i64>() {
                Ok(number) => number.into(),
                // NumPy's `bool` is no integer.
                Err(_) => value
                    .extract::<bool>()
                    .map_or_else(|_| value.extract(), |flag| Ok(i128::from(flag)))?,
            };
            let is_signed = element.class() == Class::Signed;
            let excess = number.checked_shr(8 * size as u32 - u32::from(is_signed));
            match excess.unwrap_or(number >> 127) {
                0 => {}
                -1 if is_signed => {}
                _ => return Err(out_of_range()),
            }
            Ok(number.to_le_bytes()[..size].into())
        }
        Class::Float | Class::BrainFloat => {
            let number: f64 = value.extract()?;
            let bytes = match (element.class(), size) {
                (Class::BrainFloat, _) => Bytes::from_slice(&bf16::from_f64(number).to_le_bytes()),
                (_, 2) => Bytes::from_slice(&f16::from_f64(number).to_le_bytes()),
                (_, 4) => Bytes::from_slice(&(number as f32).to_le_bytes()),
                _ => Bytes::from_slice(&number.to_le_bytes()),
            };
            let overflows = number.is_finite() && to_float(&bytes, element).is_infinite();
            if overflows { Err(out_of_range()) } else { Ok(bytes) }
        }
        _ if value.is_exact_instance_of::<PyInt>() || value.is_exact_instance_of::<PyFloat>() => {
            Err(PyTypeError::new_err(format!(
                "the kernel takes a value of size {size} that is not known to be a number. Pass a NumPy scalar or \
                 bytes, or give a foreign kernel's parameter list with a number in its place"
            )))
        }
        _ => {
            let no_buffer = |_| {
                let class = value.get_type();
                PyTypeError::new_err(format!(
                    "the kernel takes a struct's bytes, and not a {class}"
                ))
            };
            let bytes = PyMemoryView::from(value).map_err(no_buffer)?.call_method0("tobytes")?;
            match bytes.cast::<PyBytes>()?.as_bytes() {
                bytes if bytes.len() == size => Ok(bytes.into()),
                bytes => Err(PyValueError::new_err(format!(
                    "it has {} bytes, but the kernel takes {size}",
                    bytes.len()
                ))),
            }
        }
    }
}

/// A number, or a struct's `bytes`.
pub(crate) fn from_bytes(py: Python<'_>, bytes: &[u8], element: Element) -> PyResult<Py<PyAny>> {
    match element.class() {
        Class::Signed | Class::Unsigned if bytes.len() <= 8 => {
            let is_negative =
                element.class() == Class::Signed && bytes.last().is_some_and(|&top| top >= 0x80);
            let mut wide = [if is_negative { 0xff } else { 0 }; 16];
            wide[..bytes.len()].copy_from_slice(bytes);
            i128::from_le_bytes(wide).into_py_any(py)
        }
        Class::Float | Class::BrainFloat => to_float(bytes, element).into_py_any(py),
        _ => PyBytes::new(py, bytes).into_py_any(py),
    }
}

fn to_float(bytes: &[u8], element: Element) -> f64 {
    match (element.class(), bytes) {
        (Class::BrainFloat, &[low, high]) => bf16::from_le_bytes([low, high]).into(),
        (_, &[low, high]) => f16::from_le_bytes([low, high]).into(),
        (_, &[a, b, c, d]) => f32::from_le_bytes([a, b, c, d]).into(),
        _ => bytes.try_into().map_or(f64::NAN, f64::from_le_bytes),
    }
}

/// A time in seconds, which may be infinite.
#[derive(Clone, Copy)]
pub(crate) struct Seconds(pub(crate) Duration);

impl FromPyObject<'_, '_> for Seconds {
    type Error = PyErr;

    fn extract(seconds: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        match seconds.extract::<f64>()? {
            seconds if seconds >= 0.0 => {
                Ok(Self(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)))
            }
            seconds => Err(PyValueError::new_err(format!("{seconds} is not a number of seconds"))),
        }
    }
}

/// `None` is the default deadline, and infinity is none.
pub(crate) fn deadline(seconds: Option<Seconds>) -> Deadline {
    match seconds {
        None => Deadline::default(),
        Some(Seconds(Duration::MAX)) => Deadline::CancelOnly,
        Some(Seconds(duration)) => duration.into(),
    }
}

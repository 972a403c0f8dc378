//! DLPack's C structures, as of version 1.

use std::ffi::{c_int, c_void};
use std::ptr;

use gpu_sync::untyped::{Class, Element};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use pyo3::{ffi, intern};

pub(crate) const CPU: i32 = 1;
pub(crate) const CUDA: i32 = 2;
pub(crate) const CUDA_HOST: i32 = 3;
const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

/// `DLTensor`.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Tensor {
    data: *mut c_void,
    pub(crate) device_type: i32,
    pub(crate) device_id: i32,
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    tensor: Tensor,
}

/// `DLPackExchangeAPI`, through which a library gives out its tensors with no Python call.
#[repr(C)]
pub(crate) struct ExchangeApi {
    version: [u32; 2],
    /// The previous version's table, and three functions that we do not call.
    unused: [usize; 4],
    tensor_of: Option<unsafe extern "C" fn(*mut ffi::PyObject, *mut Tensor) -> c_int>,
    current_stream: Option<unsafe extern "C" fn(i32, i32, *mut *mut c_void) -> c_int>,
}

impl Tensor {
    /// The tensor in the result of `__dlpack__`, and whether a kernel's writes would reach the array.
    /// The capsule stays unconsumed, and so owns the tensor.
    pub(crate) fn in_capsule(capsule: &Bound<'_, PyCapsule>) -> PyResult<Option<(Self, bool)>> {
        if capsule.is_valid_checked(Some(c"dltensor")) {
            // SAFETY: a capsule of that name holds a `DLManagedTensor`, which starts with its tensor.
            let tensor = unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast().read() };
            return Ok(Some((tensor, true)));
        }
        let versioned = capsule.pointer_checked(Some(c"dltensor_versioned"))?;
        // SAFETY: every version starts with its number, and the rest is read only for version 1.
        unsafe {
            Ok((versioned.cast::<u32>().read() == 1).then(|| {
                let Versioned { tensor, flags, .. } = *versioned.cast().as_ref();
                (tensor, flags & (READ_ONLY | IS_COPIED) == 0)
            }))
        }
    }

    pub(crate) fn address(&self) -> u64 {
        (self.data.expose_provenance() as u64).wrapping_add(self.byte_offset)
    }

    /// `None` for a type whose values are not whole bytes.
    pub(crate) fn element(&self) -> Option<Element> {
        let class = match (self.code, self.lanes) {
            (0, 1) => Class::Signed,
            (1 | 6, 1) => Class::Unsigned, // 6 is `bool`.
            (2, 1) => Class::Float,
            (4, 1) => Class::BrainFloat,
            _ => Class::Other,
        };
        let bits = usize::from(self.bits) * usize::from(self.lanes);
        bits.is_multiple_of(8).then(|| Element::new(class, bits / 8))
    }

    /// Its shape, and its strides in elements unless it leaves those out.
    ///
    /// # Safety
    ///
    /// Its producer has run no code since it gave this out, or its capsule is still alive.
    pub(crate) unsafe fn layout(&self) -> (&[i64], Option<&[i64]>) {
        let len = usize::try_from(self.dimensions).unwrap_or(0);
        // SAFETY: each array has that many entries, for as long as the caller guarantees.
        let entries = |start: *const i64| unsafe { ptr::slice_from_raw_parts(start, len).as_ref() };
        (entries(self.shape).unwrap_or_default(), entries(self.strides))
    }
}

impl ExchangeApi {
    /// The table of an array type, if it has one of our version with all that we call.
    pub(crate) fn of(class: &Bound<'_, PyAny>) -> Option<&'static Self> {
        let capsule = class.getattr(intern!(class.py(), "__dlpack_c_exchange_api__")).ok()?;
        let capsule = capsule.cast_into::<PyCapsule>().ok()?;
        let table = capsule.pointer_checked(Some(c"dlpack_exchange_api")).ok()?;
        // SAFETY: DLPack says that the table lasts as long as the process, and that every version
        // starts with its number.
        let api: &Self =
            unsafe { (table.cast::<u32>().read() == 1).then(|| table.cast().as_ref()) }?;
        (api.tensor_of.is_some() && api.current_stream.is_some()).then_some(api)
    }

    /// # Safety
    ///
    /// This is the table of `array`'s type.
    pub(crate) unsafe fn tensor_of(&self, array: &Bound<'_, PyAny>) -> PyResult<Tensor> {
        // SAFETY: a tensor is only numbers and pointers.
        let mut tensor = unsafe { std::mem::zeroed() };
        // SAFETY: the GIL is held, the array is of the table's type, and `tensor` is writable.
        let code = self.tensor_of.map(|export| unsafe { export(array.as_ptr(), &mut tensor) });
        if code == Some(0) { Ok(tensor) } else { Err(PyErr::fetch(array.py())) }
    }

    /// The handle of the library's current stream on a GPU.
    pub(crate) fn current_stream(&self, py: Python<'_>, ordinal: u32) -> PyResult<usize> {
        let mut stream = ptr::null_mut();
        // SAFETY: the GIL is held, and `stream` is writable.
        let code =
            self.current_stream.map(|ask| unsafe { ask(CUDA, ordinal.cast_signed(), &mut stream) });
        if code == Some(0) { Ok(stream.expose_provenance()) } else { Err(PyErr::fetch(py)) }
    }
}

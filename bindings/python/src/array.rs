//! Another library's array: where it is, and what it holds.

use std::sync::Mutex;

use gpu_sync::untyped::{Class, Element};
use pyo3::exceptions::{PyBufferError, PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyType};

use crate::dlpack::{self, ExchangeApi, Tensor};
use crate::gil::lock;
use crate::stream::normalized;

/// The most types whose protocols are remembered.
const MOST_TYPES: usize = 32;

/// The ways in which a type gives out its memory.
#[derive(Clone, Copy)]
pub(crate) struct Protocols {
    pub(crate) exchange: Option<&'static ExchangeApi>,
    has_dlpack: bool,
    /// PyTorch negates and conjugates by setting a flag, which DLPack does not carry.
    has_lazy_signs: bool,
}

static KNOWN: Mutex<Vec<(Py<PyType>, Protocols)>> = Mutex::new(Vec::new());

impl Protocols {
    /// Those of an array whose type has been seen before.
    pub(crate) fn known(object: &Bound<'_, PyAny>) -> Option<Self> {
        let class = object.get_type();
        lock(&KNOWN).iter().find(|(other, _)| other.is(&class)).map(|&(_, known)| known)
    }

    /// `None` if the object is not an array.
    pub(crate) fn of(object: &Bound<'_, PyAny>) -> Option<Self> {
        Self::known(object).or_else(|| Self::discover(object))
    }

    fn discover(object: &Bound<'_, PyAny>) -> Option<Self> {
        let py = object.py();
        let class = object.get_type();
        let has_dlpack = class.hasattr(intern!(py, "__dlpack__")).unwrap_or(false);
        let has_lazy_signs = class.hasattr(intern!(py, "resolve_neg")).unwrap_or(false);
        let protocols = Self { exchange: ExchangeApi::of(&class), has_dlpack, has_lazy_signs };
        if !has_dlpack {
            // That may be an attribute of the object alone.
            let has_interface = object.hasattr(intern!(py, "__cuda_array_interface__"));
            return has_interface.unwrap_or(true).then_some(protocols);
        }
        let mut known = lock(&KNOWN);
        if known.len() < MOST_TYPES {
            known.push((class.unbind(), protocols));
        }
        Some(protocols)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Host,
    /// Host memory that GPUs can use.
    Pinned,
    /// With its ordinal, if that is known.
    Gpu(Option<u32>),
    /// Managed memory, or another vendor's device, by DLPack's number.
    Other(i32),
}

pub(crate) struct Array {
    /// Keeps the memory alive.
    pub(crate) owner: Py<PyAny>,
    pub(crate) address: u64,
    pub(crate) element: Element,
    pub(crate) place: Place,
    pub(crate) is_writable: bool,
    pub(crate) layout: Layout,
}

#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub(crate) len: usize,
    /// The extent of the last axis.
    pub(crate) row: usize,
    pub(crate) is_contiguous: bool,
    /// The offset of its lowest byte from its first element, and the bytes from there to its highest.
    pub(crate) reach: (i64, usize),
}

impl Layout {
    /// `strides` are in units of `unit` bytes. With none, it is contiguous.
    fn new(shape: &[i64], strides: Option<&[i64]>, unit: usize, size: usize) -> PyResult<Self> {
        let measure = || {
            let size = i64::try_from(size).ok()?;
            let mut len = 1i64;
            let mut is_contiguous = true;
            let mut reach = [0, size];
            for (axis, &extent) in shape.iter().enumerate().rev() {
                let packed = len.checked_mul(size)?;
                let stride = match strides {
                    Some(strides) => strides.get(axis)?.checked_mul(unit as i64)?,
                    None => packed,
                };
                is_contiguous &= extent == 1 || stride == packed;
                let end = &mut reach[usize::from(stride > 0)];
                *end = end.checked_add(stride.checked_mul((extent - 1).max(0))?)?;
                len = len.checked_mul(u64::try_from(extent).ok()?.cast_signed())?;
            }
            let [low, high] = if len == 0 { [0, 0] } else { reach };
            Some(Self {
                len: len as usize,
                row: shape.last().map_or(1, |&extent| extent as usize),
                is_contiguous: is_contiguous || len == 0,
                reach: (low, high.checked_sub(low)? as usize),
            })
        };
        measure().ok_or_else(|| PyValueError::new_err("its shape or its strides are malformed"))
    }
}

impl Array {
    /// `stream` is the launch's, if the library that owns the array is to order it after its own work.
    /// That is with the ordinal of the GPU.
    pub(crate) fn of(
        object: &Bound<'_, PyAny>,
        protocols: Protocols,
        stream: Option<(usize, u32)>,
    ) -> PyResult<Self> {
        let py = object.py();
        let array = Self::export(object, protocols, stream)?;
        let has_flag = |name| object.call_method0(name)?.is_truthy();
        let may_be_complex = array.element.class() == Class::Other;
        if protocols.has_lazy_signs
            && (has_flag(intern!(py, "is_neg"))?
                || may_be_complex && has_flag(intern!(py, "is_conj"))?)
        {
            let reason = "its memory has other signs. Call `resolve_conj` and `resolve_neg` first";
            return Err(PyValueError::new_err(reason));
        }
        Ok(array)
    }

    fn export(
        object: &Bound<'_, PyAny>,
        protocols: Protocols,
        stream: Option<(usize, u32)>,
    ) -> PyResult<Self> {
        let py = object.py();
        if let Some(api) = protocols.exchange {
            let is_ordered = match stream {
                Some((handle, ordinal)) => normalized(api.current_stream(py, ordinal)?) == handle,
                None => true,
            };
            if is_ordered {
                // SAFETY: the table is that of the object's type, and the tensor is read at once.
                return unsafe { Self::of_tensor(&api.tensor_of(object)?, true, object) };
            }
        }
        let handle = stream.map(|(handle, _)| handle);
        let refusal = match protocols.has_dlpack.then(|| Self::through_dlpack(object, handle)) {
            // DLPack has no structs, and the array interfaces do.
            Some(Err(refusal)) if refusal.is_instance_of::<PyBufferError>(py) => Some(refusal),
            Some(result) => return result,
            None => None,
        };
        let through =
            |name, place| Self::through_interface(&object.getattr(name)?, place, object, handle);
        let result = match object.hasattr(intern!(py, "__array_interface__"))? {
            true => through(intern!(py, "__array_interface__"), Place::Host),
            false => through(intern!(py, "__cuda_array_interface__"), Place::Gpu(None)),
        };
        result.map_err(|error| refusal.unwrap_or(error))
    }

    fn through_dlpack(object: &Bound<'_, PyAny>, stream: Option<usize>) -> PyResult<Self> {
        let py = object.py();
        let (device_type, _): (i32, i32) =
            object.call_method0(intern!(py, "__dlpack_device__"))?.extract()?;
        let keywords = PyDict::new(py);
        if device_type == dlpack::CUDA {
            // To DLPack, -1 asks for no ordering, and 1 is the null stream.
            let stream = stream.map_or(-1, |handle| handle.max(1) as i64);
            keywords.set_item(intern!(py, "stream"), stream)?;
        }
        let export = || object.call_method(intern!(py, "__dlpack__"), (), Some(&keywords));
        keywords.set_item(intern!(py, "max_version"), (1, 0))?;
        let capsule = match export() {
            // That is how a producer of an older version refuses the keyword.
            Err(error) if error.is_instance_of::<PyTypeError>(py) => {
                keywords.del_item(intern!(py, "max_version"))?;
                export()?
            }
            other => other?,
        };
        let (tensor, is_writable) = Tensor::in_capsule(capsule.cast()?)?
            .ok_or_else(|| PyBufferError::new_err("its DLPack version is not 1"))?;
        // SAFETY: the capsule is alive.
        unsafe { Self::of_tensor(&tensor, is_writable, &capsule) }
    }

    /// # Safety
    ///
    /// As for [`Tensor::layout`].
    unsafe fn of_tensor(
        tensor: &Tensor,
        is_writable: bool,
        owner: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        let element = tensor.element();
        let element =
            element.ok_or_else(|| PyTypeError::new_err("its elements are not whole bytes"))?;
        // SAFETY: the caller guarantees the same condition.
        let (shape, strides) = unsafe { tensor.layout() };
        Ok(Self {
            layout: Layout::new(shape, strides, element.size(), element.size())?,
            owner: owner.clone().unbind(),
            address: tensor.address(),
            element,
            place: match tensor.device_type {
                dlpack::CPU => Place::Host,
                dlpack::CUDA => Place::Gpu(Some(tensor.device_id.cast_unsigned())),
                dlpack::CUDA_HOST => Place::Pinned,
                other => Place::Other(other),
            },
            is_writable,
        })
    }

    fn through_interface(
        interface: &Bound<'_, PyAny>,
        place: Place,
        owner: &Bound<'_, PyAny>,
        stream: Option<usize>,
    ) -> PyResult<Self> {
        let optional = |key| interface.call_method1("get", (key,));
        if !optional("mask")?.is_none() {
            return Err(PyValueError::new_err("it has a mask"));
        }
        let own_stream = optional("stream")?.extract::<Option<usize>>()?.map(normalized);
        if own_stream.zip(stream).is_some_and(|(own, launch)| own != launch) {
            let reason = "it is in use on another stream. Order the two, and pass `stream=`";
            return Err(PyValueError::new_err(reason));
        }
        let (address, is_read_only): (u64, bool) = interface.get_item("data")?.extract()?;
        let element = element_of(&interface.get_item("typestr")?.extract::<String>()?)?;
        let shape: Vec<i64> = interface.get_item("shape")?.extract()?;
        let strides: Option<Vec<i64>> = optional("strides")?.extract()?;
        let layout = Layout::new(&shape, strides.as_deref(), 1, element.size())?;
        let owner = owner.clone().unbind();
        Ok(Self { owner, address, element, place, is_writable: !is_read_only, layout })
    }
}

/// Reads an array interface's type, such as `<f4`.
fn element_of(name: &str) -> PyResult<Element> {
    let class = match name.as_bytes() {
        [b'<' | b'|' | b'=', b'i', ..] => Some(Class::Signed),
        [b'<' | b'|' | b'=', b'u' | b'b', ..] => Some(Class::Unsigned),
        [b'<' | b'|' | b'=', b'f', ..] => Some(Class::Float),
        [b'<' | b'|' | b'=', b'c' | b'V', ..] => Some(Class::Other),
        _ => None,
    };
    let element = class.and_then(|class| Some(Element::new(class, name[2..].parse().ok()?)));
    element.ok_or_else(|| PyTypeError::new_err(format!("a kernel cannot read its type, {name}")))
}

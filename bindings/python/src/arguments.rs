//! Converts a launch's Python objects to the library's arguments, which checks them.

use std::sync::Arc;
use std::{iter, ptr};

use gpu_sync::untyped::{self, Argument, Buffer, Class, Element, Kind, Parameter};
use gpu_sync::{Error, Gpu};
use gpu_sync_sim::Simulator;
use pyo3::exceptions::{PyException, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyTuple};
use smallvec::SmallVec;

use crate::array::{Array, Place, Protocols};
use crate::dlpack::ExchangeApi;
use crate::lane::{Kept, Lane};
use crate::ledger::{self, Lent};
use crate::module::Kernel;
use crate::primitives::Primitive;
use crate::signals::{LaunchSignals, Listener, Notifier};
use crate::values::{self, Bytes};
use crate::words::{Mapped, Word};
use crate::{errors, gil, stream};

/// A handle to a primitive, which one launch keeps even if another thread closes the object.
pub(crate) trait Handle: Send + Sync {
    fn argument(&self) -> Argument<'_>;
}

impl<T: Send + Sync> Handle for T
where
    for<'a> &'a T: Into<Argument<'a>>,
{
    fn argument(&self) -> Argument<'_> {
        self.into()
    }
}

/// `len` elements of an array.
#[derive(Clone, Copy)]
struct Memory {
    address: u64,
    len: usize,
    element: Element,
    is_writable: bool,
}

enum Converted {
    Value(Class, Bytes),
    Null,
    Borrowed(Memory),
    Adopted(Buffer, bool),
    Primitive(Box<dyn Handle>),
}

/// One kernel's arguments, with no Python object left in them.
#[derive(Default)]
pub(crate) struct Arguments(SmallVec<[Converted; 8]>);

impl Arguments {
    /// # Safety
    ///
    /// What conversion has added to the `Kept` is kept until all work that takes these has ended.
    pub(crate) unsafe fn list(&mut self) -> SmallVec<[Argument<'_>; 8]> {
        let list = self.0.iter_mut().map(|converted| match converted {
            Converted::Value(class, bytes) => Argument::bytes(*class, bytes),
            Converted::Null => Argument::NULL,
            // SAFETY: the array's library vouches for the memory, the caller keeps its owner, and the
            // launch is on the stream that the library or the program has chosen.
            &mut Converted::Borrowed(Memory { address, len, element, is_writable }) => unsafe {
                Argument::borrowed(address, len, element, is_writable)
            },
            Converted::Adopted(buffer, true) => buffer.into(),
            Converted::Adopted(buffer, false) => Argument::from(&*buffer),
            Converted::Primitive(handle) => Handle::argument(&**handle),
        });
        list.collect()
    }

    /// Has the library keep the arrays, for a job or a service whose end only it can see.
    pub(crate) fn adopt(&mut self, gpu: Gpu, kept: Kept) -> gpu_sync::Result<()> {
        let owner = Arc::new(Lent::new(kept));
        for converted in &mut self.0 {
            if let Converted::Borrowed(Memory { address, len, element, is_writable }) = *converted {
                // SAFETY: the array's library vouches for the memory, and `owner` keeps it.
                let buffer =
                    unsafe { Buffer::adopt(gpu, address, element, len, Arc::clone(&owner)) }?;
                *converted = Converted::Adopted(buffer, is_writable);
            }
        }
        Ok(())
    }
}

/// One launch, while its arguments are converted.
pub(crate) struct Launch {
    pub(crate) lane: Arc<Lane>,
    pub(crate) kept: Kept,
    /// Set unless the program has named the stream, and so orders it itself.
    order_after: Option<(usize, u32)>,
    /// The library whose current stream it is, so that its arrays need no ordering.
    chosen_by: Option<&'static ExchangeApi>,
}

impl Launch {
    /// Raises any earlier failure, and chooses the stream: the one that is `given`, or else the one that
    /// was `planned`, or else the current stream of the first array's library.
    pub(crate) fn begin<'py>(
        py: Python<'py>,
        gpu: Gpu,
        given: Option<&Bound<'py, PyAny>>,
        planned: Option<&Arc<Lane>>,
        objects: impl Iterator<Item = Bound<'py, PyAny>>,
    ) -> PyResult<Self> {
        ledger::check(py)?;
        let mut chosen_by = None;
        let (lane, order_after) = match (given, planned) {
            (Some(given), _) => (stream::named(gpu, given)?, None),
            (None, Some(planned)) => (Arc::clone(planned), None),
            (None, None) => {
                let mut others = objects.filter(|object| !is_number(object));
                let first = others.find_map(|object| Some((Protocols::of(&object)?, object)));
                let first = first.as_ref().map(|(protocols, array)| (array, *protocols));
                let lane = stream::current(py, gpu, first)?;
                chosen_by = first.and_then(|(_, protocols)| protocols.exchange);
                let handle = lane.handle();
                (lane, Some((handle, gpu.ordinal())))
            }
        };
        ledger::restart_for(py, &lane)?;
        Ok(Self { lane, kept: Kept::default(), order_after, chosen_by })
    }

    /// It fills `arguments` in place, since moving them would be a good part of a launch's time.
    pub(crate) fn convert(
        &mut self,
        kernel: &Kernel,
        objects: &Bound<'_, PyTuple>,
        arguments: &mut Arguments,
    ) -> PyResult<()> {
        let py = objects.py();
        let described = &kernel.inner;
        described.check_count(objects.len()).map_err(|error| exception(py, &error))?;
        for (object, parameter) in iter::zip(objects, described.parameters()) {
            let converted = self.convert_one(kernel, &object, parameter).map_err(|cause| {
                if !cause.is_instance_of::<PyException>(py) {
                    return cause;
                }
                let reason = format!("`{}` cannot be used: {}", parameter.name(), cause.value(py));
                errors::argument_error(py, described.name(), reason)
            });
            arguments.0.push(converted?);
        }
        Ok(())
    }

    fn convert_one(
        &mut self,
        kernel: &Kernel,
        object: &Bound<'_, PyAny>,
        parameter: &Parameter,
    ) -> PyResult<Converted> {
        let element = parameter.element();
        let is_value = parameter.kind() == Kind::Value;
        let value = |element: Element| {
            values::to_bytes(object, element).map(|bytes| Converted::Value(element.class(), bytes))
        };
        if is_number(object) {
            let own = match object.is_instance_of::<PyInt>() {
                true => Element::of::<i64>(),
                false => Element::of::<f64>(),
            };
            return value(if is_value { element } else { own });
        }
        if object.is_none() {
            return Ok(Converted::Null);
        }
        // A struct's bytes may well be in a NumPy array.
        let is_struct = is_value && element.class() == Class::Other && !parameter.may_be_pointer();
        if let Some(protocols) = Protocols::known(object).filter(|_| !is_struct) {
            return self.convert_array(kernel, object, protocols, element);
        }
        if let Some(handle) = handle_of(object)? {
            return Ok(Converted::Primitive(handle));
        }
        match Protocols::of(object).filter(|_| !is_struct) {
            Some(protocols) => self.convert_array(kernel, object, protocols, element),
            None if is_value => value(element),
            None => Err(PyTypeError::new_err(format!(
                "it is a {}, but the kernel takes {parameter}",
                object.get_type().name()?
            ))),
        }
    }

    fn convert_array(
        &mut self,
        kernel: &Kernel,
        object: &Bound<'_, PyAny>,
        protocols: Protocols,
        expected: Element,
    ) -> PyResult<Converted> {
        let gpu = self.lane.gpu;
        // A real library's streams mean nothing to the simulator.
        let is_ordered = protocols.exchange.is_some_and(|api| {
            gpu.is_simulated() || self.chosen_by.is_some_and(|chooser| ptr::eq(chooser, api))
        });
        let array = Array::of(object, protocols, self.order_after.filter(|_| !is_ordered))?;
        let Array { owner, address, element, place, is_writable, layout } = array;
        let place = match place {
            // The CUDA array interface does not say.
            Place::Gpu(None) if layout.len > 0 => {
                Place::Gpu(gil::release(object.py(), || untyped::device_at(gpu, address))?)
            }
            known => known,
        };
        check_place(gpu, place).map_err(PyValueError::new_err)?;
        if !layout.is_contiguous && !kernel.takes_strides {
            return Err(PyValueError::new_err("its strides are not those of a contiguous array"));
        }
        let (lowest, bytes) = layout.reach;
        if let Some(simulator) = Simulator::of(gpu).filter(|_| !matches!(place, Place::Gpu(_))) {
            // SAFETY: these are the array's bytes, and its owner is kept for as long as the mapping.
            let mapping = unsafe { simulator.map(address.wrapping_add_signed(lowest), bytes) };
            self.kept.mappings.push(mapping);
        }
        self.kept.owners.push(owner);
        self.kept.bytes = self.kept.bytes.saturating_add(bytes);
        // Few libraries have arrays of structs, so a row of numbers can stand for one.
        let has_a_struct_in_each_row = expected.class() == Class::Other
            && layout.row > 1
            && layout.row.checked_mul(element.size()) == Some(expected.size());
        Ok(Converted::Borrowed(match has_a_struct_in_each_row {
            true => {
                Memory { address, len: layout.len / layout.row, element: expected, is_writable }
            }
            false => Memory { address, len: layout.len, element, is_writable },
        }))
    }
}

/// The exception for a launch's error. A wrong argument is no declaration's fault here.
pub(crate) fn exception(py: Python<'_>, error: &Error) -> PyErr {
    match error {
        Error::Declaration { kernel, reason, .. } => errors::argument_error(py, kernel, reason),
        _ => {
            ledger::note_raised(py, error);
            errors::exception(py, error)
        }
    }
}

fn is_number(object: &Bound<'_, PyAny>) -> bool {
    object.is_instance_of::<PyInt>() || object.is_instance_of::<PyFloat>()
}

fn check_place(gpu: Gpu, place: Place) -> Result<(), String> {
    match place {
        Place::Pinned => Ok(()),
        Place::Host if gpu.is_simulated() => Ok(()),
        Place::Host => Err(format!("it is in host memory, but the kernel runs on {gpu}")),
        Place::Gpu(Some(ordinal)) if ordinal != gpu.ordinal() => {
            Err(format!("it is on device {ordinal}, but the kernel runs on {gpu}"))
        }
        Place::Gpu(_) => Ok(()),
        Place::Other(kind) => {
            Err(format!("it is not in a GPU's own memory (DLPack device {kind})"))
        }
    }
}

/// `None` if the object is none of our primitives.
fn handle_of(object: &Bound<'_, PyAny>) -> PyResult<Option<Box<dyn Handle>>> {
    Ok(Some(if let Ok(primitive) = object.cast::<Primitive>() {
        Box::<untyped::Primitive>::new(primitive.get().0.get(object.py())?)
    } else if let Ok(notifier) = object.cast::<Notifier>() {
        notifier.get().handle(object.py())?
    } else if let Ok(listener) = object.cast::<Listener>() {
        listener.get().handle()
    } else if let Ok(signals) = object.cast::<LaunchSignals>() {
        Box::new(signals.get().0.clone())
    } else if let Ok(word) = object.cast::<Word>() {
        Box::new(word.get().0.clone())
    } else if let Ok(mapped) = object.cast::<Mapped>() {
        Box::new(mapped.get().0.clone())
    } else {
        return Ok(None);
    }))
}

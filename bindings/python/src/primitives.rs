//! The primitives that only kernels use.

use std::sync::Mutex;

use gpu_sync::untyped;
use pyo3::prelude::*;

use crate::device::Device;
use crate::gil::lock;
use crate::values::Dtype;
use crate::{errors, ledger};

/// An endpoint that `close` can drop, since Python does not say when it will.
pub(crate) struct Closable<T>(Mutex<Option<T>>);

impl<T: Clone + Send> Closable<T> {
    pub(crate) fn new(endpoint: T) -> Self {
        Self(Mutex::new(Some(endpoint)))
    }

    pub(crate) fn get(&self, py: Python<'_>) -> PyResult<T> {
        let endpoint = lock(&self.0).clone();
        endpoint.ok_or_else(|| errors::invalid(py, "it has been closed"))
    }

    pub(crate) fn close(&self, py: Python<'_>) {
        // The endpoint of failed work closes nothing. If the device is lost, it goes all the same.
        let _ = ledger::restart_idle(py);
        let endpoint = lock(&self.0).take();
        py.detach(|| drop(endpoint));
    }
}

/// An exchange, a work queue or a kernel's endpoint of a channel. Pass it to kernels.
#[pyclass(frozen, module = "gpu_sync")]
pub(crate) struct Primitive(pub(crate) Closable<untyped::Primitive>);

impl From<untyped::Primitive> for Primitive {
    fn from(primitive: untyped::Primitive) -> Self {
        Self(Closable::new(primitive))
    }
}

#[pymethods]
impl Primitive {
    /// Lets go of it, as dropping it does. A channel closes once the kernels that take this have ended.
    fn close(&self, py: Python<'_>) {
        self.0.close(py);
    }
}

/// Makes an `Exchange<T>` of so many cells. A writer may run `depth - 1` rounds ahead of its readers.
#[pyfunction]
#[pyo3(signature = (dtype, cells, *, depth=2, device=None))]
pub(crate) fn exchange(
    py: Python<'_>,
    dtype: Dtype,
    cells: usize,
    depth: u32,
    device: Option<&Device>,
) -> PyResult<Primitive> {
    let make = |stream: &_| untyped::Primitive::exchange(stream, dtype.0, cells, depth);
    Device::make(py, device, make).map(Into::into)
}

/// Makes a `WorkQueue<T>` that holds so many items at once.
#[pyfunction]
#[pyo3(signature = (dtype, capacity, *, device=None))]
pub(crate) fn work_queue(
    py: Python<'_>,
    dtype: Dtype,
    capacity: usize,
    device: Option<&Device>,
) -> PyResult<Primitive> {
    let make = |stream: &_| untyped::Primitive::work_queue(stream, dtype.0, capacity);
    Device::make(py, device, make).map(Into::into)
}

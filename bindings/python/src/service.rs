//! Persistent kernels that answer requests.

use std::mem;
use std::sync::{Arc, Mutex};

use gpu_sync::{Deadline, untyped};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::future::Future;
use crate::gil::{self, lock};
use crate::lane::Lane;
use crate::ledger;
use crate::values::{self, Seconds};

/// A kernel that stays on the device and answers requests, in order. A plan for `Resident` returns it.
///
/// It runs until it is closed or dropped, or its `with` block ends. Until then, nothing else may
/// write the arrays that it reads, or use those that it writes.
#[pyclass(frozen, module = "gpu_sync")]
pub(crate) struct Service {
    inner: Arc<untyped::Service>,
    /// Its failure shows on this stream, which must stay in the ledger.
    _lane: Arc<Lane>,
}

impl Service {
    pub(crate) fn new(service: untyped::Service, lane: Arc<Lane>) -> Self {
        let inner = Arc::new(service);
        ledger::add_service(&inner);
        Self { inner, _lane: lane }
    }
}

#[pymethods]
impl Service {
    /// Sends a request, and waits for its answer. A struct goes as any buffer, and comes as `bytes`.
    #[pyo3(signature = (message, deadline=None))]
    fn request(
        &self,
        message: &Bound<'_, PyAny>,
        deadline: Option<Seconds>,
    ) -> PyResult<Py<PyAny>> {
        let py = message.py();
        let [request_type, answer_type] = self.inner.types();
        let request = values::to_bytes(message, request_type)?;
        let answer =
            gil::call_from_here(py, || self.inner.request(&request, values::deadline(deadline)))?;
        values::from_bytes(py, &answer, answer_type)
    }

    /// Sends a request now, and returns its answer to be awaited. Any number may be in flight.
    #[pyo3(signature = (message, deadline=None))]
    fn request_async(
        &self,
        message: &Bound<'_, PyAny>,
        deadline: Option<Seconds>,
    ) -> PyResult<Future> {
        let [request_type, answer_type] = self.inner.types();
        let request = values::to_bytes(message, request_type)?;
        let send = || self.inner.request_async(&request, values::deadline(deadline));
        Ok(Future::of_value(gil::call_from_here(message.py(), send)?, answer_type))
    }

    /// Makes the kernel leave the device. It stays away until the result's `with` block ends.
    #[pyo3(signature = (deadline=None))]
    fn quiesce(&self, py: Python<'_>, deadline: Option<Seconds>) -> PyResult<Quiesced> {
        let guard = gil::call_from_here(py, || self.inner.quiesce(values::deadline(deadline)))?;
        // SAFETY: the guard borrows from the service, which the result keeps and drops after it.
        let guard =
            unsafe { mem::transmute::<gpu_sync::Quiesced<'_>, gpu_sync::Quiesced<'static>>(guard) };
        Ok(Quiesced { guard: Mutex::new(Some(guard)), _service: Arc::clone(&self.inner) })
    }

    /// Whether the kernel is on the device, or on its way there.
    #[getter]
    fn is_resident(&self) -> bool {
        self.inner.is_resident()
    }

    /// Stops it, and waits until its kernel has left. That raises `Cancelled` if a request was
    /// unanswered.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        gil::release(py, || {
            self.inner.stop();
            self.inner.quiesce(Deadline::default()).map(drop)
        })?;
        ledger::check(py)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&self, exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close(exception.py())
    }
}

/// Keeps a service off the device until its `with` block ends.
#[pyclass(frozen, module = "gpu_sync")]
pub(crate) struct Quiesced {
    guard: Mutex<Option<gpu_sync::Quiesced<'static>>>,
    _service: Arc<untyped::Service>,
}

#[pymethods]
impl Quiesced {
    fn __enter__(&self) {}

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyTuple>) {
        *lock(&self.guard) = None;
    }
}

//! Grids that can be shrunk, paused and resumed.

use std::sync::Arc;

use gpu_sync::Deadline;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::future::Future;
use crate::lane::Lane;
use crate::values::{self, Seconds};
use crate::{config, gil, ledger};

/// A long kernel that can give up SMs between its items. A plan for `Items` returns it.
///
/// It runs on streams of its own, so wait for it before anything else uses its arrays. `with job:`
/// does that, and after an exception cancels it and waits for its blocks to leave. Dropping it
/// unfinished cancels it too, and the next call then raises `Cancelled`.
#[pyclass(frozen, module = "gpu_sync")]
pub(crate) struct Job {
    inner: Arc<gpu_sync::Job>,
    /// Its failure shows on this stream.
    lane: Arc<Lane>,
}

impl Job {
    pub(crate) fn new(job: gpu_sync::Job, lane: Arc<Lane>) -> Self {
        let inner = Arc::new(job);
        ledger::add_job(&inner);
        Self { inner, lane }
    }
}

#[pymethods]
impl Job {
    /// Limits it to so many blocks or SMs. With neither, it can use the whole device again.
    #[pyo3(signature = (*, blocks=None, sms=None))]
    fn resize(&self, py: Python<'_>, blocks: Option<u32>, sms: Option<u32>) -> PyResult<()> {
        let footprint = config::footprint(blocks, sms)?;
        gil::call(py, || self.inner.resize(footprint))
    }

    /// Makes its blocks leave, each at the end of its item or at its next yield point.
    fn pause(&self, py: Python<'_>) -> PyResult<()> {
        gil::call(py, || {
            self.inner.pause();
            Ok(())
        })
    }

    /// Undoes `pause`.
    fn resume(&self, py: Python<'_>) -> PyResult<()> {
        gil::call(py, || self.inner.resume())
    }

    /// Waits until the blocks that `resize` or `pause` has told to leave have done so.
    #[pyo3(signature = (deadline=None))]
    fn wait_for_room(&self, py: Python<'_>, deadline: Option<Seconds>) -> PyResult<()> {
        gil::call_from_here(py, || self.inner.wait_for_room(values::deadline(deadline)))
    }

    /// Waits until every item is done, and raises the job's failure.
    ///
    /// After `timeout` seconds it raises `TimedOut`. With no timeout, it first resumes a paused job.
    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<Seconds>) -> PyResult<()> {
        gil::call(py, || match timeout {
            Some(timeout) => self.inner.wait_for(timeout.0),
            None => self.inner.wait_until_done(),
        })?;
        ledger::check(py)
    }

    /// Whether every item is done. It raises the job's failure.
    fn is_done(&self, py: Python<'_>) -> PyResult<bool> {
        gil::call(py, || self.inner.is_done())
    }

    /// Ends it. Unless it was done, waiting for it then raises `Cancelled`.
    fn cancel(&self, py: Python<'_>) {
        py.detach(|| self.inner.cancel());
        self.lane.note_cancel(py);
    }

    /// The number of its items.
    #[getter]
    fn items(&self) -> u64 {
        self.inner.items()
    }

    /// The number of items that are done.
    #[getter]
    fn items_done(&self) -> u64 {
        self.inner.items_done()
    }

    /// The number of its blocks that are on the device.
    #[getter]
    fn live_blocks(&self) -> u32 {
        self.inner.live_blocks()
    }

    fn __await__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let job = Arc::clone(&self.inner);
        let end = gil::call(py, || job.resume().map(|()| (&*job).into_future()))?;
        // The program may have kept no other reference, and dropping the job would cancel it.
        let keeping_the_job = async move {
            let _job = job;
            end.await
        };
        Future::of_nothing(keeping_the_job).into_iterator(py)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&self, exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        let py = exception.py();
        let has_raised = exception.iter().any(|part| !part.is_none());
        let outcome = if has_raised { Ok(()) } else { self.wait(py, None) };
        // Its arrays are the program's again once its blocks have left, however it ends.
        if has_raised || outcome.is_err() {
            self.cancel(py);
            gil::release(py, || self.inner.wait_for_room(Deadline::default()))?;
        }
        outcome
    }
}

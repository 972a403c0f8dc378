//! Waiting for a launch.

use std::sync::Arc;

use pyo3::prelude::*;

use crate::future::Future;
use crate::lane::Lane;
use crate::values::Seconds;
use crate::{errors, gil, ledger};

/// A launch, and all that is ahead of it on its stream. It can be waited for, awaited, or dropped.
#[pyclass(frozen, module = "gpu_sync")]
pub(crate) struct Completion {
    lane: Arc<Lane>,
    /// `None` if the launch was recorded in a graph.
    launch: Option<gpu_sync::Completion>,
}

impl Completion {
    pub(crate) fn new(lane: Arc<Lane>, launch: Option<gpu_sync::Completion>) -> Self {
        Self { lane, launch }
    }

    fn launch(&self, py: Python<'_>) -> PyResult<&gpu_sync::Completion> {
        let reason =
            "the launch was recorded in a graph. After a replay, call `gpu_sync.synchronize`";
        self.launch.as_ref().ok_or_else(|| errors::invalid(py, reason))
    }

    /// The work may have read what another stream's failed work wrote, so that failure counts too.
    fn finish<T>(&self, py: Python<'_>, outcome: PyResult<T>) -> PyResult<T> {
        self.lane.release_ended();
        outcome.and_then(|value| ledger::check(py).map(|()| value))
    }
}

#[pymethods]
impl Completion {
    /// Waits until the work has ended, and raises its failure.
    ///
    /// After `timeout` seconds it raises `TimedOut`, and the work goes on.
    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<Seconds>) -> PyResult<()> {
        let launch = self.launch(py)?;
        let wait = || timeout.map_or_else(|| launch.wait(), |timeout| launch.wait_for(timeout.0));
        self.finish(py, gil::call(py, wait))
    }

    /// Whether the work has ended. It raises the work's failure.
    fn is_done(&self, py: Python<'_>) -> PyResult<bool> {
        let launch = self.launch(py)?;
        self.finish(py, gil::call(py, || launch.is_done()))
    }

    /// Ends the waits of this work, and of all that has been queued behind it. Waiting for any of that
    /// raises `Cancelled`. Later launches work.
    fn cancel(&self, py: Python<'_>) -> PyResult<()> {
        let launch = self.launch(py)?;
        py.detach(|| launch.cancel());
        self.lane.note_cancel(py);
        Ok(())
    }

    /// Whether the launch was recorded in a graph, and so cannot be waited for.
    #[getter]
    fn is_recorded(&self) -> bool {
        self.launch.is_none()
    }

    fn __await__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let launch = self.launch(py)?;
        Future::of_nothing(gil::call(py, || Ok(launch.into_future()))?).into_iterator(py)
    }
}

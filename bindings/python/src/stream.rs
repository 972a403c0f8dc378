//! Our own streams, and finding the lane of any library's.

use std::sync::Arc;

use gpu_sync::{Completion, Gpu};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::array::Protocols;
use crate::lane::{Kept, Lane};
use crate::{errors, gil, ledger};

/// CUDA has two handles for the null stream.
pub(crate) fn normalized(handle: usize) -> usize {
    if handle == 1 { 0 } else { handle }
}

fn lane_of(gpu: Gpu, handle: usize, owner: &Bound<'_, PyAny>) -> Arc<Lane> {
    let handle = normalized(handle);
    // SAFETY: the object or the library that gave the handle says that it is a stream. The manual has
    // the program keep it valid, where `owner` does not.
    let add = || unsafe { Lane::foreign(gpu, handle, owner.clone().unbind()) };
    ledger::find(gpu, handle).unwrap_or_else(add)
}

/// The lane of a stream that the program has named.
pub(crate) fn named(gpu: Gpu, stream: &Bound<'_, PyAny>) -> PyResult<Arc<Lane>> {
    let py = stream.py();
    if let Ok(own) = stream.cast::<Stream>() {
        return Ok(Arc::clone(&own.get().0));
    }
    let Some(protocol) = stream.getattr_opt(intern!(py, "__cuda_stream__"))? else {
        let class = stream.get_type().name()?;
        return Err(PyTypeError::new_err(format!(
            "a {class} is no stream: it has no __cuda_stream__"
        )));
    };
    let (_version, handle): (u32, usize) = protocol.call0()?.extract()?;
    Ok(lane_of(gpu, handle, stream))
}

/// The lane of the current stream of the library that `array` is from, or of any that is in use.
pub(crate) fn current(
    py: Python<'_>,
    gpu: Gpu,
    array: Option<(&Bound<'_, PyAny>, Protocols)>,
) -> PyResult<Arc<Lane>> {
    static CURRENT_STREAM: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    // A real library's streams mean nothing to the simulator.
    if let Some((_, Protocols { exchange: Some(api), .. })) = array.filter(|_| !gpu.is_simulated())
    {
        return Ok(lane_of(gpu, api.current_stream(py, gpu.ordinal())?, &py.None().into_bound(py)));
    }
    let ask = CURRENT_STREAM.import(py, "gpu_sync._frameworks", "current_stream")?;
    let found = ask.call1((array.map(|(array, _)| array), gpu.ordinal(), gpu.is_simulated()))?;
    let (handle, owner): (usize, Bound<'_, PyAny>) = found.extract()?;
    Ok(lane_of(gpu, handle, &owner))
}

/// All that has been queued on a stream, by any library.
pub(crate) fn all_work_of(stream: &gpu_sync::Stream) -> gpu_sync::Result<Completion> {
    stream.lend(|_| Ok(()))
}

pub(crate) fn synchronize(py: Python<'_>, lane: &Arc<Lane>) -> PyResult<()> {
    ledger::check(py)?;
    ledger::restart_for(py, lane)?;
    gil::release(py, || lane.stream()?.synchronize())?;
    lane.release_ended();
    ledger::check(py)
}

/// A queue of work that runs in order. `Device.stream` and `Partition.stream` make one.
///
/// Unlike another library's stream, it can hold work on the host that would deadlock if it were queued
/// now, so a launch on it seldom blocks. It cannot be captured.
#[pyclass(frozen, module = "gpu_sync")]
pub(crate) struct Stream(Arc<Lane>);

impl Stream {
    pub(crate) fn make(
        py: Python<'_>,
        make: impl FnOnce() -> gpu_sync::Result<gpu_sync::Stream> + Send,
    ) -> PyResult<Self> {
        Ok(Self(Lane::own(py, gil::call(py, make)?)))
    }
}

#[pymethods]
impl Stream {
    /// The `CUstream`, as for `torch.cuda.ExternalStream`. From then on, the stream holds no work.
    #[getter]
    fn handle(&self, py: Python<'_>) -> PyResult<usize> {
        gil::call(py, || Ok(self.0.expose()))
    }

    fn __cuda_stream__(&self, py: Python<'_>) -> PyResult<(u32, usize)> {
        Ok((0, self.handle(py)?))
    }

    /// Makes later work wait for all that is queued on `other`, by default the current stream.
    #[pyo3(signature = (other=None))]
    fn wait_stream(&self, py: Python<'_>, other: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        let lane = &self.0;
        ledger::check(py)?;
        let other =
            other.map_or_else(|| current(py, lane.gpu, None), |other| named(lane.gpu, other))?;
        if other.gpu != lane.gpu {
            return Err(errors::invalid(py, "the two streams are on different devices"));
        }
        ledger::restart_for(py, &other)?;
        ledger::restart_for(py, lane)?;
        let wait = gil::release(py, || {
            let stream = lane.stream()?;
            stream.after(&all_work_of(other.stream()?)?).map(|()| stream.completion())
        })?;
        lane.track(py, wait, Kept::default());
        Ok(())
    }

    /// Waits for the work that has been launched on it, and raises its failure.
    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        synchronize(py, &self.0)
    }
}

//! Deadlines for kernels that another library launches.

use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::Arc;

use gpu_sync::{GridShape, bytemuck};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::config::Cooperative;
use crate::device::Device;
use crate::lane::{Kept, Lane};
use crate::launchers::Caller;
use crate::values::{self, Seconds};
use crate::{errors, gil, ledger, stream};

/// Gives a `Watch` or a `Grid` to a `__global__` function that another library launches, any number
/// of times.
///
/// The kernel takes a `gpu_sync::Handle`, whose value is `bytes(handle)`. Launch it on the handle's
/// stream, which by default is the current one. A stall is raised as any other is. Keep the handle
/// while a graph has it.
#[pyclass(frozen, module = "gpu_sync")]
pub(crate) struct Handle {
    inner: ManuallyDrop<gpu_sync::Handle>,
    lane: Arc<Lane>,
}

impl Handle {
    fn new(
        py: Python<'_>,
        device: Option<&Device>,
        stream: Option<&Bound<'_, PyAny>>,
        make: impl FnOnce(&gpu_sync::Stream) -> gpu_sync::Result<gpu_sync::Handle> + Send,
    ) -> PyResult<Self> {
        let gpu = Device::or_current(py, device)?.gpu;
        let lane = stream
            .map_or_else(|| stream::current(py, gpu, None), |named| stream::named(gpu, named))?;
        ledger::check(py)?;
        ledger::restart_for(py, &lane)?;
        let (set_up, inner) = gil::call_from_here(py, || {
            let inner = make(lane.stream()?)?;
            Ok((inner.completion()?, inner))
        })?;
        lane.add_handle();
        lane.note_possible_launcher(&Caller::get(py));
        lane.track(py, set_up, Kept::default());
        Ok(Self { inner: ManuallyDrop::new(inner), lane })
    }

    fn shape(&self, py: Python<'_>) -> PyResult<GridShape> {
        self.inner.shape().ok_or_else(|| errors::invalid(py, "a watch's handle suits any shape"))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: nothing uses the field after this.
        let inner = unsafe { ManuallyDrop::take(&mut self.inner) };
        Python::attach(|py| {
            // Another thread may be blocked in a launch, with the stream locked.
            let launches = py.detach(|| {
                let stream = inner.stream().clone();
                drop(inner);
                stream.completion()
            });
            self.lane.remove_handle(&launches);
            self.lane.track(py, launches, Kept::default());
        });
    }
}

#[pymethods]
impl Handle {
    /// Makes a handle for `GPU_SYNC_WATCH`, in a kernel of any shape. Reports call the kernel
    /// `name`.
    #[staticmethod]
    #[pyo3(signature = (name, *, deadline=None, stream=None, device=None))]
    fn watch(
        py: Python<'_>,
        name: &str,
        deadline: Option<Seconds>,
        stream: Option<&Bound<'_, PyAny>>,
        device: Option<&Device>,
    ) -> PyResult<Self> {
        Self::new(py, device, stream, |stream| {
            gpu_sync::Handle::watch(stream, name, values::deadline(deadline))
        })
    }

    /// Makes a handle for `GPU_SYNC_GRID`, or raises `DoesNotFit`.
    ///
    /// `function` is the kernel's `CUfunction` as a number, such as a CuPy `RawKernel`'s
    /// `kernel.ptr`.
    #[staticmethod]
    #[pyo3(signature = (function, config, *, stream=None, device=None))]
    fn grid(
        py: Python<'_>,
        function: usize,
        config: &Cooperative,
        stream: Option<&Bound<'_, PyAny>>,
        device: Option<&Device>,
    ) -> PyResult<Self> {
        if function == 0 {
            return Err(errors::invalid(py, "the function is null"));
        }
        let config = config.0;
        // SAFETY: the program vouches for its function, as it does for a stream's handle.
        Self::new(py, device, stream, |stream| unsafe {
            gpu_sync::Handle::grid(stream, ptr::with_exposed_provenance_mut(function), config)
        })
    }

    fn __bytes__<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        self.lane.note_possible_launcher(&Caller::get(py));
        PyBytes::new(py, bytemuck::bytes_of(&self.inner.as_raw()))
    }

    /// The shape of the grid to launch.
    #[getter]
    fn blocks(&self, py: Python<'_>) -> PyResult<(u32, u32, u32)> {
        self.shape(py).map(|shape| shape.blocks.extents().into())
    }

    /// The shape of each block.
    #[getter]
    fn threads(&self, py: Python<'_>) -> PyResult<(u32, u32, u32)> {
        self.shape(py).map(|shape| shape.threads.extents().into())
    }

    /// The bytes of dynamic shared memory for each block, with any padding.
    #[getter]
    fn shared_memory(&self, py: Python<'_>) -> PyResult<usize> {
        self.shape(py).map(|shape| shape.shared_memory)
    }

    /// Waits for all that is queued on its stream, and raises that work's failure.
    fn wait(&self, py: Python<'_>) -> PyResult<()> {
        self.lane.note_possible_launcher(&Caller::get(py));
        // A report that has only begun lacks its file, so this waits before it looks for one.
        gil::release(py, || self.inner.wait())?;
        ledger::check(py)
    }

    /// Ends the waits of every launch on its stream, and waits for those launches. Later ones work.
    fn cancel(&self, py: Python<'_>) {
        py.detach(|| self.inner.cancel());
        self.lane.note_cancel(py);
    }
}

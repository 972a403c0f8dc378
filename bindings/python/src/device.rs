//! Devices and their partitions.

use std::sync::{Arc, Mutex};

use gpu_sync::{Gpu, Priority, untyped};
use gpu_sync_sim::Simulator;
use pyo3::prelude::*;

use crate::errors;
use crate::gil::{self, lock};
use crate::lane::Lane;
use crate::stream::Stream;

static OPEN: Mutex<Vec<Device>> = Mutex::new(Vec::new());

/// A GPU, or the simulator that stands in for one. `gpu_sync.device` opens it.
#[pyclass(frozen, module = "gpu_sync")]
#[derive(Clone)]
pub(crate) struct Device {
    pub(crate) gpu: Gpu,
    /// A stream that runs no kernel. Plans and primitives are made on it, since the current stream may
    /// be being captured, and recorded launches report to it.
    pub(crate) home: Arc<Lane>,
}

impl Device {
    pub(crate) fn or_current(py: Python<'_>, device: Option<&Self>) -> PyResult<Self> {
        device.map_or_else(|| open_device(py, None), |device| Ok(device.clone()))
    }

    /// Makes a primitive, and waits until any stream can use it.
    pub(crate) fn make<T: Send>(
        py: Python<'_>,
        device: Option<&Self>,
        make: impl FnOnce(&gpu_sync::Stream) -> gpu_sync::Result<T> + Send,
    ) -> PyResult<T> {
        let Self { home, .. } = Self::or_current(py, device)?;
        gil::call(py, || {
            let stream = home.stream()?;
            let made = make(stream)?;
            stream.completion().wait().map(|()| made)
        })
    }
}

/// Opens a device. The default is PyTorch's or CuPy's current one, or else the first.
///
/// With no GPU, or with `GPU_SYNC_DEVICE=sim`, device 0 is the simulator.
#[pyfunction]
#[pyo3(name = "device", signature = (ordinal=None))]
pub(crate) fn open_device(py: Python<'_>, ordinal: Option<u32>) -> PyResult<Device> {
    let current = || py.import("gpu_sync._frameworks")?.call_method0("current_device")?.extract();
    let ordinal = ordinal.map_or_else(current, Ok)?;
    let gpu =
        gil::call(py, || if ordinal == 0 { gpu_sync_sim::open() } else { Gpu::open(ordinal) })?;
    let find = |open: &[Device]| open.iter().find(|device| device.gpu == gpu).cloned();
    if let Some(device) = find(&lock(&OPEN)) {
        return Ok(device);
    }
    let stream = gil::release(py, || {
        let stream = gpu.stream()?;
        stream.synchronize().map(|()| stream)
    })?;
    let device = Device { gpu, home: Lane::own(py, stream) };
    let mut open = lock(&OPEN);
    // Another thread may have opened it meanwhile.
    Ok(find(&open).unwrap_or_else(|| {
        open.push(device.clone());
        device
    }))
}

pub(crate) fn all_open() -> Vec<Gpu> {
    lock(&OPEN).iter().map(|device| device.gpu).collect()
}

/// Has the library drop the owners that it no longer needs, unless that would delay a waiter.
pub(crate) fn release_owners(py: Python<'_>) {
    let devices = lock(&OPEN).clone();
    py.detach(|| {
        for device in devices.iter().filter(|device| device.gpu.live_waiters().is_empty()) {
            // A failure stays in the stream, where the next call finds it.
            let _ = device.home.stream().and_then(gpu_sync::Stream::synchronize);
        }
    });
}

/// The address of the simulator's `cuGetProcAddress`, for tests that play another library.
#[pyfunction]
#[pyo3(name = "_simulated_driver")]
pub(crate) fn simulated_driver(py: Python<'_>) -> PyResult<usize> {
    let function = Simulator::driver().cuGetProcAddress();
    function.map(|function| function as usize).map_err(|error| errors::invalid(py, error))
}

#[pymethods]
impl Device {
    /// Its name.
    #[getter]
    fn name(&self) -> &'static str {
        self.gpu.name()
    }

    /// Its number.
    #[getter]
    fn ordinal(&self) -> u32 {
        self.gpu.ordinal()
    }

    /// Whether it is the simulator.
    #[getter]
    fn is_simulated(&self) -> bool {
        self.gpu.is_simulated()
    }

    /// The number of its SMs.
    #[getter]
    fn sms(&self) -> u32 {
        self.gpu.limits().sms()
    }

    /// Its compute capability, such as `(9, 0)`.
    #[getter]
    fn compute_capability(&self) -> (u32, u32) {
        self.gpu.limits().compute_capability()
    }

    /// Makes a stream. `priority` is the number of levels above normal.
    #[pyo3(signature = (priority=0))]
    fn stream(&self, py: Python<'_>, priority: u32) -> PyResult<Stream> {
        Stream::make(py, || self.gpu.stream_with_priority(Priority::raised_by(priority)))
    }

    /// Splits the SMs into green contexts: one of at least each size, and then one of the rest.
    fn partition(&self, py: Python<'_>, sizes: Vec<u32>) -> PyResult<Vec<Partition>> {
        let partitions = gil::call(py, || untyped::partition(self.gpu, &sizes))?;
        Ok(partitions.into_iter().map(Partition).collect())
    }

    /// The names of the queued or running kernels that may wait for something outside themselves.
    fn live_waiters(&self, py: Python<'_>) -> Vec<&'static str> {
        py.detach(|| self.gpu.live_waiters().iter().map(|waiter| waiter.name()).collect())
    }

    /// Gives the driver back the memory and the modules that are no longer in use.
    fn reclaim(&self, py: Python<'_>) -> PyResult<()> {
        gil::call(py, || self.gpu.reclaim())
    }

    fn __eq__(&self, other: &Self) -> bool {
        self.gpu == other.gpu
    }

    fn __hash__(&self) -> u32 {
        self.gpu.ordinal()
    }

    fn __repr__(&self) -> String {
        format!("<gpu_sync {}>", self.gpu)
    }
}

/// Some of a device's SMs. Kernels that are planned on its streams run only there.
#[pyclass(frozen, module = "gpu_sync")]
pub(crate) struct Partition(gpu_sync::Partition);

#[pymethods]
impl Partition {
    /// The number of its SMs.
    #[getter]
    fn sms(&self) -> u32 {
        self.0.sms()
    }

    /// Makes a stream. `priority` is the number of levels above normal.
    #[pyo3(signature = (priority=0))]
    fn stream(&self, py: Python<'_>, priority: u32) -> PyResult<Stream> {
        Stream::make(py, || self.0.stream_with_priority(Priority::raised_by(priority)))
    }
}

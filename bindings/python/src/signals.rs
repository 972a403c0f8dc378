//! Arrays of counters that only rise.

use gpu_sync::Pinned;
use pyo3::prelude::*;

use crate::arguments::Handle;
use crate::device::Device;
use crate::future::Future;
use crate::primitives::Closable;
use crate::values::{self, Seconds};
use crate::{errors, gil};

/// An endpoint of signals that only kernels use, or that the host can use too.
#[derive(Clone)]
enum Scope<OnDevice, Shared> {
    Device(OnDevice),
    Host(Shared),
}

impl<OnDevice: Handle + 'static, Shared: Handle + 'static> Scope<OnDevice, Shared> {
    fn into_handle(self) -> Box<dyn Handle> {
        match self {
            Self::Device(endpoint) => Box::new(endpoint),
            Self::Host(endpoint) => Box::new(endpoint),
        }
    }

    fn on_host(&self, py: Python<'_>) -> PyResult<&Shared> {
        match self {
            Self::Device(_) => {
                Err(errors::invalid(py, "only kernels can use these. Make `host_signals`"))
            }
            Self::Host(endpoint) => Ok(endpoint),
        }
    }
}

/// Makes signals between kernels, and returns their `Notifier` and their `Listener`.
#[pyfunction]
#[pyo3(signature = (count=1, *, device=None))]
pub(crate) fn signals(
    py: Python<'_>,
    count: usize,
    device: Option<&Device>,
) -> PyResult<(Notifier, Listener)> {
    let (notifier, listener) = Device::make(py, device, |stream| stream.signals(count))?;
    Ok((Notifier(Closable::new(Scope::Device(notifier))), Listener(Scope::Device(listener))))
}

/// As `signals`, but the host can raise them and wait for them too.
#[pyfunction]
#[pyo3(signature = (count=1, *, device=None))]
pub(crate) fn host_signals(
    py: Python<'_>,
    count: usize,
    device: Option<&Device>,
) -> PyResult<(Notifier, Listener)> {
    let (notifier, listener) = Device::make(py, device, |stream| stream.host_signals(count))?;
    Ok((Notifier(Closable::new(Scope::Host(notifier))), Listener(Scope::Host(listener))))
}

/// Makes signals between the blocks of one launch. They start from 0 in each.
#[pyfunction]
#[pyo3(signature = (count=1, *, device=None))]
pub(crate) fn launch_signals(
    py: Python<'_>,
    count: usize,
    device: Option<&Device>,
) -> PyResult<LaunchSignals> {
    Device::make(py, device, |stream| stream.launch_signals(count)).map(LaunchSignals)
}

/// The end of some signals that raises them. Once it has gone, a wait for them fails within a second.
#[pyclass(frozen, module = "gpu_sync")]
pub(crate) struct Notifier(Closable<Scope<gpu_sync::Notifier, gpu_sync::Notifier<Pinned>>>);

impl Notifier {
    pub(crate) fn handle(&self, py: Python<'_>) -> PyResult<Box<dyn Handle>> {
        self.0.get(py).map(Scope::into_handle)
    }
}

#[pymethods]
impl Notifier {
    /// Adds `count` to a signal.
    #[pyo3(signature = (index=0, count=1))]
    fn notify(&self, py: Python<'_>, index: usize, count: u64) -> PyResult<()> {
        let notifier = self.0.get(py)?;
        let notifier = notifier.on_host(py)?;
        gil::call(py, || notifier.notify(index, count))
    }

    /// Lets go of it, as dropping it does.
    fn close(&self, py: Python<'_>) {
        self.0.close(py);
    }
}

/// The end of some signals that waits for them.
#[pyclass(frozen, module = "gpu_sync")]
pub(crate) struct Listener(Scope<gpu_sync::Listener, gpu_sync::Listener<Pinned>>);

impl Listener {
    pub(crate) fn handle(&self) -> Box<dyn Handle> {
        self.0.clone().into_handle()
    }
}

#[pymethods]
impl Listener {
    /// A signal's count.
    #[pyo3(signature = (index=0))]
    fn load(&self, py: Python<'_>, index: usize) -> PyResult<u64> {
        let listener = self.0.on_host(py)?;
        gil::call(py, || listener.load(index))
    }

    /// Waits until a signal has reached `count`. It raises `Expired` after `deadline` seconds.
    #[pyo3(signature = (index=0, count=1, deadline=None))]
    fn wait(
        &self,
        py: Python<'_>,
        index: usize,
        count: u64,
        deadline: Option<Seconds>,
    ) -> PyResult<()> {
        let listener = self.0.on_host(py)?;
        gil::call_from_here(py, || listener.wait(index, count, values::deadline(deadline)))
    }

    /// As `wait`, to be awaited.
    #[pyo3(signature = (index=0, count=1, deadline=None))]
    fn wait_async(
        &self,
        py: Python<'_>,
        index: usize,
        count: u64,
        deadline: Option<Seconds>,
    ) -> PyResult<Future> {
        let listener = self.0.on_host(py)?;
        let wait = || Ok(listener.wait_async(index, count, values::deadline(deadline)));
        gil::call_from_here(py, wait).map(Future::of_nothing)
    }
}

/// Signals between the blocks of one launch. Pass it to kernels.
#[pyclass(frozen, module = "gpu_sync")]
pub(crate) struct LaunchSignals(pub(crate) gpu_sync::LaunchSignals);

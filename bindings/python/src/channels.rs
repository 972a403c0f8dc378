//! Bounded queues of messages.

use gpu_sync::{Error, untyped};
use pyo3::prelude::*;

use crate::device::Device;
use crate::primitives::{Closable, Primitive};
use crate::values::{self, Dtype, Seconds};
use crate::{gil, ledger};

/// Makes a channel between kernels, and returns its `Sender<T>` and its `Receiver<T>`.
#[pyfunction]
#[pyo3(signature = (dtype, capacity, *, device=None))]
pub(crate) fn channel(
    py: Python<'_>,
    dtype: Dtype,
    capacity: u32,
    device: Option<&Device>,
) -> PyResult<(Primitive, Primitive)> {
    let make = |stream: &_| untyped::Primitive::channel(stream, dtype.0, capacity);
    Device::make(py, device, make).map(|(sender, receiver)| (sender.into(), receiver.into()))
}

/// Makes a channel, and returns the host's sender and the kernels' `Receiver<T>`.
#[pyfunction]
#[pyo3(signature = (dtype, capacity, *, device=None))]
pub(crate) fn channel_from_host(
    py: Python<'_>,
    dtype: Dtype,
    capacity: u32,
    device: Option<&Device>,
) -> PyResult<(HostSender, Primitive)> {
    let make = |stream: &_| untyped::HostSender::channel(stream, dtype.0, capacity);
    let (sender, receiver) = Device::make(py, device, make)?;
    Ok((HostSender(Closable::new(sender)), receiver.into()))
}

/// Makes a channel, and returns the kernels' `Sender<T>` and the host's receiver.
#[pyfunction]
#[pyo3(signature = (dtype, capacity, *, device=None))]
pub(crate) fn channel_to_host(
    py: Python<'_>,
    dtype: Dtype,
    capacity: u32,
    device: Option<&Device>,
) -> PyResult<(Primitive, HostReceiver)> {
    let make = |stream: &_| untyped::HostReceiver::channel(stream, dtype.0, capacity);
    let (sender, receiver) = Device::make(py, device, make)?;
    Ok((sender.into(), HostReceiver(Closable::new(receiver))))
}

/// The host's end of a channel to kernels. A message is a number, or a struct as any buffer.
#[pyclass(frozen, module = "gpu_sync")]
pub(crate) struct HostSender(Closable<untyped::HostSender>);

#[pymethods]
impl HostSender {
    /// Waits for a free slot, and sends the message. It raises `Closed` if the receiver has gone.
    #[pyo3(signature = (message, deadline=None))]
    fn send(&self, message: &Bound<'_, PyAny>, deadline: Option<Seconds>) -> PyResult<()> {
        let py = message.py();
        let sender = self.0.get(py)?;
        ledger::restart_idle(py)?;
        let message = values::to_bytes(message, sender.element())?;
        gil::call_from_here(py, || sender.send(&message, values::deadline(deadline))).map(drop)
    }

    /// Sends the message if there is a free slot, and says whether it has.
    fn try_send(&self, message: &Bound<'_, PyAny>) -> PyResult<bool> {
        let py = message.py();
        let sender = self.0.get(py)?;
        ledger::restart_idle(py)?;
        let message = values::to_bytes(message, sender.element())?;
        Ok(gil::call(py, || sender.try_send(&message))? == 1)
    }

    /// Closes the channel. Kernels still receive what has been sent.
    fn close(&self, py: Python<'_>) {
        self.0.close(py);
    }
}

/// The host's end of a channel from kernels. A message is a number, or a struct's `bytes`.
///
/// Iterating over it gives each message, until the channel is closed.
#[pyclass(frozen, module = "gpu_sync")]
pub(crate) struct HostReceiver(Closable<untyped::HostReceiver>);

impl HostReceiver {
    /// `receive` fills in one message, and returns whether it has.
    fn receive_with(
        &self,
        py: Python<'_>,
        receive: impl FnOnce(&untyped::HostReceiver, &mut [u8]) -> gpu_sync::Result<usize> + Send,
    ) -> PyResult<Option<Py<PyAny>>> {
        let receiver = self.0.get(py)?;
        ledger::restart_idle(py)?;
        let element = receiver.element();
        let mut message = vec![0; element.size()];
        let count = gil::call_from_here(py, || receive(&receiver, &mut message))?;
        (count == 1).then(|| values::from_bytes(py, &message, element)).transpose()
    }
}

#[pymethods]
impl HostReceiver {
    /// Waits for a message. It raises `Closed` once the channel is closed and empty.
    #[pyo3(signature = (deadline=None))]
    fn receive(&self, py: Python<'_>, deadline: Option<Seconds>) -> PyResult<Option<Py<PyAny>>> {
        self.receive_with(py, |receiver, message| {
            receiver.receive(message, values::deadline(deadline))
        })
    }

    /// Returns a message if one has come, and else `None`.
    fn try_receive(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        self.receive_with(py, untyped::HostReceiver::try_receive)
    }

    /// Closes the channel, so that kernels' sends fail.
    fn close(&self, py: Python<'_>) {
        self.0.close(py);
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        self.receive_with(py, |receiver, message| {
            match receiver.receive(message, values::deadline(None)) {
                Err(Error::Closed) => Ok(0),
                other => other,
            }
        })
    }
}

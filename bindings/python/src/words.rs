//! Words that the host and running kernels share.

use gpu_sync::untyped::{self, Kind, Operation};
use pyo3::prelude::*;

use crate::device::Device;
use crate::values::{self, Dtype, Seconds};
use crate::{gil, ledger};

macro_rules! constructors {
    ($($(#[$doc:meta])* $name:ident => $kind:ident;)*) => {$(
        $(#[$doc])*
        #[pyfunction]
        #[pyo3(signature = (dtype, value=0, *, device=None))]
        pub(crate) fn $name(
            py: Python<'_>,
            dtype: Dtype,
            value: i128,
            device: Option<&Device>,
        ) -> PyResult<Word> {
            let make = |stream: &_| untyped::Word::new(stream, Kind::$kind, dtype.0, value);
            Device::make(py, device, make).map(Word)
        }
    )*};
}

constructors! {
    /// Makes a `HostWord<T>`, which only the host writes.
    host_word => HostWord;
    /// Makes a `DeviceWord<T>`, which only kernels write.
    device_word => DeviceWord;
    /// Makes a `Counter<T>`, which both sides add to.
    counter => Counter;
    /// Makes an `Atomic<T>`, on which both sides have every operation.
    atomic => Atomic;
}

/// An integer of 32 or 64 bits that the host and running kernels update atomically.
///
/// An update that its kind does not allow the host raises `InvalidValue`.
#[pyclass(frozen, module = "gpu_sync")]
pub(crate) struct Word(pub(crate) untyped::Word);

impl Word {
    fn update(&self, py: Python<'_>, operation: Operation, value: i128) -> PyResult<i128> {
        gil::call_from_here(py, || self.0.update(operation, value))
    }
}

#[pymethods]
impl Word {
    /// Its value.
    fn load(&self, py: Python<'_>) -> PyResult<i128> {
        gil::call(py, || Ok(self.0.load()))
    }

    /// Waits until `condition` is true of its value, and returns that. It is called for each new value.
    #[pyo3(signature = (condition, deadline=None))]
    fn wait_until(
        &self,
        py: Python<'_>,
        condition: Py<PyAny>,
        deadline: Option<Seconds>,
    ) -> PyResult<i128> {
        ledger::restart_idle(py)?;
        let mut last = None;
        let mut raised = Ok(());
        let is_over = |value| {
            let ask = || {
                Python::attach(|py| {
                    let arguments = (value,).into_pyobject(py)?;
                    gil::call_program(condition.bind(py), &arguments)?.is_truthy()
                })
            };
            last.replace(value) != Some(value)
                && ask().unwrap_or_else(|error| {
                    raised = Err(error);
                    true
                })
        };
        let value =
            gil::call_from_here(py, || self.0.wait_until(is_over, values::deadline(deadline)))?;
        raised.map(|()| value)
    }

    /// Adds `amount`, which may be negative. The sum wraps.
    fn add(&self, py: Python<'_>, amount: i128) -> PyResult<()> {
        gil::call_from_here(py, || self.0.add(amount))
    }

    /// Stores `value`.
    fn store(&self, py: Python<'_>, value: i128) -> PyResult<()> {
        self.swap(py, value).map(drop)
    }

    /// Stores `value` if the word is `expected`, and returns the old value either way.
    fn compare_exchange(&self, py: Python<'_>, expected: i128, value: i128) -> PyResult<i128> {
        gil::call_from_here(py, || self.0.compare_exchange(expected, value))
    }

    /// Stores `value`, and returns the old value.
    fn swap(&self, py: Python<'_>, value: i128) -> PyResult<i128> {
        self.update(py, Operation::Swap, value)
    }

    /// Adds `value`, and returns the old value.
    fn fetch_add(&self, py: Python<'_>, value: i128) -> PyResult<i128> {
        self.update(py, Operation::Add, value)
    }

    /// Subtracts `value`, and returns the old value.
    fn fetch_sub(&self, py: Python<'_>, value: i128) -> PyResult<i128> {
        self.update(py, Operation::Sub, value)
    }

    /// Keeps the lesser of the two, and returns the old value.
    fn fetch_min(&self, py: Python<'_>, value: i128) -> PyResult<i128> {
        self.update(py, Operation::Min, value)
    }

    /// Keeps the greater of the two, and returns the old value.
    fn fetch_max(&self, py: Python<'_>, value: i128) -> PyResult<i128> {
        self.update(py, Operation::Max, value)
    }

    /// Clears the bits that `value` lacks, and returns the old value.
    fn fetch_and(&self, py: Python<'_>, value: i128) -> PyResult<i128> {
        self.update(py, Operation::And, value)
    }

    /// Sets the bits of `value`, and returns the old value.
    fn fetch_or(&self, py: Python<'_>, value: i128) -> PyResult<i128> {
        self.update(py, Operation::Or, value)
    }

    /// Flips the bits of `value`, and returns the old value.
    fn fetch_xor(&self, py: Python<'_>, value: i128) -> PyResult<i128> {
        self.update(py, Operation::Xor, value)
    }
}

/// Makes `count` words of zero in host memory, for a `Mapped<T>` or for a foreign kernel's flags.
#[pyfunction]
#[pyo3(signature = (dtype, count=1, *, device=None))]
pub(crate) fn mapped(
    py: Python<'_>,
    dtype: Dtype,
    count: usize,
    device: Option<&Device>,
) -> PyResult<Mapped> {
    Device::make(py, device, |stream| untyped::Mapped::new(stream.gpu(), dtype.0, count))
        .map(Mapped)
}

/// Integers of 32 or 64 bits that the host can load and store, by index, while kernels use them.
#[pyclass(frozen, sequence, module = "gpu_sync")]
pub(crate) struct Mapped(pub(crate) untyped::Mapped);

#[pymethods]
impl Mapped {
    fn __len__(&self) -> usize {
        self.0.len()
    }

    fn __getitem__(&self, py: Python<'_>, index: usize) -> PyResult<i128> {
        gil::call(py, || self.0.load(index))
    }

    fn __setitem__(&self, py: Python<'_>, index: usize, value: i128) -> PyResult<()> {
        gil::call(py, || self.0.store(index, value))
    }
}

//! Plans, and their launches.

use std::mem;
use std::sync::Arc;

use gpu_sync::untyped::{self, FrontEnd};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};

use crate::arguments::{self, Arguments, Launch};
use crate::completion::Completion;
use crate::gil;
use crate::job::Job;
use crate::lane::{Kept, Lane, Origin};
use crate::ledger::{self, Lent};
use crate::module::Kernel;
use crate::service::Service;

/// What a launch gives.
#[derive(Clone, Copy)]
pub(crate) enum Mode {
    Launch,
    Job,
    Service,
}

/// The stream that a plan or a group was made on.
pub(crate) struct Home {
    pub(crate) lane: Arc<Lane>,
    /// The program has named it, so launches go there by default.
    pub(crate) is_named: bool,
}

impl Home {
    pub(crate) fn default_lane(&self) -> Option<&Arc<Lane>> {
        self.is_named.then_some(&self.lane)
    }

    /// Calls `enqueue`, which queues work on the lane, or else records it and takes the arrays.
    pub(crate) fn launch(
        &self,
        py: Python<'_>,
        Launch { lane, mut kept, .. }: Launch,
        enqueue: impl FnOnce(&Arc<Lane>, &mut Kept) -> gpu_sync::Result<Option<gpu_sync::Completion>>
        + Send,
    ) -> PyResult<Completion> {
        let (queued, interrupt) =
            gil::interruptible(py, FrontEnd::new(), || enqueue(&lane, &mut kept));
        match &queued {
            Ok(Some(launch)) => lane.track(py, launch.clone(), kept),
            Ok(None) => {
                self.lane.note_recording(py);
                ledger::start_collector(py);
            }
            Err(_) => {}
        }
        interrupt?;
        queued
            .map(|launch| Completion::new(lane, launch))
            .map_err(|error| arguments::exception(py, &error))
    }
}

/// Proof that a kernel can run in one shape. Call it with the kernel's arguments to launch it.
///
/// That returns a `Completion`; for `Items`, a `Job`; and for `Resident`, a `Service`. The keyword `stream`
/// takes a `Stream`, or any object that has `__cuda_stream__`. If you name one, you order it with the
/// arrays' other uses. On a stream that is being captured, the launch is recorded in the graph.
#[pyclass(frozen, module = "gpu_sync")]
pub(crate) struct Plan {
    pub(crate) kernel: Kernel,
    pub(crate) inner: untyped::Plan,
    mode: Mode,
    home: Home,
}

impl Plan {
    pub(crate) fn new(
        kernel: Kernel,
        inner: untyped::Plan,
        mode: Mode,
        lane: Arc<Lane>,
        is_named: bool,
    ) -> Self {
        Self { kernel, inner, mode, home: Home { lane, is_named } }
    }

    fn enqueue(
        &self,
        py: Python<'_>,
        launch: Launch,
        arguments: &mut Arguments,
    ) -> PyResult<Completion> {
        self.home.launch(py, launch, |lane, kept| {
            // SAFETY: the lane or the graph keeps the arrays. The program vouches for its kernel, and
            // orders its graph's replays, as it does with any library.
            unsafe {
                let list = arguments.list();
                match &lane.origin {
                    Origin::Own(stream) => self.inner.launch_on(stream, &list).map(Some),
                    Origin::Foreign(stream) => {
                        stream.launch_plan(&self.inner, &list, || Lent::new(mem::take(kept)))
                    }
                }
            }
        })
    }

    /// Starts a job or a service, which the library keeps the arrays for.
    fn start<T: Send>(
        py: Python<'_>,
        Launch { lane, kept, .. }: Launch,
        arguments: &mut Arguments,
        start: impl FnOnce(&gpu_sync::Stream, &[untyped::Argument<'_>]) -> gpu_sync::Result<T> + Send,
    ) -> PyResult<(T, Arc<Lane>)> {
        let (started, interrupt) = gil::interruptible(py, FrontEnd::new(), || {
            let stream = lane.stream()?;
            arguments.adopt(lane.gpu, kept)?;
            // SAFETY: no borrowed array is left.
            start(stream, &unsafe { arguments.list() })
                .map(|started| (started, stream.completion()))
        });
        interrupt?;
        let (started, so_far) = started.map_err(|error| arguments::exception(py, &error))?;
        // Its failure will show on that stream.
        lane.track(py, so_far, Kept::default());
        Ok((started, lane))
    }
}

#[pymethods]
impl Plan {
    #[pyo3(signature = (*arguments, stream=None))]
    fn __call__(
        &self,
        arguments: &Bound<'_, PyTuple>,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Py<PyAny>> {
        let py = arguments.py();
        let gpu = self.kernel.device.gpu;
        let mut launch =
            Launch::begin(py, gpu, stream, self.home.default_lane(), arguments.iter())?;
        let converted = &mut Arguments::default();
        launch.convert(&self.kernel, arguments, converted)?;
        let plan = &self.inner;
        match self.mode {
            Mode::Launch => self.enqueue(py, launch, converted)?.into_py_any(py),
            Mode::Job => {
                // SAFETY: the program vouches for its kernel.
                let (job, lane) = Self::start(py, launch, converted, |stream, list| unsafe {
                    plan.start_job(stream, list)
                })?;
                Job::new(job, lane).into_py_any(py)
            }
            Mode::Service => {
                // SAFETY: the program vouches for its kernel.
                let (service, lane) = Self::start(py, launch, converted, |stream, list| unsafe {
                    plan.start_service(stream, list)
                })?;
                Service::new(service, lane).into_py_any(py)
            }
        }
    }

    /// The kernel that it launches.
    #[getter]
    fn kernel(&self) -> Kernel {
        self.kernel.clone()
    }

    /// The shape of the grid.
    #[getter]
    fn grid(&self) -> (u32, u32, u32) {
        self.inner.grid().extents().into()
    }

    /// The number of blocks in the grid.
    #[getter]
    fn blocks(&self) -> usize {
        self.inner.blocks()
    }

    /// The shape of each block.
    #[getter]
    fn threads(&self) -> (u32, u32, u32) {
        self.inner.threads().extents().into()
    }

    /// The bytes of dynamic shared memory for each block, with any padding.
    #[getter]
    fn shared_memory(&self) -> usize {
        self.inner.shared_memory()
    }

    /// The most such blocks that one SM holds.
    #[getter]
    fn blocks_per_sm(&self) -> u32 {
        self.inner.blocks_per_sm()
    }

    /// Why the kernel's own spin loops have no deadline in this plan. It is usually `None`.
    #[getter]
    fn why_unbounded(&self) -> Option<&str> {
        self.inner.why_unbounded()
    }

    /// If deadlines for its spin loops have lowered `blocks_per_sm`, what it is without them.
    #[getter]
    fn blocks_per_sm_without_deadlines(&self) -> Option<u32> {
        self.inner.blocks_per_sm_without_deadlines()
    }

    /// The most such blocks that the device, or the stream's partition, holds.
    #[getter]
    fn capacity(&self) -> u32 {
        self.inner.capacity()
    }

    /// So that an annotation can say `Plan[Completion]`.
    #[classmethod]
    fn __class_getitem__<'py>(
        class: Bound<'py, PyType>,
        _result: &Bound<'py, PyAny>,
    ) -> Bound<'py, PyType> {
        class
    }

    fn __repr__(&self) -> String {
        let name = self.inner.kernel().name();
        format!(
            "<gpu_sync.Plan of {name}: {} blocks of {}>",
            self.inner.grid(),
            self.inner.threads()
        )
    }
}

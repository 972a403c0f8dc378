//! Kernels that must run together.

use std::sync::{Arc, Mutex, Weak};
use std::{iter, mem};

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::arguments::{Arguments, Launch};
use crate::completion::Completion;
use crate::gil::{self, lock};
use crate::lane::{Lane, Origin};
use crate::ledger::{self, Lent};
use crate::plan::{Home, Plan};
use crate::stream;

/// The most streams for which a group keeps its graph.
const MOST_STREAMS: usize = 64;

/// Plans whose kernels start together, and so may wait for each other.
///
/// It raises `WouldStall` if those that wait cannot be resident together.
/// Call it with a tuple of arguments for each plan.
/// `stream` means what it does for a plan.
#[pyclass(frozen, module = "gpu_sync")]
pub(crate) struct Group {
    plans: Vec<Py<Plan>>,
    home: Home,
    at_home: Arc<gpu_sync::Group>,
    /// The same group on other streams. This lock is taken without the GIL, and briefly.
    elsewhere: Mutex<Vec<(Weak<Lane>, Arc<gpu_sync::Group>)>>,
}

fn plan_on(
    stream: &gpu_sync::Stream,
    plans: &[Py<Plan>],
) -> gpu_sync::Result<Arc<gpu_sync::Group>> {
    let members = Vec::from_iter(plans.iter().map(|plan| &*plan.get().inner));
    gpu_sync::Group::new(stream, &members).map(Arc::new)
}

impl Group {
    fn on(
        &self,
        lane: &Arc<Lane>,
        stream: &gpu_sync::Stream,
    ) -> gpu_sync::Result<Arc<gpu_sync::Group>> {
        if Arc::ptr_eq(lane, &self.home.lane) {
            return Ok(Arc::clone(&self.at_home));
        }
        let lane = Arc::downgrade(lane);
        if let Some((_, known)) =
            lock(&self.elsewhere).iter().find(|(other, _)| other.ptr_eq(&lane))
        {
            return Ok(Arc::clone(known));
        }
        let group = plan_on(stream, &self.plans)?;
        let mut elsewhere = lock(&self.elsewhere);
        if elsewhere.len() == MOST_STREAMS {
            elsewhere.remove(0);
        }
        elsewhere.push((lane, Arc::clone(&group)));
        Ok(group)
    }
}

#[pymethods]
impl Group {
    #[new]
    #[pyo3(signature = (plans, *, stream=None))]
    fn new(
        py: Python<'_>,
        plans: Vec<Py<Plan>>,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Self> {
        ledger::check(py)?;
        let first = plans.first().ok_or_else(|| PyValueError::new_err("a group needs a plan"))?;
        let device = &first.get().kernel.device;
        let named = stream.map(|stream| stream::named(device.gpu, stream)).transpose()?;
        let is_named = named.is_some();
        let lane = named.unwrap_or_else(|| Arc::clone(&device.home));
        ledger::restart_for(py, &lane)?;
        let at_home = gil::release(py, || plan_on(lane.stream()?, &plans))?;
        Ok(Self { plans, home: Home { lane, is_named }, at_home, elsewhere: Mutex::default() })
    }

    #[pyo3(signature = (*arguments, stream=None))]
    fn __call__(
        &self,
        arguments: &Bound<'_, PyTuple>,
        stream: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Completion> {
        let py = arguments.py();
        let tuples = arguments.extract::<Vec<Bound<'_, PyTuple>>>().ok();
        let Some(tuples) = tuples.filter(|tuples| tuples.len() == self.plans.len()) else {
            let count = self.plans.len();
            return Err(PyTypeError::new_err(format!(
                "give a tuple of arguments for each of {count} plans"
            )));
        };
        let objects = tuples.iter().flatten();
        let mut launch =
            Launch::begin(py, self.home.lane.gpu, stream, self.home.default_lane(), objects)?;
        let plans = self.plans.iter().map(Py::get);
        let converted = iter::zip(plans.clone(), &tuples).map(|(plan, tuple)| {
            let mut arguments = Arguments::default();
            launch.convert(&plan.kernel, tuple, &mut arguments).map(|()| arguments)
        });
        let mut converted = converted.collect::<PyResult<Vec<_>>>()?;
        self.home.launch(py, launch, |lane, kept| {
            // SAFETY: the lane or the graph keeps the arrays. The program vouches for its kernels, and
            // orders its graph's replays, as it does with any library.
            unsafe {
                let calls = iter::zip(plans, &mut converted)
                    .map(|(plan, arguments)| plan.inner.call(&arguments.list()));
                let calls = calls.collect::<gpu_sync::Result<Vec<_>>>()?;
                match &lane.origin {
                    Origin::Own(stream) => self.on(lane, stream)?.launch(calls).map(Some),
                    Origin::Foreign(stream) => {
                        let owner = || Lent::new(mem::take(kept));
                        stream.launch_group(
                            |stream| self.on(lane, stream),
                            &self.at_home,
                            calls,
                            owner,
                        )
                    }
                }
            }
        })
    }
}

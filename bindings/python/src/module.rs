//! Modules, and the kernels in them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use gpu_sync::untyped::{self, Behaviour, Parameter};
use gpu_sync::{Error, Program};
use pyo3::exceptions::{PyAttributeError, PyKeyError, PyTypeError};
use pyo3::prelude::*;

use crate::config::{Blocks, Cooperative, Items, Resident};
use crate::device::Device;
use crate::gil::{self, lock};
use crate::plan::{Mode, Plan};
use crate::{ledger, stream};

/// Compiles and loads CUDA C++, and returns the module and the warnings. See `gpu_sync.compile`.
#[pyfunction]
#[pyo3(name = "_compile")]
#[allow(clippy::too_many_arguments)]
pub(crate) fn compile_source(
    py: Python<'_>,
    source: &str,
    name: &str,
    options: Vec<String>,
    instances: Vec<String>,
    system_includes: Vec<PathBuf>,
    nvrtc: Option<PathBuf>,
    device: Option<&Device>,
) -> PyResult<(Module, String)> {
    let device = Device::or_current(py, device)?;
    let program = Program::new(name, source);
    let program = options.iter().fold(program, |program, option| program.option(option));
    let program = instances.iter().fold(program, |program, kernel| program.instantiate(kernel));
    let program = system_includes.into_iter().fold(program, Program::system_include);
    let program = match nvrtc {
        // SAFETY: the folder is where NVIDIA's wheel or toolkit is installed.
        Some(folder) => unsafe { program.nvrtc_in(folder) },
        None => program,
    };
    let ptx = gil::call(py, || program.compile_for(device.gpu))?;
    Ok((load_image(py, ptx.text.as_bytes(), name, Some(&device))?, ptx.warnings))
}

/// Loads PTX, a cubin or a fatbin. See `gpu_sync.load`.
#[pyfunction]
#[pyo3(name = "_load")]
pub(crate) fn load_image(
    py: Python<'_>,
    image: &[u8],
    name: &str,
    device: Option<&Device>,
) -> PyResult<Module> {
    let device = Device::or_current(py, device)?;
    // SAFETY: the program vouches for the image, as it does to any library that loads kernels.
    let inner = gil::call(py, || unsafe { gpu_sync::Module::from_bytes(device.gpu, name, image) })?;
    Ok(Module { inner, device, found: Mutex::default() })
}

/// Kernels that are loaded on a device. `gpu_sync.compile` and `gpu_sync.load` make one.
///
/// `module.name` or `module["ops::scale<float, 4>"]` finds a `GPU_SYNC_KERNEL` or a `__global__`
/// function. Find the latter before any kernel waits for it, since that needs a gap between waiters.
#[pyclass(frozen, module = "gpu_sync")]
pub(crate) struct Module {
    inner: gpu_sync::Module,
    device: Device,
    found: Mutex<HashMap<String, untyped::Kernel>>,
}

impl Module {
    /// `missing` makes the exception for a name that no kernel has.
    fn find(&self, py: Python<'_>, name: &str, missing: fn(String) -> PyErr) -> PyResult<Kernel> {
        let known = lock(&self.found).get(name).cloned();
        let find = || match untyped::Kernel::find(&self.inner, name) {
            Err(Error::Declaration { reason, .. }) => Ok(Err(reason)),
            found => found.map(Ok),
        };
        let inner = known.map_or_else(|| gil::call(py, find)?.map_err(missing), Ok)?;
        lock(&self.found).entry(name.into()).or_insert_with(|| inner.clone());
        Ok(Kernel { inner, device: self.device.clone(), takes_strides: false })
    }
}

#[pymethods]
impl Module {
    fn __getattr__(&self, py: Python<'_>, name: &str) -> PyResult<Kernel> {
        // Python probes for many such names, and must not be given some stream's failure.
        if name.starts_with('_') && !self.inner.kernel_names().any(|kernel| kernel == name) {
            return Err(PyAttributeError::new_err(name.to_owned()));
        }
        self.find(py, name, PyAttributeError::new_err)
    }

    fn __getitem__(&self, py: Python<'_>, name: &str) -> PyResult<Kernel> {
        self.find(py, name, PyKeyError::new_err)
    }

    /// The names of its kernels.
    #[getter]
    fn kernel_names(&self) -> Vec<&str> {
        self.inner.kernel_names().collect()
    }

    /// Finds a `__global__` function, and says what its symbol cannot.
    ///
    /// - `parameters`: its C++ parameter list, such as "const float* x, int n". An `extern "C"` kernel
    ///   from `load` needs it to take Python numbers, and to have its arrays' types checked.
    /// - `waits`: it may spin until another kernel, the host or one of its own blocks acts.
    /// - `cooperative`: it calls `grid.sync()`.
    /// - `dependent`: it calls `cudaGridDependencySynchronize`.
    /// - `strided`: it is told its arrays' strides, so they need not be contiguous.
    /// - `multiples`: for some named parameters, a number that the address or the value must be a
    ///   multiple of.
    #[pyo3(signature = (
        name, parameters=None, *, waits=false, cooperative=false, dependent=false, strided=false,
        multiples=None
    ))]
    #[allow(clippy::too_many_arguments)]
    fn foreign(
        &self,
        py: Python<'_>,
        name: &str,
        parameters: Option<&str>,
        waits: bool,
        cooperative: bool,
        dependent: bool,
        strided: bool,
        multiples: Option<HashMap<String, u32>>,
    ) -> PyResult<Kernel> {
        let mut behaviour = Behaviour::default();
        behaviour.waits = waits;
        behaviour.cooperative = cooperative;
        behaviour.dependent = dependent;
        let mut parameters = gil::call(py, || parameters.map(Parameter::parse_list).transpose())?;
        for (name, factor) in multiples.into_iter().flatten() {
            let found = parameters.iter_mut().flatten().find(|parameter| parameter.name() == name);
            let absent = || PyKeyError::new_err(format!("`{name}` is not in the parameter list"));
            let parameter = found.ok_or_else(absent)?;
            *parameter = parameter.multiple_of(factor);
        }
        let find = || untyped::Kernel::foreign(&self.inner, name, parameters.as_deref(), behaviour);
        let inner = gil::release(py, find)?;
        Ok(Kernel { inner, device: self.device.clone(), takes_strides: strided })
    }

    fn __repr__(&self) -> String {
        format!("<gpu_sync.Module of {}>", self.kernel_names().join(", "))
    }
}

/// A kernel that is loaded on a device. Plan it to launch it.
#[pyclass(frozen, module = "gpu_sync")]
#[derive(Clone)]
pub(crate) struct Kernel {
    pub(crate) inner: untyped::Kernel,
    pub(crate) device: Device,
    pub(crate) takes_strides: bool,
}

#[pymethods]
impl Kernel {
    /// The name that it was found by.
    #[getter]
    fn name(&self) -> &'static str {
        self.inner.name()
    }

    /// The C++ type of each argument that a launch takes, such as "Span<float>".
    #[getter]
    fn parameters(&self) -> Vec<String> {
        self.inner.parameters().iter().map(Parameter::to_string).collect()
    }

    /// The file and the line of each spin loop in its own code.
    #[getter]
    fn spin_loops(&self) -> Vec<(Option<&str>, u32)> {
        self.inner.spin_loops().sites().iter().map(|site| (site.file(), site.line())).collect()
    }

    /// Why its spin loops have no deadline, or why none could be looked for. It is usually `None`.
    #[getter]
    fn why_unbounded(&self) -> Option<&str> {
        self.inner.spin_loops().why_unbounded()
    }

    /// The most threads that a block of it can have.
    #[getter]
    fn max_threads(&self) -> u32 {
        self.inner.max_threads()
    }

    /// The registers that each thread uses.
    #[getter]
    fn registers(&self) -> u32 {
        self.inner.registers()
    }

    /// Checks everything about a launch but its arguments.
    ///
    /// With a `stream`, the plan is for that stream's SMs, and launches there by default. With none, each
    /// launch goes to the current stream.
    #[pyo3(signature = (config, *, stream=None))]
    fn plan(&self, config: &Bound<'_, PyAny>, stream: Option<&Bound<'_, PyAny>>) -> PyResult<Plan> {
        let py = config.py();
        ledger::check(py)?;
        let stream = stream.map(|stream| stream::named(self.device.gpu, stream)).transpose()?;
        let lane = stream.as_ref().unwrap_or(&self.device.home);
        ledger::restart_for(py, lane)?;
        macro_rules! plan_as {
            ($($class:ident => $mode:ident),*) => {
                $(if let Ok(config) = config.cast::<$class>() {
                    let config = config.get().0;
                    let plan = gil::call_from_here(py, || self.inner.plan(lane.stream()?, config))?;
                    return Ok(Plan::new(self.clone(), plan, Mode::$mode, Arc::clone(lane), stream.is_some()));
                })*
            };
        }
        plan_as!(Blocks => Launch, Cooperative => Launch, Items => Job, Resident => Service);
        Err(PyTypeError::new_err("`config` is not a Blocks, a Cooperative, an Items or a Resident"))
    }

    fn __repr__(&self) -> String {
        format!("<gpu_sync.Kernel {}({})>", self.name(), self.parameters().join(", "))
    }
}

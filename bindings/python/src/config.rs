//! The shapes and attributes of launches.

use gpu_sync::{Cluster, ClusterPolicy, Config, Footprint, Priority, Shape, SyncDomain};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors;
use crate::values::{self, Seconds};

type Attributes<'py> = Bound<'py, PyDict>;

/// One, two or three extents, with 1 for those that are left out.
pub(crate) struct Extents<T>([T; 3]);

impl<'py, T: FromPyObjectOwned<'py> + Copy + From<u8>> FromPyObject<'_, 'py> for Extents<T> {
    type Error = PyErr;

    fn extract(extents: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let one = T::from(1);
        if extents.hasattr("__index__")? {
            return Ok(Self([extents.extract().map_err(Into::into)?, one, one]));
        }
        match extents.extract::<Vec<T>>()?[..] {
            [x] => Ok(Self([x, one, one])),
            [x, y] => Ok(Self([x, y, one])),
            [x, y, z] => Ok(Self([x, y, z])),
            _ => Err(PyValueError::new_err("a shape has one to three extents")),
        }
    }
}

impl From<Extents<u32>> for Shape {
    fn from(extents: Extents<u32>) -> Self {
        extents.0.into()
    }
}

fn with_attributes<Mode: Copy>(
    config: Config<Mode>,
    attributes: Option<&Attributes<'_>>,
) -> PyResult<Config<Mode>> {
    let mut config = config;
    let mut cluster = None;
    let mut policy = None;
    // Returns whether any attribute has that name.
    let mut set = |name: &str, value: &Bound<'_, PyAny>| -> PyResult<bool> {
        let expected = |names| PyValueError::new_err(format!("it is {names}"));
        match name {
            "deadline" => config = config.deadline(values::deadline(value.extract()?)),
            "bound_waits" => config = config.bound_waits(value.extract()?),
            "shared_memory" => config = config.shared_memory(value.extract()?),
            "carve_out" => config = config.carve_out(value.extract()?),
            "priority" => config = config.priority(Priority::raised_by(value.extract()?)),
            "cluster" => cluster = Some(Cluster::new(value.extract::<Extents<u32>>()?)),
            "cluster_policy" => {
                policy = Some(match value.extract::<&str>()? {
                    "spread" => ClusterPolicy::Spread,
                    "load_balancing" => ClusterPolicy::LoadBalancing,
                    _ => return Err(expected("'spread' or 'load_balancing'")),
                });
            }
            "sync_domain" => {
                config = config.sync_domain(match value.extract::<&str>()? {
                    "default" => SyncDomain::Default,
                    "remote" => SyncDomain::Remote,
                    _ => return Err(expected("'default' or 'remote'")),
                });
            }
            _ => return Ok(false),
        }
        Ok(true)
    };
    for (name, value) in attributes.into_iter().flatten() {
        let py = value.py();
        let refusal = |cause: PyErr| {
            errors::invalid(py, format!("`{name}` cannot be {value:?}: {}", cause.value(py)))
        };
        if !set(name.extract()?, &value).map_err(refusal)? {
            return Err(PyTypeError::new_err(format!("`{name}` is not a launch attribute")));
        }
    }
    match (cluster, policy) {
        (Some(cluster), _) => Ok(config.cluster(cluster.policy(policy.unwrap_or_default()))),
        (None, Some(_)) => Err(PyTypeError::new_err("`cluster_policy` needs a `cluster`")),
        (None, None) => Ok(config),
    }
}

/// An ordinary grid, whose blocks start as SMs become free. They must not wait for each other.
///
/// `blocks` and `threads` are each a number, or up to three. Every configuration takes these attributes:
///
/// - `deadline`: the seconds that any one wait may last. The default is 60, and `math.inf` is none.
/// - `bound_waits`: false launches the kernel as it was compiled, so its own spin loops have no deadline.
///   That also happens if the launch fits only without deadlines, unless this is true.
/// - `shared_memory`: the bytes of dynamic shared memory for each block.
/// - `carve_out`: the percentage of an SM's shared memory to keep from its L1 cache.
/// - `cluster`: the shape of a cluster. `cluster_policy` is "spread" or "load_balancing".
/// - `priority`: the levels above normal. The default is the stream's.
/// - `sync_domain`: "default" or "remote".
#[pyclass(frozen, module = "gpu_sync")]
pub(crate) struct Blocks(pub(crate) Config<gpu_sync::Blocks>);

#[pymethods]
impl Blocks {
    #[new]
    #[pyo3(signature = (blocks, threads, **attributes))]
    fn new(
        blocks: Extents<u32>,
        threads: Extents<u32>,
        attributes: Option<&Attributes<'_>>,
    ) -> PyResult<Self> {
        with_attributes(gpu_sync::Blocks::new(blocks).threads(threads), attributes).map(Self)
    }

    /// The fewest blocks that give a thread to each of `items`.
    #[staticmethod]
    #[pyo3(signature = (items, threads, **attributes))]
    fn covering(
        items: usize,
        threads: Extents<u32>,
        attributes: Option<&Attributes<'_>>,
    ) -> PyResult<Self> {
        with_attributes(gpu_sync::Blocks::covering(items).threads(threads), attributes).map(Self)
    }
}

/// A grid whose blocks are all resident together, and so may wait for each other.
///
/// Planning raises `DoesNotFit` if it is too large. `Blocks` lists the attributes.
#[pyclass(frozen, module = "gpu_sync")]
pub(crate) struct Cooperative(pub(crate) Config<gpu_sync::Cooperative>);

impl Cooperative {
    fn of(
        grid: gpu_sync::Cooperative,
        threads: Extents<u32>,
        attributes: Option<&Attributes<'_>>,
    ) -> PyResult<Self> {
        with_attributes(grid.threads(threads), attributes).map(Self)
    }
}

#[pymethods]
impl Cooperative {
    #[new]
    #[pyo3(signature = (blocks, threads, **attributes))]
    fn new(
        blocks: Extents<u32>,
        threads: Extents<u32>,
        attributes: Option<&Attributes<'_>>,
    ) -> PyResult<Self> {
        Self::of(gpu_sync::Cooperative::blocks(blocks), threads, attributes)
    }

    /// The most blocks that fit.
    #[staticmethod]
    #[pyo3(signature = (threads, **attributes))]
    fn largest(threads: Extents<u32>, attributes: Option<&Attributes<'_>>) -> PyResult<Self> {
        Self::of(gpu_sync::Cooperative::largest(), threads, attributes)
    }

    /// Exactly one block on every SM, or on each of `sms` of them.
    #[staticmethod]
    #[pyo3(signature = (threads, *, sms=None, **attributes))]
    fn one_block_per_sm(
        threads: Extents<u32>,
        sms: Option<u32>,
        attributes: Option<&Attributes<'_>>,
    ) -> PyResult<Self> {
        let on_each = sms.map(gpu_sync::Cooperative::one_block_on_each_of);
        Self::of(
            on_each.unwrap_or_else(gpu_sync::Cooperative::one_block_per_sm),
            threads,
            attributes,
        )
    }
}

/// The logical grid of a kernel that takes an `Item`, which runs as a `Job`.
///
/// The job starts on at most `blocks` blocks or `sms` SMs, and by default on the whole device. `Blocks`
/// lists the attributes.
#[pyclass(frozen, module = "gpu_sync")]
pub(crate) struct Items(pub(crate) Config<gpu_sync::Items>);

#[pymethods]
impl Items {
    #[new]
    #[pyo3(signature = (items, threads, *, blocks=None, sms=None, **attributes))]
    fn new(
        items: Extents<u64>,
        threads: Extents<u32>,
        blocks: Option<u32>,
        sms: Option<u32>,
        attributes: Option<&Attributes<'_>>,
    ) -> PyResult<Self> {
        let config = gpu_sync::Items::grid(items.0).threads(threads);
        with_attributes(config.footprint(footprint(blocks, sms)?), attributes).map(Self)
    }
}

pub(crate) fn footprint(blocks: Option<u32>, sms: Option<u32>) -> PyResult<Footprint> {
    match (blocks, sms) {
        (None, None) => Ok(Footprint::All),
        (Some(blocks @ 1..), None) => Ok(Footprint::Blocks(blocks)),
        (None, Some(sms @ 1..)) => Ok(Footprint::Sms(sms)),
        (Some(_), Some(_)) => Err(PyTypeError::new_err("give `blocks` or `sms`, not both")),
        _ => Err(PyValueError::new_err("a job needs at least one block. To stop it, pause it")),
    }
}

/// The grid of a kernel that takes a `Request`, which runs as a `Service`.
///
/// The kernel leaves the device after `idle_time` seconds with no request (0.01 by default), and after
/// `longest_residency` (0.1) however busy it is. The next request brings it back. `Blocks` lists the
/// attributes.
#[pyclass(frozen, module = "gpu_sync")]
pub(crate) struct Resident(pub(crate) Config<gpu_sync::Resident>);

#[pymethods]
impl Resident {
    #[new]
    #[pyo3(signature = (threads, *, blocks=1, idle_time=None, longest_residency=None, **attributes))]
    fn new(
        threads: Extents<u32>,
        blocks: u32,
        idle_time: Option<Seconds>,
        longest_residency: Option<Seconds>,
        attributes: Option<&Attributes<'_>>,
    ) -> PyResult<Self> {
        let config =
            gpu_sync::Resident::grid(gpu_sync::Cooperative::blocks(blocks)).threads(threads);
        let config = idle_time.map_or(config, |time| config.idle_time(time.0));
        let config = longest_residency.map_or(config, |time| config.longest_residency(time.0));
        with_attributes(config, attributes).map(Self)
    }
}

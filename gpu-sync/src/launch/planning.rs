//! Makes a plan: from a kernel and a configuration, or from another stream's plan.

use std::collections::VecDeque;

use super::config::Settings;
use super::geometry::Planner;
use super::{Cluster, Config, LaunchSpec, Plan, Requirements};
use crate::base::abi::Flag;
use crate::base::sync::{Arc, Mutex, rank};
use crate::driver::{fork, trace};
use crate::error::{Caller, Result};
use crate::kernel::module::Function;
use crate::runtime::admission::Urgency;
use crate::runtime::device::LaunchReservation;
use crate::runtime::stream::Stream;

/// PyTorch has 32 streams of each priority.
const MOST_SIBLINGS: usize = 64;

/// Plans of the same launch on other streams. The one that was used last comes first.
pub(super) struct Siblings(Mutex<rank::Siblings, VecDeque<Arc<Plan>>>);

impl Default for Siblings {
    fn default() -> Self {
        Self(Mutex::new(VecDeque::new()))
    }
}

impl Siblings {
    fn find(&self, stream: &Stream) -> Option<Arc<Plan>> {
        let mut plans = self.0.lock();
        let index = plans.iter().position(|plan| plan.is_on(stream))?;
        if index != 0 {
            let found = plans.remove(index)?;
            plans.push_front(found);
        }
        plans.front().cloned()
    }

    /// Returns the plan that has to make room, to be dropped outside the lock.
    fn add(&self, plan: Arc<Plan>) -> Option<Arc<Plan>> {
        let mut plans = self.0.lock();
        plans.push_front(plan);
        if plans.len() > MOST_SIBLINGS { plans.pop_back() } else { None }
    }
}

impl LaunchSpec {
    fn new(
        function: &Arc<Function>,
        requirements: &Requirements,
        stream: &Stream,
        mut settings: Settings,
        planned_by: Caller,
    ) -> Result<Arc<Self>> {
        settings.cluster = settings.cluster.or(function.traits.cluster.map(Cluster::new));
        let planner = Planner { function, requirements, settings: &settings, stream };
        let (function, geometry) = planner.plan().map_err(trace::refused)?;
        let reserve = || LaunchReservation::new(stream.gpu(), settings.pending_launches);
        let _reservation = function.layout.has(Flag::Launcher).then(reserve).transpose()?;
        // A job can be shrunk after its launch, so its grid says little of the room that it needs.
        let grids = [(geometry.priority_level, &geometry.demand)].into_iter();
        let urgency = Urgency::of([grids]).filter(|_| !function.layout.has(Flag::Item));
        Ok(Arc::new(Self { function, geometry, settings, planned_by, urgency, _reservation }))
    }
}

impl Plan {
    /// Plans a typed or an untyped kernel, whose parameters allow that `Mode`.
    #[track_caller]
    pub(crate) fn of<Mode>(
        function: &Arc<Function>,
        requirements: &Requirements,
        stream: &Stream,
        config: Config<Mode>,
    ) -> Result<Self> {
        let spec = LaunchSpec::new(function, requirements, stream, config.settings, Caller::get())?;
        Self::new(stream, spec)
    }

    /// Calls `launch` with this plan if it is for `stream`, and else with its sibling there. A
    /// sibling has the same grid and parameters, but no bound arguments.
    #[inline]
    pub(crate) fn with_stream<T>(
        &self,
        stream: &Stream,
        launch: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        if self.is_on(stream) {
            return launch(self);
        }
        fork::check()?;
        let sibling = self.siblings.find(stream).map_or_else(|| self.add_sibling(stream), Ok)?;
        launch(&sibling)
    }

    #[inline]
    fn is_on(&self, stream: &Stream) -> bool {
        Arc::ptr_eq(self.stream().timeline(), stream.timeline())
    }

    #[cold]
    fn add_sibling(&self, stream: &Stream) -> Result<Arc<Self>> {
        let sibling = Arc::new(Self::new(stream, self.spec_on(stream)?)?);
        drop(self.siblings.add(Arc::clone(&sibling)));
        Ok(sibling)
    }

    /// Planning depends on nothing of a stream but its SMs and its priority.
    fn spec_on(&self, stream: &Stream) -> Result<Arc<LaunchSpec>> {
        let own = self.stream();
        if Arc::ptr_eq(&own.timeline().stream_pool, &stream.timeline().stream_pool)
            && own.priority() == stream.priority()
        {
            return Ok(Arc::clone(self.spec()));
        }
        let LaunchSpec { ref function, settings, planned_by, .. } = **self.spec();
        // These settings have already met the declaration's requirements.
        let spec =
            LaunchSpec::new(function, &Requirements::default(), stream, settings, planned_by)?;
        let planned = self.grid();
        let there = spec.geometry.grid;
        // The caller may have sized its arguments by the grid. A job's items do not depend on it.
        if there != planned && !function.layout.has(Flag::Item) {
            return spec.refuse(&format!(
                "its grid has {planned} blocks, but would have {there} on that stream. Plan it for \
                 that stream"
            ));
        }
        Ok(spec)
    }
}

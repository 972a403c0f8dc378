//! A plan whose kernel is a closure, and that takes no arguments.

#![allow(unsafe_code)]

#[path = "../../../gpu-sync/src/launch/persistent.rs"]
mod persistent;

use std::iter;
use std::marker::PhantomData;
use std::time::Duration;

use bytemuck::Zeroable;

pub(crate) use self::persistent::{LaunchStream, PersistentLaunch, Relaunch};
use crate::abi::RawService;
use crate::error::Result;
use crate::memory::Allocation;
use crate::shape::Shape;
use crate::stream::{Access, AccessTracker, Stream, SyncPoint};
use crate::sync::Arc;

pub struct Argument<'a, 'b>(PhantomData<(&'a (), &'b ())>);

/// One launch: its service's memory, and its sync point.
pub(crate) struct Launch {
    pub(crate) raw: RawService,
    pub(crate) memory: Arc<Allocation>,
    pub(crate) point: SyncPoint,
}

/// It also stands in for the spec's layout and its persistent configuration.
pub(crate) struct LaunchSpec {
    kernel: Box<dyn Fn(Launch) + Send + Sync>,
    control_offset: usize,
    pub(crate) idle_time: Duration,
    pub(crate) longest_residency: Duration,
}

impl LaunchSpec {
    pub(crate) fn name(&self) -> &'static str {
        "k"
    }

    fn layout(&self) -> &Self {
        self
    }

    pub(crate) fn persistent_config(&self) -> &Self {
        self
    }
}

pub struct Plan(Stream, Arc<LaunchSpec>);

impl Plan {
    pub(crate) fn of(kernel: impl Fn(Launch) + Send + Sync + 'static) -> Self {
        let spec = LaunchSpec {
            kernel: Box::new(kernel),
            control_offset: 0,
            idle_time: Duration::ZERO,
            longest_residency: Duration::ZERO,
        };
        Self(Stream::new(), Arc::new(spec))
    }

    fn new(stream: &Stream, spec: Arc<LaunchSpec>) -> Result<Self> {
        Ok(Self(stream.clone(), spec))
    }

    fn stream(&self) -> &Stream {
        &self.0
    }

    pub(crate) fn spec(&self) -> &Arc<LaunchSpec> {
        &self.1
    }

    pub(crate) fn grid(&self) -> Shape {
        1.into()
    }

    fn attributes(&self) -> &[()] {
        &[]
    }

    /// # Safety
    ///
    /// None is needed.
    pub(crate) unsafe fn call_unchecked(&self, _: &[Argument<'_, '_>]) -> Call<'_> {
        Call { plan: self, packed: PackedArguments { uses: &[], bytes: &[], endpoints: &[] } }
    }

    /// # Safety
    ///
    /// None is needed.
    unsafe fn submit<'a, T>(
        &self,
        pack: impl FnOnce(&mut [u8]),
        mut uses: impl Iterator<Item = (&'a Arc<Allocation>, Access)>,
        _: T,
        _: Shape,
        _: (&[()], &[()]),
    ) -> Result<Completion> {
        let point = self.0.next_point();
        let mut raw = RawService::zeroed();
        pack(bytemuck::bytes_of_mut(&mut raw));
        let memory = Arc::clone(uses.next().expect("the ring").0);
        (self.1.kernel)(Launch { raw, memory, point: point.clone() });
        Ok(Completion(point))
    }
}

struct Completion(SyncPoint);

impl Completion {
    fn point(&self) -> &SyncPoint {
        &self.0
    }
}

pub(crate) struct Call<'a> {
    plan: &'a Plan,
    packed: PackedArguments<'a>,
}

struct PackedArguments<'a> {
    uses: &'a [(&'a Arc<Allocation>, Access)],
    bytes: &'a [u8],
    endpoints: &'a [EndpointArg],
}

impl Call<'_> {
    fn check_retainable(&self) -> Result<()> {
        Ok(())
    }

    fn uses(&self) -> iter::Empty<()> {
        iter::empty()
    }
}

/// No model has one.
#[derive(Clone, Debug)]
pub(crate) struct EndpointArg {
    tracked: Option<Arc<TrackedEndpoint>>,
}

#[derive(Debug)]
struct TrackedEndpoint(AccessTracker);

impl TrackedEndpoint {
    fn users(&self) -> &AccessTracker {
        &self.0
    }
}

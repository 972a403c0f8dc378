//! Launch attributes, occupancy queries and the one launch call.

use std::{fmt, ptr};

use gpu_sync_sys::driver::{
    CUaccessPolicyWindow, CUaccessProperty, CUclusterSchedulingPolicy, CUlaunchAttribute,
    CUlaunchAttributeID as Id, CUlaunchConfig, CUlaunchMemSyncDomain, CUresult,
};

use super::{
    Address, Context, Current, RawEvent, RawFunction, RawStream, missing_function, none_on, output,
};
use crate::base::shape::Shape;
use crate::error::Result;

/// How the device places the blocks of a cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ClusterPolicy {
    /// The driver's choice.
    #[default]
    Default,
    /// Spread them over SMs.
    Spread,
    /// Let the hardware balance them by load.
    LoadBalancing,
}

/// How the L2 cache treats an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Caching {
    /// As usual. This also ends an earlier persisting access to the same line.
    Normal,
    /// Evict it first.
    Streaming,
    /// Evict it last, within the part [set aside](crate::Gpu::set_persisting_cache) for that.
    Persisting,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Attribute<'a> {
    Cooperative,
    CarveOut { percent: u8 },
    Cluster(Shape),
    ClusterPolicy(ClusterPolicy),
    Priority { level: u32 },
    Dependent,
    RemoteSyncDomain,
    AccessWindow { start: Address, bytes: usize, ratio: f32, hit: Caching, miss: Caching },
    ProgrammaticEvent { event: &'a RawEvent, at_block_start: bool },
    LaunchCompletionEvent(&'a RawEvent),
}

/// An attribute as the driver takes it. One that names an event must not outlive it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct RawAttribute(pub(super) CUlaunchAttribute);

// SAFETY: its pointers are a device address and event handles, which we never follow.
unsafe impl Send for RawAttribute {}
// SAFETY: it is plain data that no shared reference can change.
unsafe impl Sync for RawAttribute {}

impl RawAttribute {
    /// Whether it is the normal priority, which a new node has already.
    pub(super) fn is_default(&self) -> bool {
        // SAFETY: that id selects this member.
        self.0.id == Id::CU_LAUNCH_ATTRIBUTE_PRIORITY && unsafe { self.0.value.priority } == 0
    }

    pub(crate) fn is_dependent(&self) -> bool {
        self.0.id == Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    }
}

impl fmt::Debug for RawAttribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.id.fmt(f)
    }
}

impl From<Attribute<'_>> for RawAttribute {
    fn from(attribute: Attribute<'_>) -> Self {
        let mut raw = CUlaunchAttribute::default();
        let value = &mut raw.value;
        raw.id = match attribute {
            Attribute::Cooperative => {
                value.cooperative = 1;
                Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE
            }
            Attribute::CarveOut { percent } => {
                value.sharedMemCarveout = percent.into();
                Id::CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT
            }
            Attribute::Cluster(shape) => {
                [value.clusterDim.x, value.clusterDim.y, value.clusterDim.z] = shape.extents();
                Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            }
            Attribute::ClusterPolicy(policy) => {
                value.clusterSchedulingPolicyPreference = raw_policy(policy);
                Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE
            }
            Attribute::Priority { level } => {
                value.priority = -level.cast_signed();
                Id::CU_LAUNCH_ATTRIBUTE_PRIORITY
            }
            Attribute::Dependent => {
                value.programmaticStreamSerializationAllowed = 1;
                Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            }
            Attribute::RemoteSyncDomain => {
                value.memSyncDomain = CUlaunchMemSyncDomain::CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE;
                Id::CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN
            }
            Attribute::AccessWindow { start, bytes, ratio, hit, miss } => {
                value.accessPolicyWindow = CUaccessPolicyWindow {
                    base_ptr: ptr::without_provenance_mut(start as usize),
                    num_bytes: bytes,
                    hitRatio: ratio,
                    hitProp: raw_caching(hit),
                    missProp: raw_caching(miss),
                };
                Id::CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW
            }
            Attribute::ProgrammaticEvent { event, at_block_start } => {
                value.programmaticEvent.event = event.0;
                value.programmaticEvent.triggerAtBlockStart = at_block_start.into();
                Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT
            }
            Attribute::LaunchCompletionEvent(event) => {
                value.launchCompletionEvent.event = event.0;
                Id::CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT
            }
        };
        Self(raw)
    }
}

fn raw_policy(policy: ClusterPolicy) -> CUclusterSchedulingPolicy {
    use CUclusterSchedulingPolicy as Raw;
    match policy {
        ClusterPolicy::Default => Raw::CU_CLUSTER_SCHEDULING_POLICY_DEFAULT,
        ClusterPolicy::Spread => Raw::CU_CLUSTER_SCHEDULING_POLICY_SPREAD,
        ClusterPolicy::LoadBalancing => Raw::CU_CLUSTER_SCHEDULING_POLICY_LOAD_BALANCING,
    }
}

fn raw_caching(caching: Caching) -> CUaccessProperty {
    match caching {
        Caching::Normal => CUaccessProperty::CU_ACCESS_PROPERTY_NORMAL,
        Caching::Streaming => CUaccessProperty::CU_ACCESS_PROPERTY_STREAMING,
        Caching::Persisting => CUaccessProperty::CU_ACCESS_PROPERTY_PERSISTING,
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LaunchConfig<'a> {
    pub(crate) grid: Shape,
    pub(crate) threads: Shape,
    pub(crate) dynamic_shared_memory: u32,
    pub(crate) attributes: &'a [RawAttribute],
    pub(crate) stream: &'a RawStream,
}

impl LaunchConfig<'_> {
    #[inline]
    fn raw(&self) -> CUlaunchConfig {
        let grid = self.grid.extents();
        let threads = self.threads.extents();
        CUlaunchConfig {
            gridDimX: grid[0],
            gridDimY: grid[1],
            gridDimZ: grid[2],
            blockDimX: threads[0],
            blockDimY: threads[1],
            blockDimZ: threads[2],
            sharedMemBytes: self.dynamic_shared_memory,
            hStream: self.stream.0,
            // The driver only reads them.
            attrs: self.attributes.as_ptr().cast_mut().cast(),
            numAttrs: self.attributes.len() as u32,
        }
    }
}

impl Current<'_> {
    pub(crate) fn blocks_per_sm(
        &self,
        function: &RawFunction,
        threads: u32,
        dynamic_shared_memory: u32,
    ) -> Result<u32> {
        let function = function.handle();
        let threads = threads.cast_signed();
        let bytes = dynamic_shared_memory as usize;
        // SAFETY: the handle is valid, and `blocks` is writable.
        output(|blocks| unsafe {
            call!(
                self,
                cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, bytes)
            )
        })
        .map(i32::unsigned_abs)
    }

    /// The clusters that can be resident together: none if the device has none so large.
    pub(crate) fn resident_clusters(
        &self,
        function: &RawFunction,
        config: &LaunchConfig<'_>,
    ) -> Result<u32> {
        // SAFETY: the handles are valid, the attributes are borrowed, and `clusters` is writable.
        let clusters = output(|clusters| unsafe {
            call!(self, cuOccupancyMaxActiveClusters(clusters, function.handle(), &config.raw()))
        });
        Ok(none_on(CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE, clusters)?
            .map_or(0, i32::unsigned_abs))
    }
}

impl Context {
    /// Launches a function, whose parameters are laid out in `parameter`.
    ///
    /// # Safety
    ///
    /// `parameter` holds them all. The kernel is sound with those arguments and this shape, and all
    /// that it uses, its module too, lasts until it has ended.
    #[inline]
    pub(crate) unsafe fn launch(
        &self,
        function: &RawFunction,
        config: &LaunchConfig<'_>,
        parameter: &[u8],
    ) -> Result<()> {
        let raw = config.raw();
        let launch_kernel = self.api.table().cuLaunchKernelEx().map_err(missing_function)?;
        let launch = || {
            // SAFETY: the driver copies the parameter before it returns; the caller vouches for the
            // rest.
            function.with_addresses_in(parameter, |parameters| unsafe {
                launch_kernel(&raw, function.handle(), parameters, ptr::null_mut())
            })
        };
        self.launch_on(config.stream, "cuLaunchKernelEx", launch)
    }

    /// Launches with no context current: the driver finds it from the stream, which saves three
    /// calls. CUDA does not promise that for every launch, so a refusal is tried again with the
    /// context current. The null stream belongs to whichever context is current, so it always takes
    /// the second path.
    #[inline]
    pub(super) fn launch_on(
        &self,
        stream: &RawStream,
        call: &'static str,
        launch: impl Fn() -> CUresult,
    ) -> Result<()> {
        match if stream.is_null() { CUresult::CUDA_ERROR_INVALID_CONTEXT } else { launch() } {
            CUresult::CUDA_SUCCESS => Ok(()),
            refusal => self.launch_again(call, refusal, &launch),
        }
    }

    #[cold]
    fn launch_again(
        &self,
        call: &'static str,
        refusal: CUresult,
        launch: &dyn Fn() -> CUresult,
    ) -> Result<()> {
        let current = self.enter()?;
        let result = match refusal {
            CUresult::CUDA_ERROR_INVALID_CONTEXT | CUresult::CUDA_ERROR_INVALID_HANDLE => launch(),
            _ => refusal,
        };
        current.check(call, result)
    }
}

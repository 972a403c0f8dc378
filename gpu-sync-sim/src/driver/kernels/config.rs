//! Reading and checking a launch's shape and attributes.

use std::ffi::c_int;
use std::slice;
use std::sync::Arc;

use gpu_sync_sys::driver::{CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig, CUresult};

use crate::base::{DriverResult, Handle};
use crate::device::objects::Function;
use crate::driver::call::DeviceGuard;
use crate::driver::call::argument::{INVALID_VALUE, require};
use crate::driver::streams::stream;
use crate::execution::Shape;
use crate::hardware::occupancy::Footprint;
use crate::hardware::partition::Partition;
use crate::hardware::profile::Profile;

/// The point in a launch at which an event that is attached to it fires.
#[derive(Clone, Copy, Debug)]
pub(super) enum LaunchPhase {
    Started,
    Ended,
}

#[derive(Debug)]
pub(super) struct LaunchEvent {
    pub(super) event: Handle,
    pub(super) phase: LaunchPhase,
}

/// A `CUlaunchConfig`, with its attributes decoded.
pub(super) struct LaunchConfig<'a> {
    pub(super) stream: Handle,
    /// The stream's context. `partition` holds that context's SMs.
    pub(super) context: Handle,
    pub(super) partition: Arc<Partition>,
    pub(super) shape: Shape,
    pub(super) is_cooperative: bool,
    pub(super) is_dependent: bool,
    pub(super) priority: Option<c_int>,
    pub(super) carveout_percent: Option<u32>,
    pub(super) events: Vec<LaunchEvent>,
    pub(super) attributes: &'a [CUlaunchAttribute],
}

/// Checks a preferred shared-memory carve-out. -1 means no preference.
pub(super) fn carveout_percent(value: c_int) -> DriverResult<Option<u32>> {
    require((-1..=100).contains(&value))?;
    Ok(value.try_into().ok())
}

impl<'a> LaunchConfig<'a> {
    /// # Safety
    ///
    /// `raw.attrs` is null, or points to `raw.numAttrs` attributes. Each holds the union member
    /// that its id selects.
    pub(super) unsafe fn read(
        guard: &mut DeviceGuard,
        raw: Option<&'a CUlaunchConfig>,
    ) -> DriverResult<Self> {
        let raw = raw.ok_or(INVALID_VALUE)?;
        let attributes = match raw.numAttrs {
            0 => &[],
            _ if raw.attrs.is_null() => return Err(INVALID_VALUE),
            // SAFETY: `attrs` is not null, so it points to `numAttrs` attributes.
            count => unsafe { slice::from_raw_parts(raw.attrs, count as usize) },
        };
        let stream = Handle::from_pointer(raw.hStream);
        let context = guard.context_of(stream)?;
        let mut config = Self {
            stream,
            context,
            partition: guard.partition(context)?,
            shape: Shape {
                grid: [raw.gridDimX, raw.gridDimY, raw.gridDimZ],
                cluster: [1; 3],
                block: [raw.blockDimX, raw.blockDimY, raw.blockDimZ],
                dynamic_shared_bytes: raw.sharedMemBytes,
            },
            is_cooperative: false,
            is_dependent: false,
            priority: None,
            carveout_percent: None,
            events: Vec::new(),
            attributes,
        };
        for attribute in attributes {
            // SAFETY: each of a launch's attributes holds the union member that its id selects.
            unsafe { config.apply(guard, attribute) }?;
        }
        require(config.shape.has_valid_dimensions())?;
        Ok(config)
    }

    /// Takes the size of a cluster from the kernel if the launch gives none, and checks it.
    pub(super) fn settle_cluster(&mut self, function: &Function) -> DriverResult {
        let bounds = function.kernel.program.bounds;
        let is_given = self.attributes.iter().any(|attribute| {
            attribute.id == CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        });
        if let Some(required) = bounds.cluster.filter(|_| !is_given) {
            self.shape.cluster = required;
        }
        let is_valid = self.shape.has_whole_clusters(function.max_cluster_blocks())
            && bounds.cluster.map_or(is_given || !bounds.needs_cluster, |required| {
                required == self.shape.cluster
            });
        is_valid.then_some(()).ok_or(CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE)
    }

    pub(super) fn footprint(&self, profile: &Profile, function: &Function) -> Option<Footprint> {
        let threads = self.shape.threads();
        let shared_bytes = self.shape.dynamic_shared_bytes;
        function.footprint(profile, threads, shared_bytes, self.carveout_percent)
    }

    /// # Safety
    ///
    /// The attribute holds the union member that its id selects.
    unsafe fn apply(
        &mut self,
        guard: &mut DeviceGuard,
        attribute: &CUlaunchAttribute,
    ) -> DriverResult {
        use CUlaunchAttributeID as Id;

        let profile = &guard.device.profile;
        macro_rules! value {
            ($field:ident) => {
                // SAFETY: each match arm reads only the member that its id selects.
                unsafe { attribute.value.$field }
            };
        }
        match attribute.id {
            Id::CU_LAUNCH_ATTRIBUTE_IGNORE => {}
            Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE => self.is_cooperative = value!(cooperative) != 0,
            Id::CU_LAUNCH_ATTRIBUTE_PRIORITY => {
                self.priority = Some(stream::clamp_priority(value!(priority)));
            }
            Id::CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT => {
                self.carveout_percent = carveout_percent(value!(sharedMemCarveout).cast_signed())?;
            }
            Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION => {
                let size = value!(clusterDim);
                self.shape.cluster = [size.x, size.y, size.z];
                if !profile.has_hopper_features() && self.shape.cluster != [1; 3] {
                    let code = CUresult::CUDA_ERROR_INVALID_CLUSTER_SIZE;
                    return Err(guard.refuse(code, "this profile has no clusters"));
                }
            }
            Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION => {
                self.is_dependent = value!(programmaticStreamSerializationAllowed) != 0;
            }
            Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT => {
                // CUDA lets the event fire at the kernel's trigger, but outside a graph driver 580
                // fires it when the kernel ends.
                let event = Handle::from_pointer(value!(programmaticEvent).event);
                self.add_event(guard, event, LaunchPhase::Ended)?;
            }
            Id::CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT => {
                let event = Handle::from_pointer(value!(launchCompletionEvent).event);
                self.add_event(guard, event, LaunchPhase::Started)?;
            }

            // These affect only speed. They are checked and can be read back, but do nothing.
            Id::CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE => {
                require(value!(clusterSchedulingPolicyPreference).0 <= 2)?;
            }
            Id::CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN => require(value!(memSyncDomain).0 <= 1)?,
            Id::CU_LAUNCH_ATTRIBUTE_ACCESS_POLICY_WINDOW => {
                let window = value!(accessPolicyWindow);
                require(window.num_bytes <= profile.max_access_window_bytes() as usize)?;
                require((0.0..=1.0).contains(&window.hitRatio))?;
                require(window.hitProp.0 <= 2 && window.missProp.0 <= 1)?;
            }
            id => return Err(guard.unsupported(format_args!("launch attribute {}", id.0))),
        }
        Ok(())
    }

    fn add_event(
        &mut self,
        guard: &mut DeviceGuard,
        event: Handle,
        phase: LaunchPhase,
    ) -> DriverResult {
        if guard.events.get(event)?.is_timed {
            return Err(guard.refuse(INVALID_VALUE, "a launch's event must have timing disabled"));
        }
        self.events.push(LaunchEvent { event, phase });
        Ok(())
    }
}

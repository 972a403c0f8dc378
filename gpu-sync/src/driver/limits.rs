//! Queries a device's name, limits and features.

use std::ffi::CStr;

use gpu_sync_sys::driver::CUdevice_attribute as Key;

use super::{Current, output};
use crate::error::{Error, Result};
use crate::occupancy::{HardwareQueues, Limits};

const OLDEST_DEVICE: (u32, u32) = (7, 5);

impl Current<'_> {
    pub(crate) fn device_name(&self) -> Result<String> {
        let mut name = [0u8; 256];
        // SAFETY: the buffer has one byte more than the driver is told, so it stays terminated.
        unsafe {
            call!(self, cuDeviceGetName(name.as_mut_ptr().cast(), 255, self.context.device))
        }?;
        Ok(CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into())
    }

    /// Refuses a device that lacks anything that the library is built on.
    pub(crate) fn check_supported(&self) -> Result<()> {
        let unsupported = |reason| Err(Error::Unsupported { feature: "this GPU", reason });
        let capability @ (major, minor) = self.compute_capability()?;
        if capability < OLDEST_DEVICE {
            return unsupported(format!("its compute capability is {major}.{minor}, below 7.5"));
        }
        for (key, feature) in [
            (Key::CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, "unified addressing"),
            (Key::CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY, "mapped host memory"),
            (Key::CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH, "cooperative launch"),
        ] {
            if self.attribute(key)? == 0 {
                return unsupported(format!("it lacks {feature}"));
            }
        }
        if self.attribute(Key::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? == 0 {
            let reason = "it has no memory pools, and any other way to free memory deadlocks \
                          beside a waiting kernel. Some virtual GPUs lack them, as does Windows' \
                          TCC mode. Use a whole GPU, and on Windows the WDDM mode";
            return unsupported(reason.into());
        }
        Ok(())
    }

    /// Explains a failed stream memory operation, if the device does not support them. Such a
    /// device is not refused when it is opened, since most launches need none.
    #[cold]
    pub(super) fn name_missing_memory_operations(&self, error: Error) -> Error {
        let key = Key::CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS;
        if !matches!(error, Error::Driver(_)) || self.attribute(key) != Ok(0) {
            return error;
        }
        let reason = "the device or its driver lacks 64-bit stream memory operations. Host steps, \
                      a stream's own signals, and graphs or foreign kernels that wait or signal all \
                      need them. Wait and signal from the host or from a `GPU_SYNC_KERNEL`";
        Error::Unsupported { feature: "this work", reason: reason.into() }
    }

    pub(crate) fn limits(&self) -> Result<Limits> {
        let get = |key| self.attribute(key);
        let shape = |[x, y, z]: [Key; 3]| Ok::<_, Error>([get(x)?, get(y)?, get(z)?].into());
        let compute_capability = self.compute_capability()?;
        let is_mps_client = get(Key::CU_DEVICE_ATTRIBUTE_MPS_ENABLED)? != 0;
        let queues = HardwareQueues::from_environment(compute_capability, is_mps_client);
        Ok(Limits {
            compute_capability,
            sms: get(Key::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            memory: self.total_memory()?,
            grid_shape: shape([
                Key::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X,
                Key::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y,
                Key::CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z,
            ])?,
            block_shape: shape([
                Key::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X,
                Key::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y,
                Key::CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z,
            ])?,
            threads_per_block: get(Key::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            threads_per_sm: get(Key::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
            blocks_per_sm: get(Key::CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR)?,
            registers_per_sm: get(Key::CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR)?,
            shared_memory_per_sm: get(
                Key::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
            )?,
            shared_memory_per_block: get(
                Key::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
            )?,
            reserved_shared_memory_per_block: get(
                Key::CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK,
            )?,
            priority_levels: self.priority_levels()?,
            sync_domains: get(Key::CU_DEVICE_ATTRIBUTE_MEM_SYNC_DOMAIN_COUNT)?.max(1),
            access_window: get(Key::CU_DEVICE_ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE)? as usize,
            persisting_cache: get(Key::CU_DEVICE_ATTRIBUTE_MAX_PERSISTING_L2_CACHE_SIZE)? as usize,
            hardware_queues: queues.compute,
            copy_queues: queues.copy,
            has_clusters: get(Key::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH)? != 0,
            has_dependent_launch: compute_capability >= (9, 0),
            has_host_atomics: get(Key::CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED)? != 0,
        })
    }

    fn compute_capability(&self) -> Result<(u32, u32)> {
        Ok((
            self.attribute(Key::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            self.attribute(Key::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ))
    }

    fn attribute(&self, key: Key) -> Result<u32> {
        let device = self.context.device;
        // SAFETY: `value` is writable.
        let value =
            output(|value| unsafe { call!(self, cuDeviceGetAttribute(value, key, device)) })?;
        Ok(value.try_into().unwrap_or(0))
    }

    fn total_memory(&self) -> Result<usize> {
        // SAFETY: `bytes` is writable.
        output(|bytes| unsafe { call!(self, cuDeviceTotalMem(bytes, self.context.device)) })
    }

    /// The driver's priorities run down from the default, 0.
    fn priority_levels(&self) -> Result<u32> {
        // SAFETY: both are writable.
        let greatest = output(|greatest| unsafe {
            call!(self, cuCtxGetStreamPriorityRange(&mut 0, greatest))
        })?;
        Ok(greatest.unsigned_abs() + 1)
    }
}

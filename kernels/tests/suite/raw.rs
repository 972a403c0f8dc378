//! Raw driver calls, to compare the library with.

use std::ptr;

use gpu_sync::{Gpu, Plan};
use gpu_sync_sim::Simulator;
use gpu_sync_sys::driver::{
    CUfunction, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchAttributeValue, CUlaunchConfig,
    CUresult, CUstreamCaptureMode, Driver,
};

use crate::rig::Test;

/// Calls a driver function that must succeed, inside an `unsafe` block.
macro_rules! call {
    ($raw:expr, $function:ident($($argument:expr),*)) => {{
        let result = $raw.driver.$function()?($($argument),*);
        assert_eq!(result.0, 0, stringify!($function));
    }};
}

/// The driver behind a device, with its context current on this thread.
pub(crate) struct Raw {
    pub(crate) driver: &'static Driver,
}

impl Raw {
    pub(crate) fn enter(gpu: Gpu) -> Test<Self> {
        let driver = if gpu.is_simulated() { Simulator::driver() } else { Driver::get()? };
        let raw = Self { driver };
        let mut device = 0;
        let mut context = ptr::null_mut();
        // SAFETY: each result is writable, and is used only after success.
        unsafe {
            call!(raw, cuDeviceGet(&mut device, gpu.ordinal().cast_signed()));
            call!(raw, cuDevicePrimaryCtxRetain(&mut context, device));
            call!(raw, cuCtxPushCurrent(context));
        }
        Ok(raw)
    }

    /// Launches `blocks` blocks like the plan's as a cooperative grid, and waits for it.
    ///
    /// # Safety
    ///
    /// The function takes neither `Grid` nor `Watch`, and is harmless when its parameter is zero.
    pub(crate) unsafe fn launch_cooperative(
        &self,
        function: CUfunction,
        like: &Plan,
        blocks: u32,
        cluster: Option<u32>,
    ) -> Test<CUresult> {
        let mut attributes = [CUlaunchAttribute::default(); 2];
        attributes[0].id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
        attributes[0].value.cooperative = 1;
        attributes[1].id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
        let extents = &mut attributes[1].value;
        [extents.clusterDim.x, extents.clusterDim.y, extents.clusterDim.z] =
            [cluster.unwrap_or(1), 1, 1];
        let [x, y, z] = like.threads().extents();
        let config = CUlaunchConfig {
            gridDimX: blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: x,
            blockDimY: y,
            blockDimZ: z,
            sharedMemBytes: like.shared_memory() as u32,
            hStream: like.stream().as_raw(),
            attrs: attributes.as_mut_ptr(),
            numAttrs: 1 + u32::from(cluster.is_some()),
        };
        let mut parameter = [0u64; 512];
        let mut parameters = [parameter.as_mut_ptr().cast()];
        // SAFETY: no parameter is larger than that one, and the caller vouches for its value.
        unsafe {
            let launch = self.driver.cuLaunchKernelEx()?;
            let result = launch(&config, function, parameters.as_mut_ptr(), ptr::null_mut());
            call!(self, cuStreamSynchronize(config.hStream));
            Ok(result)
        }
    }

    /// Captures one launch of the plan, and returns an attribute as the driver recorded it.
    pub(crate) fn read_back(
        &self,
        plan: &Plan,
        id: CUlaunchAttributeID,
        launch: impl FnOnce() -> gpu_sync::Result<gpu_sync::Completion>,
    ) -> Test<CUlaunchAttributeValue> {
        let stream = plan.stream().as_raw();
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        let mut graph = ptr::null_mut();
        let mut node = ptr::null_mut();
        let mut nodes = 1;
        let mut value = CUlaunchAttributeValue::default();
        // SAFETY: each result is writable, and the graph is destroyed without having run.
        unsafe {
            call!(self, cuStreamBeginCapture(stream, mode));
            let launched = launch();
            call!(self, cuStreamEndCapture(stream, &mut graph));
            launched?;
            call!(self, cuGraphGetNodes(graph, &mut node, &mut nodes));
            call!(self, cuGraphKernelNodeGetAttribute(node, id, &mut value));
            call!(self, cuGraphDestroy(graph));
        }
        Ok(value)
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        if let Ok(pop) = self.driver.cuCtxPopCurrent() {
            // SAFETY: `enter` pushed a context, and the result is writable.
            let _ = unsafe { pop(&mut ptr::null_mut()) };
        }
    }
}

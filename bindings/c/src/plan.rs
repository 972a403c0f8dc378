//! Plans.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;

use gpu_sync::untyped::Plan;

use crate::boundary::{self, Growable, c_string, create, guard};
use crate::config::gpu_sync_config;
use crate::module::gpu_sync_kernel;
use crate::report::gpu_sync_status;
use crate::stream::gpu_sync_stream;

/// Proof that a kernel can run in one shape.
pub struct gpu_sync_plan {
    pub(crate) plan: Plan,
    pub(crate) stream: gpu_sync_stream,
    why_unbounded: CString,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct gpu_sync_plan_info {
    pub size: usize,
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    /// The bytes of dynamic shared memory for each block, with any padding.
    pub shared_memory: usize,
    /// The most such blocks that one SM holds, and that the device or the partition holds.
    pub blocks_per_sm: u32,
    pub capacity: u32,
    /// Why the kernel's own spin loops have no deadline. It is usually empty, and lasts as long as
    /// the plan.
    pub why_unbounded: *const c_char,
}

growable!(gpu_sync_plan_info);

/// Checks everything about a launch on `stream` but its arguments.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_plan_create(
    kernel: Option<&gpu_sync_kernel>,
    stream: Option<&gpu_sync_stream>,
    config: *const gpu_sync_config,
    result: Option<&mut MaybeUninit<Box<gpu_sync_plan>>>,
) -> gpu_sync_status {
    create(result, || {
        require!(kernel, stream);
        // SAFETY: by the contract, the configuration and each pointer in it is null or valid.
        let plan = unsafe {
            let config = Growable::read(config)?;
            config.deadline.apply(|deadline| config.plan(&kernel.kernel, &stream.stream, deadline))
        }?;
        let why_unbounded = c_string(plan.why_unbounded().unwrap_or_default());
        Ok(gpu_sync_plan { plan, stream: stream.clone(), why_unbounded })
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_plan_describe(
    plan: Option<&gpu_sync_plan>,
    info: *mut gpu_sync_plan_info,
) -> gpu_sync_status {
    guard(|| {
        require!(plan);
        let gpu_sync_plan { plan, why_unbounded, .. } = plan;
        let described = gpu_sync_plan_info {
            size: 0,
            blocks: plan.grid().extents(),
            threads: plan.threads().extents(),
            shared_memory: plan.shared_memory(),
            blocks_per_sm: plan.blocks_per_sm(),
            capacity: plan.capacity(),
            why_unbounded: why_unbounded.as_ptr(),
        };
        // SAFETY: by the contract, it is null or as large as its size says.
        unsafe { described.write(info) }
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_plan_destroy(plan: Option<Box<gpu_sync_plan>>) {
    boundary::destroy(plan);
}

//! Deadlines for kernels that the caller launches.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use gpu_sync::{Handle, bytemuck};

use crate::boundary::{self, Growable, create, guard};
use crate::config::gpu_sync_config;
use crate::report::gpu_sync_status;
use crate::stream::gpu_sync_stream;
use crate::time::gpu_sync_deadline;

/// cbindgen:ignore
type RawFunction = c_void;

/// Gives a `Watch` or a `Grid` to a `__global__` function that you launch yourself, any number of
/// times.
///
/// Launch and replay only on the handle's stream, which a stall fails. Destroy the handle at any time
/// after the last launch, or after a graph's last replay has been queued.
pub struct gpu_sync_handle(Handle);

/// The bytes of a kernel's `gpu_sync::Handle` parameter.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gpu_sync_raw_handle {
    pub words: [u64; 10],
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct gpu_sync_handle_info {
    pub size: usize,
    /// The kernel's argument.
    pub raw: gpu_sync_raw_handle,
    /// The one shape to launch a grid in. For a watch, these are 0.
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    pub shared_memory: usize,
}

growable!(gpu_sync_handle_info);
const _: () = assert!(size_of::<gpu_sync_raw_handle>() == size_of::<gpu_sync::RawHandle>());

/// Makes a handle for `GPU_SYNC_WATCH`, in a kernel of any shape. Reports call the kernel `name`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_handle_create_watch(
    stream: Option<&gpu_sync_stream>,
    name: *const c_char,
    deadline: gpu_sync_deadline,
    result: Option<&mut MaybeUninit<Box<gpu_sync_handle>>>,
) -> gpu_sync_status {
    create(result, || {
        require!(stream);
        // SAFETY: by the contract, the name and the deadline's file are each null or a string.
        unsafe {
            let name = boundary::text("name", name)?;
            deadline.apply(|deadline| {
                Ok(gpu_sync_handle(Handle::watch(&stream.stream, name, deadline)?))
            })
        }
    })
}

/// Makes a handle for `GPU_SYNC_GRID`, and checks that the cooperative grid of `config` fits.
/// `cudaGetFuncBySymbol` gives `function`. It waits for a moment with no waiting kernel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_handle_create_grid(
    stream: Option<&gpu_sync_stream>,
    function: *mut RawFunction,
    config: *const gpu_sync_config,
    result: Option<&mut MaybeUninit<Box<gpu_sync_handle>>>,
) -> gpu_sync_status {
    create(result, || {
        require!(stream);
        if function.is_null() {
            return Err(boundary::null("function"));
        }
        // SAFETY: by the contract, the function, the configuration and each pointer in that is
        // valid.
        unsafe {
            let config = Growable::read(config)?;
            config.deadline.apply(|deadline| {
                Ok(gpu_sync_handle(Handle::grid(
                    &stream.stream,
                    function.cast(),
                    config.for_handle(deadline)?,
                )?))
            })
        }
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_handle_describe(
    handle: Option<&gpu_sync_handle>,
    info: *mut gpu_sync_handle_info,
) -> gpu_sync_status {
    guard(|| {
        require!(handle);
        let shape = handle.0.shape();
        let described = gpu_sync_handle_info {
            size: 0,
            raw: gpu_sync_raw_handle { words: bytemuck::cast(handle.0.as_raw()) },
            blocks: shape.map_or([0; 3], |shape| shape.blocks.extents()),
            threads: shape.map_or([0; 3], |shape| shape.threads.extents()),
            shared_memory: shape.map_or(0, |shape| shape.shared_memory),
        };
        // SAFETY: by the contract, it is null or as large as its size says.
        unsafe { described.write(info) }
    })
}

/// Waits for all that is queued on its stream, and returns that stream's failure.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_handle_wait(handle: Option<&gpu_sync_handle>) -> gpu_sync_status {
    guard(|| {
        require!(handle);
        Ok(handle.0.wait()?)
    })
}

/// Fails its stream with GPU_SYNC_STATUS_CANCELLED, which ends the waits of every launch there.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_handle_cancel(handle: Option<&gpu_sync_handle>) -> gpu_sync_status {
    guard(|| {
        require!(handle);
        handle.0.cancel();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_handle_destroy(handle: Option<Box<gpu_sync_handle>>) {
    boundary::destroy(handle);
}

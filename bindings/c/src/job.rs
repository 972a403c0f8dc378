//! Grids that can be shrunk, paused and resumed.

use std::mem::MaybeUninit;
use std::time::Duration;

use gpu_sync::{Footprint, Job};
use strum::FromRepr;

use crate::argument::gpu_sync_call;
use crate::boundary::{self, Growable, Result, create, guard};
use crate::report::gpu_sync_status;
use crate::time::{self, gpu_sync_deadline};

/// A long kernel that can give up SMs between its items. It runs on streams of its own, and has its
/// buffers until it has been waited for.
pub struct gpu_sync_job(Job);

#[derive(Clone, Copy, FromRepr)]
#[repr(C)]
pub enum gpu_sync_footprint_unit {
    /// As many blocks as fit.
    All = 0,
    /// At most `count` blocks, on any SMs.
    Blocks = 1,
    /// As many blocks as fit on `count` SMs. The other SMs are wholly free.
    Sms = 2,
}

/// The most of the device that a job may use.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct gpu_sync_footprint {
    /// A `gpu_sync_footprint_unit`.
    pub unit: u32,
    pub count: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct gpu_sync_progress {
    pub size: usize,
    pub items: u64,
    pub items_done: u64,
    /// Its blocks that are on the device, and the SMs that have any.
    pub live_blocks: u32,
    pub live_sms: u32,
    pub is_done: bool,
}

growable!(gpu_sync_progress);

impl gpu_sync_footprint {
    pub(crate) fn convert(self) -> Result<Footprint> {
        Ok(match variant!(gpu_sync_footprint_unit, self.unit)? {
            gpu_sync_footprint_unit::All => Footprint::All,
            gpu_sync_footprint_unit::Blocks => Footprint::Blocks(self.count),
            gpu_sync_footprint_unit::Sms => Footprint::Sms(self.count),
        })
    }
}

/// Starts a kernel that takes an `Item`, after the work that is queued on its plan's stream. Its
/// failure fails that stream. Any memory of your own must last until a wait for the job has
/// succeeded, or else until `gpu_sync_job_cancel` and then `gpu_sync_job_wait_for_room` have returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_job_start(
    call: Option<&gpu_sync_call>,
    result: Option<&mut MaybeUninit<Box<gpu_sync_job>>>,
) -> gpu_sync_status {
    create(result, || {
        require!(call);
        // SAFETY: by the contract, the call is valid. A C program vouches for its own kernels.
        unsafe {
            let (plan, arguments) = call.convert()?;
            Ok(gpu_sync_job(plan.plan.start_job(&plan.stream.stream, &arguments)?))
        }
    })
}

/// Shrinks or grows it. Blocks leave at the end of an item, or at a yield point.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_job_resize(
    job: Option<&gpu_sync_job>,
    footprint: gpu_sync_footprint,
) -> gpu_sync_status {
    guard(|| {
        require!(job);
        Ok(job.0.resize(footprint.convert()?)?)
    })
}

/// Makes all its blocks leave, until it is resumed.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_job_pause(job: Option<&gpu_sync_job>) -> gpu_sync_status {
    guard(|| {
        require!(job);
        job.0.pause();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_job_resume(job: Option<&gpu_sync_job>) -> gpu_sync_status {
    guard(|| {
        require!(job);
        Ok(job.0.resume()?)
    })
}

/// Waits until the blocks that have been told to leave have done so.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_job_wait_for_room(
    job: Option<&gpu_sync_job>,
    deadline: gpu_sync_deadline,
) -> gpu_sync_status {
    guard(|| {
        require!(job);
        // SAFETY: by the contract, its file is null or a string.
        unsafe { deadline.apply(|deadline| Ok(job.0.wait_for_room(deadline)?)) }
    })
}

/// Says how far it has got, or returns its failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_job_progress(
    job: Option<&gpu_sync_job>,
    progress: *mut gpu_sync_progress,
) -> gpu_sync_status {
    guard(|| {
        require!(job);
        let gpu_sync_job(job) = job;
        let described = gpu_sync_progress {
            size: 0,
            // This is read first, so that a job that is done shows all its items.
            is_done: job.is_done()?,
            items: job.items(),
            items_done: job.items_done(),
            live_blocks: job.live_blocks(),
            live_sms: job.live_sms(),
        };
        // SAFETY: by the contract, it is null or as large as its size says.
        unsafe { described.write(progress) }
    })
}

/// Waits until every item is done, and returns its failure. `timeout` is in seconds. With
/// `INFINITY`, this first resumes a paused job.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_job_wait(job: Option<&gpu_sync_job>, timeout: f64) -> gpu_sync_status {
    guard(|| {
        require!(job);
        Ok(match time::duration("a timeout", timeout)? {
            Duration::MAX => job.0.wait_until_done(),
            timeout => job.0.wait_for(timeout),
        }?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_job_cancel(job: Option<&gpu_sync_job>) -> gpu_sync_status {
    guard(|| {
        require!(job);
        job.0.cancel();
        Ok(())
    })
}

/// Cancels it, unless it is done.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_job_destroy(job: Option<Box<gpu_sync_job>>) {
    boundary::destroy(job);
}

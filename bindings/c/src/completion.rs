//! Waiting for queued work.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::time::Duration;

use gpu_sync::Completion;

use crate::boundary::{self, give, guard};
use crate::owner::gpu_sync_owner;
use crate::report::{Report, gpu_sync_report, gpu_sync_status};
use crate::time;

/// A piece of work, and all that is ahead of it on its stream.
pub struct gpu_sync_completion(pub(crate) Completion);

#[inline]
pub(crate) fn offer_completion(
    result: Option<&mut MaybeUninit<Box<gpu_sync_completion>>>,
    completion: Completion,
) {
    boundary::offer(result, || Box::new(gpu_sync_completion(completion)));
}

/// Waits until the work has ended, and returns its failure. `timeout` is in seconds, and may be
/// `INFINITY`.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_completion_wait(
    completion: Option<&gpu_sync_completion>,
    timeout: f64,
) -> gpu_sync_status {
    guard(|| {
        require!(completion);
        Ok(match time::duration("a timeout", timeout)? {
            Duration::MAX => completion.0.wait(),
            timeout => completion.0.wait_for(timeout),
        }?)
    })
}

/// Gives whether the work has ended, or returns its failure.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_completion_is_done(
    completion: Option<&gpu_sync_completion>,
    result: Option<&mut MaybeUninit<bool>>,
) -> gpu_sync_status {
    give(result, || {
        require!(completion);
        Ok(completion.0.is_done()?)
    })
}

/// Ends the waits of this work, and of all that is queued behind it, unless it has ended.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_completion_cancel(
    completion: Option<&gpu_sync_completion>,
) -> gpu_sync_status {
    guard(|| {
        require!(completion);
        completion.0.cancel();
        Ok(())
    })
}

/// Calls `callback(owner.data, report)` once the work has ended, however it ends. That is on a
/// thread of the library's, and the stream does not wait for it. It may block, and may call CUDA.
/// It must not throw.
///
/// The report lasts until it returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn gpu_sync_completion_then(
    completion: Option<&gpu_sync_completion>,
    callback: Option<unsafe extern "C" fn(data: *mut c_void, report: *const gpu_sync_report)>,
    owner: gpu_sync_owner,
) -> gpu_sync_status {
    guard(|| {
        require!(completion, callback);
        let call = move |outcome: gpu_sync::Result<()>| {
            let report =
                outcome.map_or_else(|error| Report::of(&error.into()), |()| Report::success());
            // SAFETY: the caller gave the two together, and the report outlasts the call.
            unsafe { callback(owner.data(), &report.raw) };
        };
        Ok(completion.0.then(call).map(drop)?)
    })
}

/// The work goes on.
#[unsafe(no_mangle)]
pub extern "C" fn gpu_sync_completion_destroy(completion: Option<Box<gpu_sync_completion>>) {
    boundary::destroy(completion);
}

//! Running a test under many schedules.

use std::error::Error;
use std::panic::{self, AssertUnwindSafe};

use crate::environment;
use crate::simulator::Simulator;

/// The first seed under which [`search_schedules`] saw a test fail.
#[derive(Debug, thiserror::Error)]
#[error("the test fails with GPU_SYNC_SEED={seed}: {cause}")]
#[non_exhaustive]
pub struct FailedSchedule {
    /// Set `GPU_SYNC_SEED` to it, to run only that schedule.
    pub seed: u64,
    /// The test's error, or the message of its panic.
    pub cause: String,
}

/// Runs `test` under the seeds from 0 to `seeds - 1`, and stops at the first under which it fails.
/// If `GPU_SYNC_SEED` is set, it runs under that seed alone.
///
/// Each run has a new [`Simulator`], which [`open()`](crate::open()) gives on this thread, even if
/// there is a GPU. `GPU_SYNC_SIM_PROFILE` selects its profile.
///
/// # Errors
///
/// Fails if `test` returns an error or panics, or if a kernel faults or races and `test` does not
/// notice. The error is also printed to standard error.
///
/// # Examples
///
/// ```
/// gpu_sync_sim::search_schedules(20, || {
///     let stream = gpu_sync_sim::open()?.stream()?;
///     assert_eq!(stream.download(&stream.upload(&[7_u32])?)?, [7]);
///     Ok(())
/// })?;
/// # Ok::<(), gpu_sync_sim::FailedSchedule>(())
/// ```
pub fn search_schedules(
    seeds: u64,
    mut test: impl FnMut() -> Result<(), Box<dyn Error>>,
) -> Result<(), FailedSchedule> {
    let given = environment::given_seed();
    let mut all = given.into_iter().chain((0..seeds).filter(|_| given.is_none()));
    all.try_for_each(|seed| run(seed, &mut test).map_err(|cause| FailedSchedule { seed, cause }))
        .inspect_err(|failure| eprintln!("gpu-sync-sim: {failure}"))
}

fn run(seed: u64, test: impl FnOnce() -> Result<(), Box<dyn Error>>) -> Result<(), String> {
    let profile = environment::profile().map_err(|error| error.to_string())?;
    let simulator = Simulator::with_seed(profile, seed);
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| simulator.stand_in(test)));
    let fault = simulator.fault();
    // Nothing that the test has left running may outlast it.
    simulator.poison(999);
    match outcome {
        Ok(result) => result.map_err(|error| error.to_string()).and(fault.map_or(Ok(()), Err)),
        Err(payload) => {
            let message = payload.downcast_ref::<String>().map(String::as_str);
            Err(message.or(payload.downcast_ref().copied()).unwrap_or("it panicked").to_owned())
        }
    }
}

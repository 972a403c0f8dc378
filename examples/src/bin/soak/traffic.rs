//! Acts as a busy server's other requests: waiters that overlap, so that one is always live.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use gpu_sync::{Blocks, Gpu};
use gpu_sync_examples::Failure;
use gpu_sync_kernels::assorted;

const STREAMS: u32 = 2;
/// How long each waiter runs before the host releases it.
const WAIT: Duration = Duration::from_millis(20);

/// Loops until `is_over`, and returns the number of waiters that ran.
///
/// Each stream's next waiter is queued before its running one is released. So the only times with
/// no live waiter are those that the library makes, by holding the next one back.
pub(crate) fn overlap_waiters(gpu: Gpu, is_over: &AtomicBool) -> Result<u64, Failure> {
    let kernels = assorted::load(gpu)?;
    let mut lanes = Vec::new();
    for _ in 0..STREAMS {
        let stream = gpu.stream()?;
        let plan = kernels.add_after_signal.plan(&stream, Blocks::new(1).threads(1))?;
        let (notifier, listener) = stream.host_signals(1)?;
        let mut finished = stream.zeroed::<u32>(1)?;
        plan.launch(&listener, 1, 1, &mut finished)?;
        lanes.push((plan, notifier, listener, finished));
    }
    let mut waiters = 1;
    while !is_over.load(Ordering::Relaxed) {
        waiters += 1;
        for (plan, notifier, listener, finished) in &mut lanes {
            plan.launch(&*listener, waiters, 1, &mut *finished)?;
            notifier.notify(0, 1)?;
            thread::sleep(WAIT / STREAMS);
        }
    }
    for (_, notifier, ..) in &lanes {
        notifier.notify(0, 1)?;
    }
    for (plan, .., finished) in &lanes {
        let ran = plan.stream().download(finished)?[0];
        if u64::from(ran) != waiters {
            return Err(format!("{ran} of a stream's {waiters} waiters ran").into());
        }
    }
    Ok(waiters * u64::from(STREAMS))
}

//! A thread that keeps a waiter live at all times, as a busy server does.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use gpu_sync::{Blocks, Gpu, Listener, Pinned, Result};
use gpu_sync_kernels::assorted;

const TICK: Duration = Duration::from_millis(5);

/// The thread raises a signal at each tick. Its next waiter is queued before that releases the last.
pub(super) struct Traffic {
    pub(super) listener: Listener<Pinned>,
    shared: Arc<Shared>,
    /// Taken by `drop`.
    thread: Option<JoinHandle<Result<()>>>,
}

#[derive(Default)]
struct Shared {
    ticks: AtomicU64,
    is_over: AtomicBool,
}

impl Traffic {
    pub(super) fn start(gpu: Gpu, kernels: &assorted::Kernels) -> Result<Self> {
        let stream = gpu.stream()?;
        let (notifier, listener) = stream.host_signals(1)?;
        let plan = kernels.add_after_signal.plan(&stream, Blocks::new(1).threads(1))?;
        let mut finished = stream.zeroed::<u32>(1)?;
        plan.launch(&listener, 1, 1, &mut finished)?;
        let shared = Arc::<Shared>::default();
        let thread = thread::spawn({
            let shared = Arc::clone(&shared);
            let listener = listener.clone();
            move || {
                let mut waiters = 1;
                while !shared.is_over.load(Ordering::Relaxed) {
                    thread::sleep(TICK);
                    waiters += 1;
                    plan.launch(&listener, waiters, 1, &mut finished)?;
                    notifier.notify(0, 1)?;
                    shared.ticks.fetch_add(1, Ordering::Relaxed);
                }
                // This also releases all that the sequence has left waiting.
                notifier.notify(0, u32::MAX.into())?;
                assert_eq!(u64::from(stream.download(&finished)?[0]), waiters);
                Ok(())
            }
        });
        Ok(Self { listener, shared, thread: Some(thread) })
    }

    /// The count that the signal will reach so many ticks from now.
    pub(super) fn count_after(&self, ticks: u64) -> u64 {
        self.shared.ticks.load(Ordering::Relaxed) + ticks
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.shared.is_over.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.take().filter(|_| !thread::panicking()) {
            thread.join().expect("every waiter to run").expect("no waiter to fail or be refused");
        }
    }
}

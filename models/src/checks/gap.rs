//! Synchronising calls, against waiters that are being admitted.

use loom::thread::{self, JoinHandle};

use super::{Plain, waiter};
use crate::admission::{WaitKey, WaitSet};
use crate::device::Gpu;
use crate::stream::Stream;
use crate::sync::Arc;
use crate::threads;

/// Starts a synchronising call that writes to `device`. Loom fails the model if another write, by a
/// waiter or by another call, can overlap that.
fn start_sync_call(device: &Arc<Plain>) -> JoinHandle<()> {
    let device = Arc::clone(device);
    let call = move || {
        device.add_one();
        Ok(())
    };
    threads::spawn(|| Gpu.admission().sync_call("call", call).unwrap())
}

/// The waiter goes ahead of the call, or is held until the call is over.
pub fn a_waiter_never_runs_during_a_synchronising_call() {
    let stream = Stream::new();
    let device = Arc::<Plain>::default();
    let call = start_sync_call(&device);
    let for_kernel = Arc::clone(&device);
    waiter::launch(&stream, waiter::wait_set(), move |submission| {
        for_kernel.add_one();
        waiter::finish(submission);
    });
    call.join().unwrap();
    threads::join_tasks();
    assert_eq!(device.read(), 2);
    assert!(Gpu.admission().list_waiters().is_empty());
}

/// Otherwise the first to end would end the other's gap.
pub fn synchronising_calls_take_turns() {
    let device = Arc::<Plain>::default();
    let calls = [start_sync_call(&device), start_sync_call(&device)];
    calls.into_iter().for_each(|call| call.join().unwrap());
    assert_eq!(device.read(), 2);
}

/// The call waits for the first waiter, which waits for the second. No time passes in a model, so
/// the second would be held for good.
pub fn a_waiter_that_a_live_one_needs_is_not_held_for_a_gap() {
    let device = Arc::<Plain>::default();
    let signal = || [WaitKey::Value(8)].into_iter().collect();
    let listening = WaitSet { awaited: signal(), ..waiter::wait_set() };
    let first = waiter::launch(&Stream::new(), listening, |_| ());
    let stream = Stream::new();
    let call = start_sync_call(&device);
    thread::yield_now();
    let for_kernel = Arc::clone(&device);
    let notifying = WaitSet { notified: signal(), ..waiter::wait_set() };
    waiter::launch(&stream, notifying, move |submission| {
        first.timeline().finish(first.sequence);
        for_kernel.add_one();
        waiter::finish(submission);
    });
    call.join().unwrap();
    assert_eq!(device.read(), 2);
}

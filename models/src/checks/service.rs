//! A service's kernel that leaves and comes back, beside its callers.

#![allow(unsafe_code)]

use loom::thread;

use super::Plain;
use crate::abi::{SERVICE_DEPTH, TICKET_ORIGIN};
use crate::deadline::Deadline;
use crate::launch::{Launch, Plan};
use crate::service::Service;
use crate::sync::Ordering::Relaxed;
use crate::sync::{Arc, AtomicU64};
use crate::threads;

/// `Server` in `server.cuh`, with no idle time. It answers with the message plus the number of
/// earlier requests, which it keeps in device memory.
fn serve(Launch { raw, memory, point }: Launch, handled: &Plain) {
    let word = |address: u64| memory.host_word((address - memory.host_address()) as usize);
    loop {
        let ticket = TICKET_ORIGIN + 1 + handled.read();
        let slot = 8 * u64::from(ticket % SERVICE_DEPTH);
        let request = word(raw.requests + slot).load(Relaxed);
        if word(raw.exit_request).load(Relaxed) != 0 || request >> 32 != ticket.into() {
            return point.epoch.timeline.finish(point.sequence);
        }
        word(raw.answers + slot).store(request + u64::from(handled.read()), Relaxed);
        handled.add_one();
    }
}

fn start(kernel: impl Fn(Launch) + Send + Sync + 'static) -> Service<u32, u32> {
    threads::run_tasks_inline();
    // SAFETY: the stand-in takes no arguments.
    unsafe { Service::launch_unchecked(&Plan::of(kernel), &[]) }.unwrap()
}

/// The kernel may leave just before either request, or just after it.
pub fn no_request_is_lost_or_repeated_as_the_kernel_falls_idle() {
    let handled = Arc::new(Plain::default());
    let service = start(move |launch| {
        let handled = Arc::clone(&handled);
        threads::spawn(move || serve(launch, &handled));
    });
    assert_eq!(service.request(&10, Deadline::CancelOnly), Ok(10));
    assert_eq!(service.request(&20, Deadline::CancelOnly), Ok(21));
}

/// Either may find the kernel away, bring it back, or take the other's answer from the ring. Here
/// the kernel runs within its launch.
pub fn two_callers_each_get_their_own_answer() {
    let handled = Plain::default();
    let service = Arc::new(start(move |launch| serve(launch, &handled)));
    let shared = Arc::clone(&service);
    let other = threads::spawn(move || shared.request(&20, Deadline::CancelOnly).unwrap());
    let answers = [service.request(&10, Deadline::CancelOnly).unwrap(), other.join().unwrap()];
    assert!(matches!(answers, [10, 21] | [11, 20]), "{answers:?}");
}

/// A caller that finds the kernel away races with the quiesce to launch it.
pub fn nothing_is_launched_while_it_is_quiesced() {
    let handled = Plain::default();
    let launches = Arc::new(AtomicU64::new(0));
    let counted = Arc::clone(&launches);
    let service = Arc::new(start(move |launch| {
        counted.fetch_add(1, Relaxed);
        serve(launch, &handled);
    }));
    let shared = Arc::clone(&service);
    let caller = threads::spawn(move || shared.request(&10, Deadline::CancelOnly));
    let quiesced = service.quiesce(Deadline::CancelOnly).unwrap();
    let before = launches.load(Relaxed);
    thread::yield_now();
    assert_eq!(launches.fetch_add(0, Relaxed), before);
    drop(quiesced);
    assert_eq!(caller.join().unwrap(), Ok(10));
}

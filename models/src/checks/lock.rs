//! The lock between the host and the device.

use std::mem::offset_of;

use loom::sync::atomic::fence;
use loom::thread;

use super::{Plain, spin_until};
use crate::abi::{AtomicRecord, BY_DEVICE, BY_HOST};
use crate::lock::LockRequest;
use crate::memory::Allocation;
use crate::sync::Arc;
use crate::sync::Ordering::{Relaxed, SeqCst};

type Shared = Arc<(Arc<Allocation>, Plain)>;

fn shared() -> Shared {
    Arc::new((Allocation::pinned(size_of::<AtomicRecord>()), Plain::default()))
}

/// `Atomic::with_lock` in `atomic.cuh`.
fn add_on_device((record, value): &(Arc<Allocation>, Plain)) {
    let wants = |side: usize| record.host_word(offset_of!(AtomicRecord, wants) + 8 * side);
    let victim = record.host_word(offset_of!(AtomicRecord, victim));
    for (word, value) in [(wants(BY_DEVICE), 1), (victim, BY_DEVICE as u64)] {
        fence(SeqCst);
        word.store(value, Relaxed);
    }
    fence(SeqCst);
    spin_until(|| (wants(BY_HOST).load(Relaxed) == 0) | (victim.load(Relaxed) == BY_HOST as u64));
    fence(SeqCst);
    value.add_one();
    fence(SeqCst);
    wants(BY_DEVICE).store(0, Relaxed);
}

fn add_on_host((record, value): &(Arc<Allocation>, Plain)) {
    let mut request = LockRequest::new(record);
    spin_until(|| request.try_acquire());
    value.add_one();
}

/// Each adds twice, since some faults show only when a side comes back.
pub fn the_host_and_the_device_take_turns() {
    let twice =
        |add: fn(&(Arc<Allocation>, Plain)), shared: &Shared| (0..2).for_each(|_| add(shared));
    let ours = shared();
    let for_device = Arc::clone(&ours);
    let device = thread::spawn(move || twice(add_on_device, &for_device));
    twice(add_on_host, &ours);
    device.join().unwrap();
    assert_eq!(ours.1.read(), 4);
}

/// A host thread whose deadline passes after one try leaves the lock to the others.
pub fn a_request_that_is_withdrawn_holds_nobody_up() {
    let ours = shared();
    let for_device = Arc::clone(&ours);
    let for_other = Arc::clone(&ours);
    let device = thread::spawn(move || add_on_device(&for_device));
    let try_once = |shared: &Shared| {
        let mut request = LockRequest::new(&shared.0);
        u32::from(request.try_acquire().then(|| shared.1.add_one()).is_some())
    };
    let other = thread::spawn(move || try_once(&for_other));
    let added = try_once(&ours) + other.join().unwrap();
    device.join().unwrap();
    add_on_host(&ours);
    assert_eq!(ours.1.read(), added + 2);
}

//! Stream memory operations: writing a word, and waiting for one.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use gpu_sync_sys::driver::{CUstream, CUstreamWaitValue_flags};

use crate::support::fixture::{
    FLAG, Fixture, Launch, NOT_READY, STARTED, VALUE, eventually, load_module, stream,
    untimed_event,
};
use crate::support::memory::allocate;

/// A pinned word that starts at zero.
#[derive(Clone, Copy)]
struct Word(&'static AtomicU64);

impl Word {
    fn new() -> Self {
        let start: *mut c_void = get!(cuMemHostAlloc(8, 0));
        // SAFETY: the allocation is that long, aligned, initialised and never freed.
        let word = Self(unsafe { AtomicU64::from_ptr(start.cast()) });
        word.store(0);
        word
    }

    fn address(self) -> u64 {
        self.0.as_ptr().addr() as u64
    }

    fn load(self) -> u64 {
        self.0.load(Ordering::Acquire)
    }

    fn store(self, value: u64) {
        self.0.store(value, Ordering::Release);
    }

    fn queue_write(self, stream: CUstream, value: u64) {
        cu!(cuStreamWriteValue64(stream, self.address(), value, 0));
    }

    fn queue_wait(self, stream: CUstream, value: u64) {
        cu!(cuStreamWaitValue64(stream, self.address(), value, 0));
    }
}

/// Returns once the device has seen everything that is queued, by waiting for a later event.
fn wait_for_dispatch() {
    let probe = stream();
    cu!(cuEventRecord(untimed_event(), probe));
    cu!(cuStreamSynchronize(probe));
}

#[test]
fn a_write_waits_for_the_kernel_ahead() {
    let fixture = Fixture::new();
    let word = Word::new();
    fixture.kernel("wait_for_flag").start();
    word.queue_write(fixture.stream, 1 << 40);
    fixture.let_device_run();
    assert_eq!(word.load(), 0);
    fixture.set_flag();
    fixture.synchronize();
    assert_eq!(word.load(), 1 << 40);
}

#[test]
fn a_plain_store_ends_a_wait_once_it_reaches_the_value() {
    for (short, awaited, enough) in [(4, 5, 5), (4, 5, 1 << 40), (u64::MAX - 1, u64::MAX, 2)] {
        let fixture = Fixture::new();
        let word = Word::new();
        let counter = fixture.kernel("count_launches");
        word.store(short);
        word.queue_wait(fixture.stream, awaited);
        counter.start();
        wait_for_dispatch();
        assert_eq!((code!(cuStreamQuery(fixture.stream)), fixture.word(VALUE)), (NOT_READY, 0));
        word.store(enough);
        eventually(|| fixture.word(VALUE) == 101);
    }
}

#[test]
fn a_wait_ends_beside_a_running_kernel() {
    let fixture = Fixture::new();
    let word = Word::new();
    let releaser = Launch { stream: stream(), ..fixture.kernel("set_flag") };
    fixture.kernel("wait_for_flag").start();
    word.queue_wait(releaser.stream, 1);
    releaser.start();
    fixture.let_device_run();
    assert_eq!(fixture.word(FLAG), 0);
    word.store(1);
    eventually(|| fixture.word(FLAG) == 1);
}

#[test]
fn one_stream_releases_another() {
    let fixture = Fixture::new();
    let request = Word::new();
    let answer = Word::new();
    request.queue_wait(fixture.stream, 1);
    answer.queue_write(fixture.stream, 7);
    request.queue_write(stream(), 1);
    eventually(|| answer.load() == 7);
}

/// Whether a later write runs, after `queue_wait` has put a wait in each of `streams` streams.
fn gets_past(fixture: &Fixture, streams: usize, queue_wait: impl Fn(CUstream)) -> bool {
    let word = Word::new();
    Launch { stream: stream(), ..fixture.kernel("wait_for_flag") }.start();
    eventually(|| fixture.word(STARTED) > 0);
    (0..streams).for_each(|_| queue_wait(stream()));
    word.queue_write(stream(), 1);
    fixture.let_device_run();
    word.load() == 1
}

#[test]
fn eight_value_waits_with_work_behind_them_block_every_queue() {
    for (streams, has_work_behind, passes) in [(7, true, true), (8, true, false), (20, false, true)]
    {
        let fixture = Fixture::new();
        let word = Word::new();
        let queue_wait = |stream| {
            word.queue_wait(stream, 1);
            if has_work_behind {
                word.queue_write(stream, 2);
            }
        };
        assert_eq!(gets_past(&fixture, streams, queue_wait), passes, "{streams} streams");
    }
}

#[test]
fn event_waits_with_work_behind_them_hold_queues_too() {
    // The record behind the value wait holds the first queue.
    for (streams, has_work_behind, passes) in [(6, true, true), (7, true, false), (20, false, true)]
    {
        let fixture = Fixture::new();
        let word = Word::new();
        let event = untimed_event();
        // Loading a kernel would stall behind the wait.
        fixture.kernel("wait_for_flag");
        word.queue_wait(fixture.stream, 1);
        cu!(cuEventRecord(event, fixture.stream));
        let queue_wait = |stream| {
            cu!(cuStreamWaitEvent(stream, event, 0));
            if has_work_behind {
                word.queue_write(stream, 2);
            }
        };
        assert_eq!(gets_past(&fixture, streams, queue_wait), passes, "{streams} streams");
    }
}

#[test]
fn a_draining_call_waits_for_a_value_wait() {
    let fixture = Fixture::new();
    let word = Word::new();
    let simulator = fixture.simulator;
    word.queue_wait(fixture.stream, 1);
    thread::spawn(move || {
        eventually(|| simulator.stalled_calls() == ["cuModuleLoadData"]);
        word.store(1);
    });
    load_module();
    assert_eq!(word.load(), 1);
}

#[test]
fn bad_addresses_and_other_comparisons_are_refused() {
    let fixture = Fixture::new();
    let word = Word::new();
    let pageable = 0_u64;
    let equal = CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_EQ.0;
    let codes = [
        code!(cuStreamWriteValue64(fixture.stream, word.address() + 4, 1, 0)),
        code!(cuStreamWaitValue64(fixture.stream, (&raw const pageable).addr() as u64, 1, 0)),
        code!(cuStreamWriteValue64(fixture.stream, allocate(&fixture, 8), 1, 0)),
        code!(cuStreamWaitValue64(fixture.stream, word.address(), 1, equal)),
    ];
    assert_eq!(codes, [1, 1, 1, 801]);
}

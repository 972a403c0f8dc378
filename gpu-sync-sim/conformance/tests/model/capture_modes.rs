//! The calls that one stream's capture forbids elsewhere.

use std::{ptr, thread};

use gpu_sync_sys::driver::*;

use crate::support::fixture::{Fixture, VALUE, load_module, make_current, stream, untimed_event};
use crate::support::graph_builder::{GLOBAL, RELAXED, THREAD_LOCAL, capture_info, try_end_capture};
use crate::support::memory::pool;

/// Returns the result of `call` during another stream's capture, the capture's status afterwards,
/// and the result of ending it.
fn beside_capture(mode: CUstreamCaptureMode, call: impl FnOnce() -> u32) -> [u32; 3] {
    let captured = stream();
    cu!(cuStreamBeginCapture(captured, mode));
    let codes = [call(), capture_info(captured).0, try_end_capture(captured)];
    cu!(cuStreamDestroy(captured));
    codes
}

const ALLOWED: [u32; 3] = [0, 1, 0];
const FORBIDDEN: [u32; 3] = [900, 2, 901];

#[test]
fn a_global_capture_forbids_unsafe_calls_unless_the_thread_is_relaxed() {
    let fixture = Fixture::new();
    let event = untimed_event();
    let pool = pool(&fixture);
    let pinned = get!(cuMemHostAlloc(8, 0));
    let unpooled = get!(cuMemAlloc(8));
    let pooled = get!(cuMemAllocFromPoolAsync(8, pool, fixture.stream));
    let calls: [&dyn Fn() -> u32; 10] = [
        &|| code!(cuEventQuery(event)),
        &|| code!(cuStreamQuery(fixture.stream)),
        &|| code!(cuStreamSynchronize(fixture.stream)),
        &|| code!(cuMemHostAlloc(&mut ptr::null_mut(), 8, 0)),
        &|| code!(cuMemFreeHost(pinned)),
        &|| code!(cuMemAlloc(&mut 0, 8)),
        &|| code!(cuMemFree(unpooled)),
        &|| code!(cuMemAllocFromPoolAsync(&mut 0, 8, pool, fixture.stream)),
        &|| code!(cuMemFreeAsync(pooled, fixture.stream)),
        &|| code!(cuCtxSetLimit(CUlimit::CU_LIMIT_STACK_SIZE, 2048)),
    ];
    assert_eq!(calls.map(|call| beside_capture(GLOBAL, call)), [FORBIDDEN; 10]);
    assert_eq!(fixture.simulator.live_objects().graphs, 0);

    let mut mode = RELAXED;
    let before = fixture.simulator.total_calls();
    cu!(cuThreadExchangeStreamCaptureMode(&mut mode));
    assert_eq!((mode, fixture.simulator.total_calls()), (GLOBAL, before));
    assert_eq!(calls.map(|call| beside_capture(GLOBAL, call)), [ALLOWED; 10]);
    cu!(cuThreadExchangeStreamCaptureMode(&mut mode));
}

#[test]
fn records_launches_copies_and_loads_are_safe() {
    let fixture = Fixture::new();
    let event = untimed_event();
    let calls = || {
        load_module();
        cu!(cuEventRecord(event, fixture.stream));
        cu!(cuMemcpyAsync(fixture.address(VALUE), fixture.address(0), 1, fixture.stream));
        fixture.logger(0).try_start()
    };
    assert_eq!(beside_capture(GLOBAL, calls), ALLOWED);
}

#[test]
fn the_mode_of_a_capture_decides_which_threads_it_binds() {
    let fixture = Fixture::new();
    let simulator = fixture.simulator;
    let here = || code!(cuMemAlloc(&mut 0, 8));
    let on_another_thread = move || {
        make_current(simulator);
        here()
    };
    let elsewhere = || thread::spawn(on_another_thread).join().unwrap();
    let outcomes = |mode| [beside_capture(mode, here), beside_capture(mode, elsewhere)];
    assert_eq!(outcomes(GLOBAL), [FORBIDDEN, FORBIDDEN]);
    assert_eq!(outcomes(THREAD_LOCAL), [FORBIDDEN, ALLOWED]);
    assert_eq!(outcomes(RELAXED), [ALLOWED, ALLOWED]);
}

//! The null stream, and what a stream tells about itself.

use std::ptr;

use gpu_sync_sys::driver::*;

use crate::support::fixture::{
    Fixture, LOG, Launch, NOT_READY, SEEN, VALUE, stream, untimed_event,
};
use crate::support::graph_builder::{GraphBuilder, RELAXED, ROOT, capture_info, try_end_capture};
use crate::support::green::GreenContext;
use crate::support::memory::pool;

const NULL: CUstream = ptr::null_mut();
const LEGACY: CUstream = ptr::without_provenance_mut(1);

fn blocking_stream() -> CUstream {
    get!(cuStreamCreateWithPriority(0, 0))
}

fn context_of(stream: CUstream) -> CUcontext {
    let mut context = ptr::null_mut();
    cu!(cuStreamGetCtx(stream, &mut context));
    context
}

#[test]
fn the_null_stream_is_one_queue_for_each_device_by_either_name() {
    let first = Fixture::new();
    let stray = Launch { stream: LEGACY, ..first.logger(0) };
    Launch { stream: NULL, ..first.kernel("wait_for_flag") }.start();
    let queries = || [NULL, LEGACY].map(|stream| code!(cuStreamQuery(stream)));
    assert_eq!(queries(), [NOT_READY; 2]);

    let _second = Fixture::new();
    assert_eq!((queries(), stray.try_start()), ([0; 2], 400));
}

#[test]
fn every_call_takes_the_null_stream_but_needs_a_current_context() {
    for null in [NULL, LEGACY] {
        let fixture = Fixture::new();
        let event = untimed_event();
        let graph = GraphBuilder::new();
        let launch = Launch { stream: null, ..fixture.logger(7) };
        let pool = pool(&fixture);
        graph.kernel(ROOT, &fixture.logger(8));
        let executable = graph.instantiate();
        let word = fixture.address(LOG + 3);
        let pooled = get!(cuMemAllocFromPoolAsync(8, pool, null));
        let calls: [&dyn Fn() -> u32; 16] = [
            &|| launch.try_start(),
            &|| code!(cuGraphUpload(executable, null)),
            &|| code!(cuGraphLaunch(executable, null)),
            &|| code!(cuMemsetD32Async(pooled, 9, 1, null)),
            &|| code!(cuMemcpyAsync(fixture.address(VALUE), pooled, 4, null)),
            &|| code!(cuMemFreeAsync(pooled, null)),
            &|| code!(cuMemAllocFromPoolAsync(&mut 0, 8, pool, null)),
            &|| code!(cuStreamWriteValue64(null, word, 1, 0)),
            &|| code!(cuStreamWaitValue64(null, word, 1, 0)),
            &|| code!(cuEventRecord(event, null)),
            &|| code!(cuStreamWaitEvent(null, event, 0)),
            &|| code!(cuStreamGetPriority(null, &mut 0)),
            &|| code!(cuStreamGetCtx(null, &mut ptr::null_mut())),
            &|| code!(cuStreamIsCapturing(null, &mut CUstreamCaptureStatus_enum(9))),
            &|| code!(cuStreamSynchronize(null)),
            &|| code!(cuStreamQuery(null)),
        ];
        assert_eq!(calls.map(|call| call()), [0; 16]);
        assert_eq!((fixture.log(2), fixture.word(VALUE)), (vec![7, 8], 9));
        assert_eq!(
            [code!(cuStreamBeginCapture(null, RELAXED)), code!(cuStreamDestroy(null))],
            [900, 400]
        );

        cu!(cuCtxPopCurrent(ptr::null_mut()));
        assert_eq!(calls.map(|call| call()), [201; 16]);
    }
}

#[test]
fn the_null_stream_and_blocking_streams_wait_for_each_other() {
    let pairs: [(fn() -> _, u32); 5] = [
        (|| [NULL, blocking_stream()], 0),
        (|| [blocking_stream(), NULL], 0),
        (|| [blocking_stream(), blocking_stream()], 1),
        (|| [NULL, stream()], 1),
        (|| [stream(), NULL], 1),
    ];
    for (make, logged) in pairs {
        let fixture = Fixture::new();
        let [busy, other] = make();
        let logger = Launch { stream: other, ..fixture.logger(0) };
        Launch { stream: busy, ..fixture.kernel("wait_for_flag") }.start();
        let null_waits = other == NULL && logged == 0;
        assert_eq!(code!(cuStreamQuery(other)), if null_waits { NOT_READY } else { 0 });
        logger.start();
        fixture.let_device_run();
        assert_eq!(fixture.word(SEEN), logged);
        fixture.set_flag();
        cu!(cuStreamSynchronize(other));
        assert_eq!(fixture.word(SEEN), 1);
    }
}

#[test]
fn work_on_the_null_stream_invalidates_the_capture_of_a_blocking_stream() {
    let fixture = Fixture::new();
    let blocking = blocking_stream();
    let launch = Launch { stream: NULL, ..fixture.logger(0) };
    for (stream, code, end) in [(fixture.stream, 0, 0), (blocking, 906, 901)] {
        cu!(cuStreamBeginCapture(stream, RELAXED));
        assert_eq!(code!(cuStreamIsCapturing(NULL, &mut CUstreamCaptureStatus_enum(9))), code);
        assert_eq!(capture_info(stream).0, 1);
        assert_eq!([launch.try_start(), try_end_capture(stream)], [code, end]);
    }
}

#[test]
fn a_stream_knows_its_context_and_the_null_stream_has_the_current_one() {
    let fixture = Fixture::new();
    let primary = get!(cuCtxGetCurrent());
    let green = GreenContext::of_pairs(&fixture, 1);
    let contexts = || [fixture.stream, green.stream(), NULL].map(context_of);
    assert_eq!(contexts(), [primary, green.context(), primary]);
    cu!(cuCtxPushCurrent(green.context()));
    assert_eq!(contexts(), [primary, green.context(), green.context()]);
}

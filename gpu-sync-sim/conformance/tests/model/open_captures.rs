//! Adding to a capture that someone else has begun.

use std::ptr;

use gpu_sync_sys::driver::*;

use crate::support::fixture::{
    Fixture, Launch, SEEN, STARTED, VALUE, eventually, stream, untimed_event,
};
use crate::support::graph_builder::{
    GLOBAL, GraphBuilder, RELAXED, ROOT, THREAD_LOCAL, capture_info, try_end_capture,
};
use crate::support::green::GreenContext;
use crate::support::memory::{allocate, pool};

const ADD: u32 = CUstreamUpdateCaptureDependencies_flags::CU_STREAM_ADD_CAPTURE_DEPENDENCIES.0;
const SET: u32 = CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES.0;

fn try_update(stream: CUstream, nodes: &[CUgraphNode], flags: u32) -> u32 {
    code!(cuStreamUpdateCaptureDependencies(stream, nodes.as_ptr().cast_mut(), nodes.len(), flags))
}

fn status(stream: CUstream) -> u32 {
    let mut status = CUstreamCaptureStatus_enum(9);
    cu!(cuStreamIsCapturing(stream, &mut status));
    status.0
}

#[test]
fn an_uncapturable_call_on_the_stream_invalidates_its_capture_in_any_mode() {
    let fixture = Fixture::new();
    let event = untimed_event();
    let stream = fixture.stream;
    let pool = pool(&fixture);
    let pooled = allocate(&fixture, 8);
    let calls: [&dyn Fn() -> u32; 6] = [
        &|| code!(cuStreamQuery(stream)),
        &|| code!(cuStreamSynchronize(stream)),
        &|| code!(cuEventRecord(event, stream)),
        &|| code!(cuStreamWaitEvent(stream, event, 0)),
        &|| code!(cuMemAllocFromPoolAsync(&mut 0, 8, pool, stream)),
        &|| code!(cuMemFreeAsync(pooled, stream)),
    ];
    cu!(cuThreadExchangeStreamCaptureMode(&mut { RELAXED }));
    for mode in [GLOBAL, THREAD_LOCAL, RELAXED] {
        let outcomes = calls.map(|call| {
            cu!(cuStreamBeginCapture(stream, mode));
            [status(stream), call(), status(stream), try_end_capture(stream), status(stream)]
        });
        assert_eq!(outcomes, [[1, 900, 2, 901, 0]; 6]);
    }
}

#[test]
fn a_child_built_by_nested_captures_joins_in_the_middle() {
    let fixture = Fixture::new();
    let private = stream();
    let green = GreenContext::of_pairs(&fixture, 1).stream();
    let outer = GraphBuilder::begin_capture(fixture.stream, GLOBAL);
    fixture.logger(1).start();

    let mut mode = RELAXED;
    cu!(cuThreadExchangeStreamCaptureMode(&mut mode));
    let child = GraphBuilder::new();
    let waiter = fixture.kernel("wait_for_flag");
    let fill = || cu!(cuMemsetD32Async(fixture.address(VALUE), 5, 1, private));
    let filled = child.capture(private, ROOT, fill);
    child.kernel(&filled, &Launch { stream: private, blocks: 2, ..waiter.clone() }.cooperative());
    child.kernel(&filled, &Launch { stream: green, ..waiter });
    cu!(cuThreadExchangeStreamCaptureMode(&mut mode));
    let node = outer.child(&capture_info(fixture.stream).1, child);
    assert_eq!(try_update(fixture.stream, &node, SET), 0);

    fixture.logger(2).start();
    assert_eq!(try_end_capture(fixture.stream), 0);
    outer.start(&fixture);
    eventually(|| fixture.word(STARTED) == 3);
    fixture.let_device_run();
    assert_eq!([fixture.word(SEEN), fixture.word(VALUE)], [1, 5]);
    fixture.set_flag();
    fixture.synchronize();
    assert_eq!(fixture.log(2), [1, 2]);
}

#[test]
fn dependencies_are_set_or_added_to_from_the_graphs_own_nodes() {
    let fixture = Fixture::new();
    assert_eq!(try_update(fixture.stream, ROOT, SET), 401);
    let graph = GraphBuilder::begin_capture(fixture.stream, RELAXED);
    let [a, b, unrelated] =
        [graph, graph, GraphBuilder::new()].map(|graph| graph.child(ROOT, GraphBuilder::new())[0]);
    let update = |nodes: &[CUgraphNode], flags| {
        (try_update(fixture.stream, nodes, flags), capture_info(fixture.stream).1)
    };

    assert_eq!(update(&[a], ADD), (0, vec![a]));
    assert_eq!(update(&[b], ADD), (0, vec![a, b]));
    assert_eq!(update(&[a, b], ADD), (0, vec![a, b]));
    assert_eq!(update(&[b], SET), (0, vec![b]));
    assert_eq!(update(&[unrelated], SET), (1, vec![b]));
    assert_eq!(update(&[a], 2), (1, vec![b]));
    assert_eq!(update(ROOT, SET), (0, vec![]));
}

#[test]
fn the_edges_of_the_capture_dependencies_can_be_passed_on_and_no_others() {
    let fixture = Fixture::new();
    cu!(cuStreamBeginCapture(fixture.stream, RELAXED));
    fixture.logger(0).start();
    let mut status = CUstreamCaptureStatus_enum(9);
    let mut graph = ptr::null_mut();
    let mut dependencies = ptr::null();
    let mut edges = ptr::null();
    let mut count = 0;
    cu!(cuStreamGetCaptureInfo(
        fixture.stream,
        &mut status,
        &mut 0,
        &mut graph,
        &mut dependencies,
        &mut edges,
        &mut count
    ));
    assert!(count == 1 && !edges.is_null());
    let follow = |edges| {
        code!(cuStreamBeginCaptureToGraph(stream(), graph, dependencies, edges, count, RELAXED))
    };
    let programmatic = CUgraphEdgeData { type_: 1, ..Default::default() };
    assert_eq!([follow(edges), follow(&programmatic)], [0, 801]);
}

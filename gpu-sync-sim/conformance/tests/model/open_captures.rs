//! Adding to a capture that someone else has begun.

use std::ptr;

use gpu_sync_sys::driver::*;

use crate::builder::{
    Builder, FIRST, GLOBAL, RELAXED, THREAD_LOCAL, capture_info, try_end_capture,
};
use crate::green::Green;
use crate::memory::{allocate, pool};
use crate::rig::{Launch, Rig, SEEN, STARTED, VALUE, eventually, stream, untimed_event};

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
fn a_stray_call_on_the_stream_spoils_its_capture_in_any_mode() {
    let (rig, event) = (Rig::new(), untimed_event());
    let (stream, pool, pooled) = (rig.stream, pool(&rig), allocate(&rig, 8));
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
    let (rig, private) = (Rig::new(), stream());
    let green = Green::of_pairs(&rig, 1).stream();
    let outer = Builder::begin_capture(rig.stream, GLOBAL);
    rig.logger(1).start();

    let mut mode = RELAXED;
    cu!(cuThreadExchangeStreamCaptureMode(&mut mode));
    let (child, hold) = (Builder::new(), rig.kernel("hold"));
    let fill = || cu!(cuMemsetD32Async(rig.address(VALUE), 5, 1, private));
    let filled = child.capture(private, FIRST, fill);
    child.kernel(&filled, &Launch { stream: private, blocks: 2, ..hold.clone() }.cooperative());
    child.kernel(&filled, &Launch { stream: green, ..hold });
    cu!(cuThreadExchangeStreamCaptureMode(&mut mode));
    let node = outer.child(&capture_info(rig.stream).1, child);
    assert_eq!(try_update(rig.stream, &node, SET), 0);

    rig.logger(2).start();
    assert_eq!(try_end_capture(rig.stream), 0);
    outer.start(&rig);
    eventually(|| rig.word(STARTED) == 3);
    rig.settle();
    assert_eq!([rig.word(SEEN), rig.word(VALUE)], [1, 5]);
    rig.open_gate();
    rig.synchronize();
    assert_eq!(rig.log(2), [1, 2]);
}

#[test]
fn dependencies_are_set_or_added_to_from_the_graphs_own_nodes() {
    let rig = Rig::new();
    assert_eq!(try_update(rig.stream, FIRST, SET), 401);
    let graph = Builder::begin_capture(rig.stream, RELAXED);
    let [a, b, stranger] =
        [graph, graph, Builder::new()].map(|it| it.child(FIRST, Builder::new())[0]);
    let update = |nodes, flags| (try_update(rig.stream, nodes, flags), capture_info(rig.stream).1);
    let [only_a, only_b, both, foreign] = [&[a][..], &[b], &[a, b], &[stranger]];
    assert_eq!(update(only_a, ADD), (0, vec![a]));
    assert_eq!(update(only_b, ADD), (0, vec![a, b]));
    assert_eq!(update(both, ADD), (0, vec![a, b]));
    assert_eq!(update(only_b, SET), (0, vec![b]));
    assert_eq!(update(foreign, SET), (1, vec![b]));
    assert_eq!(update(only_a, 2), (1, vec![b]));
    assert_eq!(update(FIRST, SET), (0, vec![]));
}

#[test]
fn the_edges_of_the_leaves_can_be_passed_on_and_no_others() {
    let rig = Rig::new();
    cu!(cuStreamBeginCapture(rig.stream, RELAXED));
    rig.logger(0).start();
    let (mut status, mut graph) = (CUstreamCaptureStatus_enum(9), ptr::null_mut());
    let (mut leaves, mut edges, mut count) = (ptr::null(), ptr::null(), 0);
    cu!(cuStreamGetCaptureInfo(
        rig.stream,
        &mut status,
        &mut 0,
        &mut graph,
        &mut leaves,
        &mut edges,
        &mut count
    ));
    assert!(count == 1 && !edges.is_null());
    let follow =
        |edges| code!(cuStreamBeginCaptureToGraph(stream(), graph, leaves, edges, count, RELAXED));
    let programmatic = CUgraphEdgeData { type_: 1, ..Default::default() };
    assert_eq!([follow(edges), follow(&programmatic)], [0, 801]);
}

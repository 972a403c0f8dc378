//! Graphs with edges, and with nodes that are not kernels.

use std::ptr;

use crate::support::fixture::{Fixture, NOT_READY, SEEN, STARTED, VALUE, eventually};
use crate::support::graph_builder::{GraphBuilder, RELAXED, ROOT, capture_info};

#[test]
fn parallel_nodes_are_resident_together_between_their_neighbours() {
    let fixture = Fixture::new();
    let graph = GraphBuilder::new();
    let first = graph.kernel(ROOT, &fixture.logger(1));
    let waiters: Vec<_> =
        (0..64).flat_map(|_| graph.kernel(&first, &fixture.kernel("wait_for_flag"))).collect();
    graph.kernel(&waiters, &fixture.logger(2));
    graph.start(&fixture);
    eventually(|| fixture.word(STARTED) == 64);
    fixture.let_device_run();
    assert_eq!((fixture.word(SEEN), code!(cuStreamQuery(fixture.stream))), (1, NOT_READY));
    fixture.set_flag();
    fixture.synchronize();
    assert_eq!(fixture.log(2), [1, 2]);
}

#[test]
fn a_captured_stream_replays_its_fills_copies_and_launches_in_order() {
    let fixture = Fixture::new();
    let scratch = get!(cuMemAlloc(4));
    let reader = fixture.kernel("read_value");
    let value = fixture.address(VALUE);
    cu!(cuStreamBeginCapture(fixture.stream, RELAXED));
    cu!(cuMemsetD32Async(value, 0x0102_0304, 1, fixture.stream));
    cu!(cuMemsetD16Async(scratch, 0x0506, 2, fixture.stream));
    cu!(cuMemcpyAsync(value + 1, scratch, 1, fixture.stream));
    cu!(cuMemsetD8Async(value, 7, 1, fixture.stream));
    reader.start();
    let mut graph = ptr::null_mut();
    cu!(cuStreamEndCapture(fixture.stream, &mut graph));
    let executable = GraphBuilder(graph).instantiate();
    cu!(cuGraphDestroy(graph));
    cu!(cuGraphUpload(executable, fixture.stream));
    fixture.synchronize();
    assert_eq!(fixture.word(VALUE), 0);
    cu!(cuGraphLaunch(executable, fixture.stream));
    fixture.synchronize();
    assert_eq!(fixture.word(SEEN), 0x0102_0607);
}

#[test]
fn a_capture_of_nothing_ends_at_its_dependencies() {
    let fixture = Fixture::new();
    let graph = GraphBuilder::new();
    let both = [0, 1].map(|number| graph.kernel(ROOT, &fixture.logger(number))).concat();
    assert_eq!(graph.capture(fixture.stream, &both, || ()), both);
    assert_eq!(capture_info(fixture.stream), (0, Vec::new()));
}

#[test]
fn dependencies_are_distinct_nodes_of_the_same_graph() {
    let fixture = Fixture::new();
    let graph = GraphBuilder::new();
    let own = graph.kernel(ROOT, &fixture.logger(0));
    for after in [own.repeat(2), GraphBuilder::new().kernel(ROOT, &fixture.logger(0))] {
        let stream = fixture.stream;
        let nodes = after.as_ptr();
        let count = after.len();
        let code =
            code!(cuStreamBeginCaptureToGraph(stream, graph.0, nodes, ptr::null(), count, RELAXED));
        assert_eq!(code, 1);
    }
}

#[test]
fn a_child_graph_is_a_copy_and_may_be_empty() {
    let fixture = Fixture::new();
    let [graph, child] = [(); 2].map(|()| GraphBuilder::new());
    child.capture(fixture.stream, ROOT, || {
        [2, 3].into_iter().for_each(|number| fixture.logger(number).start())
    });
    let first = graph.kernel(ROOT, &fixture.logger(1));
    let join = graph.child(&graph.child(&first, child), GraphBuilder::new());
    graph.kernel(&join, &fixture.logger(4));
    graph.start(&fixture);
    cu!(cuGraphDestroy(graph.0));
    assert_eq!(fixture.simulator.live_objects().graphs, 0);
    GraphBuilder::new().start(&fixture);
    fixture.synchronize();
    assert_eq!(fixture.log(5), [1, 2, 3, 4, 0]);
}

#[test]
fn a_value_wait_holds_back_only_its_successors() {
    let fixture = Fixture::new();
    let graph = GraphBuilder::new();
    let wait = || cu!(cuStreamWaitValue64(fixture.stream, fixture.address(0), 1, 0));
    graph.kernel(&graph.capture(fixture.stream, ROOT, wait), &fixture.logger(2));
    graph.kernel(ROOT, &fixture.logger(1));
    graph.start(&fixture);
    eventually(|| fixture.word(SEEN) == 1);
    assert_eq!(code!(cuStreamQuery(fixture.stream)), NOT_READY);
    fixture.set_flag();
    fixture.synchronize();
    assert_eq!(fixture.log(2), [1, 2]);
}

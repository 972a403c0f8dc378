//! Graphs with edges, and with nodes that are not kernels.

use std::ptr;

use crate::builder::{Builder, FIRST, RELAXED, capture_info};
use crate::rig::{NOT_READY, Rig, SEEN, STARTED, VALUE, eventually};

#[test]
fn parallel_nodes_are_resident_together_between_their_neighbours() {
    let (rig, graph) = (Rig::new(), Builder::new());
    let first = graph.kernel(FIRST, &rig.logger(1));
    let holders: Vec<_> = (0..64).flat_map(|_| graph.kernel(&first, &rig.kernel("hold"))).collect();
    graph.kernel(&holders, &rig.logger(2));
    graph.start(&rig);
    eventually(|| rig.word(STARTED) == 64);
    rig.settle();
    assert_eq!((rig.word(SEEN), code!(cuStreamQuery(rig.stream))), (1, NOT_READY));
    rig.open_gate();
    rig.synchronize();
    assert_eq!(rig.log(2), [1, 2]);
}

#[test]
fn a_captured_stream_replays_its_fills_copies_and_launches_in_order() {
    let (rig, scratch) = (Rig::new(), get!(cuMemAlloc(4)));
    let (reader, value) = (rig.kernel("read_value"), rig.address(VALUE));
    cu!(cuStreamBeginCapture(rig.stream, RELAXED));
    cu!(cuMemsetD32Async(value, 0x0102_0304, 1, rig.stream));
    cu!(cuMemsetD16Async(scratch, 0x0506, 2, rig.stream));
    cu!(cuMemcpyAsync(value + 1, scratch, 1, rig.stream));
    cu!(cuMemsetD8Async(value, 7, 1, rig.stream));
    reader.start();
    let mut graph = ptr::null_mut();
    cu!(cuStreamEndCapture(rig.stream, &mut graph));
    let executable = Builder(graph).instantiate();
    cu!(cuGraphDestroy(graph));
    cu!(cuGraphUpload(executable, rig.stream));
    rig.synchronize();
    assert_eq!(rig.word(VALUE), 0);
    cu!(cuGraphLaunch(executable, rig.stream));
    rig.synchronize();
    assert_eq!(rig.word(SEEN), 0x0102_0607);
}

#[test]
fn a_capture_of_nothing_ends_at_its_dependencies() {
    let (rig, graph) = (Rig::new(), Builder::new());
    let both = [0, 1].map(|number| graph.kernel(FIRST, &rig.logger(number))).concat();
    assert_eq!(graph.capture(rig.stream, &both, || ()), both);
    assert_eq!(capture_info(rig.stream), (0, Vec::new()));
}

#[test]
fn dependencies_are_distinct_nodes_of_the_same_graph() {
    let (rig, graph) = (Rig::new(), Builder::new());
    let own = graph.kernel(FIRST, &rig.logger(0));
    for after in [own.repeat(2), Builder::new().kernel(FIRST, &rig.logger(0))] {
        let (stream, nodes, count) = (rig.stream, after.as_ptr(), after.len());
        let code =
            code!(cuStreamBeginCaptureToGraph(stream, graph.0, nodes, ptr::null(), count, RELAXED));
        assert_eq!(code, 1);
    }
}

#[test]
fn a_child_graph_is_a_copy_and_may_be_empty() {
    let (rig, [graph, child]) = (Rig::new(), [(); 2].map(|()| Builder::new()));
    child.capture(rig.stream, FIRST, || [2, 3].into_iter().for_each(|it| rig.logger(it).start()));
    let first = graph.kernel(FIRST, &rig.logger(1));
    let joint = graph.child(&graph.child(&first, child), Builder::new());
    graph.kernel(&joint, &rig.logger(4));
    graph.start(&rig);
    cu!(cuGraphDestroy(graph.0));
    assert_eq!(rig.simulator.live_objects().graphs, 0);
    Builder::new().start(&rig);
    rig.synchronize();
    assert_eq!(rig.log(5), [1, 2, 3, 4, 0]);
}

#[test]
fn a_value_wait_holds_back_only_its_successors() {
    let (rig, graph) = (Rig::new(), Builder::new());
    let wait = || cu!(cuStreamWaitValue64(rig.stream, rig.address(0), 1, 0));
    graph.kernel(&graph.capture(rig.stream, FIRST, wait), &rig.logger(2));
    graph.kernel(FIRST, &rig.logger(1));
    graph.start(&rig);
    eventually(|| rig.word(SEEN) == 1);
    assert_eq!(code!(cuStreamQuery(rig.stream)), NOT_READY);
    rig.open_gate();
    rig.synchronize();
    assert_eq!(rig.log(2), [1, 2]);
}

//! Conditional nodes.

use gpu_sync_sys::driver::CUgraphConditionalNodeType as Type;

use crate::support::fixture::{Fixture, Launch, SEEN, STARTED, VALUE, eventually};
use crate::support::graph_builder::{GraphBuilder, ROOT};
use crate::support::green::GreenContext;

const IF: Type = Type::CU_GRAPH_COND_TYPE_IF;
const WHILE: Type = Type::CU_GRAPH_COND_TYPE_WHILE;
const SWITCH: Type = Type::CU_GRAPH_COND_TYPE_SWITCH;

fn setter(fixture: &Fixture, handle: u64, number: u32) -> Launch {
    Launch { words: handle, number, ..fixture.kernel("set_condition") }
}

/// The bodies that run, counting from 1, when a kernel has set the condition to `value`.
fn chosen<const BODIES: usize>(kind: Type, value: u32) -> Vec<u32> {
    let fixture = Fixture::new();
    let graph = GraphBuilder::new();
    let handle = graph.condition(1);
    let set = graph.kernel(ROOT, &setter(&fixture, handle, value));
    for (body, number) in graph.conditional::<BODIES>(&set, kind, handle).1.into_iter().zip(1..) {
        body.kernel(ROOT, &fixture.logger(number));
    }
    graph.start(&fixture);
    fixture.synchronize();
    fixture.log(fixture.word(SEEN) as usize)
}

#[test]
fn the_value_chooses_a_body() {
    assert_eq!([0, 7].map(|value| chosen::<1>(IF, value)), [vec![], vec![1]]);
    assert_eq!([0, 7].map(|value| chosen::<2>(IF, value)), [[2], [1]]);
    assert_eq!([0, 2, 3].map(|value| chosen::<3>(SWITCH, value)), [vec![1], vec![3], vec![]]);
    assert_eq!(chosen::<1>(WHILE, 0), []);
}

#[test]
fn bodies_nest_and_each_launch_starts_from_the_defaults() {
    let fixture = Fixture::new();
    let graph = GraphBuilder::new();
    let [again, second_time] = [1, 0].map(|default| graph.condition(default));
    let (repeat, [body]) = graph.conditional(ROOT, WHILE, again);
    let (choice, [second, first]) = body.conditional(ROOT, IF, second_time);
    first.kernel(ROOT, &setter(&fixture, second_time, 1));
    second.kernel(ROOT, &setter(&fixture, again, 0));
    let logger = body.kernel(&choice, &fixture.logger(1));
    let (empty, [_]) = graph.conditional(&repeat, IF, graph.condition(1));
    graph.kernel(&empty, &fixture.logger(9));

    let executable = graph.instantiate();
    fixture.kernel("wait_for_flag").start();
    cu!(cuGraphLaunch(executable, fixture.stream));
    assert_eq!(fixture.logger(2).try_update(executable, logger[0]), 0);
    cu!(cuGraphLaunch(executable, fixture.stream));
    cu!(cuGraphDestroy(graph.0));
    fixture.set_flag();
    fixture.synchronize();
    assert_eq!(fixture.log(7), [1, 1, 9, 2, 2, 9, 0]);
    assert_eq!(fixture.simulator.live_objects().graphs, 0);
}

#[test]
fn the_nodes_of_a_body_run_together() {
    let fixture = Fixture::new();
    let graph = GraphBuilder::new();
    let (_, [body]) = graph.conditional(ROOT, IF, graph.condition(1));
    (0..64).for_each(|_| drop(body.kernel(ROOT, &fixture.kernel("wait_for_flag"))));
    graph.start(&fixture);
    eventually(|| fixture.word(STARTED) == 64);
}

#[test]
fn a_loop_with_no_kernel_lets_the_device_run() {
    let fixture = Fixture::new();
    let graph = GraphBuilder::new();
    let again = graph.condition(1);
    let (_, [_]) = graph.conditional(ROOT, WHILE, again);
    graph
        .kernel(&graph.kernel(ROOT, &fixture.kernel("wait_for_flag")), &setter(&fixture, again, 0));
    graph.start(&fixture);
    fixture.let_device_run();
    fixture.set_flag();
    fixture.synchronize();
}

#[test]
fn each_handle_serves_exactly_one_node() {
    let _fixture = Fixture::new();
    let with_uses = |uses| {
        let graph = GraphBuilder::new();
        let handle = graph.condition(0);
        (0..uses).for_each(|_| drop(graph.conditional::<1>(ROOT, IF, handle)));
        graph.try_instantiate()
    };
    assert_eq!([0, 1, 2].map(with_uses), [1, 0, 1]);
}

#[test]
fn a_body_cannot_hold_everything() {
    let fixture = Fixture::new();
    let green =
        Launch { stream: GreenContext::of_pairs(&fixture, 1).stream(), ..fixture.logger(0) };
    let parent = fixture.parent("fork_waiter");
    let with_body = |stream, queue: &dyn Fn()| {
        let graph = GraphBuilder::new();
        let (_, [body]) = graph.conditional(ROOT, IF, graph.condition(0));
        body.capture(stream, ROOT, queue);
        graph.try_instantiate()
    };
    let write = || cu!(cuStreamWriteValue64(fixture.stream, fixture.address(VALUE), 1, 0));
    let codes = [
        with_body(fixture.stream, &write),
        with_body(green.stream, &|| green.start()),
        with_body(fixture.stream, &|| parent.start()),
    ];
    assert_eq!(codes, [1; 3]);
    fixture.assert_diagnostics(&["value operation", "green context", "launches children"]);
}

#[test]
fn setting_a_condition_outside_its_graph_is_a_fault() {
    let fixture = Fixture::new();
    setter(&fixture, GraphBuilder::new().condition(0), 1).start();
    assert_eq!(code!(cuStreamSynchronize(fixture.stream)), 700);
    fixture.assert_diagnostics(&["outside its graph"]);
}

//! Conditional nodes.

use gpu_sync_sys::driver::CUgraphConditionalNodeType as Type;

use crate::builder::{Builder, FIRST};
use crate::green::Green;
use crate::rig::{Launch, Rig, SEEN, STARTED, VALUE, eventually};

const IF: Type = Type::CU_GRAPH_COND_TYPE_IF;
const WHILE: Type = Type::CU_GRAPH_COND_TYPE_WHILE;
const SWITCH: Type = Type::CU_GRAPH_COND_TYPE_SWITCH;

fn setter(rig: &Rig, handle: u64, number: u32) -> Launch {
    Launch { words: handle, number, ..rig.kernel("set_condition") }
}

/// The bodies that run, counting from 1, when a kernel has set the condition to `value`.
fn chosen<const BODIES: usize>(kind: Type, value: u32) -> Vec<u32> {
    let (rig, graph) = (Rig::new(), Builder::new());
    let handle = graph.condition(1);
    let set = graph.kernel(FIRST, &setter(&rig, handle, value));
    for (body, number) in graph.conditional::<BODIES>(&set, kind, handle).1.into_iter().zip(1..) {
        body.kernel(FIRST, &rig.logger(number));
    }
    graph.start(&rig);
    rig.synchronize();
    rig.log(rig.word(SEEN) as usize)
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
    let (rig, graph) = (Rig::new(), Builder::new());
    let [again, second_time] = [1, 0].map(|default| graph.condition(default));
    let (repeat, [body]) = graph.conditional(FIRST, WHILE, again);
    let (choice, [second, first]) = body.conditional(FIRST, IF, second_time);
    first.kernel(FIRST, &setter(&rig, second_time, 1));
    second.kernel(FIRST, &setter(&rig, again, 0));
    let logger = body.kernel(&choice, &rig.logger(1));
    let (empty, [_]) = graph.conditional(&repeat, IF, graph.condition(1));
    graph.kernel(&empty, &rig.logger(9));

    let executable = graph.instantiate();
    rig.kernel("hold").start();
    cu!(cuGraphLaunch(executable, rig.stream));
    assert_eq!(rig.logger(2).try_update(executable, logger[0]), 0);
    cu!(cuGraphLaunch(executable, rig.stream));
    cu!(cuGraphDestroy(graph.0));
    rig.open_gate();
    rig.synchronize();
    assert_eq!(rig.log(7), [1, 1, 9, 2, 2, 9, 0]);
    assert_eq!(rig.simulator.live_objects().graphs, 0);
}

#[test]
fn the_nodes_of_a_body_run_together() {
    let (rig, graph) = (Rig::new(), Builder::new());
    let (_, [body]) = graph.conditional(FIRST, IF, graph.condition(1));
    (0..64).for_each(|_| drop(body.kernel(FIRST, &rig.kernel("hold"))));
    graph.start(&rig);
    eventually(|| rig.word(STARTED) == 64);
}

#[test]
fn a_loop_with_no_kernel_lets_the_device_run() {
    let (rig, graph) = (Rig::new(), Builder::new());
    let again = graph.condition(1);
    let (_, [_]) = graph.conditional(FIRST, WHILE, again);
    graph.kernel(&graph.kernel(FIRST, &rig.kernel("hold")), &setter(&rig, again, 0));
    graph.start(&rig);
    rig.settle();
    rig.open_gate();
    rig.synchronize();
}

#[test]
fn each_handle_serves_exactly_one_node() {
    let _rig = Rig::new();
    let with_uses = |uses| {
        let graph = Builder::new();
        let handle = graph.condition(0);
        (0..uses).for_each(|_| drop(graph.conditional::<1>(FIRST, IF, handle)));
        graph.try_instantiate()
    };
    assert_eq!([0, 1, 2].map(with_uses), [1, 0, 1]);
}

#[test]
fn a_body_cannot_hold_everything() {
    let rig = Rig::new();
    let green = Launch { stream: Green::of_pairs(&rig, 1).stream(), ..rig.logger(0) };
    let parent = rig.parent("fork_holder");
    let with_body = |stream, queue: &dyn Fn()| {
        let graph = Builder::new();
        let (_, [body]) = graph.conditional(FIRST, IF, graph.condition(0));
        body.capture(stream, FIRST, queue);
        graph.try_instantiate()
    };
    let write = || cu!(cuStreamWriteValue64(rig.stream, rig.address(VALUE), 1, 0));
    let codes = [
        with_body(rig.stream, &write),
        with_body(green.stream, &|| green.start()),
        with_body(rig.stream, &|| parent.start()),
    ];
    assert_eq!(codes, [1; 3]);
    rig.assert_diagnostics(&["value operation", "green context", "launches children"]);
}

#[test]
fn setting_a_condition_outside_its_graph_is_a_fault() {
    let rig = Rig::new();
    setter(&rig, Builder::new().condition(0), 1).start();
    assert_eq!(code!(cuStreamSynchronize(rig.stream)), 700);
    rig.assert_diagnostics(&["outside its graph"]);
}

//! Kernels that launch kernels.

use gpu_sync_sys::driver::{CUfunction_attribute, CUlimit};

use crate::support::fixture::{Fixture, Launch, NOT_READY, SEEN, STARTED, VALUE};
use crate::support::graph_builder::{GraphBuilder, ROOT};

const PENDING: CUlimit = CUlimit::CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT;

fn run(fixture: &Fixture, name: &str, number: u32) {
    Launch { number, ..fixture.parent(name) }.start();
    fixture.synchronize();
}

#[test]
fn a_child_runs_beside_its_parent() {
    run(&Fixture::new(), "wait_for_child", 0);
}

#[test]
fn later_work_in_the_stream_waits_for_children() {
    let fixture = Fixture::new();
    let follower = fixture.logger(1);
    fixture.parent("fork_waiter").start();
    follower.start();
    fixture.let_device_run();
    assert_eq!(fixture.word(SEEN), 0);
    fixture.set_flag();
    fixture.synchronize();
    assert_eq!(fixture.word(SEEN), 1);
}

#[test]
fn tail_launches_follow_the_children_and_each_waits_for_the_descendants_of_the_last() {
    let fixture = Fixture::new();
    run(&fixture, "log_in_order", 0);
    assert_eq!(fixture.log(10), Vec::from_iter(0..10));
}

#[test]
fn a_child_shares_the_module_and_has_shared_memory_of_its_own() {
    let fixture = Fixture::new();
    let key = CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES;
    let shared_bytes =
        |name| -> i32 { get!(cuFuncGetAttribute(key, fixture.parent(name).function)) };
    assert_eq!(shared_bytes("sum_in_child"), shared_bytes("fork_waiter"));
    run(&fixture, "sum_in_child", 10_000);
    assert_eq!(fixture.log(2), [12_016, 12_080]);
}

#[test]
fn a_launch_is_pending_until_its_children_are_complete() {
    let fixture = Fixture::new();
    run(&fixture, "descend", 5000);
    assert_eq!((fixture.word(VALUE), fixture.log(2)), (1 + 2048, vec![69, 0]));

    cu!(cuCtxSetLimit(PENDING, 1 << 30));
    let limit: usize = get!(cuCtxGetLimit(PENDING));
    assert_eq!(limit, 599_186);
    run(&fixture, "descend", 5000);
    assert_eq!((fixture.word(VALUE), fixture.word(SEEN)), (2049 + 5001, 1));
}

#[test]
fn a_chain_of_tail_launches_never_meets_the_limit() {
    let fixture = Fixture::new();
    run(&fixture, "relaunch", 5000);
    assert_eq!((fixture.word(VALUE), fixture.word(SEEN)), (5001, 0));
}

#[test]
fn a_bad_shape_is_refused() {
    let fixture = Fixture::new();
    run(&fixture, "try_shapes", 0);
    assert_eq!(fixture.log(6), [0, 9, 9, 9, 9, 9]);
}

#[test]
fn a_replay_waits_for_descendants_only_if_work_follows_their_root() {
    let status = |follow: &dyn Fn(&Fixture, GraphBuilder, &[_])| {
        let fixture = Fixture::new();
        let graph = GraphBuilder::new();
        follow(&fixture, graph, &graph.kernel(ROOT, &fixture.parent("fork_waiter")));
        graph.start(&fixture);
        fixture.let_device_run();
        assert_eq!((fixture.word(STARTED), fixture.word(SEEN)), (1, 0));
        code!(cuStreamQuery(fixture.stream))
    };
    assert_eq!(status(&|_, _, _| ()), 0);
    assert_eq!(status(&|_, graph, parent| drop(graph.child(parent, GraphBuilder::new()))), 0);
    assert_eq!(
        status(&|fixture, graph, parent| drop(graph.kernel(parent, &fixture.logger(1)))),
        NOT_READY
    );
}

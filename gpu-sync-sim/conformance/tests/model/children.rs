//! Kernels that launch kernels.

use gpu_sync_sys::driver::{CUfunction_attribute, CUlimit};

use crate::builder::{Builder, FIRST};
use crate::rig::{Launch, NOT_READY, Rig, SEEN, STARTED, VALUE};

const PENDING: CUlimit = CUlimit::CU_LIMIT_DEV_RUNTIME_PENDING_LAUNCH_COUNT;

fn run(rig: &Rig, name: &str, number: u32) {
    Launch { number, ..rig.parent(name) }.start();
    rig.synchronize();
}

#[test]
fn a_child_runs_beside_its_parent() {
    run(&Rig::new(), "wait_for_child", 0);
}

#[test]
fn later_work_in_the_stream_waits_for_children() {
    let rig = Rig::new();
    let follower = rig.logger(1);
    rig.parent("fork_holder").start();
    follower.start();
    rig.settle();
    assert_eq!(rig.word(SEEN), 0);
    rig.open_gate();
    rig.synchronize();
    assert_eq!(rig.word(SEEN), 1);
}

#[test]
fn tail_launches_follow_the_children_one_family_at_a_time() {
    let rig = Rig::new();
    run(&rig, "log_in_order", 0);
    assert_eq!(rig.log(10), Vec::from_iter(0..10));
}

#[test]
fn a_child_shares_the_module_and_has_shared_memory_of_its_own() {
    let rig = Rig::new();
    let key = CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES;
    let shared_bytes = |name| -> i32 { get!(cuFuncGetAttribute(key, rig.parent(name).function)) };
    assert_eq!(shared_bytes("sum_in_child"), shared_bytes("fork_holder"));
    run(&rig, "sum_in_child", 10_000);
    assert_eq!(rig.log(2), [12_016, 12_080]);
}

#[test]
fn a_launch_is_pending_until_its_children_are_complete() {
    let rig = Rig::new();
    run(&rig, "descend", 5000);
    assert_eq!((rig.word(VALUE), rig.log(2)), (1 + 2048, vec![69, 0]));

    cu!(cuCtxSetLimit(PENDING, 1 << 30));
    let limit: usize = get!(cuCtxGetLimit(PENDING));
    assert_eq!(limit, 599_186);
    run(&rig, "descend", 5000);
    assert_eq!((rig.word(VALUE), rig.word(SEEN)), (2049 + 5001, 1));
}

#[test]
fn a_chain_of_tail_launches_never_meets_the_limit() {
    let rig = Rig::new();
    run(&rig, "relaunch", 5000);
    assert_eq!((rig.word(VALUE), rig.word(SEEN)), (5001, 0));
}

#[test]
fn a_bad_shape_is_refused() {
    let rig = Rig::new();
    run(&rig, "try_shapes", 0);
    assert_eq!(rig.log(6), [0, 9, 9, 9, 9, 9]);
}

#[test]
fn a_replay_waits_for_descendants_only_if_work_follows_their_root() {
    let status = |follow: &dyn Fn(&Rig, Builder, &[_])| {
        let (rig, graph) = (Rig::new(), Builder::new());
        follow(&rig, graph, &graph.kernel(FIRST, &rig.parent("fork_holder")));
        graph.start(&rig);
        rig.settle();
        assert_eq!((rig.word(STARTED), rig.word(SEEN)), (1, 0));
        code!(cuStreamQuery(rig.stream))
    };
    assert_eq!(status(&|_, _, _| ()), 0);
    assert_eq!(status(&|_, graph, parent| drop(graph.child(parent, Builder::new()))), 0);
    assert_eq!(status(&|rig, graph, parent| drop(graph.kernel(parent, &rig.logger(1)))), NOT_READY);
}

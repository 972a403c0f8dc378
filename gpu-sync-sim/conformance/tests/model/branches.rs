//! A graph that is queued behind other work takes a hardware queue for each parallel branch.

use gpu_sync_sys::driver::{CUgraphNode, CUstream};

use crate::builder::{Builder, FIRST, Nodes};
use crate::rig::{GATE, LOG, Launch, Rig, STARTED, eventually, stream};

/// Adds one node after the given ones.
type AddNode = fn(&Rig, Builder, &[CUgraphNode]) -> Nodes;

fn kernel(rig: &Rig, graph: Builder, after: &[CUgraphNode]) -> Nodes {
    graph.kernel(after, &rig.kernel("count_launches"))
}

fn copy(rig: &Rig, graph: Builder, after: &[CUgraphNode]) -> Nodes {
    let queue = || cu!(cuMemcpyAsync(rig.address(LOG), rig.address(LOG + 1), 4, rig.stream));
    graph.capture(rig.stream, after, queue)
}

fn fill(rig: &Rig, graph: Builder, after: &[CUgraphNode]) -> Nodes {
    graph.capture(rig.stream, after, || cu!(cuMemsetD32Async(rig.address(LOG), 0, 1, rig.stream)))
}

/// Adds branches of two nodes each, and returns their ends.
fn fork(rig: &Rig, graph: Builder, after: &[CUgraphNode], branches: usize, add: AddNode) -> Nodes {
    (0..branches).flat_map(|_| add(rig, graph, &add(rig, graph, after))).collect()
}

fn graph_of(rig: &Rig, branches: usize, add: AddNode) -> Builder {
    let graph = Builder::new();
    fork(rig, graph, FIRST, branches, add);
    graph
}

/// Runs `hold` on a stream of its own, then `queue`, and then a kernel that opens the gate. Tells
/// whether that kernel ran.
fn later_work_runs(rig: &Rig, queue: impl FnOnce(CUstream)) -> bool {
    let holder = Launch { stream: stream(), ..rig.kernel("hold") };
    let releaser = Launch { stream: stream(), ..rig.kernel("open_gate") };
    holder.start();
    eventually(|| rig.word(STARTED) == 1);
    queue(holder.stream);
    releaser.start();
    rig.settle_unless(|| rig.word(GATE) != 0);
    let has_run = rig.word(GATE) != 0;
    rig.open_gate();
    cu!(cuStreamSynchronize(holder.stream));
    cu!(cuStreamSynchronize(releaser.stream));
    has_run
}

fn leaves_a_queue(build: impl FnOnce(&Rig) -> Builder) -> bool {
    let rig = Rig::new();
    let executable = build(&rig).instantiate();
    later_work_runs(&rig, |held| cu!(cuGraphLaunch(executable, held)))
}

#[test]
fn eight_branches_of_any_kind_behind_a_kernel_fill_every_queue() {
    for add in [kernel, copy, fill] {
        let outcomes = [2, 7, 8].map(|branches| leaves_a_queue(|rig| graph_of(rig, branches, add)));
        assert_eq!(outcomes, [true, true, false]);
    }
}

#[test]
fn eight_branches_behind_a_value_wait_fill_every_queue() {
    for (branches, expected) in [(2, true), (8, false)] {
        let rig = Rig::new();
        let graph = graph_of(&rig, branches, kernel);
        let has_run = later_work_runs(&rig, |_| {
            // The gate is the low half of the word, and the count of started kernels the high.
            cu!(cuStreamWaitValue64(rig.stream, rig.address(GATE), (1 << 32) | 1, 0));
            graph.start(&rig);
        });
        assert_eq!(has_run, expected);
        rig.synchronize();
    }
}

#[test]
fn branches_that_fork_after_a_kernel_take_no_queue_but_those_after_a_host_copy_or_a_small_fill_do()
{
    for (first, expected) in [(kernel as AddNode, true), (copy, false), (fill, false)] {
        let has_queue = leaves_a_queue(|rig| {
            let graph = Builder::new();
            fork(rig, graph, &first(rig, graph, FIRST), 8, kernel);
            graph
        });
        assert_eq!(has_queue, expected);
    }
}

#[test]
fn branches_count_in_child_graphs_too_but_only_while_they_are_parallel() {
    assert!(!leaves_a_queue(|rig| {
        let graph = graph_of(rig, 4, kernel);
        graph.child(FIRST, graph_of(rig, 4, fill));
        graph
    }));
    assert!(leaves_a_queue(|rig| {
        let graph = Builder::new();
        (0..8).fold(Nodes::new(), |ends, _| fork(rig, graph, &ends, 4, kernel));
        graph
    }));
}

#[test]
fn the_graphs_of_one_stream_share_queues_and_those_of_two_do_not() {
    for shares_a_stream in [true, false] {
        let rig = Rig::new();
        let [first, second] = [4, 4].map(|branches| graph_of(&rig, branches, kernel).instantiate());
        let other_holder = rig.kernel("hold");
        let has_run = later_work_runs(&rig, |held| {
            other_holder.start();
            cu!(cuGraphLaunch(first, held));
            cu!(cuGraphLaunch(second, if shares_a_stream { held } else { rig.stream }));
        });
        assert_eq!(has_run, shares_a_stream);
    }
}

#[test]
fn a_graph_with_nothing_ahead_of_it_takes_no_queue() {
    let rig = Rig::new();
    let graph = graph_of(&rig, 64, kernel);
    assert!(later_work_runs(&rig, |_| graph.start(&rig)));
}

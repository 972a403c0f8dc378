//! A graph that is queued behind other work takes a hardware queue for each parallel branch.

use gpu_sync_sys::driver::{CUgraphNode, CUstream};

use crate::support::fixture::{FLAG, Fixture, LOG, Launch, STARTED, eventually, stream};
use crate::support::graph_builder::{GraphBuilder, Nodes, ROOT};

/// Adds one node after the given ones.
type AddNode = fn(&Fixture, GraphBuilder, &[CUgraphNode]) -> Nodes;

fn kernel(fixture: &Fixture, graph: GraphBuilder, after: &[CUgraphNode]) -> Nodes {
    graph.kernel(after, &fixture.kernel("count_launches"))
}

fn copy(fixture: &Fixture, graph: GraphBuilder, after: &[CUgraphNode]) -> Nodes {
    let queue =
        || cu!(cuMemcpyAsync(fixture.address(LOG), fixture.address(LOG + 1), 4, fixture.stream));
    graph.capture(fixture.stream, after, queue)
}

fn fill(fixture: &Fixture, graph: GraphBuilder, after: &[CUgraphNode]) -> Nodes {
    graph.capture(fixture.stream, after, || {
        cu!(cuMemsetD32Async(fixture.address(LOG), 0, 1, fixture.stream))
    })
}

/// Adds branches of two nodes each, and returns their ends.
fn fork(
    fixture: &Fixture,
    graph: GraphBuilder,
    after: &[CUgraphNode],
    branches: usize,
    add: AddNode,
) -> Nodes {
    (0..branches).flat_map(|_| add(fixture, graph, &add(fixture, graph, after))).collect()
}

fn graph_of(fixture: &Fixture, branches: usize, add: AddNode) -> GraphBuilder {
    let graph = GraphBuilder::new();
    fork(fixture, graph, ROOT, branches, add);
    graph
}

/// Runs `wait_for_flag` on a stream of its own, then `queue`, and then a kernel that sets the flag.
/// Returns whether that last kernel ran.
fn later_work_runs(fixture: &Fixture, queue: impl FnOnce(CUstream)) -> bool {
    let waiter = Launch { stream: stream(), ..fixture.kernel("wait_for_flag") };
    let releaser = Launch { stream: stream(), ..fixture.kernel("set_flag") };
    waiter.start();
    eventually(|| fixture.word(STARTED) == 1);
    queue(waiter.stream);
    releaser.start();
    fixture.let_device_run_until(|| fixture.word(FLAG) != 0);
    let has_run = fixture.word(FLAG) != 0;
    fixture.set_flag();
    cu!(cuStreamSynchronize(waiter.stream));
    cu!(cuStreamSynchronize(releaser.stream));
    has_run
}

fn leaves_a_queue(build: impl FnOnce(&Fixture) -> GraphBuilder) -> bool {
    let fixture = Fixture::with_spare_streams();
    let executable = build(&fixture).instantiate();
    later_work_runs(&fixture, |busy| cu!(cuGraphLaunch(executable, busy)))
}

#[test]
fn eight_branches_of_any_kind_behind_a_kernel_fill_every_queue() {
    for add in [kernel, copy, fill] {
        let outcomes =
            [2, 7, 8].map(|branches| leaves_a_queue(|fixture| graph_of(fixture, branches, add)));
        assert_eq!(outcomes, [true, true, false]);
    }
}

#[test]
fn eight_branches_behind_a_value_wait_fill_every_queue() {
    for (branches, expected) in [(2, true), (8, false)] {
        let fixture = Fixture::with_spare_streams();
        let graph = graph_of(&fixture, branches, kernel);
        let has_run = later_work_runs(&fixture, |_| {
            // `FLAG` is the low half of the 64-bit word, and `STARTED` the high half.
            cu!(cuStreamWaitValue64(fixture.stream, fixture.address(FLAG), (1 << 32) | 1, 0));
            graph.start(&fixture);
        });
        assert_eq!(has_run, expected);
        fixture.synchronize();
    }
}

#[test]
fn branches_that_fork_after_a_kernel_take_no_queue_but_those_after_a_host_copy_or_a_small_fill_do()
{
    for (first, expected) in [(kernel as AddNode, true), (copy, false), (fill, false)] {
        let has_queue = leaves_a_queue(|fixture| {
            let graph = GraphBuilder::new();
            fork(fixture, graph, &first(fixture, graph, ROOT), 8, kernel);
            graph
        });
        assert_eq!(has_queue, expected);
    }
}

#[test]
fn branches_count_in_child_graphs_too_but_only_while_they_are_parallel() {
    assert!(!leaves_a_queue(|fixture| {
        let graph = graph_of(fixture, 4, kernel);
        graph.child(ROOT, graph_of(fixture, 4, fill));
        graph
    }));
    assert!(leaves_a_queue(|fixture| {
        let graph = GraphBuilder::new();
        (0..8).fold(Nodes::new(), |ends, _| fork(fixture, graph, &ends, 4, kernel));
        graph
    }));
}

#[test]
fn the_graphs_of_one_stream_share_queues_and_those_of_two_do_not() {
    for shares_a_stream in [true, false] {
        let fixture = Fixture::with_spare_streams();
        let [first, second] =
            [4, 4].map(|branches| graph_of(&fixture, branches, kernel).instantiate());
        let other_waiter = fixture.kernel("wait_for_flag");
        let has_run = later_work_runs(&fixture, |busy| {
            other_waiter.start();
            cu!(cuGraphLaunch(first, busy));
            cu!(cuGraphLaunch(second, if shares_a_stream { busy } else { fixture.stream }));
        });
        assert_eq!(has_run, shares_a_stream);
    }
}

#[test]
fn a_graph_with_nothing_ahead_of_it_takes_no_queue() {
    let fixture = Fixture::with_spare_streams();
    let graph = graph_of(&fixture, 64, kernel);
    assert!(later_work_runs(&fixture, |_| graph.start(&fixture)));
}

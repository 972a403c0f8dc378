//! Graphs of parallel kernel nodes.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::{ptr, slice, thread};

use gpu_sync_sim::{Profile, Simulator};
use gpu_sync_sys::driver::*;

use crate::support::fixture::{
    FLAG, Fixture, Launch, NOT_READY, SEEN, STARTED, VALUE, eventually, make_current, stream,
    untimed_event, with_blocking_launches,
};
use crate::support::graph_builder::{GraphBuilder, ROOT};
use crate::support::green::GreenContext;

struct Graph {
    source: CUgraph,
    executable: CUgraphExec,
    nodes: Vec<CUgraphNode>,
}

impl Graph {
    fn of(launches: &[Launch]) -> Self {
        let source = get!(cuGraphCreate(0));
        launches.iter().for_each(|launch| drop(GraphBuilder(source).kernel(ROOT, launch)));
        let mut nodes = vec![ptr::null_mut(); launches.len()];
        cu!(cuGraphGetNodes(source, nodes.as_mut_ptr(), &mut launches.len()));
        Self { source, executable: get!(cuGraphInstantiateWithFlags(source, 0)), nodes }
    }

    fn start(&self, stream: CUstream) {
        cu!(cuGraphLaunch(self.executable, stream));
    }

    fn try_update(&self, node: usize, launch: &Launch) -> u32 {
        launch.try_update(self.executable, self.nodes[node])
    }
}

#[test]
fn nodes_run_together_and_later_work_waits_for_all() {
    let fixture = Fixture::new();
    let follower = fixture.kernel("count_launches");
    Graph::of(&[
        fixture.kernel("wait_for_flag"),
        fixture.kernel("log_number"),
        fixture.kernel("wait_for_flag"),
    ])
    .start(fixture.stream);
    follower.start();
    fixture.let_device_run();
    assert_eq!([STARTED, SEEN, VALUE].map(|index| fixture.word(index)), [2, 1, 0]);
    fixture.set_flag();
    fixture.synchronize();
    assert_eq!(fixture.word(VALUE), 101);
}

#[test]
fn an_update_reaches_only_its_node_and_only_later_launches() {
    let fixture = Fixture::new();
    let logger = |number, blocks| Launch { number, blocks, ..fixture.kernel("log_number") };
    let graph = Graph::of(&[logger(10, 1), logger(20, 2)]);
    fixture.kernel("wait_for_flag").start();
    graph.start(fixture.stream);
    assert_eq!(graph.try_update(1, &logger(30, 2)), 0);
    graph.start(fixture.stream);
    fixture.set_flag();
    fixture.synchronize();
    let runs: Vec<_> =
        fixture.log(6).chunks(3).map(|run| run.iter().copied().collect::<BTreeSet<_>>()).collect();
    assert_eq!(runs, [[10, 20, 21].into(), [10, 30, 31].into()]);
}

#[test]
fn an_update_needs_the_nodes_own_context() {
    let fixture = Fixture::new();
    let green = GreenContext::of_pairs(&fixture, 1);
    let plain = fixture.kernel("log_number");
    let graph = Graph::of(&[plain.clone(), Launch { stream: green.stream(), ..plain.clone() }]);
    let updates = || [0, 1].map(|node| graph.try_update(node, &plain));
    assert_eq!(updates(), [0, 1]);
    cu!(cuCtxPushCurrent(green.context()));
    assert_eq!(updates(), [1, 0]);
}

#[test]
fn a_node_keeps_its_partition_whatever_the_stream() {
    let fixture = Fixture::new();
    let green = GreenContext::of_pairs(&fixture, 1).stream();
    for (captured_on, launched_on, sms) in [(green, fixture.stream, 2), (fixture.stream, green, 12)]
    {
        let before = fixture.word(SEEN) as usize;
        Graph::of(&[Launch { stream: captured_on, blocks: 24, ..fixture.kernel("log_sm") }])
            .start(launched_on);
        cu!(cuStreamSynchronize(launched_on));
        assert_eq!(
            BTreeSet::from_iter(fixture.log(before + 24).split_off(before)),
            (0..sms).collect()
        );
    }
}

#[test]
fn a_node_keeps_the_attributes_that_decide_its_placement() {
    let carveout = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
    let resident_blocks = |make: &dyn Fn(Launch) -> Launch| {
        let fixture = Fixture::new();
        let waiter = Launch { stream: stream(), ..fixture.kernel("wait_for_flag").whole_sm() };
        let graph = Graph::of(&[make(Launch { blocks: 12, ..waiter.clone() })]);
        waiter.start();
        graph.start(fixture.stream);
        fixture.let_device_run();
        fixture.word(STARTED) - 1
    };
    assert_eq!(resident_blocks(&|launch| launch), 11);
    assert_eq!(resident_blocks(&Launch::cooperative), 0);
    assert_eq!(resident_blocks(&|launch| launch.clustered(4)), 8);
    let small_carveout = |launch| {
        Launch { blocks: 24, shared_bytes: 50 << 10, ..launch }
            .with(carveout, |value| value.sharedMemCarveout = 0)
    };
    assert_eq!(resident_blocks(&small_carveout), 11);
}

#[test]
fn priority_and_then_the_seed_decide_the_order_of_nodes() {
    let order = |seed| {
        let fixture = Fixture::on(Simulator::with_seed(Profile::hopper().gpcs([1]), seed));
        let logger = |number| Launch { number, ..fixture.kernel("log_number").whole_sm() };
        let mut launches: Vec<_> = (0..10).map(logger).collect();
        launches[5].stream = get!(cuStreamCreateWithPriority(1, -1));
        Graph::of(&launches).start(fixture.stream);
        fixture.synchronize();
        fixture.log(10)
    };
    assert_eq!([order(1)[0], order(2)[0]], [5, 5]);
    assert_eq!(order(1), order(1));
    assert_ne!(order(1), order(2));
}

#[test]
fn each_running_node_is_one_of_the_128_grids() {
    let fixture = Fixture::new();
    let mut launches = vec![fixture.kernel("wait_for_flag"); 130];
    launches.extend(vec![fixture.kernel("log_number"); 130]);
    Graph::of(&launches).start(fixture.stream);
    eventually(|| fixture.word(STARTED) >= 128);
    fixture.let_device_run();
    assert_eq!(fixture.word(STARTED), 128);
}

#[test]
fn a_graph_holds_one_queue_and_only_with_work_behind_it() {
    for (graphs, has_work_behind, flag) in [(7, true, 1), (8, true, 0), (20, false, 1)] {
        let fixture = Fixture::with_spare_streams();
        let waiters = vec![fixture.kernel("wait_for_flag"); 2];
        let releaser = fixture.kernel("set_flag");
        for stream in (0..graphs).map(|_| stream()) {
            Graph::of(&waiters).start(stream);
            if has_work_behind {
                cu!(cuEventRecord(untimed_event(), stream));
            }
        }
        releaser.start();
        if flag == 0 {
            fixture.let_device_run()
        } else {
            fixture.synchronize()
        }
        assert_eq!(fixture.word(FLAG), flag);
    }
}

#[test]
fn a_free_on_another_thread_holds_up_a_graph() {
    let fixture = Fixture::new();
    let address = get!(cuMemAlloc(8));
    let graph = Graph::of(&[fixture.kernel("set_flag")]);
    let other = stream();
    fixture.kernel("wait_for_flag").start();
    let stalls = fixture.beside_stalled(|| cu!(cuMemFree(address)), || graph.start(other));
    assert_eq!(stalls, ["cuMemFree", "cuGraphLaunch"]);
}

#[test]
fn frees_on_another_thread_never_come_between_nodes() {
    let fixture = Fixture::new();
    let simulator = fixture.simulator;
    let graph = Graph::of(&[fixture.kernel("wait_for_flag"), fixture.kernel("set_flag")]);
    // The thread ends when the fixture kills the context.
    thread::spawn(move || {
        make_current(simulator);
        let mut address = 0;
        while code!(cuMemAlloc(&mut address, 8)) == 0 && code!(cuMemFree(address)) == 0 {}
    });
    eventually(|| simulator.calls("cuMemFree") > 0);
    for _ in 0..200 {
        fixture.flag().store(0, Ordering::Release);
        graph.start(fixture.stream);
        eventually(|| code!(cuStreamQuery(fixture.stream)) == 0);
    }
    assert_eq!(fixture.word(STARTED), 200);
}

#[test]
fn a_blocking_launch_still_runs_the_nodes_together() {
    with_blocking_launches(|| {
        let fixture = Fixture::new();
        let graph = Graph::of(&[fixture.kernel("wait_for_flag"), fixture.kernel("wait_for_flag")]);
        let flag = fixture.flag();
        thread::scope(|scope| {
            let started = fixture.shared_word(STARTED);
            scope.spawn(|| {
                eventually(|| started.load(Ordering::Acquire) == 2);
                flag.store(1, Ordering::Release);
            });
            graph.start(fixture.stream);
            assert_eq!((fixture.word(FLAG), code!(cuStreamQuery(fixture.stream))), (1, 0));
        });
    });
}

#[test]
fn runs_of_one_graph_are_serialized_and_outlast_it() {
    let fixture = Fixture::new();
    let other = stream();
    let graph = Graph::of(&[fixture.kernel("wait_for_flag")]);
    graph.start(fixture.stream);
    graph.start(other);
    assert_eq!(fixture.simulator.live_objects().executable_graphs, 1);
    cu!(cuGraphExecDestroy(graph.executable));
    cu!(cuGraphDestroy(graph.source));
    let live = fixture.simulator.live_objects();
    assert_eq!((live.graphs, live.executable_graphs), (0, 0));
    fixture.let_device_run();
    assert_eq!((fixture.word(STARTED), code!(cuStreamQuery(other))), (1, NOT_READY));
    fixture.set_flag();
    cu!(cuStreamSynchronize(other));
    assert_eq!(fixture.word(STARTED), 2);
}

#[test]
fn what_cannot_be_replayed_is_refused_with_an_explanation() {
    let fixture = Fixture::new();
    let address = get!(cuMemAlloc(8));
    let pageable = 0_u64;
    let launch = fixture.kernel("log_number");
    let copying = GraphBuilder::new();
    let source = (&raw const pageable).expose_provenance();
    copying.capture(fixture.stream, ROOT, || {
        cu!(cuMemcpyAsync(address, source as u64, 8, fixture.stream))
    });
    let codes = [
        copying.try_instantiate(),
        Graph::of(slice::from_ref(&launch)).try_update(0, &Launch { blocks: 2, ..launch }),
    ];
    assert_eq!(codes, [801; 2]);
    fixture.assert_diagnostics(&["pageable", "shape"]);
}

#[test]
fn forty_branches_stall_unless_the_pool_of_streams_has_room() {
    let stalls = |fixture: Fixture| {
        let kernels = vec![fixture.kernel("count_launches"); 40];
        kernels[0].start();
        fixture.stalls_of(&fixture.kernel("wait_for_flag"), || _ = Graph::of(&kernels))
    };
    assert_eq!(stalls(Fixture::new()), ["cuGraphInstantiateWithFlags"]);
    assert_eq!(stalls(Fixture::with_spare_streams()), [""; 0]);
}

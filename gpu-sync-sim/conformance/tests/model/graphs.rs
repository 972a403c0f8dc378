//! Graphs of parallel kernel nodes.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering;
use std::{ptr, slice, thread};

use gpu_sync_sim::{Profile, Simulator};
use gpu_sync_sys::driver::*;

use crate::builder::{Builder, FIRST};
use crate::green::Green;
use crate::rig::{
    GATE, Launch, NOT_READY, Rig, SEEN, STARTED, VALUE, enter, eventually, stream, untimed_event,
    with_blocking_launches,
};

struct Graph {
    source: CUgraph,
    executable: CUgraphExec,
    nodes: Vec<CUgraphNode>,
}

impl Graph {
    fn of(launches: &[Launch]) -> Self {
        let source = get!(cuGraphCreate(0));
        launches.iter().for_each(|launch| drop(Builder(source).kernel(FIRST, launch)));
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
    let rig = Rig::new();
    let follower = rig.kernel("count_launches");
    Graph::of(&[rig.kernel("hold"), rig.kernel("log_number"), rig.kernel("hold")])
        .start(rig.stream);
    follower.start();
    rig.settle();
    assert_eq!([STARTED, SEEN, VALUE].map(|index| rig.word(index)), [2, 1, 0]);
    rig.open_gate();
    rig.synchronize();
    assert_eq!(rig.word(VALUE), 101);
}

#[test]
fn an_update_reaches_only_its_node_and_only_later_launches() {
    let rig = Rig::new();
    let logger = |number, blocks| Launch { number, blocks, ..rig.kernel("log_number") };
    let graph = Graph::of(&[logger(10, 1), logger(20, 2)]);
    rig.kernel("hold").start();
    graph.start(rig.stream);
    assert_eq!(graph.try_update(1, &logger(30, 2)), 0);
    graph.start(rig.stream);
    rig.open_gate();
    rig.synchronize();
    let runs: Vec<_> =
        rig.log(6).chunks(3).map(|run| run.iter().copied().collect::<BTreeSet<_>>()).collect();
    assert_eq!(runs, [[10, 20, 21].into(), [10, 30, 31].into()]);
}

#[test]
fn an_update_needs_the_nodes_own_context() {
    let rig = Rig::new();
    let (green, plain) = (Green::of_pairs(&rig, 1), rig.kernel("log_number"));
    let graph = Graph::of(&[plain.clone(), Launch { stream: green.stream(), ..plain.clone() }]);
    let updates = || [0, 1].map(|node| graph.try_update(node, &plain));
    assert_eq!(updates(), [0, 1]);
    cu!(cuCtxPushCurrent(green.context()));
    assert_eq!(updates(), [1, 0]);
}

#[test]
fn a_node_keeps_its_partition_whatever_the_stream() {
    let rig = Rig::new();
    let green = Green::of_pairs(&rig, 1).stream();
    for (captured_on, launched_on, sms) in [(green, rig.stream, 2), (rig.stream, green, 12)] {
        let before = rig.word(SEEN) as usize;
        Graph::of(&[Launch { stream: captured_on, blocks: 24, ..rig.kernel("log_sm") }])
            .start(launched_on);
        cu!(cuStreamSynchronize(launched_on));
        assert_eq!(BTreeSet::from_iter(rig.log(before + 24).split_off(before)), (0..sms).collect());
    }
}

#[test]
fn a_node_keeps_the_attributes_that_decide_its_placement() {
    let carveout = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
    let resident_blocks = |make: &dyn Fn(Launch) -> Launch| {
        let rig = Rig::new();
        let holder = Launch { stream: stream(), ..rig.kernel("hold").whole_sm() };
        let graph = Graph::of(&[make(Launch { blocks: 12, ..holder.clone() })]);
        holder.start();
        graph.start(rig.stream);
        rig.settle();
        rig.word(STARTED) - 1
    };
    assert_eq!(resident_blocks(&|launch| launch), 11);
    assert_eq!(resident_blocks(&Launch::cooperative), 0);
    assert_eq!(resident_blocks(&|launch| launch.clustered(4)), 8);
    let cramped = |launch| {
        Launch { blocks: 24, shared_bytes: 50 << 10, ..launch }
            .with(carveout, |it| it.sharedMemCarveout = 0)
    };
    assert_eq!(resident_blocks(&cramped), 11);
}

#[test]
fn priority_and_then_the_seed_decide_the_order_of_nodes() {
    let order = |seed| {
        let rig = Rig::on(Simulator::with_seed(Profile::hopper().gpcs([1]), seed));
        let logger = |number| Launch { number, ..rig.kernel("log_number").whole_sm() };
        let mut launches: Vec<_> = (0..10).map(logger).collect();
        launches[5].stream = get!(cuStreamCreateWithPriority(1, -1));
        Graph::of(&launches).start(rig.stream);
        rig.synchronize();
        rig.log(10)
    };
    assert_eq!([order(1)[0], order(2)[0]], [5, 5]);
    assert_eq!(order(1), order(1));
    assert_ne!(order(1), order(2));
}

#[test]
fn each_running_node_is_one_of_the_128_grids() {
    let rig = Rig::new();
    let mut launches = vec![rig.kernel("hold"); 130];
    launches.extend(vec![rig.kernel("log_number"); 130]);
    Graph::of(&launches).start(rig.stream);
    eventually(|| rig.word(STARTED) >= 128);
    rig.settle();
    assert_eq!(rig.word(STARTED), 128);
}

#[test]
fn a_graph_holds_one_queue_and_only_with_work_behind_it() {
    for (graphs, has_work_behind, gate) in [(7, true, 1), (8, true, 0), (20, false, 1)] {
        let rig = Rig::new();
        let (waiters, releaser) = (vec![rig.kernel("hold"); 2], rig.kernel("open_gate"));
        for stream in (0..graphs).map(|_| stream()) {
            Graph::of(&waiters).start(stream);
            if has_work_behind {
                cu!(cuEventRecord(untimed_event(), stream));
            }
        }
        releaser.start();
        if gate == 0 {
            rig.settle()
        } else {
            rig.synchronize()
        }
        assert_eq!(rig.word(GATE), gate);
    }
}

#[test]
fn a_free_on_another_thread_holds_up_a_graph() {
    let (rig, address) = (Rig::new(), get!(cuMemAlloc(8)));
    let (graph, other) = (Graph::of(&[rig.kernel("open_gate")]), stream());
    rig.kernel("hold").start();
    let stalls = rig.beside_stalled(|| cu!(cuMemFree(address)), || graph.start(other));
    assert_eq!(stalls, ["cuMemFree", "cuGraphLaunch"]);
}

#[test]
fn frees_on_another_thread_never_come_between_nodes() {
    let rig = Rig::new();
    let (simulator, graph) =
        (rig.simulator, Graph::of(&[rig.kernel("hold"), rig.kernel("open_gate")]));
    // It ends when the rig kills the context.
    thread::spawn(move || {
        enter(simulator);
        let mut address = 0;
        while code!(cuMemAlloc(&mut address, 8)) == 0 && code!(cuMemFree(address)) == 0 {}
    });
    eventually(|| simulator.calls("cuMemFree") > 0);
    for _ in 0..200 {
        rig.gate().store(0, Ordering::Release);
        graph.start(rig.stream);
        eventually(|| code!(cuStreamQuery(rig.stream)) == 0);
    }
    assert_eq!(rig.word(STARTED), 200);
}

#[test]
fn a_blocking_launch_still_runs_the_nodes_together() {
    with_blocking_launches(|| {
        let rig = Rig::new();
        let graph = Graph::of(&[rig.kernel("hold"), rig.kernel("hold")]);
        let gate = rig.gate();
        thread::scope(|scope| {
            let started = rig.shared_word(STARTED);
            scope.spawn(|| {
                eventually(|| started.load(Ordering::Acquire) == 2);
                gate.store(1, Ordering::Release);
            });
            graph.start(rig.stream);
            assert_eq!((rig.word(GATE), code!(cuStreamQuery(rig.stream))), (1, 0));
        });
    });
}

#[test]
fn runs_of_one_graph_take_turns_and_outlast_it() {
    let (rig, other) = (Rig::new(), stream());
    let graph = Graph::of(&[rig.kernel("hold")]);
    graph.start(rig.stream);
    graph.start(other);
    assert_eq!(rig.simulator.live_objects().executable_graphs, 1);
    cu!(cuGraphExecDestroy(graph.executable));
    cu!(cuGraphDestroy(graph.source));
    let live = rig.simulator.live_objects();
    assert_eq!((live.graphs, live.executable_graphs), (0, 0));
    rig.settle();
    assert_eq!((rig.word(STARTED), code!(cuStreamQuery(other))), (1, NOT_READY));
    rig.open_gate();
    cu!(cuStreamSynchronize(other));
    assert_eq!(rig.word(STARTED), 2);
}

#[test]
fn what_cannot_be_replayed_is_refused_with_an_explanation() {
    let (rig, address, pageable) = (Rig::new(), get!(cuMemAlloc(8)), 0_u64);
    let launch = rig.kernel("log_number");
    let (copying, source) = (Builder::new(), (&raw const pageable).expose_provenance());
    copying
        .capture(rig.stream, FIRST, || cu!(cuMemcpyAsync(address, source as u64, 8, rig.stream)));
    let codes = [
        copying.try_instantiate(),
        Graph::of(slice::from_ref(&launch)).try_update(0, &Launch { blocks: 2, ..launch }),
    ];
    assert_eq!(codes, [801; 2]);
    rig.assert_diagnostics(&["pageable", "shape"]);
}

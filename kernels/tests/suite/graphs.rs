//! Building graphs: their nodes, their order, and what they keep alive.

use std::panic::{self, AssertUnwindSafe};
use std::{mem, thread};

use gpu_sync::{Blocks, Cluster, Cooperative, Error, Hazard, Priority};
use gpu_sync_sim::Profile;
use proptest::collection::vec;
use proptest::prelude::{Strategy, any};

use crate::raw::Raw;
use crate::rig::{LONG, Rig, Test, assert_says, check};
use crate::signals::{one_thread, signals};

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments.
    pub(crate) unsafe mod graphs {
        fn scale_add(factor: u32, term: u32, x: &mut [u32]);
        fn add_into(from: &[u32], into: &mut [u32]);
        fn run_until(flag: HostWord<u32>, count: u32);
        fn trap();
        fn poke(index: &[u32], x: &mut [u32]);
        fn poke_last(index: &[u32], x: &mut [u32]);
        fn count_threads(grid: Grid, absent: &[u32], total: &mut [u32]);
        fn note_place(sms: &mut [u32], cluster_blocks: &mut [u32]);
        fn follow(predecessor: Predecessor, x: &mut [u32]);
        fn produce(input: &[u32], passed: &mut [u32], ready: Notifier, sender: Sender<u32>);
        fn consume(passed: &[u32], ready: Listener, receiver: Receiver<u32>, output: &mut [u32]);
        fn is_odd(x: &[u32], condition: Condition<bool>);
        fn exceeds(x: &[u32], bound: u32, condition: Condition<bool>);
        fn choose(x: &[u32], condition: Condition<u32>);
        fn halve(x: &mut [u32]);
        fn stall_before_setting(watch: Watch, condition: Condition<bool>);
    }
}

#[test]
fn nodes_of_each_kind_run_in_order_on_buffers_that_are_refilled() -> Test {
    let rig = Rig::new()?;
    let kernels = graphs::load(rig.gpu)?;
    let stream = &rig.stream;
    let scale_add = kernels.scale_add.plan(stream, Blocks::new(2).threads(2))?;
    let follow = kernels.follow.plan(stream, one_thread())?;
    let mut input = rig.gpu.pinned(3)?;
    let mut output = rig.gpu.pinned(5)?;
    let mut x = stream.zeroed(5)?;
    let mut triples = stream.zeroed(20_000)?;
    let mut none = stream.zeroed::<u64>(0)?;

    let mut graph = stream.graph()?;
    let first = graph.fill(&mut x, 7)?;
    let empty = graph.fill(&mut none, 1)?;
    let another = graph.after(&[first])?.fill(&mut stream.zeroed(0)?, 1u8)?;
    graph.after(&[empty, another])?;
    graph.copy(&input, x.slice_mut(..3)?)?;
    graph.launch(scale_add.call(10, 1, &mut x))?;
    graph.launch(follow.call(&mut x))?;
    graph.copy(&x, &mut output)?;
    graph.host_step((&mut output, &input), LONG, |(output, input)| output[4] += input[2])?;
    graph.fill(&mut triples, [1u32, 2, 3])?;
    let graph = graph.finish()?;
    for round in 0..20 {
        input.write_at(0, &[round, 2, round + 3])?;
        graph.replay()?;
        assert_eq!(output.to_vec()?, [30 * round + 3, 21, 10 * round + 31, 71, 74 + round]);
    }
    assert_eq!(stream.download(&triples)?, vec![[1, 2, 3]; 20_000]);
    Ok(stream.graph()?.finish()?.replay()?.wait()?)
}

#[test]
fn branches_are_joined_by_their_buffers_and_drawn() -> Test {
    let rig = Rig::new()?;
    let add_into = graphs::load(rig.gpu)?.add_into.plan(&rig.stream, one_thread())?;
    let [mut a, mut b, mut c, mut d] = [0; 4].map(|_| rig.stream.zeroed(1).unwrap());
    let mut graph = rig.stream.graph()?;
    let first = graph.fill(&mut a, 5)?;
    graph.launch(add_into.call(&a, &mut b))?;
    graph.after(&[first])?.launch(add_into.call(&a, &mut c))?;
    graph.after(&[])?.launch(add_into.call(&b, &mut d))?;
    graph.after(&[])?.fill(&mut a, 0)?;
    let again = graph.condition(true)?;
    graph.if_then(&again, |body| body.launch(add_into.call(&c, &mut d)).map(drop))?;
    let graph = graph.finish()?;
    graph.replay()?;
    graph.replay()?;
    assert_eq!(rig.stream.download(&d)?, [30]);
    assert_eq!(
        graph.to_dot().split_whitespace().collect::<Vec<_>>().join(" "),
        "digraph { n0 [label=\"fill 4 B\", shape=box] \
         n1 [label=\"add_into\", shape=box] n0 -> n1 n2 [label=\"add_into\", shape=box] n0 -> n2 \
         n3 [label=\"add_into\", shape=box] n1 -> n3 \
         n4 [label=\"fill 4 B\", shape=box] n1 -> n4 n2 -> n4 \
         n5 [label=\"if\", shape=diamond] n3 -> n5 n4 -> n5 \
         subgraph cluster_1 { label=\"then\" n6 [label=\"add_into\", shape=box] } \
         n5 -> n6 [style=dashed] }"
    );
    Ok(())
}

#[test]
fn nodes_keep_their_clusters_and_partitions() -> Test {
    let rig = Rig::new()?;
    let kernels = graphs::load(rig.gpu)?;
    let stream = &rig.stream;
    let ([part], rest) = rig.gpu.partition([4])?;
    let mut cluster_blocks = stream.zeroed(1)?;
    let mut graph = stream.graph()?;
    let mut noted = Vec::new();
    for part in [&part, &rest] {
        let plan =
            kernels.note_place.plan(&part.stream()?, Cooperative::one_block_per_sm().threads(1))?;
        noted.push(stream.zeroed(part.sms() as usize)?);
        graph.launch(plan.call(noted.last_mut().unwrap(), &mut stream.zeroed(1)?))?;
    }
    let has_clusters = rig.gpu.limits().has_clusters();
    if has_clusters {
        let plan =
            kernels.note_place.plan(stream, Blocks::new(8).threads(1).cluster(Cluster::new(4)))?;
        graph.launch(plan.call(&mut stream.zeroed(8)?, &mut cluster_blocks))?;
    }
    drop((part, rest));
    graph.finish()?.replay()?;
    let mut sms = [stream.download(&noted[0])?, stream.download(&noted[1])?].concat();
    sms.sort_unstable();
    sms.dedup();
    assert_eq!(sms.len() as u32, rig.sms());
    assert_eq!(stream.download(&cluster_blocks)?, [if has_clusters { 4 } else { 0 }]);
    Ok(())
}

#[test]
fn arguments_are_updated_for_later_replays_only() -> Test {
    let rig = Rig::new()?;
    let kernels = graphs::load(rig.gpu)?;
    let stream = &rig.stream;
    let flag = rig.gpu.host_word(0)?;
    let plan = kernels.scale_add.plan(stream, one_thread())?;
    let other = kernels.scale_add.plan(stream, one_thread())?;
    let [mut x, mut y, mut beside] = [1; 3].map(|value| stream.upload(&[value]).unwrap());
    let mut graph = stream.graph()?;
    let node = graph.launch(plan.call(2, 0, &mut x))?;
    let fill = graph.after(&[])?.fill(&mut beside, 4)?;
    let mut graph = graph.finish()?;

    kernels.run_until.plan(stream, one_thread())?.launch(&flag, 1)?;
    graph.replay()?;
    graph.update(node, [plan.call(5, 1, &mut y)])?;
    graph.replay()?;
    flag.store(1, std::sync::atomic::Ordering::SeqCst);
    assert_says(
        graph.update(node, [plan.call(1, 1, &mut beside)]),
        "would share a buffer with `fill 4 B`",
    );
    assert_says(
        graph.update(node, [other.call(1, 1, &mut y)]),
        "call 0 must be of the original plan",
    );
    assert_says(graph.update(node, []), "the number of calls is 0, not 1");
    assert_says(graph.update(fill, []), "is no launch");
    let foreign = stream.graph()?.fill(&mut x, 0)?;
    assert_says(graph.update(foreign, []), "another graph's node");
    graph.replay()?;
    assert_eq!([stream.download(&x)?, rig.gpu.stream()?.download(&y)?], [[2], [31]]);
    Ok(())
}

#[test]
fn a_node_has_its_plans_priority_or_else_that_of_its_plans_stream() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let simulator = rig.simulator()?;
    let halve = graphs::load(rig.gpu)?.halve;
    let urgent = rig.gpu.stream_with_priority(Priority::HIGHEST)?;
    let mut x = rig.stream.upload(&[8])?;
    let mut graph = rig.stream.graph()?;
    for (plan, attributes) in [
        (halve.plan(&rig.stream, one_thread())?, 0),
        (halve.plan(&urgent, one_thread())?, 1),
        (halve.plan(&urgent, one_thread().priority(Priority::NORMAL))?, 0),
    ] {
        let before = simulator.calls("cuGraphKernelNodeSetAttribute");
        graph.launch(plan.call(&mut x))?;
        assert_eq!(simulator.calls("cuGraphKernelNodeSetAttribute") - before, attributes);
    }
    graph.finish()?.replay()?;
    assert_eq!(rig.stream.download(&x)?, [1]);
    Ok(())
}

#[test]
fn an_update_is_allowed_just_when_edges_order_its_buffers() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let add_into = graphs::load(rig.gpu)?.add_into.plan(stream, one_thread())?;
    // What a node reads, and what it writes: two different buffers of five.
    let uses = || (0..5usize, 1..5usize).prop_map(|(from, offset)| [from, (from + offset) % 5]);
    let cases = (vec((uses(), any::<bool>()), 2..8), vec((0..8usize, uses()), 1..12));
    check(rig.scaled(200, 30), cases, |(nodes, updates)| {
        let mut buffers =
            (1..=5).map(|value| stream.upload(&[value])).collect::<Result<Vec<_>, _>>()?;
        let conflict = |ours: [usize; 2], theirs: [usize; 2]| {
            ours.contains(&theirs[1]) || theirs.contains(&ours[1])
        };
        let mut graph = stream.graph()?;
        let mut added = Vec::new();
        let mut uses = Vec::new();
        // For each node, a bit for itself and for each that it follows.
        let mut follows: Vec<u8> = Vec::new();
        for (index, &(own, starts_branch)) in nodes.iter().enumerate() {
            if starts_branch {
                graph.after(&[])?;
            }
            let [from, into] = buffers.get_disjoint_mut(own)?;
            added.push(graph.launch(add_into.call(&*from, into))?);
            let is_before = |&other: &usize| {
                conflict(own, uses[other]) || (!starts_branch && other + 1 == index)
            };
            follows.push(
                (0..index).filter(is_before).fold(1 << index, |all, other| all | follows[other]),
            );
            uses.push(own);
        }
        let mut graph = graph.finish()?;
        for (index, own) in updates {
            let index = index % uses.len();
            let is_ordered = |other: usize| follows[index.max(other)] >> index.min(other) & 1 == 1;
            let is_safe =
                (0..uses.len()).all(|other| is_ordered(other) || !conflict(own, uses[other]));
            let [from, into] = buffers.get_disjoint_mut(own)?;
            assert_eq!(graph.update(added[index], [add_into.call(&*from, into)]).is_ok(), is_safe);
            if is_safe {
                uses[index] = own;
            }
        }
        graph.replay()?;
        let mut expected = [1, 2, 3, 4, 5];
        uses.iter().for_each(|&[from, into]| expected[into] += expected[from]);
        // Another stream waits for the replay only if that is known to write the buffer.
        let other = rig.gpu.stream()?;
        for (buffer, expected) in buffers.iter().zip(expected) {
            assert_eq!(other.download(buffer)?, [expected]);
        }
        Ok(true)
    });
    Ok(())
}

#[test]
fn an_update_of_a_notifier_is_checked_against_the_nodes_that_wait() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let kernels = signals::load(rig.gpu)?;
    let wait = kernels.wait_for.plan(stream, one_thread().deadline(LONG))?;
    let raise = kernels.raise_each.plan(stream, one_thread())?;
    let (awaited, listener) = stream.host_signals(1)?;
    let (unrelated, _) = stream.host_signals(1)?;
    let mut graph = stream.graph()?;
    let before = graph.launch(raise.call(&awaited, 0, 1))?;
    graph.launch(wait.call(&listener, 0, 1, 0, &mut stream.zeroed(1)?))?;
    let after = graph.launch(raise.call(&awaited, 0, 1))?;
    let mut graph = graph.finish()?;
    let mut update = |node, signals| graph.update(node, [raise.call(signals, 0, 1)]);
    let assert_hidden = |result| {
        assert_fails!(result, Error::WouldStall { hazard: Hazard::HiddenWait { .. }, .. });
    };
    assert_hidden(update(before, &unrelated));
    update(after, &unrelated)?;
    update(before, &unrelated)?;
    assert_hidden(update(after, &awaited));

    // Admission sees that the replay needs the signal from outside.
    let replay = graph.replay()?;
    assert_hidden(raise.launch(&awaited, 0, 1).map(drop));
    awaited.notify(0, 1)?;
    replay.wait()?;
    graph.update(before, [raise.call(&awaited, 0, 1)])?;
    graph.replay()?;
    raise.launch(&awaited, 0, 1)?.wait()?;
    assert_eq!(listener.load(0)?, 3);
    Ok(())
}

#[test]
fn an_update_that_is_refused_changes_nothing() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let kernels = signals::load(rig.gpu)?;
    let wait = kernels.wait_for.plan(stream, one_thread())?;
    let raise = kernels.raise_each.plan(stream, one_thread())?;
    let (start, started) = stream.host_signals(1)?;
    let (end, ended) = stream.host_signals(1)?;
    let mut done = stream.zeroed(1)?;
    let mut graph = stream.graph()?;
    let first = graph.launch(wait.call(&started, 0, 1, 0, &mut done))?;
    let second = graph.launch(raise.call(&end, 0, 1))?;
    let mut graph = graph.finish()?;

    assert_fails!(
        graph.update(first, [wait.call(&ended, 0, 1, 0, &mut done)]),
        Error::WouldStall { hazard: Hazard::HiddenWait { .. }, .. }
    );
    // The replay would stall if the first node had changed.
    graph.update(second, [raise.call(&end, 0, 2)])?;
    start.notify(0, 1)?;
    graph.replay()?.wait()?;
    assert_eq!(ended.load(0)?, 2);
    Ok(())
}

#[test]
fn a_graph_is_not_replayed_after_the_driver_has_failed_an_update() -> Test {
    const CALL: &str = "cuGraphExecKernelNodeSetParams";
    let rig = Rig::simulated(gpu_sync_sim::Profile::hopper())?;
    let halve = graphs::load(rig.gpu)?.halve.plan(&rig.stream, one_thread())?;
    let mut graph = rig.stream.graph()?;
    let node = graph.launch(halve.call(&mut rig.stream.zeroed(1)?))?;
    let mut graph = graph.finish()?;
    rig.simulator()?.fail_call(CALL, 0, 999)?;
    assert_says(graph.update(node, [halve.call(&mut rig.stream.zeroed(1)?)]), CALL);
    // The driver's node still names the first buffer, which the graph has let go of.
    assert_says(graph.replay(), CALL);
    Ok(())
}

#[test]
fn a_graph_outlives_its_buffers_its_host_data_and_its_module() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let mut total = rig.stream.zeroed(1000)?;
    let graph = {
        let add_into =
            graphs::load(rig.gpu)?.add_into.plan(&rig.gpu.stream()?, Blocks::new(4).threads(8))?;
        let mut staged = rig.gpu.pinned(1000)?;
        let mut terms = stream.zeroed(1000)?;
        let own = vec![3; 1000];
        let mut graph = stream.graph()?;
        graph.host_step(&mut staged, LONG, move |staged| staged.copy_from_slice(&own))?;
        graph.copy(&staged, &mut terms)?;
        graph.launch(add_into.call(&terms, &mut total))?;
        graph.finish()?
    };
    stream.synchronize()?;
    rig.gpu.reclaim()?;
    let mut reused = (stream.upload(&[9; 1000])?, rig.gpu.pinned(1000)?);
    (0..3).try_for_each(|_| graph.replay().map(drop))?;
    drop(graph);
    reused.1.write_at(0, &[9; 1000])?;
    assert_eq!(stream.download(&total)?, [9; 1000]);
    assert_eq!([stream.download(&reused.0)?, reused.1.to_vec()?], [[9; 1000]; 2]);
    Ok(())
}

#[test]
fn a_dropped_graph_or_builder_leaves_nothing_behind() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let kernels = graphs::load(rig.gpu)?;
    let stream = &rig.stream;
    let round = |finishes: bool| -> Test<_> {
        let mut graph = stream.graph()?;
        let count_threads =
            kernels.count_threads.plan(stream, Cooperative::blocks(2).threads(2))?;
        let condition = graph.condition(true)?;
        let absent = stream.upload(&[9])?;
        let mut total = stream.zeroed(1)?;
        graph.host_step((), LONG, |()| {})?;
        graph.if_then(&condition, |body| {
            body.launch(count_threads.call(&absent, &mut total)).map(drop)
        })?;
        if finishes {
            graph.finish()?.replay()?.wait()?;
        }
        Ok(())
    };
    let settled = || -> Test<_> {
        stream.synchronize()?;
        rig.gpu.reclaim()?;
        Ok(rig.simulator()?.live_objects())
    };
    round(true)?;
    let before = settled()?;
    [true, false, true].into_iter().try_for_each(round)?;
    let after = settled()?;
    assert_eq!(
        (after.graphs, after.executable_graphs, after.device_allocations),
        (0, 0, before.device_allocations)
    );
    Ok(())
}

#[test]
fn forgetting_or_panicking_half_way_frees_nothing_in_use() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let add_into = graphs::load(rig.gpu)?.add_into.plan(&rig.stream, one_thread())?;
    let mut total = stream.zeroed(1)?;
    let mut graph = stream.graph()?;
    graph.launch(add_into.call(&stream.upload(&[4])?, &mut total))?;
    let in_capture = AssertUnwindSafe(|| graph.capture(|_| -> Test { panic!("in a capture") }));
    assert!(panic::catch_unwind(in_capture).is_err());
    let graph = graph.finish()?;
    mem::forget((graph.replay()?.into_future(), graph.replay()?.then(drop)?, stream.graph()?));
    mem::forget(graph);

    let mut spoilt = stream.graph()?;
    let condition = spoilt.condition(true)?;
    let in_body = AssertUnwindSafe(|| spoilt.if_then(&condition, |_| panic!("in a body")));
    assert!(panic::catch_unwind(in_body).is_err());
    assert_says(spoilt.finish(), "it cannot be finished from within a body");

    let mut spoilt = stream.graph()?;
    let outer = spoilt.condition(true)?;
    let inner = spoilt.condition(true)?;
    let caught = spoilt.if_then(&outer, |body| {
        let in_loop = AssertUnwindSafe(|| body.while_loop(&inner, |_| panic!("in a loop")));
        assert!(panic::catch_unwind(in_loop).is_err());
        Ok(())
    });
    assert_says(caught, "failed or panicked half way");

    let reused = stream.upload(&[100])?;
    add_into.launch(&reused, &mut total)?;
    assert_eq!(stream.download(&total)?, [108]);
    Ok(())
}

#[test]
fn another_librarys_calls_are_one_node_with_the_buffers_that_it_names() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let raw = Raw::enter(rig.gpu)?;
    let add_into = graphs::load(rig.gpu)?.add_into.plan(stream, one_thread())?;
    let mut x = stream.zeroed(2)?;
    let mut y = stream.zeroed::<u32>(2)?;
    let mut graph = stream.graph()?;
    graph.launch(add_into.call(&stream.upload(&[1, 2])?, &mut x))?;
    graph.after(&[])?.capture(|capture| -> Test {
        let from = capture.reads(&x)?;
        let into = capture.writes(&mut y)?;
        // SAFETY: both have 8 bytes, and the graph keeps them.
        unsafe {
            call!(raw, cuMemsetD32Async(into, 9, 2, capture.raw_stream()));
            call!(raw, cuMemcpyAsync(into, from + 4, 4, capture.raw_stream()));
        }
        Ok(())
    })?;
    assert!(graph.capture(|_| -> Test { Err("its own error".into()) }).is_err());
    graph.capture(|_| Ok::<_, Error>(()))?;
    let graph = graph.finish()?;
    drop(x);
    graph.replay()?;
    graph.replay()?;
    assert_eq!(rig.gpu.stream()?.download(&y)?, [4, 9]);
    Ok(())
}

#[test]
fn a_node_may_wait_only_for_its_group_an_earlier_node_or_other_work() -> Test {
    let rig = Rig::new()?;
    let kernels = signals::load(rig.gpu)?;
    let stream = &rig.stream;
    let wait = kernels.wait_for.plan(stream, one_thread().deadline(LONG))?;
    let raise = kernels.raise_each.plan(&rig.gpu.stream()?, one_thread())?;
    let (notifier, listener) = stream.signals(1)?;
    let mut done = stream.zeroed(1)?;
    let mut build = |raises_first: bool, raises_last: Option<bool>| {
        let mut graph = stream.graph()?;
        if raises_first {
            graph.launch(raise.call(&notifier, 0, 1))?;
        }
        let node = graph.launch(wait.call(&listener, 0, 1, 0, &mut done))?;
        if let Some(follows) = raises_last {
            graph.after(&[node][..follows.into()])?.launch(raise.call(&notifier, 0, 1))?;
        }
        graph.finish()
    };
    for follows in [false, true] {
        assert_fails!(
            build(false, Some(follows)),
            Error::WouldStall { hazard: Hazard::HiddenWait { .. }, .. }
        );
    }
    let whole = build(true, Some(true))?;
    let waiting = build(false, None)?;
    let replay = waiting.replay()?;
    // A small graph needs no gap.
    build(true, None)?;
    raise.launch(&notifier, 0, 1)?;
    replay.wait()?;
    Ok(whole.replay()?.wait()?)
}

#[test]
fn replays_launches_and_the_host_take_turns_with_a_buffer_from_any_thread() -> Test {
    let rig = Rig::new()?;
    let kernels = graphs::load(rig.gpu)?;
    let rounds = rig.scaled(2000, 100);
    let mut counts = rig.gpu.pinned(64)?;
    let plan = kernels.scale_add.plan(&rig.stream, one_thread())?;
    let mut build = || {
        let mut graph = rig.gpu.stream()?.graph()?;
        graph.launch(plan.call(1, 1, &mut counts))?;
        graph.finish()
    };
    let graphs = [build()?, build()?];
    thread::scope(|scope| -> Test {
        for graph in [&graphs[0], &graphs[0], &graphs[1]] {
            scope.spawn(move || (0..rounds).for_each(|_| graph.replay().unwrap().wait().unwrap()));
        }
        for _ in 0..rounds {
            plan.launch(1, 1, &mut counts)?;
            let seen = counts.to_vec()?;
            assert_eq!(seen, [seen[0]; 64]);
        }
        Ok(())
    })?;
    assert_eq!(counts.to_vec()?, [4 * rounds; 64]);
    Ok(())
}

#[test]
fn a_graph_whose_capture_was_spoilt_is_not_used_or_destroyed() -> Test {
    const CAPTURE_INVALIDATED: u32 = 901;
    let rig = Rig::simulated(gpu_sync_sim::Profile::hopper())?;
    let simulator = rig.simulator()?;
    let mut graph = rig.stream.graph()?;
    simulator.fail_call("cuStreamEndCapture", 0, CAPTURE_INVALIDATED)?;
    assert_fails!(graph.fill(&mut rig.stream.zeroed(1)?, 1u32), Error::Driver(_));
    assert_says(graph.condition(true), "an earlier call on its builder failed");
    drop(graph);
    rig.gpu.reclaim()?;
    assert_eq!(simulator.calls("cuGraphDestroy"), 0);
    Ok(())
}

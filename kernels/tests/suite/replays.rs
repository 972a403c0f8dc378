//! State, failures and waiters from one replay of a graph to the next.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, mpsc};
use std::{mem, thread};

use gpu_sync::{Blocks, Buffer, Cooperative, Error, Hazard, Pinned};
use gpu_sync_sim::{Profile, Simulator};

use crate::all_or_nothing::BlockedStream;
use crate::controls::free_memory;
use crate::graphs::graphs;
use crate::raw::Raw;
use crate::rig::{LONG, Rig, SHORT, Test, assert_says, beside, line_of, until};
use crate::signals::{one_thread, signals};

#[test]
fn a_consumer_never_reads_an_earlier_replays_input_from_a_slow_producer() -> Test {
    let rig = Rig::new()?;
    let kernels = graphs::load(rig.gpu)?;
    let stream = &rig.stream;
    let config = one_thread().deadline(LONG);
    let produce = kernels.produce.plan(stream, config)?;
    let consume = kernels.consume.plan(stream, config)?;
    let (ready, is_ready) = stream.signals(1)?;
    let (sender, receiver) = stream.channel(1)?;
    let mut input = stream.zeroed(2)?;
    let mut passed = stream.zeroed(1)?;
    let mut output = rig.gpu.pinned(2)?;
    let mut graph = stream.graph()?;
    let passed = passed.share();
    graph.reset(&ready)?;
    graph.group([
        consume.call(passed, &is_ready, &receiver, &mut output),
        produce.call(&input, passed, &ready, &sender),
    ])?;
    let graph = graph.finish()?;
    for round in 1..=1000 {
        stream.write(&[round, !round], &mut input)?;
        graph.replay()?;
        assert_eq!(output.to_vec()?, [round, !round]);
    }
    Ok(())
}

#[test]
fn a_stall_in_one_replay_is_reported_and_spares_those_before_it() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let count_threads = graphs::load(rig.gpu)?
        .count_threads
        .plan(stream, Cooperative::blocks(4).threads(8).deadline(SHORT))?;
    let [mut absent, mut total, mut second] =
        [9, 0, 0].map(|value| stream.upload(&[value]).unwrap());
    // One plan, as two nodes that may run at once.
    let mut graph = stream.graph()?;
    graph.launch(count_threads.call(&absent, &mut total))?;
    graph.after(&[])?.launch(count_threads.call(&stream.upload(&[9])?, &mut second))?;
    let graph = graph.finish()?;

    let before = [graph.replay()?, graph.replay()?];
    stream.fill(&mut absent, 2)?;
    let failing = graph.replay()?;
    let after = graph.replay()?;
    let stall = assert_fails!(after.wait(), Error::Stalled(stall) => stall);
    assert_eq!(stall.site().line(), line_of(include_str!("graphs.cu"), "// the sum"));
    assert_says(failing.wait(), "3 of 4 blocks arrived; block 2 had exited");
    before.iter().try_for_each(|replay| replay.wait())?;

    stream.acknowledge()?;
    stream.fill(&mut absent, 9)?;
    graph.replay()?;
    count_threads.launch(&absent, &mut total)?;
    assert_eq!(stream.download(&total)?, [4 * 32]);
    Ok(())
}

#[test]
fn a_bad_index_in_a_plain_graph_fails_its_own_replay_and_none_before() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let kernels = graphs::load(rig.gpu)?;
    let halve = kernels.halve.plan(stream, one_thread())?;
    let mut index = stream.zeroed(1)?;
    let mut x = stream.zeroed(2)?;
    // More replays than the host keeps a record of, and grids that are not all resident.
    let grids = [[1, 1, 1], [2, 1, 1], [3, 1, 1], [rig.scaled(5000, 50), 1, 1], [2, 7, 3]];
    let runs = [(1, 4), (256, 0), (64, 1500), (64, 7), (32, 5)];
    for (blocks, (threads, sound)) in grids.into_iter().zip(runs) {
        let poke = kernels.poke_last.plan(stream, Blocks::new(blocks).threads(threads))?;
        let mut graph = stream.graph()?;
        graph.launch(poke.call(&index, &mut x))?;
        graph.after(&[])?.launch(halve.call(&mut stream.zeroed(1)?))?;
        let graph = graph.finish()?;

        stream.fill(&mut index, 1)?;
        let mut before = (0..sound).map(|_| graph.replay()).collect::<Result<Vec<_>, _>>()?;
        before.push(stream.fill(&mut index, 2)?);
        let after = (0..600).map(|_| graph.replay()).collect::<Result<Vec<_>, _>>()?;
        for work in after.iter().rev() {
            assert_says(work.wait(), "`poke_last` used index 2 of a span of 2");
        }
        before.iter().try_for_each(|work| work.wait())?;
        assert_fails!(rig.gpu.stream()?.download(&x), Error::BadIndex(_));
        stream.acknowledge()?;
    }
    Ok(())
}

#[test]
fn a_plain_replay_is_one_enqueueing_call() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let stream = &rig.stream;
    let simulator = rig.simulator()?;
    let mut graph = stream.graph()?;
    graph.launch(
        graphs::load(rig.gpu)?.halve.plan(stream, one_thread())?.call(&mut stream.zeroed(1)?),
    )?;
    let graph = graph.finish()?;
    let _current = Raw::enter(rig.gpu)?;
    let before = simulator.total_calls();
    (0..100).try_for_each(|_| graph.replay().map(drop))?;
    assert_eq!(simulator.total_calls() - before, 100);
    Ok(())
}

#[test]
fn cancelling_a_replay_spares_the_one_that_is_running() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let wait = signals::load(rig.gpu)?.wait_for.plan(stream, one_thread().deadline(LONG))?;
    let (notifier, listener) = stream.host_signals(1)?;
    let mut graph = stream.graph()?;
    let node = graph.launch(wait.call(&listener, 0, 1, 0, &mut stream.zeroed(1)?))?;
    let mut graph = graph.finish()?;
    let running = graph.replay()?;
    graph.update(node, [wait.call(&listener, 0, 2, 0, &mut stream.zeroed(1)?)])?;
    let queued = graph.replay()?;
    queued.cancel();
    assert_says(running.wait_for(SHORT), "`wait_for` was still running");
    notifier.notify(0, 1)?;
    running.wait()?;
    assert_fails!(queued.wait_for(LONG / 2), Error::Cancelled);
    Ok(())
}

#[test]
fn replays_behind_a_waiter_are_held_before_the_driver_would_block() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let halve = graphs::load(rig.gpu)?.halve.plan(&rig.stream, one_thread())?;
    for nodes in [1, 30, 500] {
        let (notifier, listener) = stream.host_signals(1)?;
        let mut x = stream.zeroed(1)?;
        let mut graph = stream.graph()?;
        (0..nodes).try_for_each(|_| graph.launch(halve.call(&mut x)).map(drop))?;
        let graph = graph.finish()?;
        stream.after_signal(&listener, 0, 1, LONG / 4)?;
        (0..(100 + 900 / nodes)).try_for_each(|_| graph.replay().map(drop))?;
        assert!(crate::rig::is_held(&stream.completion()));
        notifier.notify(0, 1)?;
        stream.synchronize()?;
    }
    Ok(())
}

#[test]
fn every_replay_waits_for_its_slow_host_step() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let scale_add = graphs::load(rig.gpu)?.scale_add.plan(&rig.stream, one_thread())?;
    let mut x = rig.gpu.pinned(1)?;
    let calls = rig.gpu.host_word(0)?;
    let mut graph = stream.graph()?;
    graph.launch(scale_add.call(3, 0, &mut x))?;
    graph.host_step(&mut x, LONG, |x| {
        thread::sleep(SHORT / 100);
        x[0] = x[0].wrapping_add(1);
    })?;
    graph.launch(scale_add.call(5, 2, &mut x))?;
    let counted = calls.clone();
    graph.after(&[])?.host_step((), LONG, move |()| _ = counted.fetch_add(1, SeqCst))?;
    let graph = graph.finish()?;
    (0..1000).try_for_each(|_| graph.replay().map(drop))?;
    let expected = (0..1000).fold(0u32, |x, _| x.wrapping_mul(15).wrapping_add(7));
    assert_eq!((x.to_vec()?, calls.load(SeqCst)), (vec![expected], 1000));
    Ok(())
}

#[test]
fn a_step_that_fails_in_one_replay_stops_the_kernels_after_it_until_acknowledged() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let raise = signals::load(rig.gpu)?.raise_each.plan(&rig.stream, one_thread())?;
    let (notifier, listener) = stream.host_signals(1)?;
    let mut graph = stream.graph()?;
    let mut calls = 0;
    graph.host_step((), 10 * SHORT, move |()| {
        calls += 1;
        if calls == 2 {
            // With no hook, since printing a backtrace could outlast the deadline.
            std::panic::resume_unwind(Box::new(()));
        }
        thread::sleep(SHORT * if calls == 4 { 15 } else { 0 });
    })?;
    graph.launch(raise.call(&notifier, 0, 1))?;
    let graph = graph.finish()?;
    for (raised, cause) in [(1, "a host step panicked"), (2, "its host step had not returned")] {
        let sound = graph.replay()?;
        let _ = graph.replay()?;
        let after = graph.replay()?;
        assert_says(after.wait(), cause);
        sound.wait()?;
        assert!(stream.acknowledge()?.is_some());
        assert_eq!(listener.load(0)?, raised);
    }
    Ok(())
}

#[test]
fn a_replay_that_the_driver_refuses_leaves_the_next_one_its_step() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let mut x = rig.gpu.pinned::<u32>(1)?;
    let mut graph = rig.stream.graph()?;
    graph.host_step(&mut x, LONG, |x| x[0] += 1)?;
    let graph = graph.finish()?;
    for call in ["cuStreamBatchMemOp", "cuGraphLaunch"] {
        rig.simulator()?.fail_call(call, 0, 999)?;
        assert_says(graph.replay(), call);
        graph.replay()?.wait_for(LONG)?;
    }
    assert_eq!(x.to_vec()?, [2]);
    Ok(())
}

#[test]
fn each_branch_that_waits_takes_a_hardware_queue() -> Test {
    let rig = Rig::new()?;
    let (notifier, listener) = rig.stream.host_signals(1)?;
    let other = rig.gpu.stream()?;
    let build = |branches| -> Test<_> {
        let mut graph = rig.stream.graph()?;
        for listener in vec![listener.clone(); branches] {
            graph.after(&[])?.host_step((), LONG, move |()| listener.wait(0, 1, LONG).unwrap())?;
            graph.host_step((), LONG, drop)?;
        }
        Ok(graph.finish()?)
    };
    let seven = build(7)?;
    let eight = build(8)?;
    assert_fails!(eight.replay(), Error::WouldStall { hazard: Hazard::HardwareQueues { .. }, .. });
    let replay = seven.replay()?;
    // The host does this step's waiting, so it takes no queue.
    other.host_step((), LONG, drop)?;
    other.notify(&notifier, 0, 1)?;
    Ok(replay.wait()?)
}

#[test]
fn a_long_transfer_sees_one_replay_while_another_thread_keeps_replaying() -> Test {
    const WORDS: usize = 3 << 20;
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let mut graph = rig.gpu.stream()?.graph()?;
    let mut on_device = stream.zeroed::<u32>(WORDS)?;
    let mut pinned = rig.gpu.pinned(4)?;
    graph.fill(&mut on_device, 7)?;
    graph.fill(&mut pinned, 7u32)?;
    let graph = graph.finish()?;
    // It always has a replay queued.
    let last = Mutex::new(graph.replay()?);
    let replay = || Ok(mem::replace(&mut *last.lock().unwrap(), graph.replay()?).wait()?);
    beside(replay, || {
        for round in 0..rig.scaled(30, 3) {
            stream.write(&vec![round; WORDS], &mut on_device)?;
            let seen = stream.download(&on_device)?;
            assert_eq!([seen[WORDS / 2], seen[WORDS - 1]], [seen[0]; 2]);
            pinned.write_at(0, &[round; 4])?;
        }
        Ok(())
    })
}

#[test]
fn a_graphs_closures_end_with_its_last_replay() -> Test {
    let rig = Rig::new()?;
    let (sender, receiver) = mpsc::channel();
    let mut graph = rig.stream.graph()?;
    graph.host_step((), LONG, move |()| sender.send(()).unwrap())?;
    let graph = graph.finish()?;
    (0..5).try_for_each(|_| graph.replay().map(drop))?;
    drop(graph);
    assert_eq!(receiver.iter().count(), 5);
    Ok(())
}

#[test]
fn a_replay_waits_while_the_host_reads_one_of_its_buffers() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let mut words = rig.gpu.pinned(1)?;
    let mut graph = stream.graph()?;
    graph.fill(&mut words, 2u32)?;
    let graph = graph.finish()?;
    for is_download in [false, true] {
        let blocked = BlockedStream::new(stream)?;
        stream.fill(&mut words, 1)?;
        thread::scope(|scope| -> Test {
            let reading =
                scope.spawn(|| if is_download { other.download(&words) } else { words.to_vec() });
            thread::sleep(SHORT * 10);
            let replaying = scope.spawn(|| graph.replay());
            thread::sleep(SHORT * 2);
            let has_waited = !replaying.is_finished();
            drop(blocked);
            assert!(has_waited, "download: {is_download}");
            assert_eq!(reading.join().unwrap()?, [1]);
            Ok(replaying.join().unwrap()?.wait()?)
        })?;
    }
    Ok(())
}

/// Waits until so many calls are blocked in the simulator's driver.
fn until_blocked(simulator: Simulator, calls: usize) -> Test {
    until(|| Ok(simulator.stalled_calls().len() >= calls))
}

#[test]
fn a_replay_that_is_blocked_in_the_driver_holds_up_the_users_of_its_buffers_and_no_others() -> Test
{
    let rig = Rig::simulated(Profile::hopper())?;
    let gpu = rig.gpu;
    let simulator = rig.simulator()?;
    let run_until = graphs::load(gpu)?.run_until.plan(&gpu.stream()?, one_thread())?;
    let flag = gpu.host_word(0)?;
    let other = gpu.stream()?;
    let mut copy = other.zeroed(1)?;
    let mut words = gpu.pinned(1)?;
    let mut unrelated = gpu.pinned(1)?;
    let graph_that_fills = |words: &mut Buffer<u32, Pinned>| {
        let mut graph = rig.stream.graph()?;
        graph.fill(words, 2)?;
        graph.finish()
    };
    let graph = graph_that_fills(&mut words)?;
    let _unrelated_graph = graph_that_fills(&mut unrelated)?;

    // `cuMemFree` waits for this kernel, and blocks every launch meanwhile.
    let running = run_until.launch(&flag, 1)?;
    thread::scope(|scope| -> Test {
        let freeing = scope.spawn(|| free_memory(gpu));
        until_blocked(simulator, 1)?;
        let replaying = scope.spawn(|| graph.replay());
        until_blocked(simulator, 2)?;
        assert_eq!(unrelated.to_vec()?, [0]);
        assert!(!running.is_done()?);

        let reading = scope.spawn(|| words.to_vec());
        let copying = scope.spawn(|| other.copy(&words, &mut copy));
        thread::sleep(SHORT * 5);
        flag.store(1, SeqCst);
        assert_eq!(reading.join().unwrap()?, [2]);
        copying.join().unwrap()?;
        replaying.join().unwrap()?;
        freeing.join().unwrap()
    })?;
    assert_eq!(other.download(&copy)?, [2]);
    Ok(())
}

#[test]
fn a_replay_waits_while_another_thread_orders_a_use_of_one_of_its_buffers() -> Test {
    /// More than a stream's queue holds.
    const OPERATIONS: usize = 1100;
    let rig = Rig::simulated(Profile::hopper())?;
    let gpu = rig.gpu;
    let simulator = rig.simulator()?;
    let full = gpu.stream()?;
    let run_until = graphs::load(gpu)?.run_until.plan(&full, one_thread())?;
    let flag = gpu.host_word(0)?;
    let scratch = full.zeroed::<u32>(1)?;
    let mut copy = full.zeroed(1)?;
    let mut words = rig.stream.zeroed(1)?;
    let mut graph = rig.stream.graph()?;
    graph.fill(&mut words, 2u32)?;
    let graph = graph.finish()?;
    rig.stream.fill(&mut words, 1)?;
    run_until.launch(&flag, 1)?;
    let overfill = || -> Test {
        let raw = Raw::enter(gpu)?;
        for _ in 0..OPERATIONS {
            // SAFETY: `scratch` has one word, and outlives the download at the test's end.
            unsafe { call!(raw, cuMemsetD32Async(scratch.as_raw(), 0, 1, full.as_raw())) };
        }
        Ok(())
    };

    thread::scope(|scope| -> Test {
        let overfilling = scope.spawn(overfill);
        until_blocked(simulator, 1)?;
        // This blocks as it makes `full` wait for the fill, before its read has been recorded. A
        // replay that was queued now would not know of the read.
        let copying = scope.spawn(|| full.copy(&words, &mut copy));
        until_blocked(simulator, 2)?;
        let replaying = scope.spawn(|| graph.replay());
        thread::sleep(SHORT * 5);
        flag.store(1, SeqCst);
        copying.join().unwrap()?;
        replaying.join().unwrap()?;
        overfilling.join().unwrap()
    })?;
    assert_eq!([full.download(&copy)?, full.download(&words)?], [[1], [2]]);
    Ok(())
}

//! Signals between blocks, kernels, streams and the host.

use std::thread;
use std::time::Duration;

use gpu_sync::{Blocks, Config, Cooperative, Deadline, Error, Group, Stream, SyncDomain, WaitKind};
use gpu_sync_sim::Profile;

use crate::rig::{LONG, Rig, SHORT, Test, assert_says, block_on, line_of};

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments.
    pub(crate) unsafe mod signals {
        fn wait_for(signals: Listener, index: u64, count: u64, form: u32, done: &mut [u32]);
        fn raise_each(signals: Notifier, index: u64, count: u64);
        fn relay(from: Listener, onward: Notifier);
        fn publish(words: &mut [u32], index: u32, written: Notifier);
        fn ping_pong(theirs: Listener, ours: Notifier, side: u32, rounds: u32, words: &mut [u32], right_rounds: &mut [u32]);
        fn wavefront(ready: Listener, done: Notifier, side: u32, tiles: &mut [u32]);
        fn chain_backwards(ready: Listener, done: Notifier);
        fn pipeline(watch: Watch, input: Listener, done: &mut [u32]);
    }
}

const SOURCE: &str = include_str!("signals.cu");

pub(crate) fn one_thread() -> Config<Blocks> {
    Blocks::new(1).threads(1)
}

/// Runs a test with each kind of signal.
macro_rules! on_both_kinds {
    (|$new:ident| $body:block) => {{
        {
            let $new = Stream::signals;
            $body
        }
        let $new = Stream::host_signals;
        $body
    }};
}

#[test]
fn each_form_of_wait_ends_at_the_count_and_no_sooner() -> Test {
    let rig = Rig::new()?;
    let kernels = signals::load(rig.gpu)?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let wait = kernels.wait_for.plan(stream, Blocks::new(3).threads(40).deadline(LONG))?;
    let raise = kernels.raise_each.plan(&other, Blocks::new(2).threads(5))?;
    on_both_kinds!(|new| {
        for form in 0..3 {
            let (notifier, listener) = new(stream, 3)?;
            let mut done = stream.zeroed(120)?;
            let waiting = wait.launch(&listener, 1, 20 << 32, form, &mut done)?;
            for (index, count) in [(0, 9 << 32), (2, 9 << 32), (1, 1 << 32)] {
                raise.launch(&notifier, index, count)?.wait()?;
            }
            assert_fails!(waiting.wait_for(SHORT), Error::TimedOut { .. });
            raise.launch(&notifier, 1, 1 << 32)?;
            assert_eq!(stream.download(&done)?, [1; 120]);
        }
    });
    Ok(())
}

#[test]
fn what_was_written_before_a_signal_is_seen_after_it() -> Test {
    let rig = Rig::new()?;
    let kernels = signals::load(rig.gpu)?;
    let stream = &rig.stream;
    let rounds = rig.scaled(5000, 30);
    let ping_pong = kernels.ping_pong.plan(stream, Blocks::new(1).threads(96))?;
    let group = Group::new(stream, &[&ping_pong, &ping_pong])?;
    on_both_kinds!(|new| {
        let (ping, pinged) = new(stream, 1)?;
        let (pong, ponged) = new(stream, 1)?;
        let mut words = stream.zeroed(96)?;
        let mut right = stream.zeroed(192)?;
        let words = words.share();
        let (first, second) = right.split_at_mut(96)?;
        group.launch([
            ping_pong.call(&ponged, &ping, 0, rounds, words, first),
            ping_pong.call(&pinged, &pong, 1, rounds, words, second),
        ])?;
        assert_eq!(stream.download(&right)?, [rounds; 192]);
    });
    Ok(())
}

#[test]
fn only_signals_in_host_memory_cross_sync_domains() -> Test {
    let rig = Rig::new()?;
    let kernels = signals::load(rig.gpu)?;
    let stream = &rig.stream;
    let rounds = rig.scaled(2000, 10);
    let config = Blocks::new(1).threads(96);
    let near = kernels.ping_pong.plan(stream, config)?;
    let far = kernels.ping_pong.plan(stream, config.sync_domain(SyncDomain::Remote))?;
    let (ping, pinged) = stream.host_signals(1)?;
    let (pong, ponged) = stream.host_signals(1)?;
    let mut words = stream.zeroed(96)?;
    let mut right = stream.zeroed(192)?;
    let words = words.share();
    let (first, second) = right.split_at_mut(96)?;
    Group::new(stream, &[&near, &far])?.launch([
        near.call(&ponged, &ping, 0, rounds, words, first),
        far.call(&pinged, &pong, 1, rounds, words, second),
    ])?;
    assert_eq!(stream.download(&right)?, [rounds; 192]);
    let on_device = stream.signals(1)?.0;
    assert_says(far.launch(&pinged, &on_device, 1, 0, words, &mut right), "across sync domains");
    Ok(())
}

#[test]
fn an_array_of_flags_orders_the_tiles_of_a_persistent_kernel_and_can_be_reset() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let side = rig.scaled(100, 12);
    let plan = signals::load(rig.gpu)?
        .wavefront
        .plan(stream, Cooperative::one_block_per_sm().threads(33))?;
    let mut expected = vec![1u32; side * side];
    for tile in (side..side * side).filter(|tile| tile % side != 0) {
        expected[tile] = expected[tile - 1].wrapping_add(expected[tile - side]);
    }
    let (done, ready) = stream.signals(side * side)?;
    for _ in 0..3 {
        let mut tiles = stream.zeroed(side * side)?;
        plan.launch(&ready, &done, side as u32, &mut tiles)?;
        stream.reset(&done)?;
        assert_eq!(stream.download(&tiles)?, expected);
    }
    Ok(())
}

#[test]
fn a_signal_that_never_comes_is_reported_with_both_counts() -> Test {
    let rig = Rig::new()?;
    let kernels = signals::load(rig.gpu)?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let wait = kernels.wait_for.plan(stream, Blocks::new(1).threads(8).deadline(SHORT))?;
    let raise = kernels.raise_each.plan(&other, one_thread())?;
    let mut done = stream.zeroed(8)?;
    let line = line_of(SOURCE, "The block's wait");
    on_both_kinds!(|new| {
        let (notifier, listener) = new(&other, 4)?;
        raise.launch(&notifier, 3, 2)?.wait()?;
        assert_says(
            wait.launch(&listener, 3, 5, 0, &mut done)?.wait(),
            &format!(
                "`wait_for` stalled for 20 ms at the signal in signals.cu:{line} (block 0, thread \
                 0): expected signal 3 to reach 5, but saw 2"
            ),
        );
        raise.launch(&notifier, 3, 3)?.wait()?;
        stream.acknowledge()?;
        wait.launch(&listener, 3, 5, 0, &mut done)?.wait()?;

        assert_fails!(wait.launch(&listener, 4, 0, 0, &mut done)?.wait(), Error::BadIndex(_));
        assert_fails!(raise.launch(&notifier, 4, 1)?.wait(), Error::BadIndex(_));
        stream.acknowledge().and(other.acknowledge())?;
    });
    Ok(())
}

#[test]
fn a_stalled_producer_warp_ends_the_warps_that_wait_on_its_mbarrier() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let plan = signals::load(rig.gpu)?
        .pipeline
        .plan(stream, Blocks::new(4).threads(128).deadline(SHORT))?;
    let (notifier, listener) = stream.host_signals(1)?;
    let mut done = stream.zeroed(512)?;
    plan.launch(&listener, &mut done)?;
    let Some(Error::Stalled(stall)) = stream.acknowledge()? else { panic!("it did not stall") };
    assert_eq!(
        (stall.kind(), stall.site().line()),
        (WaitKind::Signal, line_of(SOURCE, "The producer's wait"))
    );
    assert_eq!(stream.download(&done)?, [0; 512]);
    notifier.notify(0, 1)?;
    plan.launch(&listener, &mut done)?;
    assert_eq!(stream.download(&done)?, [1; 512]);
    Ok(())
}

#[test]
fn the_host_and_kernels_add_to_one_signal_and_lose_nothing() -> Test {
    let rig = Rig::new()?;
    let launches = rig.scaled(200, 5);
    let config = Blocks::new(4).threads(64);
    let raise = signals::load(rig.gpu)?.raise_each.plan(&rig.stream, config)?;
    let (notifier, listener) = rig.stream.host_signals(1)?;
    for _ in 0..launches {
        raise.launch(&notifier, 0, 1)?;
        (0..5000).try_for_each(|_| notifier.notify(0, 1))?;
    }
    listener.wait(0, launches * 5256, LONG)?;
    rig.stream.synchronize()?;
    assert_eq!(listener.load(0)?, launches * 5256);
    Ok(())
}

#[test]
fn a_wait_on_the_host_ends_at_its_deadline_with_both_counts() -> Test {
    let (notifier, listener) = Rig::new()?.stream.host_signals(2)?;
    notifier.notify(1, 6)?;
    listener.wait(1, 6, Duration::ZERO)?;
    let message = "expected signal 1 to reach 7, but saw 6";
    assert_says(listener.wait(1, 7, SHORT), message);
    assert_says(block_on(listener.wait_async(1, 7, SHORT)), message);
    for beyond in [
        notifier.notify(2, 1),
        listener.wait(2, 0, SHORT),
        block_on(listener.wait_async(2, 0, SHORT)),
    ] {
        assert_fails!(beyond, Error::OutOfRange { .. });
    }
    Ok(())
}

#[test]
fn a_chain_runs_from_the_host_through_streams_and_kernels_to_a_future() -> Test {
    let rig = Rig::new()?;
    let kernels = signals::load(rig.gpu)?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let wait = kernels.wait_for.plan(&other, one_thread().deadline(LONG))?;
    let [(start, started), (relay, relayed), (finish, finished)] =
        [(); 3].map(|()| stream.host_signals(1).unwrap());
    let mut first = rig.gpu.pinned(1)?;
    let mut second = other.zeroed(1)?;
    stream.synchronize()?;

    let held = stream.after_signal(&started, 0, 2, LONG)?;
    stream.fill(&mut first, 7u32)?;
    stream.notify(&relay, 0, 3)?;
    wait.launch(&relayed, 0, 3, 0, &mut second)?;
    other.notify(&finish, 0, 1)?;
    let future = finished.wait_async(0, 1, LONG);
    drop(finished.wait_async(0, 2, Deadline::CancelOnly));

    start.notify(0, 1)?;
    assert_says(held.wait_for(SHORT), "`Stream::after_signal` was still running");
    assert_eq!((relayed.load(0)?, finished.load(0)?), (0, 0));
    start.notify(0, 1)?;
    block_on(future)?;
    assert_eq!((first.to_vec()?, other.download(&second)?), (vec![7], vec![1]));
    Ok(())
}

#[test]
fn a_streams_wait_fails_at_its_deadline_or_a_cancel_and_passes_nothing_on() -> Test {
    let Rig { stream, .. } = &Rig::new()?;
    let (notifier, listener) = stream.host_signals(1)?;
    let (onward, later) = stream.host_signals(1)?;
    let words = stream.upload(&[1])?;
    stream.after_signal(&listener, 0, 1, SHORT)?;
    stream.after_signal(&listener, 0, 1, Deadline::CancelOnly)?;
    stream.notify(&onward, 0, 1)?;
    assert_says(stream.download(&words), "expected signal 0 to reach 1, but saw 0");
    stream.acknowledge()?;

    stream.after_signal(&listener, 0, 1, Deadline::CancelOnly)?.cancel();
    assert_eq!(stream.acknowledge()?, Some(Error::Cancelled));
    assert_fails!(later.wait(0, 1, SHORT), Error::Expired { .. });

    // Time in the queue is free: the second wait's deadline passes while the first holds it back.
    stream.after_signal(&listener, 0, 1, LONG)?;
    stream.after_signal(&listener, 0, 1, SHORT)?;
    thread::sleep(3 * SHORT);
    notifier.notify(0, 1)?;
    assert_eq!(stream.download(&words)?, [1]);
    Ok(())
}

#[test]
fn a_kernel_that_fails_or_follows_a_failure_raises_nothing() -> Test {
    let rig = Rig::new()?;
    let kernels = signals::load(rig.gpu)?;
    let stream = &rig.stream;
    let (_, never) = stream.host_signals(1)?;
    let (notifier, listener) = stream.host_signals(1)?;
    let stall = kernels.wait_for.plan(stream, one_thread().deadline(SHORT))?;
    let publish = kernels.publish.plan(stream, Blocks::new(1).threads(64))?;
    let mut word = stream.zeroed(1)?;
    for way in 0..3 {
        match way {
            0 => drop(stall.launch(&never, 0, 1, 0, &mut word)?),
            1 => drop(stream.after_signal(&never, 0, 1, SHORT)?),
            _ => {}
        }
        publish.launch(&mut word, (way == 2).into(), &notifier)?;
        assert!(stream.acknowledge()?.is_some());
        assert_eq!(listener.load(0)?, 0, "{way}");
    }
    stream.after_signal(&never, 0, 0, SHORT)?;
    publish.launch(&mut word, 0, &notifier)?;
    Ok(listener.wait(0, 1, LONG)?)
}

#[test]
fn waits_on_the_host_notice_a_dead_context() -> Test {
    for is_async in [false, true] {
        let rig = Rig::simulated(Profile::hopper())?;
        let (_notifier, listener) = rig.stream.host_signals(1)?;
        rig.simulator()?.poison(719);
        let result = if is_async {
            block_on(listener.wait_async(0, 1, LONG))
        } else {
            listener.wait(0, 1, LONG)
        };
        assert_fails!(result, Error::ContextLost(_));
    }
    Ok(())
}

#[test]
fn a_stream_can_be_made_to_release_another_that_waits() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let (notifier, listener) = rig.stream.host_signals(1)?;
    let held = rig.stream.after_signal(&listener, 0, 1, LONG)?;
    rig.gpu.stream()?.notify(&notifier, 0, 1)?;
    Ok(held.wait()?)
}

#[test]
fn a_stall_says_how_many_blocks_fit_and_how_many_never_started() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let chain = signals::load(rig.gpu)?.chain_backwards;
    let config = |blocks: u32| Blocks::new(blocks).threads(256).deadline(SHORT);
    let capacity = chain.plan(stream, config(1))?.capacity();
    let blocks = 4 * capacity;
    let plan = chain.plan(stream, config(blocks))?;
    let (done, ready) = stream.signals(blocks as usize)?;
    let mut graph = stream.graph()?;
    graph.launch(plan.call(&ready, &done))?;
    let graph = graph.finish()?;

    let expected =
        format!("{} of its {blocks} blocks never started, and {capacity} fit", 3 * capacity);
    for _ in 0..2 {
        assert_says(plan.launch(&ready, &done)?.wait(), &expected);
        stream.acknowledge()?;
        assert_says(graph.replay()?.wait(), &expected);
        stream.acknowledge()?;
    }

    // An earlier launch's blocks do not count, and a grid that has wholly started says nothing.
    chain.plan(stream, config(3).deadline(LONG))?.launch(&ready, &done)?;
    let (unheard, _) = stream.signals(2)?;
    let (_, never_notified) = stream.signals(2)?;
    let stalled = chain.plan(stream, config(2))?.launch(&never_notified, &unheard)?.wait();
    assert_fails!(stalled, Error::Stalled(stall) => assert_eq!(stall.unstarted_blocks(), None));
    Ok(())
}

#[test]
fn an_index_beyond_the_signals_is_reported_as_that() -> Test {
    let rig = Rig::new()?;
    let raise = signals::load(rig.gpu)?.raise_each.plan(&rig.stream, one_thread())?;
    let (notifier, _) = rig.stream.signals(4)?;
    let outcome = raise.launch(&notifier, 5, 1)?.wait();
    assert_says(outcome.clone(), "used signal 5 of an array of 4");
    assert_says(outcome, "or make more signals");
    Ok(())
}

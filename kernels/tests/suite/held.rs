//! Work that cannot go to the driver yet is held on the host, and runs in order once it can.

use std::sync::mpsc;
use std::thread;

use gpu_sync::{Blocks, Cooperative, Error, Group, Hazard, Stream};
use gpu_sync_kernels::assorted;
use gpu_sync_sim::Profile;

use crate::all_or_nothing::BlockedStream;
use crate::graphs::graphs;
use crate::recording::ForeignStream;
use crate::rig::{LONG, MEDIUM, Rig, SHORT, Test, assert_says, block_on, is_held, until};
use crate::signals::{one_thread, signals};

/// Makes the stream hold all that it is given, until the result is dropped.
pub(crate) fn holding(stream: &Stream) -> Test<BlockedStream> {
    fill_behind(stream, BlockedStream::new(stream)?)
}

fn fill_behind(stream: &Stream, blocked: BlockedStream) -> Test<BlockedStream> {
    let mut word = stream.zeroed::<u32>(1)?;
    while !is_held(&stream.fill(&mut word, 0)?) {}
    Ok(blocked)
}

#[test]
fn every_kind_of_work_is_held_in_order_and_outlives_its_handles() -> Test {
    let rig = Rig::new()?;
    let kernels = assorted::load(rig.gpu)?;
    let halve = graphs::load(rig.gpu)?.halve;
    let stream = rig.gpu.stream()?;
    let mut result = rig.gpu.pinned::<u32>(1)?;
    let blocked = holding(&stream)?;
    let done = {
        let halve = halve.plan(&stream, one_thread())?;
        let sum = kernels.add_after_sum.plan(&stream, Cooperative::blocks(1).threads(1))?;
        let mut x = stream.upload(&[1000])?;
        let mut on_host = rig.gpu.pinned(1)?;
        halve.launch(&mut x)?;
        sum.launch(20, &mut x)?;
        Group::new(&stream, &[&sum])?.launch([sum.call(4, &mut x)])?;
        let mut graph = stream.graph()?;
        graph.launch(halve.call(&mut x))?;
        graph.finish()?.replay()?;
        stream.record_event()?;
        stream.copy(&x, &mut on_host)?;
        stream.host_step(&mut on_host, LONG, |words| words[0] += 1)?;
        stream.copy(&on_host, &mut result)?
    };
    assert!(is_held(&done));
    drop(stream);
    rig.stream.synchronize()?;
    drop(blocked);
    block_on(done.into_future())?;
    assert_eq!(result.to_vec()?, [(1000 / 2 + 20 + 4) / 2 + 1]);
    Ok(())
}

#[test]
fn work_on_another_stream_that_follows_held_work_is_held_too() -> Test {
    let rig = Rig::new()?;
    let streams = [rig.gpu.stream()?, rig.gpu.stream()?, rig.gpu.stream()?];
    let halve = graphs::load(rig.gpu)?.halve;
    let plans = streams.iter().map(|stream| halve.plan(stream, one_thread()));
    let plans = plans.collect::<Result<Vec<_>, _>>()?;
    let mut x = rig.stream.upload(&[1 << 30])?;
    let blocked = holding(&streams[0])?;
    for plan in plans.iter().cycle().take(30) {
        assert!(is_held(&plan.launch(&mut x)?));
    }
    drop(blocked);
    assert_eq!(rig.stream.download(&x)?, [1]);
    Ok(())
}

#[test]
fn a_held_replay_keeps_the_arguments_that_it_was_queued_with() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let halve = graphs::load(rig.gpu)?.halve.plan(stream, one_thread())?;
    let mut x = stream.upload(&[64])?;
    let mut y = stream.upload(&[64])?;
    let mut graph = stream.graph()?;
    let node = graph.launch(halve.call(&mut x))?;
    let mut graph = graph.finish()?;
    let blocked = holding(stream)?;
    graph.replay()?;
    graph.update(node, [halve.call(&mut y)])?;
    graph.replay().and(graph.replay())?;
    drop((graph, blocked));
    assert_eq!([stream.download(&x)?, stream.download(&y)?], [[32], [16]]);
    Ok(())
}

#[test]
fn the_event_of_a_held_launch_has_not_fired_and_can_be_used_again() -> Test {
    let rig = Rig::new()?;
    let halve = graphs::load(rig.gpu)?.halve;
    let [stream, follower] = [rig.gpu.stream()?, rig.gpu.stream()?];
    let mut event = rig.gpu.launch_event()?;
    let launch = |stream: &Stream, event: &mut _| {
        halve
            .plan(stream, one_thread())?
            .call(&mut stream.zeroed(1)?)
            .launch_completion_event(event)
            .launch()
    };
    let blocked = holding(&stream)?;
    launch(&stream, &mut event)?;
    assert!(!event.has_fired()?);
    follower.after_launch_event(&event)?;
    launch(&rig.stream, &mut event)?.wait()?;
    assert!(event.has_fired()? && is_held(&follower.completion()));
    drop(blocked);
    Ok(follower.synchronize()?)
}

#[test]
fn a_driver_failure_in_held_work_arrives_through_its_completion_and_nothing_is_published() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let stream = &rig.stream;
    let halve = graphs::load(rig.gpu)?.halve.plan(stream, one_thread())?;
    let raise = signals::load(rig.gpu)?.raise_each.plan(stream, one_thread())?;
    let (notifier, listener) = stream.host_signals(1)?;
    let mut x = stream.upload(&[8])?;
    let blocked = holding(stream)?;
    let all = [halve.launch(&mut x)?, halve.launch(&mut x)?, raise.launch(&notifier, 0, 1)?];
    rig.simulator()?.fail_call("cuLaunchKernelEx", 1, 999)?;
    drop(blocked);
    all[0].wait()?;
    assert_fails!(all[1].wait(), Error::Driver(_));
    assert_fails!(all[2].wait(), Error::Driver(_));
    assert_fails!(rig.gpu.stream()?.download(&x), Error::Driver(_));
    assert!(stream.acknowledge()?.is_some());
    assert_eq!(listener.load(0)?, 0);
    Ok(raise.launch(&notifier, 0, 1)?.wait().and(listener.wait(0, 1, LONG))?)
}

#[test]
fn a_lost_context_ends_the_wait_for_held_work() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let _blocked = holding(&rig.stream)?;
    rig.simulator()?.poison(700);
    assert_fails!(rig.stream.completion().wait_for(LONG), Error::ContextLost(_));
    Ok(())
}

#[test]
fn a_held_waiter_that_is_cancelled_ends_without_waiting_for_room() -> Test {
    let rig = Rig::new()?;
    let kernels = signals::load(rig.gpu)?;
    let (notifier, listener) = rig.stream.host_signals(1)?;
    let (publish, published) = rig.stream.host_signals(1)?;
    let park = |stream: &Stream| {
        kernels.wait_for.plan(stream, one_thread())?.launch(
            &listener,
            0,
            1,
            0,
            &mut rig.gpu.pinned(1)?,
        )
    };
    let parked = (0..127).map(|_| park(&rig.gpu.stream()?)).collect::<Result<Vec<_>, _>>()?;
    let held = park(&rig.stream)?;
    let behind = kernels.raise_each.plan(&rig.stream, one_thread())?.launch(&publish, 0, 1)?;
    assert!(is_held(&held));
    held.cancel();
    assert_fails!(behind.wait_for(LONG), Error::Cancelled);
    assert_eq!((published.load(0)?, rig.gpu.live_waiters().len()), (0, 127));
    notifier.notify(0, 1)?;
    Ok(parked.iter().try_for_each(|waiter| waiter.wait())?)
}

#[test]
fn a_host_step_with_no_hardware_queue_can_release_those_that_have_them() -> Test {
    let rig = Rig::new()?;
    let (notifier, listener) = rig.stream.host_signals(1)?;
    let wait = |_| rig.gpu.stream()?.after_signal(&listener, 0, 1, LONG);
    let waits = (0..40).map(wait).collect::<Result<Vec<_>, _>>()?;
    rig.stream.host_step((), LONG, move |()| notifier.notify(0, 1).unwrap())?.wait()?;
    Ok(waits.iter().try_for_each(|wait| wait.wait())?)
}

#[test]
fn a_full_stream_makes_the_caller_wait_and_refuses_only_in_time_to_release_the_waiter() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let mut word = stream.zeroed::<u32>(1)?;
    let blocked = holding(stream)?;
    let (is_full, full) = mpsc::channel();
    thread::scope(|scope| {
        let producer = scope.spawn(|| {
            (0..16_300).try_for_each(|value| stream.fill(&mut word, value).map(drop))?;
            is_full.send(()).unwrap();
            (0..200).try_for_each(|value| stream.fill(&mut word, value).map(drop))
        });
        full.recv().unwrap();
        thread::sleep(10 * SHORT);
        assert!(!producer.is_finished());
        drop(blocked);
        producer.join().unwrap()
    })?;
    assert_eq!(stream.download(&word)?, [199]);

    let blocked = BlockedStream::with_deadline(stream, 2 * MEDIUM)?;
    assert_fails!(
        (0..20_000).try_for_each(|_| stream.fill(&mut word, 1).map(drop)),
        Error::WouldStall { hazard: Hazard::Backlog { is_full: true, .. }, .. }
    );
    drop(blocked);
    Ok(stream.synchronize()?)
}

#[test]
fn a_borrowed_stream_holds_nothing_so_its_caller_waits() -> Test {
    let rig = Rig::new()?;
    let borrowed = ForeignStream::new(rig.gpu)?.stream;
    let mut x = rig.stream.zeroed::<u32>(1)?;
    let blocked = holding(&rig.stream)?;
    rig.stream.fill(&mut x, 1)?;
    let filled = thread::scope(|scope| {
        let filling = scope.spawn(|| borrowed.fill(&mut x, 2));
        thread::sleep(10 * SHORT);
        assert!(!filling.is_finished());
        drop(blocked);
        filling.join().unwrap()
    })?;
    assert!(!is_held(&filled));
    assert_eq!(borrowed.download(&x)?, [2]);

    let blocked = fill_behind(&rig.stream, BlockedStream::with_deadline(&rig.stream, MEDIUM)?)?;
    rig.stream.fill(&mut x, 3)?;
    assert_says(borrowed.fill(&mut x, 4), "a stream that another library uses cannot hold it");
    drop(blocked);
    assert_eq!(borrowed.download(&x)?, [3]);
    Ok(())
}

#[test]
fn a_stream_is_lent_or_its_handle_given_only_once_the_driver_has_all_its_work() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let calls: [&(dyn Fn() + Sync); 2] =
        [&|| drop(stream.lend(|_| Ok::<_, Error>(()))), &|| _ = stream.as_raw()];
    for call in calls {
        let blocked = holding(stream)?;
        thread::scope(|scope| {
            let calling = scope.spawn(call);
            thread::sleep(5 * SHORT);
            assert!(!calling.is_finished());
            drop(blocked);
        });
        until(|| Ok(!is_held(&stream.completion())))?;
    }
    Ok(stream.synchronize()?)
}

#[test]
fn handing_a_buffer_from_stream_to_stream_takes_one_wait_however_many_there_are() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let simulator = rig.simulator()?;
    let streams = (0..40).map(|_| rig.gpu.stream()).collect::<Result<Vec<_>, _>>()?;
    let mut x = rig.stream.zeroed::<u32>(1)?;
    let hold = crate::memory::memory::load(rig.gpu)?.hold;
    let running = hold.plan(&rig.stream, Cooperative::blocks(1).threads(1))?.launch(&x)?;
    let before = simulator.calls("cuStreamWaitEvent");
    for (stream, value) in streams.iter().cycle().zip(1..=200) {
        stream.fill(&mut x, value)?;
    }
    assert_eq!(simulator.calls("cuStreamWaitEvent") - before, 200);
    running.cancel();
    assert_eq!(streams[0].download(&x)?, [200]);
    Ok(())
}

#[test]
fn a_buffer_keeps_its_first_writers_failure_after_a_later_writer_acknowledges() -> Test {
    let rig = Rig::new()?;
    let wait_for =
        signals::load(rig.gpu)?.wait_for.plan(&rig.stream, one_thread().deadline(SHORT))?;
    let (_notifier, listener) = rig.stream.host_signals(1)?;
    for writers in [1, 4] {
        let later = (0..writers).map(|_| rig.gpu.stream()).collect::<Result<Vec<_>, _>>()?;
        let mut x = rig.stream.zeroed(2)?;
        wait_for.launch(&listener, 0, 1, 0, &mut x)?;
        later.iter().try_for_each(|stream| stream.fill(x.slice_mut(1..)?, 1).map(drop))?;
        for stream in &later {
            assert!(stream.acknowledge()?.is_some());
        }
        assert_fails!(rig.gpu.stream()?.download(&x), Error::Stalled(_));
        rig.stream.acknowledge()?;
        rig.gpu.stream()?.download(&x)?;
    }
    Ok(())
}

#[test]
fn a_waiter_that_cannot_start_is_held_so_that_it_blocks_no_later_launch() -> Test {
    let rig = Rig::new()?;
    let kernels = signals::load(rig.gpu)?;
    let all = rig.gpu.limits().shared_memory_per_block();
    let everywhere = Blocks::new(rig.sms()).threads(1).shared_memory(all * 3 / 4).deadline(LONG);
    let raise = kernels.raise_each.plan(&rig.stream, one_thread())?;
    let mut waiters = Vec::new();
    for _ in 0..2 {
        let stream = rig.gpu.stream()?;
        let (notifier, listener) = stream.host_signals(1)?;
        let wait_for = kernels.wait_for.plan(&stream, everywhere)?;
        waiters.push((
            notifier,
            wait_for.launch(&listener, 0, 1, 0, &mut stream.zeroed(rig.sms() as usize)?)?,
        ));
        until(|| Ok(rig.gpu.live_waiters()[0].has_started()))?;
    }
    assert!(is_held(&waiters[1].1));
    assert!(!is_held(&raise.launch(&waiters[0].0, 0, 1)?));
    waiters[0].1.wait()?;
    waiters[1].0.notify(0, 1)?;
    Ok(waiters[1].1.wait()?)
}

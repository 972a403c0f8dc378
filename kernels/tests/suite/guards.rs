//! The library makes no call that would stall the driver while a kernel waits for the host.

use std::thread;

use gpu_sync::{Blocks, Cooperative, Error, Group};
use gpu_sync_kernels::assorted;
use gpu_sync_sim::{Profile, Simulator};

use crate::groups::{groups, squat};
use crate::memory::memory;
use crate::raw::Raw;
use crate::rig::{LONG, Rig, SHORT, Test, assert_says, until};
use crate::stalls::{Holder, THREADS, stalls};

/// Runs `calls` beside a kernel that waits for them to return. If one waits for the kernel in turn,
/// that passes its deadline.
fn beside_a_waiter(rig: &Rig, calls: impl FnOnce() -> Test) -> Test {
    let mut holder = Holder::new(&rig.stream, gpu_sync::Deadline::default())?;
    holder.launch()?;
    holder.until_started()?;
    calls()?;
    holder.open()?;
    assert_eq!(rig.stream.download(&holder.output)?, [2; THREADS]);
    Ok(())
}

#[test]
fn calls_that_wait_for_the_device_are_refused_by_name_and_work_afterwards() -> Test {
    let rig = Rig::new()?;
    let streams = || (0..200).map(|_| rig.gpu.stream()).collect::<Result<Vec<_>, _>>();
    beside_a_waiter(&rig, || {
        assert_says(memory::load(rig.gpu), "loading a module is refused while `hold` is queued");
        assert_says(rig.gpu.reclaim(), "giving memory back to the driver is refused");
        assert_says(streams(), "creating a stream is refused");
        assert_fails!(
            rig.gpu.set_persisting_cache(1),
            Error::WaiterLive { .. } | Error::Unsupported { .. }
        );
        Ok(())
    })?;
    Ok(memory::load(rig.gpu).and(streams()).and(rig.gpu.reclaim())?)
}

#[test]
fn a_kernels_first_launch_does_not_stall() -> Test {
    let rig = Rig::new()?;
    let (kernels, other) = (memory::load(rig.gpu)?, rig.gpu.stream()?);
    beside_a_waiter(&rig, || {
        let copy = kernels.slow_copy.plan(&other, Blocks::new(1).threads(1))?;
        let mut into = other.zeroed(1)?;
        copy.launch(0, &other.upload(&[4])?, &mut into)?;
        assert_eq!(other.download(&into)?, [4]);
        Ok(())
    })
}

#[test]
fn dropping_things_does_not_stall_and_their_memory_comes_back() -> Test {
    let rig = Rig::new()?;
    let other = rig.gpu.stream()?;
    let before = rig.gpu.memory_use()?;
    let things = (
        memory::load(rig.gpu)?,
        rig.gpu.stream()?,
        other.zeroed::<u8>(40 << 20)?,
        rig.gpu.pinned::<u8>(4 << 20)?,
        other.record_event()?,
    );
    beside_a_waiter(&rig, || {
        drop(things);
        assert_eq!(other.download(&other.upload(&[1])?)?, [1]);
        Ok(other.synchronize()?)
    })?;
    rig.gpu.reclaim()?;
    let after = rig.gpu.memory_use()?;
    assert!(
        after.device() <= before.device() && after.pinned() < before.pinned() + (1 << 20),
        "{after:?}"
    );
    Ok(())
}

#[test]
fn modules_graphs_groups_and_partitions_that_are_dropped_beside_a_waiter_are_destroyed_later()
-> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let (simulator, mut holder) = (rig.simulator()?, Holder::new(&rig.stream, LONG)?);
    rig.gpu.reclaim()?;
    let before = simulator.live_objects();
    let meet = assorted::load(rig.gpu)?
        .add_after_group_sync
        .plan(&rig.stream, Blocks::new(1).threads(1))?;
    let things = (
        Group::new(&rig.stream, &[&meet])?,
        rig.stream.graph()?.finish()?,
        rig.gpu.partition([2])?,
        meet,
    );
    let (other, held) = (rig.gpu.stream()?, holder.launch()?);
    drop(things);
    other.synchronize()?;
    assert_eq!(simulator.live_objects().modules, before.modules + 1);
    holder.open().and(held.wait())?;
    drop(other);
    rig.stream.synchronize().and(rig.gpu.reclaim())?;
    assert_eq!((simulator.live_objects(), simulator.stalled_calls()), (before, vec![]));
    Ok(())
}

#[test]
fn loading_a_waiter_makes_streams_for_while_it_waits() -> Test {
    let rig = Rig::new()?;
    beside_a_waiter(&rig, || {
        Ok((0..100).map(|_| rig.gpu.stream()).collect::<Result<Vec<_>, _>>().map(drop)?)
    })
}

#[test]
fn nothing_that_a_held_stream_has_queued_is_freed_and_no_free_is_queued_there() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let (simulator, stream, other) = (rig.simulator()?, &rig.stream, rig.gpu.stream()?);
    let sum =
        assorted::load(rig.gpu)?.add_after_sum.plan(stream, Cooperative::blocks(2).threads(1))?;
    let (mut words, mut graph) = (stream.zeroed(1)?, stream.graph()?);
    graph.fill(&mut words, 1)?;
    let graph = graph.finish()?;
    beside_a_waiter(&rig, || {
        graph.replay().and(sum.launch(1, &mut words))?;
        other.synchronize()?;
        let before = simulator.live_objects();
        drop((graph, sum, words));
        other.synchronize()?;
        assert_eq!(simulator.live_objects(), before);
        Ok(())
    })
}

#[test]
fn a_copy_between_pinned_buffers_is_not_left_to_the_driver_which_would_block() -> Test {
    let rig = Rig::new()?;
    let (mut from, mut into) = (rig.gpu.pinned(1)?, rig.gpu.pinned(1)?);
    from.write_at(0, &[7])?;
    let allocations = || Simulator::of(rig.gpu).map(|it| it.calls("cuMemAllocFromPoolAsync"));
    beside_a_waiter(&rig, || {
        let before = allocations();
        rig.stream.copy(&from, &mut into)?;
        assert_eq!(allocations(), before.map(|it| it + 1));
        Ok(())
    })?;
    assert_eq!(into.to_vec()?, [7]);
    Ok(())
}

#[test]
fn no_waiter_is_queued_during_a_call_that_waits_for_the_device() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let (gpu, simulator, (notifier, listener)) =
        (rig.gpu, rig.simulator()?, rig.stream.host_signals(1)?);
    let busy = squat(&rig, &groups::load(gpu)?, 1)?;
    thread::scope(|scope| {
        let loading = scope.spawn(|| memory::load(gpu));
        until(|| Ok(!simulator.stalled_calls().is_empty()))?;
        let holding = scope.spawn(|| rig.stream.after_signal(&listener, 0, 1, LONG));
        thread::sleep(SHORT * 2);
        assert!(!holding.is_finished());
        busy.fill(1);
        loading.join().unwrap()?;
        notifier.notify(0, 1)?;
        Ok(holding.join().unwrap()?.wait()?)
    })
}

#[test]
fn a_stream_keeps_its_memory_until_it_has_told_of_work_that_was_waited_for() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let (simulator, stream, raw) = (rig.simulator()?, rig.gpu.stream()?, Raw::enter(rig.gpu)?);
    let (gate, opener) = (rig.gpu.pinned::<u64>(1)?, rig.gpu.stream()?);
    let slow = stalls::load(rig.gpu)?.plod.plan(&stream, Cooperative::blocks(1).threads(1))?;
    slow.launch(50)?;
    // SAFETY: the word outlasts the wait.
    unsafe { call!(raw, cuStreamWaitValue64(stream.as_raw(), gate.as_raw(), 1, 0)) };
    // The kernel tells of its own end, and the stream's word of it is held up.
    stream.completion().wait()?;
    drop(slow);
    rig.stream.synchronize()?;
    let before = simulator.live_objects();
    drop(stream);
    rig.stream.synchronize()?;
    assert_eq!(simulator.live_objects(), before);
    Ok(opener.fill(&mut { gate }, 1)?.wait()?)
}

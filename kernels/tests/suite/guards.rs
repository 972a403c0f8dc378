//! The library makes no call that would stall the driver while a kernel waits for the host.

use std::thread;

use gpu_sync::{Blocks, Cooperative, Group};
use gpu_sync_kernels::assorted;
use gpu_sync_sim::{Profile, Simulator};

use crate::groups::{groups, occupy_sms};
use crate::memory::memory;
use crate::raw::Raw;
use crate::rig::{LONG, Rig, Test, is_held, until};
use crate::signals::{one_thread, signals};
use crate::stalls::{HostWaiter, THREADS, stalls};

/// Runs `calls` beside a kernel that waits for them to return. If a call waits for that kernel,
/// the kernel stalls and the test fails.
fn beside_a_waiter(rig: &Rig, calls: impl FnOnce() -> Test) -> Test {
    let mut waiter = HostWaiter::new(&rig.stream, gpu_sync::Deadline::default())?;
    waiter.launch()?;
    waiter.until_started()?;
    calls()?;
    waiter.open()?;
    assert_eq!(rig.stream.download(&waiter.output)?, [2; THREADS]);
    Ok(())
}

#[test]
fn a_kernels_first_launch_does_not_stall() -> Test {
    let rig = Rig::new()?;
    let kernels = memory::load(rig.gpu)?;
    let other = rig.gpu.stream()?;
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
    let simulator = rig.simulator()?;
    let mut waiter = HostWaiter::new(&rig.stream, LONG)?;
    rig.gpu.reclaim()?;
    let before = simulator.live_objects();
    let rendezvous = assorted::load(rig.gpu)?
        .add_after_group_sync
        .plan(&rig.stream, Blocks::new(1).threads(1))?;
    let things = (
        Group::new(&rig.stream, &[&rendezvous])?,
        rig.stream.graph()?.finish()?,
        rig.gpu.partition([2])?,
        rendezvous,
    );
    let other = rig.gpu.stream()?;
    let held = waiter.launch()?;
    drop(things);
    other.synchronize()?;
    assert_eq!(simulator.live_objects().modules, before.modules + 1);
    waiter.open().and(held.wait())?;
    drop(other);
    rig.stream.synchronize().and(rig.gpu.reclaim())?;
    // The stream may keep the event by which it was last waited for.
    let mut after = simulator.live_objects();
    assert!(after.events <= before.events + 1);
    after.events = before.events;
    assert_eq!(after, before);
    assert!(simulator.stalled_calls().is_empty());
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
fn nothing_that_is_queued_behind_a_waiter_is_freed_and_no_free_is_queued_there() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let simulator = rig.simulator()?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let sum =
        assorted::load(rig.gpu)?.add_after_sum.plan(stream, Cooperative::blocks(2).threads(1))?;
    let mut words = stream.zeroed(1)?;
    let mut graph = stream.graph()?;
    graph.fill(&mut words, 1)?;
    let graph = graph.finish()?;
    let group = Group::new(stream, &[&sum])?;
    beside_a_waiter(&rig, || {
        graph.replay().and(sum.launch(1, &mut words))?;
        group.launch([sum.call(1, &mut words)])?;
        other.synchronize()?;
        let before = simulator.live_objects();
        drop((graph, group, sum, words));
        other.synchronize()?;
        assert_eq!(simulator.live_objects(), before);
        Ok(())
    })
}

#[test]
fn a_copy_between_pinned_buffers_is_not_left_to_the_driver_which_would_block() -> Test {
    let rig = Rig::new()?;
    let mut from = rig.gpu.pinned(1)?;
    let mut into = rig.gpu.pinned(1)?;
    from.write_at(0, &[7])?;
    let allocations =
        || Simulator::of(rig.gpu).map(|simulator| simulator.calls("cuMemAllocFromPoolAsync"));
    beside_a_waiter(&rig, || {
        let before = allocations();
        rig.stream.copy(&from, &mut into)?;
        assert_eq!(allocations(), before.map(|calls| calls + 1));
        Ok(())
    })?;
    assert_eq!(into.to_vec()?, [7]);
    Ok(())
}

#[test]
fn no_waiter_is_queued_during_a_call_that_waits_for_the_device() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let gpu = rig.gpu;
    let simulator = rig.simulator()?;
    let (notifier, listener) = rig.stream.host_signals(1)?;
    let wait_for = signals::load(gpu)?.wait_for.plan(&rig.stream, one_thread())?;
    let mut done = rig.stream.zeroed(1)?;
    let busy = occupy_sms(&rig, &groups::load(gpu)?, 1)?;
    thread::scope(|scope| {
        let loading = scope.spawn(|| memory::load(gpu));
        until(|| Ok(!simulator.stalled_calls().is_empty()))?;
        let waiter = wait_for.launch(&listener, 0, 1, 0, &mut done)?;
        assert!(is_held(&waiter));
        busy.fill(1);
        loading.join().unwrap()?;
        notifier.notify(0, 1)?;
        Ok(waiter.wait()?)
    })
}

#[test]
fn a_dropped_stream_keeps_its_status_page_until_its_last_write_to_it() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let simulator = rig.simulator()?;
    let stream = rig.gpu.stream()?;
    let raw = Raw::enter(rig.gpu)?;
    let flag = rig.gpu.pinned::<u64>(1)?;
    let setter = rig.gpu.stream()?;
    let slow =
        stalls::load(rig.gpu)?.slow_barriers.plan(&stream, Cooperative::blocks(1).threads(1))?;
    slow.launch(50)?;
    // SAFETY: the word outlasts the wait.
    unsafe { call!(raw, cuStreamWaitValue64(stream.as_raw(), flag.as_raw(), 1, 0)) };
    // This wait queues a write to the stream's status page, behind the raw wait above. It returns
    // all the same, because the kernel reports its own end.
    stream.completion().wait()?;
    drop(slow);
    rig.stream.synchronize()?;
    let before = simulator.live_objects();
    drop(stream);
    rig.stream.synchronize()?;
    assert_eq!(simulator.live_objects(), before);
    Ok(setter.fill(&mut { flag }, 1)?.wait()?)
}

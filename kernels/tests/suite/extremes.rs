//! Sizes and deadlines at their limits, and many threads at once.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{mem, thread};

use gpu_sync::{
    AccessWindow, Blocks, Caching, Cluster, Cooperative, Error, Footprint, Group, Items, Priority,
    Resident,
};
use gpu_sync_kernels::assorted;
use gpu_sync_sim::Profile;

use crate::rig::{LONG, Rig, SHORT, Test, assert_says, block_on};
use crate::signals::one_thread;

#[test]
fn sizes_that_overflow_are_errors() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    for len in [usize::MAX, usize::MAX / 2, usize::MAX / 8 + 1, usize::MAX / 16, 1 << 44] {
        for result in [
            stream.zeroed::<u8>(len).map(drop),
            stream.zeroed::<[u64; 3]>(len).map(drop),
            gpu.pinned::<u8>(len).map(drop),
            gpu.mapped::<u64>(len).map(drop),
            stream.signals(len).map(drop),
            stream.host_signals(len).map(drop),
        ] {
            assert_fails!(result, Error::OutOfMemory { .. });
        }
    }
    assert_fails!(stream.channel::<[u8; 1 << 35]>(1 << 30), Error::OutOfMemory { .. });
    assert_fails!(stream.channel_to_host::<[u8; 1 << 22]>(1 << 30), Error::OutOfMemory { .. });
    assert_says(stream.channel::<u8>(u32::MAX), "its capacity of 4294967295 is over 1073741824");
    let mut pinned = gpu.pinned::<u32>(2)?;
    let (notifier, _) = stream.host_signals(1)?;
    assert_fails!(pinned.write_at(usize::MAX, &[1, 2]), Error::OutOfRange { .. });
    assert_fails!(pinned.slice(..=usize::MAX), Error::OutOfRange { .. });
    assert_fails!(notifier.notify(usize::MAX, 1), Error::OutOfRange { .. });
    assert_fails!(gpu.partition([u32::MAX; 2]), Error::Partition { .. });
    assert_fails!(gpu.set_persisting_cache(usize::MAX), Error::Unsupported { .. });
    gpu.stream_with_priority(Priority::raised_by(u32::MAX - 1))?.synchronize()?;
    Ok(())
}

#[test]
fn empty_and_enormous_launches_are_refused() -> Test {
    let rig = Rig::new()?;
    let kernels = assorted::load(rig.gpu)?;
    let stream = &rig.stream;
    for shape in [[0, 1, 1], [1, 1, 0], [u32::MAX, 1, 1], [u32::MAX; 3], [1 << 16; 3]] {
        for result in [
            kernels.add.plan(stream, Blocks::new(shape).threads(1)).map(drop),
            kernels.add.plan(stream, Blocks::new(1).threads(shape)).map(drop),
            kernels.add.plan(stream, Blocks::covering(usize::MAX).threads(shape)).map(drop),
            kernels.add_after_sum.plan(stream, Cooperative::blocks(shape).threads(1)).map(drop),
            kernels.add_after_sum.plan(stream, Cooperative::largest().threads(shape)).map(drop),
            kernels.add_in_steps.plan(stream, Items::new(1).threads(shape)).map(drop),
            kernels
                .answer
                .plan(stream, Resident::grid(Cooperative::blocks(shape)).threads(1))
                .map(drop),
        ] {
            assert_fails!(result, Error::InvalidPlan { .. });
        }
        let clustered = kernels.add.plan(stream, one_thread().cluster(Cluster::new(shape)));
        assert_fails!(clustered, Error::InvalidPlan { .. } | Error::Unsupported { .. });
    }
    assert_says(kernels.add.plan(stream, Blocks::covering(usize::MAX).threads(1)), "too large");
    assert_says(kernels.add.plan(stream, one_thread().shared_memory(usize::MAX)), "shared memory");
    let on_sms =
        |sms| kernels.add_after_sum.plan(stream, Cooperative::one_block_on_each_of(sms).threads(1));
    assert_says(on_sms(0), "is empty");
    assert_says(on_sms(rig.sms() + 1), "resident blocks");
    assert_says(Group::new(stream, &[]), "it has 0 members");
    Ok(())
}

#[test]
fn empty_buffers_and_graphs_work_everywhere() -> Test {
    let rig = Rig::new()?;
    let kernels = assorted::load(rig.gpu)?;
    let stream = &rig.stream;
    let mut empty = stream.upload::<u32>(&[])?;
    let mut pinned = rig.gpu.pinned::<u32>(0)?;
    let add = kernels.add.plan(stream, Blocks::covering(0).threads(32))?;
    add.launch(1, &mut empty)?;
    stream.fill(&mut empty, 1)?;
    stream.copy(&empty, &mut pinned)?;
    stream.host_step(&mut pinned, LONG, |words| assert!(words.is_empty()))?.wait()?;
    stream.graph()?.finish()?.replay()?;
    let mut graph = stream.graph()?;
    graph.fill(&mut empty, 1)?;
    graph.copy(&empty, &mut pinned)?;
    graph.launch(add.call(1, &mut empty))?;
    graph.finish()?.replay()?;
    assert_eq!((stream.download(&empty)?, pinned.to_vec()?), (vec![], vec![]));

    let (no_signals, _) = stream.signals(0)?;
    stream.reset(&no_signals)?;
    let notified = kernels.notify.plan(stream, one_thread())?.launch(&no_signals)?;
    assert_says(notified.wait(), "used signal 0 of an array of 0");
    Ok(())
}

#[test]
fn elements_of_no_size_are_counted() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let mut units = stream.upload(&[(); 7])?;
    let mut pinned = gpu.pinned::<[u64; 0]>(usize::MAX)?;
    stream.fill(units.slice_mut(2..)?, ())?;
    stream.fill(&mut pinned, [])?;
    assert_eq!(stream.download(&units)?, [(); 7]);
    assert_eq!(pinned.to_vec()?.len(), usize::MAX);
    assert_fails!(stream.write(&[(); 6], &mut units), Error::LengthMismatch { .. });
    let (sender, _receiver) = stream.channel_from_host::<()>(1)?;
    sender.send(&(), LONG)?;
    assert_fails!(sender.send(&(), Duration::ZERO), Error::Expired { .. });
    Ok(())
}

#[test]
fn a_wait_that_need_not_wait_passes_with_any_deadline() -> Test {
    let rig = Rig::new()?;
    let kernels = assorted::load(rig.gpu)?;
    let stream = &rig.stream;
    let (notifier, listener) = stream.host_signals(1)?;
    let mut words = stream.zeroed(1)?;
    notifier.notify(0, u64::MAX)?;
    let deadlines = [
        Duration::ZERO,
        Duration::from_nanos(1),
        Duration::from_nanos(u64::MAX - 1),
        Duration::MAX,
    ];
    for deadline in deadlines {
        let wait = kernels.add_after_signal.plan(stream, one_thread().deadline(deadline))?;
        wait.launch(&listener, u64::MAX, 1, &mut words)?;
        stream.after_signal(&listener, 0, u64::MAX, deadline)?.wait_for(Duration::MAX)?;
        listener.wait(0, u64::MAX, deadline)?;
        block_on(listener.wait_async(0, u64::MAX, deadline))?;
        stream.atomic(1u32)?.with_deadline(deadline).store(2, SeqCst)?;
    }
    assert_eq!(stream.download(&words)?, [deadlines.len() as u32]);
    Ok(())
}

#[test]
fn a_wait_in_vain_ends_at_a_zero_deadline_and_outlasts_a_huge_one() -> Test {
    let rig = Rig::new()?;
    let kernels = assorted::load(rig.gpu)?;
    let stream = &rig.stream;
    let (notifier, listener) = stream.host_signals(1)?;
    let mut words = stream.zeroed(1)?;
    let wait = |deadline| kernels.add_after_signal.plan(stream, one_thread().deadline(deadline));
    assert_fails!(
        wait(Duration::ZERO)?.launch(&listener, 1, 1, &mut words)?.wait(),
        Error::Stalled(_)
    );
    stream.acknowledge()?;
    assert_fails!(
        stream.after_signal(&listener, 0, 1, Duration::ZERO)?.wait(),
        Error::Expired { .. }
    );
    stream.acknowledge()?;
    assert_fails!(listener.wait(0, 1, Duration::ZERO), Error::Expired { .. });

    wait(Duration::MAX)?.launch(&listener, 1, 1, &mut words)?;
    stream.host_step((), Duration::MAX, |()| ())?;
    let last = stream.completion();
    let future = listener.wait_async(0, 1, Duration::MAX);
    assert_fails!(last.wait_for(SHORT), Error::TimedOut { .. });
    notifier.notify(0, 1)?;
    block_on(future)?;
    assert_eq!(stream.download(&words)?, [1]);
    Ok(())
}

#[test]
fn services_and_jobs_take_any_stay_and_any_footprint() -> Test {
    let rig = Rig::new()?;
    let kernels = assorted::load(rig.gpu)?;
    let stream = &rig.stream;
    let mut words = stream.zeroed(3)?;
    for stay in [Duration::ZERO, Duration::MAX] {
        let config = Resident::grid(Cooperative::blocks(2))
            .threads(1)
            .idle_time(stay)
            .longest_residency(stay);
        let service = kernels.answer.plan(stream, config)?.launch(&words)?;
        assert_eq!([1, 2].map(|request| service.request(&request, Duration::MAX)), [Ok(2), Ok(4)]);
    }
    for footprint in [0, u32::MAX]
        .into_iter()
        .flat_map(|count| [Footprint::Blocks(count), Footprint::Sms(count)])
    {
        let plan =
            kernels.add_in_steps.plan(stream, Items::new(3).threads(1).footprint(footprint))?;
        plan.launch(2, &mut words)?.wait()?;
    }
    assert_eq!(stream.download(&words)?, [8; 3]);
    Ok(())
}

#[test]
fn forgotten_guards_and_futures_free_nothing_in_use() -> Test {
    let rig = Rig::new()?;
    let kernels = assorted::load(rig.gpu)?;
    let stream = &rig.stream;
    let table = stream.upload(&[1])?;
    let (_, listener) = stream.host_signals(1)?;
    let service = kernels.answer.plan(stream, Resident::one_block().threads(1))?.launch(&table)?;
    mem::forget((service.request_async(&1, LONG), listener.wait_async(0, 1, SHORT)));
    assert_eq!(service.request(&2, LONG)?, 3);
    mem::forget(service.quiesce(LONG)?);
    drop((service, table, listener));
    let fresh = [(); 20].map(|()| stream.upload(&[7; 64]));
    thread::sleep(SHORT * 2);
    for buffer in fresh {
        assert_eq!(stream.download(&buffer?)?, [7; 64]);
    }
    Ok(())
}

#[test]
fn sixteen_threads_share_a_device_a_stream_and_a_plan() -> Test {
    const THREADS: u32 = 16;
    let rig = Rig::new()?;
    let gpu = rig.gpu;
    let kernels = assorted::load(rig.gpu)?;
    let rounds = rig.scaled(200, 6);
    let config = Cooperative::blocks(2).threads(32);
    let shared_plan = kernels.add_after_sum.plan(&rig.stream, config)?;
    let table = rig.stream.upload(&[100; 9])?;
    let work = |amount: u32| -> Test {
        for _ in 0..rounds {
            let own = gpu.stream()?;
            let mut words = own.zeroed(9)?;
            own.copy(&table, &mut words)?;
            shared_plan.launch(amount, &mut words)?;
            kernels.add_after_sum.plan(&own, config)?.launch(amount, &mut words)?.then(drop)?;
            assert_eq!(own.download(&words)?, [100 + 2 * amount; 9]);
            gpu.reclaim()?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> =
            (0..THREADS).map(|amount| scope.spawn(move || work(amount))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

#[test]
fn sizes_beyond_the_device_never_reach_the_driver() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let limits = rig.gpu.limits();
    let before = rig.simulator()?.calls("cuMemAllocFromPoolAsync");
    assert_fails!(rig.stream.zeroed::<u8>(limits.memory() + 1), Error::OutOfMemory { .. });
    assert_eq!(rig.simulator()?.calls("cuMemAllocFromPoolAsync"), before);
    let window =
        AccessWindow::new(&rig.stream.zeroed::<u8>(limits.access_window() + 1)?, Caching::Normal);
    assert_says(
        assorted::load(rig.gpu)?.add.plan(&rig.stream, one_thread().access_window(window)),
        "access window covers",
    );
    Ok(())
}

//! What a program can learn about its waits: who is waiting, and where a wait was that failed.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::thread;

use gpu_sync::{Cooperative, Deadline, Error, Gpu, Group, LiveWaiter, MemoryKind, Resident, Side};
use gpu_sync_kernels::assorted;
use gpu_sync_sim::Profile;

use crate::controls::free_memory;
use crate::legacy::legacy;
use crate::rig::{LONG, Rig, SHORT, Test, block_on, line_of, until};
use crate::signals::one_thread;
use crate::stalls::stalls;

/// Gives a value, and the line that it was made on.
macro_rules! with_line {
    ($value:expr) => {
        ($value, line!())
    };
}

#[track_caller]
fn assert_expired<T>((result, line): (gpu_sync::Result<T>, u32), expected: Side) {
    let error =
        assert_fails!(result, error @ Error::Expired { side, .. } if side == expected => error);
    assert_eq!(error.site().map(|site| (site.file(), site.line())), Some((Some(file!()), line)));
    let start = format!("{expected} waited for 20 ms in {}:{line}: ", file!());
    assert!(error.to_string().starts_with(&start), "{error}");
}

fn listed(gpu: Gpu) -> Vec<(&'static str, u32, bool)> {
    let summary = |waiter: &LiveWaiter| (waiter.name(), waiter.site().line(), waiter.has_started());
    gpu.live_waiters().iter().map(summary).collect()
}

#[test]
fn live_waiters_are_listed_oldest_first_until_they_end() -> Test {
    let rig = Rig::new()?;
    let gpu = rig.gpu;
    let kernels = assorted::load(rig.gpu)?;
    let first = &rig.stream;
    let second = gpu.stream()?;
    let config = one_thread().deadline(LONG);
    let (notifier, listener) = first.host_signals(1)?;
    let mut words = first.zeroed(1)?;
    let (wait, planned) = with_line!(kernels.add_after_signal.plan(first, config)?);
    kernels.add.plan(first, config)?.launch(1, &mut words)?;
    assert_eq!(gpu.live_waiters(), []);

    wait.launch(&listener, 1, 1, &mut words)?;
    let (held, held_at) = with_line!(second.after_signal(&listener, 0, 2, LONG)?);
    let (step, stepped) = with_line!(first.host_step(&gpu.pinned::<u8>(1)?, LONG, |_| {})?);
    let holding = ("Stream::after_signal", held_at, true);
    let all = [("add_after_signal", planned, true), holding, ("Stream::host_step", stepped, false)];
    until(|| Ok(listed(gpu) == all))?;
    let oldest = gpu.live_waiters().remove(0).to_string();
    let start = format!("`add_after_signal` of {}:{planned} was queued ", file!());
    assert!(oldest.starts_with(&start) && oldest.ends_with(" ago, and is running"), "{oldest}");

    notifier.notify(0, 1)?;
    step.wait()?;
    assert_eq!(listed(gpu), [holding]);
    notifier.notify(0, 1)?;
    held.wait()?;
    assert_eq!(gpu.live_waiters(), []);
    Ok(())
}

#[test]
fn a_group_or_a_graph_is_listed_by_what_waits_in_it() -> Test {
    let rig = Rig::new()?;
    let gpu = rig.gpu;
    let kernels = assorted::load(rig.gpu)?;
    let stream = &rig.stream;
    let (notifier, listener) = stream.host_signals(1)?;
    let mut words = stream.zeroed(1)?;
    let add = kernels.add_after_sum.plan(stream, Cooperative::blocks(1).threads(1))?;
    let config = one_thread().deadline(LONG);
    let (wait, planned) = with_line!(kernels.add_after_signal.plan(stream, config)?);
    let group = Group::new(stream, &[&add, &wait])?;
    let mut graph = stream.graph()?;
    let (_, stepped) = with_line!(graph.host_step(&gpu.pinned::<u8>(1)?, LONG, |_| {})?);
    let graph = graph.finish()?;

    group.launch([add.call(1, &mut words), wait.call(&listener, 1, 1, &mut stream.zeroed(1)?)])?;
    graph.replay()?;
    let all = [("add_after_signal", planned, true), ("Graph::replay", stepped, false)];
    until(|| Ok(listed(gpu) == all))?;
    notifier.notify(0, 1)?;
    Ok(stream.synchronize()?)
}

#[test]
fn waiters_are_listed_while_the_driver_is_blocked() -> Test {
    let rig = Rig::new()?;
    let gpu = rig.gpu;
    let kernels = assorted::load(rig.gpu)?;
    let stream = &rig.stream;
    let (notifier, listener) = stream.host_signals(1)?;
    let mut words = stream.zeroed(1)?;
    let wait = kernels.add_after_signal.plan(stream, one_thread().deadline(LONG))?;
    let other = gpu.stream()?;
    let mut others = stream.zeroed(1)?;
    let add = kernels.add.plan(&other, one_thread())?;
    stream.synchronize()?;
    wait.launch(&listener, 1, 1, &mut words)?;
    until(|| Ok(gpu.live_waiters()[0].has_started()))?;
    thread::scope(|scope| {
        let foreign = scope.spawn(move || free_memory(gpu));
        thread::sleep(5 * SHORT);
        let ours = scope.spawn(|| add.launch(1, &mut others));
        thread::sleep(5 * SHORT);
        assert!(matches!(listed(gpu)[..], [("add_after_signal", _, true)]));
        assert!(gpu.live_waiters()[0].age() >= 10 * SHORT && !foreign.is_finished());
        notifier.notify(0, 1)?;
        ours.join().unwrap()?.wait()?;
        foreign.join().unwrap()
    })
}

#[test]
fn listing_waiters_calls_no_driver_function() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let stream = &rig.stream;
    let simulator = rig.simulator()?;
    let words = rig.gpu.mapped(2)?;
    let mut out = stream.zeroed(1)?;
    let spin = legacy::load(rig.gpu)?.spin.plan(stream, one_thread())?.launch(&words, &mut out)?;
    let before = simulator.total_calls();
    assert!(matches!(listed(rig.gpu)[..], [("spin", ..)]));
    assert_eq!(simulator.total_calls(), before);
    words.store(0, 1)?;
    spin.wait()?;
    assert_eq!(rig.gpu.live_waiters(), []);
    Ok(())
}

#[test]
fn a_wait_of_the_hosts_that_expires_names_its_call() -> Test {
    let rig = Rig::new()?;
    let gpu = rig.gpu;
    let stream = &rig.stream;
    let word = rig.gpu.device_word(0u32)?;
    let (_notifier, listener) = stream.host_signals(1)?;
    let table = stream.zeroed(1)?;
    let to_host = stream.channel_to_host::<u8>(1)?;
    let from_host = stream.channel_from_host(1)?;
    from_host.0.send(&0u8, SHORT)?;
    let plan = assorted::load(gpu)?.answer.plan(stream, Resident::one_block().threads(1))?;
    let service = plan.launch(&table)?;
    let _away = service.quiesce(LONG)?;
    for outcome in [
        with_line!(listener.wait(0, 1, SHORT)),
        with_line!(block_on(listener.wait_async(0, 1, SHORT))),
        with_line!(word.wait_until(|value| value == 1, SHORT).map(drop)),
        with_line!(word.wait_until_async(|value| value == 1, SHORT).wait().map(drop)),
        with_line!(to_host.1.receive(SHORT).map(drop)),
        with_line!(from_host.0.send(&0, SHORT)),
        with_line!(service.request(&0, SHORT).map(drop)),
        with_line!(service.request_async(&0, SHORT).wait().map(drop)),
    ] {
        assert_expired(outcome, Side::Host);
    }
    Ok(())
}

#[test]
fn a_foreign_kernel_that_outlasts_its_deadline_is_named_by_its_plan() -> Test {
    let rig = Rig::new()?;
    let kernels = legacy::load(rig.gpu)?;
    let stream = &rig.stream;
    let (spin, planned) = with_line!(kernels.spin.plan(stream, one_thread().deadline(SHORT))?);
    let words = rig.gpu.mapped(2)?;
    let outcome = spin.launch(&words, &mut stream.zeroed(1)?)?.wait();
    words.store(0, 1)?;
    assert_expired((outcome, planned), Side::Host);
    Ok(())
}

#[test]
fn a_wait_of_a_streams_that_expires_names_the_call_that_queued_it() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let pinned = rig.gpu.pinned::<u8>(1)?;
    let (_notifier, listener) = stream.host_signals(1)?;
    let [(_a, first), (_b, second)] = [(); 2].map(|()| mpsc::channel::<()>());
    let mut graph = stream.graph()?;
    let (_, in_graph) = with_line!(graph.host_step(&pinned, SHORT, move |_| _ = first.recv())?);
    let graph = graph.finish()?;
    let check = |line| -> Test {
        assert_expired((stream.acknowledge()?.map_or(Ok(()), Err), line), Side::Stream);
        Ok(())
    };
    check(with_line!(stream.after_signal(&listener, 0, 1, SHORT)?).1)?;
    check(with_line!(stream.host_step(&pinned, SHORT, move |_| _ = second.recv())?).1)?;
    graph.replay()?;
    check(in_graph)
}

#[test]
fn a_failed_allocation_says_which_memory_was_short() -> Test {
    let Rig { gpu, ref stream, .. } = Rig::simulated(Profile::hopper())?;
    let kind = |result| assert_fails!(result, Error::OutOfMemory { memory, .. } => memory);
    assert_eq!(kind(stream.zeroed::<u8>(1 << 60).map(drop)), MemoryKind::Device);
    assert_eq!(kind(gpu.pinned::<u8>(usize::MAX).map(drop)), MemoryKind::Pinned);
    Ok(())
}

own_process_tests!(
    fn a_report_and_the_list_of_waiters_survive_a_dead_context(rig: Rig) {
        let gpu = rig.gpu;
        let kernels = assorted::load(rig.gpu)?;
        let stream = &rig.stream;
        let parked = gpu.stream()?;
        let fatal = gpu.stream()?;
        let trap = stalls::load(gpu)?.trap.plan(&fatal, Cooperative::blocks(2).threads(1))?;
        let (_notifier, listener) = parked.host_signals(1)?;
        let mut words = parked.zeroed(1)?;
        let forever = one_thread().deadline(Deadline::CancelOnly);
        kernels.add_after_signal.plan(&parked, forever)?.launch(&listener, 1, 1, &mut words)?;

        // Nobody looks at this stall until the context has died.
        let pair = Cooperative::blocks(2).threads(32).deadline(SHORT);
        let launches = gpu.device_word(0)?;
        let mut none = stream.zeroed(0)?;
        let skip_barrier = kernels.skip_barrier.plan(stream, pair)?;
        let stalled = skip_barrier.launch(&launches, &mut none)?;
        skip_barrier.launch(&launches, &mut none)?;
        until(|| Ok(launches.load(SeqCst) == 2))?;
        assert_fails!(trap.launch().and_then(|work| work.wait()), Error::ContextLost(_));

        let line = line_of(include_str!("../../src/assorted.cu"), "else if (grid.sync())");
        for outcome in [stream.status(), stalled.wait()] {
            let stall = assert_fails!(outcome, Error::Stalled(stall) => stall);
            assert_eq!((stall.site().file(), stall.site().line()), (Some("assorted.cu"), line));
            assert_eq!(
                stall.attendance().map(|attendance| attendance.absent()[0].block()),
                Some(1)
            );
        }
        assert!(matches!(listed(gpu)[..], [("add_after_signal", ..)]));
    }
);

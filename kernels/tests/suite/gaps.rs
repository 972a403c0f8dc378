//! Calls that make the driver wait for running kernels get a gap between waiters.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use gpu_sync::{Deadline, Error, Gpu, Group, Priority, Resident};

use crate::graphs::graphs;
use crate::memory::memory;
use crate::preempt::{RunningJob, preempt};
use crate::recording::ForeignStream;
use crate::rig::{LONG, MEDIUM, Rig, SHORT, Test, assert_says, is_held, until};
use crate::service::service;
use crate::signals::{one_thread, signals};
use crate::stalls::HostWaiter;

/// Runs `body` while waiters overlap, so that one is always live. Each is released by the host only
/// after the next has been launched.
pub(crate) fn in_a_busy_server(rig: &Rig, body: impl FnOnce() -> Test) -> Test {
    let stream = rig.gpu.stream()?;
    let wait_for = signals::load(rig.gpu)?.wait_for.plan(&stream, one_thread())?;
    let (notifier, listener) = stream.host_signals(1)?;
    let mut done = stream.zeroed(1)?;
    let is_over = AtomicBool::new(false);
    wait_for.launch(&listener, 0, 1, 0, &mut done)?;
    thread::scope(|scope| {
        let traffic = scope.spawn(|| {
            for count in (2..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                thread::sleep(SHORT);
                wait_for.launch(&listener, 0, count, 0, &mut done)?;
                notifier.notify(0, 1)?;
            }
            notifier.notify(0, 1).and(stream.synchronize())
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
        is_over.store(true, Ordering::Relaxed);
        traffic.join().unwrap()?;
        outcome.unwrap_or_else(|payload| std::panic::resume_unwind(payload))
    })
}

type Call = fn(Gpu) -> gpu_sync::Result<()>;

/// Each call that needs a gap, with what its refusal calls it.
const CALLS: [(&str, Call); 5] = [
    ("loading a module", |gpu| memory::load(gpu).map(drop)),
    ("giving memory back to the driver", Gpu::reclaim),
    ("making partitions", |gpu| gpu.partition([2]).map(drop)),
    ("creating a stream", |gpu| {
        (0..400)
            .map(|_| gpu.stream_with_priority(Priority::HIGHEST))
            .collect::<Result<Vec<_>, _>>()
            .map(drop)
    }),
    ("finishing a graph", |gpu| {
        let stream = gpu.stream()?;
        let mut x = stream.zeroed::<u32>(1)?;
        let mut graph = stream.graph()?;
        (0..2000).try_for_each(|value| graph.fill(&mut x, value).map(drop))?;
        graph.finish()?.replay()?.wait()
    }),
];

own_process_tests!(
    fn each_call_succeeds_although_a_waiter_is_always_live(rig: Rig) {
        in_a_busy_server(&rig, || Ok(CALLS.iter().try_for_each(|(_, call)| call(rig.gpu))?))?;
    }

    fn each_call_is_refused_by_name_in_time_to_release_a_waiter_that_stays(rig: Rig) {
        let mut waiter = HostWaiter::new(&rig.stream, 3 * MEDIUM)?;
        let waiting = waiter.launch()?;
        waiter.until_started()?;
        for (name, call) in CALLS {
            assert_says(call(rig.gpu), &format!("{name} is refused while `hold` is queued"));
        }
        waiter.open().and(waiting.wait())?;
    }
);

#[test]
fn a_waiter_with_no_deadline_is_waited_for_only_until_the_timeout() -> Test {
    let rig = Rig::new()?;
    let mut waiter = HostWaiter::new(&rig.stream, Deadline::CancelOnly)?;
    let waiting = waiter.launch()?;
    assert_fails!(rig.gpu.reclaim(), Error::WaiterLive { waiter: "hold", .. });
    Ok(waiter.open().and(waiting.wait())?)
}

#[test]
fn a_small_graph_and_a_group_need_no_gap() -> Test {
    let rig = Rig::new()?;
    let stream = rig.gpu.stream()?;
    let halve = graphs::load(rig.gpu)?.halve.plan(&stream, one_thread())?;
    let raise = signals::load(rig.gpu)?.raise_each.plan(&stream, one_thread())?;
    let (notifier, listener) = stream.host_signals(1)?;
    let mut waiter = HostWaiter::new(&rig.stream, MEDIUM)?;
    let waiting = waiter.launch()?;
    waiter.until_started()?;
    let mut x = stream.upload(&[1 << 20])?;
    let mut graph = stream.graph()?;
    let mut large = stream.zeroed::<u8>(4 << 20)?;
    graph.fill(&mut large, 1)?;
    graph.copy(&large, &mut stream.zeroed(4 << 20)?)?;
    graph.host_step((), LONG, drop)?;
    (0..20).try_for_each(|_| graph.launch(halve.call(&mut x)).map(drop))?;
    graph.finish()?.replay()?;
    Group::new(&stream, &[&raise])?.launch([raise.call(&notifier, 0, 1)])?;
    assert_eq!((stream.download(&x)?, listener.load(0)?), (vec![1], 1));
    Ok(waiter.open().and(waiting.wait())?)
}

/// Makes `count` graphs of so many parallel branches, and keeps them all.
fn keep_graphs(plan: &graphs::halve, count: usize, branches: usize) -> gpu_sync::Result<()> {
    let stream = plan.stream();
    let make = |_| {
        let mut graph = stream.graph()?;
        (0..branches)
            .try_for_each(|_| graph.launch(plan.call(&mut stream.zeroed(1)?)).map(drop))?;
        graph.finish()
    };
    let kept = (0..count).map(make).collect::<Result<Vec<_>, _>>()?;
    kept[count - 1].replay()?.wait_for(LONG)
}

// The driver's pool of streams never shrinks, so each needs a new process.
own_process_tests!(
    fn any_number_of_graphs_can_be_kept_in_a_busy_server(rig: Rig) {
        let halve = graphs::load(rig.gpu)?.halve;
        let partition = rig.gpu.partition([2])?.1;
        let plans = [
            halve.plan(&rig.gpu.stream()?, one_thread())?,
            halve.plan(&partition.stream()?, one_thread())?,
        ];
        in_a_busy_server(&rig, || {
            Ok(plans.iter().try_for_each(|plan| keep_graphs(plan, 80, 5))?)
        })?;
    }

    fn beside_a_waiter_that_stays_graphs_reuse_a_reserve_and_are_refused_beyond_it(rig: Rig) {
        let halve = graphs::load(rig.gpu)?.halve.plan(&rig.gpu.stream()?, one_thread())?;
        let mut waiter = HostWaiter::new(&rig.stream, LONG)?;
        let waiting = waiter.launch()?;
        waiter.until_started()?;
        (0..6).try_for_each(|_| keep_graphs(&halve, 32, 2))?;
        assert_says(keep_graphs(&halve, 200, 1), "finishing a graph");
        waiter.open().and(waiting.wait())?;
    }
);

#[test]
fn a_waiter_that_a_live_one_needs_is_let_through_even_by_way_of_the_host() -> Test {
    let rig = Rig::new()?;
    let kernels = signals::load(rig.gpu)?;
    let other = rig.gpu.stream()?;
    let wait_for = kernels.wait_for.plan(&rig.stream, one_thread())?;
    let relay = kernels.relay.plan(&other, one_thread())?;
    for is_by_host in [false, true] {
        let (release, released) = other.host_signals(1)?;
        let (start, started) = other.host_signals(1)?;
        let (unrelated, _) = other.host_signals(1)?;
        start.notify(0, 1)?;
        wait_for.launch(&released, 0, 1, 0, &mut rig.stream.zeroed(1)?)?;
        thread::scope(|scope| -> Test {
            let reclaiming = scope.spawn(|| rig.gpu.reclaim());
            // Once the gap is being made, a waiter that nobody is known to need is held.
            until(|| {
                let relaying = relay.launch(&started, &unrelated)?;
                Ok(is_held(&relaying) & relaying.wait().is_ok())
            })?;
            match is_by_host {
                true => release.notify(0, 1)?,
                false => assert!(!is_held(&relay.launch(&started, &release)?)),
            }
            Ok(reclaiming.join().unwrap()?)
        })?;
    }
    Ok(rig.stream.synchronize()?)
}

#[test]
fn a_loop_of_set_up_calls_does_not_starve_waiters() -> Test {
    let rig = Rig::new()?;
    let wait_for = signals::load(rig.gpu)?.wait_for.plan(&rig.stream, one_thread())?;
    let (_notifier, listener) = rig.stream.signals(1)?;
    let mut done = rig.stream.zeroed(1)?;
    let calls = AtomicU64::new(0);
    let reclaim = || Ok(rig.gpu.reclaim().map(|()| _ = calls.fetch_add(1, Ordering::Relaxed))?);
    crate::rig::beside(reclaim, || {
        let mut launches = 0;
        until(|| {
            wait_for.launch(&listener, 0, 0, 0, &mut done)?.wait()?;
            launches += 1;
            Ok(launches >= 50 && calls.load(Ordering::Relaxed) >= 50)
        })
    })
}

#[test]
fn a_job_and_a_busy_service_leave_for_a_gap_and_go_on_afterwards() -> Test {
    let rig = Rig::new()?;
    let config = Resident::one_block().threads(32);
    let urgent = rig.gpu.stream_with_priority(Priority::HIGHEST)?;
    let reverse = service::load(rig.gpu)?.reverse.plan(&urgent, config)?.launch()?;
    let running = RunningJob::start(&rig, &preempt::load(rig.gpu)?)?;
    let ask = || Ok(reverse.request(&[0; 1001], LONG).map(drop)?);
    crate::rig::beside(ask, || Ok(memory::load(rig.gpu).map(drop)?))?;
    drop(reverse);
    running.until_live(3 * rig.sms())?;
    running.finish()
}

#[test]
fn a_request_keeps_its_deadline_while_the_driver_is_blocked() -> Test {
    let rig = Rig::new()?;
    let gpu = rig.gpu;
    let plan =
        service::load(gpu)?.reverse.plan(&gpu.stream()?, Resident::one_block().threads(32))?;
    let reverse = plan.launch()?;
    until(|| Ok(!reverse.is_resident()))?;
    let busy = crate::groups::occupy_sms(&rig, &crate::groups::groups::load(gpu)?, 1)?;
    thread::scope(|scope| {
        let blocking = scope.spawn(move || crate::controls::load_a_module(gpu));
        thread::sleep(10 * SHORT);
        assert_fails!(reverse.request(&[0; 1001], SHORT), Error::Expired { .. });
        assert!(!blocking.is_finished());
        busy.fill(1);
        blocking.join().unwrap()
    })?;
    Ok(reverse.request(&[0; 1001], LONG).map(drop)?)
}

#[test]
fn a_running_recorded_waiter_is_listed_waited_for_and_cancelled() -> Test {
    let rig = Rig::new()?;
    let theirs = ForeignStream::new(rig.gpu)?;
    let stream = &theirs.stream;
    let wait_for = signals::load(rig.gpu)?.wait_for.plan(stream, one_thread().deadline(MEDIUM))?;
    let (notifier, listener) = rig.stream.host_signals(1)?;
    let mut done = rig.stream.zeroed(1)?;
    rig.stream.synchronize()?;
    // SAFETY: the graph is replayed only on the plan's stream, and nothing else uses its buffer.
    let graph = theirs.capture(|captured| unsafe {
        Ok(wait_for.call(&listener, 0, 1, 0, &mut done).record(captured)?)
    })?;
    let is_listed = || Ok(rig.gpu.live_waiters().iter().any(|waiter| waiter.name() == "wait_for"));

    graph.replay()?;
    until(is_listed)?;
    stream.completion().cancel();
    assert_eq!(stream.acknowledge()?, Some(Error::Cancelled));

    graph.replay()?;
    until(is_listed)?;
    assert_fails!(rig.gpu.reclaim(), Error::WaiterLive { waiter: "wait_for", .. });
    notifier.notify(0, 1)?;
    stream.synchronize().and(stream.status())?;
    assert!(!is_listed()?);
    Ok(rig.gpu.reclaim()?)
}

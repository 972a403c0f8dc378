//! Waiters launched one by one: whatever could keep them from being released either works or is
//! refused.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use gpu_sync::{
    Completion, Cooperative, Deadline, Error, Gpu, Group, Hazard, Listener, Notifier, Pinned,
    Progress, Stream,
};
use gpu_sync_sim::Simulator;

use crate::controls::{free_memory, load_a_module};
use crate::graphs::graphs;
use crate::groups::{gather_in, groups, whole_sms};
use crate::rig::{LONG, MEDIUM, Rig, SHORT, Test, assert_says, in_own_process, is_held, until};
use crate::signals::{one_thread, signals};

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments, its stack and what it allocates.
    unsafe mod guards {
        fn printing(flag: Notifier, number: u32);
        fn allocating(flag: Notifier, number: u32);
        fn deep(flag: Notifier, number: u32);
        fn large_parameter(padding: [u32; 990], sum: &mut [u32]);
    }
}

/// A flag, with kernels that wait for it and set it.
struct Fixture {
    rig: Rig,
    kernels: signals::Kernels,
    notifier: Notifier<Pinned>,
    listener: Listener<Pinned>,
}

impl Fixture {
    fn new() -> Test<Self> {
        let rig = Rig::new()?;
        let (notifier, listener) = rig.stream.host_signals(1)?;
        rig.stream.synchronize()?;
        Ok(Self { kernels: signals::load(rig.gpu)?, rig, notifier, listener })
    }

    fn park_on(&self, stream: &Stream, count: u64) -> gpu_sync::Result<Completion> {
        let plan = self.kernels.wait_for.plan(stream, one_thread().deadline(LONG))?;
        plan.launch(&self.listener, 0, count, 0, &mut self.rig.gpu.pinned(1)?)
    }

    fn park(&self, count: u64) -> gpu_sync::Result<Completion> {
        self.park_on(&self.rig.gpu.stream()?, count)
    }

    fn release_on(&self, stream: &Stream) -> gpu_sync::Result<Completion> {
        self.kernels.raise_each.plan(stream, one_thread())?.launch(&self.notifier, 0, 1)
    }

    /// Releases by a kernel, which needs a hardware queue and must fit on an SM.
    fn release(&self, parked: &[Completion]) -> Test {
        self.release_on(&self.rig.stream)?;
        Ok(parked.iter().try_for_each(|waiter| waiter.wait_for(LONG))?)
    }
}

#[track_caller]
fn hazard_of<T>(result: gpu_sync::Result<T>) -> Hazard {
    assert_fails!(result, Error::WouldStall { hazard, .. } => hazard)
}

#[test]
fn any_number_of_waiters_on_new_streams_are_released_by_a_first_launch() -> Test {
    for waiters in [1, 4, 31, 127, 128, 300] {
        let fixture = Fixture::new()?;
        let streams =
            (0..waiters).map(|_| fixture.rig.gpu.stream()).collect::<Result<Vec<_>, _>>()?;
        let parked = streams.iter().map(|stream| fixture.park_on(stream, 1));
        let parked = parked.collect::<Result<Vec<_>, _>>()?;
        assert_eq!(parked.iter().position(is_held), (waiters > 127).then_some(127));
        assert_eq!(fixture.rig.gpu.live_waiters().len(), waiters);
        fixture.release(&parked)?;
    }
    Ok(())
}

#[test]
fn a_first_use_of_printf_malloc_or_a_large_stack_does_not_stall() -> Test {
    in_own_process(
        "hazards::a_first_use_of_printf_malloc_or_a_large_stack_does_not_stall",
        &[],
        || {
            let fixture = Fixture::new()?;
            let Fixture { rig: Rig { gpu, stream, .. }, notifier, .. } = &fixture;
            Simulator::of(*gpu).inspect(|simulator| simulator.set_local_memory("deep", 16 << 10));
            let kernels = guards::load(*gpu)?;
            let partition = gpu.partition([2])?.1;
            assert!(kernels.deep.local_memory() >= 16 << 10);
            let config = Cooperative::blocks(1).threads(1);
            let streams = [stream.clone(), partition.stream()?];
            let deep = kernels.deep.plan(&streams[1], config)?;
            let group = Group::new(stream, &[&deep])?;
            let parked = fixture.park(7)?;
            for stream in &streams {
                kernels.printing.plan(stream, config)?.launch(notifier, 1)?;
                kernels.allocating.plan(stream, config)?.launch(notifier, 1)?;
                kernels.deep.plan(stream, config)?.launch(notifier, 1)?;
            }
            group.launch([deep.call(notifier, 1)])?;
            Ok(parked.wait()?)
        },
    )
}

#[test]
fn the_queue_behind_a_waiter_is_bounded() -> Test {
    let fixture = Fixture::new()?;
    let stream = fixture.rig.gpu.stream()?;
    let large_parameter =
        guards::load(fixture.rig.gpu)?.large_parameter.plan(&stream, one_thread())?;
    let mut sum = stream.zeroed(1)?;
    let parked = fixture.park_on(&stream, 1)?;
    (0..256).try_for_each(|_| large_parameter.launch([1; 990], &mut sum).map(drop))?;
    assert!(!is_held(&stream.completion()));
    (0..2000).try_for_each(|_| large_parameter.launch([1; 990], &mut sum).map(drop))?;
    assert!(is_held(&stream.completion()));
    fixture.release(&[parked])?;
    assert_eq!(stream.download(&sum)?, [2256]);
    Ok(())
}

#[test]
fn a_long_run_of_waiters_that_end_by_themselves_is_not_refused() -> Test {
    let fixture = Fixture::new()?;
    let streams = [(); 12].map(|()| fixture.rig.gpu.stream().unwrap());
    for launch in 0..fixture.rig.scaled(6000, 900) {
        fixture.park_on(&streams[if launch < 600 { 0 } else { launch % 12 }], 0)?;
    }
    Ok(streams.iter().try_for_each(Stream::synchronize)?)
}

/// Queues a fill behind a waiter on each of so many new streams. Returns the first that is held.
fn first_held_of(streams: usize) -> Test<Option<usize>> {
    let fixture = Fixture::new()?;
    let streams = (0..streams).map(|_| fixture.rig.gpu.stream()).collect::<Result<Vec<_>, _>>()?;
    let behind_waiter = |stream: &Stream| {
        let mut word = stream.zeroed(1)?;
        fixture.park_on(stream, 1)?;
        stream.fill(&mut word, 1u32)
    };
    let fills = streams.iter().map(behind_waiter).collect::<Result<Vec<_>, _>>()?;
    let first = fills.iter().position(is_held);
    assert_fails!(fills[0].wait_for(SHORT), Error::TimedOut { .. });
    fixture.release(&fills).map(|()| first)
}

#[test]
fn work_blocks_a_hardware_queue_only_while_every_other_stream_can_have_its_own() -> Test {
    let test =
        "hazards::work_blocks_a_hardware_queue_only_while_every_other_stream_can_have_its_own";
    in_own_process(test, &[], || {
        // The fixture has a stream too.
        for (streams, first_held) in [(2, None), (6, Some(2)), (7, Some(1)), (8, Some(0))] {
            assert_eq!(first_held_of(streams)?, first_held, "with {streams} streams");
        }
        Ok(())
    })
}

#[test]
fn any_number_of_streams_can_wait_for_a_signal_or_follow_a_waiter() -> Test {
    let fixture = Fixture::new()?;
    let streams = [(); 12].map(|()| fixture.rig.gpu.stream().unwrap());
    let mut words = streams.each_ref().map(|stream| stream.zeroed(1).unwrap());
    let hold = |stream: &Stream| stream.after_signal(&fixture.listener, 0, 1, LONG);
    let parked = streams.iter().map(hold).collect::<Result<Vec<_>, _>>()?;
    fixture.release(&parked)?;

    let first = fixture.park_on(&streams[0], 2)?;
    let follow = |index: usize| {
        streams[index].after(&first).and_then(|()| streams[index].fill(&mut words[index], 1u32))
    };
    let parked = (1..12).map(follow).collect::<Result<Vec<_>, _>>()?;
    assert!(parked.iter().all(is_held));
    fixture.release(&parked)
}

#[test]
fn a_releaser_that_would_follow_its_waiter_is_refused() -> Test {
    let fixture = Fixture::new()?;
    let stream = fixture.rig.gpu.stream()?;
    let other = fixture.rig.gpu.stream()?;
    let mut done = stream.zeroed(1)?;
    let mut copy = other.zeroed(1)?;
    let wait = fixture.kernels.wait_for.plan(&stream, one_thread().deadline(LONG))?;
    let parked = wait.launch(&fixture.listener, 0, 1, 0, &mut done)?;
    other.copy(&done, &mut copy)?;
    for stream in [&stream, &other] {
        assert_says(
            fixture.release_on(stream),
            "`raise_each` is refused: it may run only after `wait_for`",
        );
    }
    assert!(matches!(hazard_of(other.notify(&fixture.notifier, 0, 1)), Hazard::HiddenWait { .. }));
    fixture.release(&[parked])?;
    assert_eq!(other.download(&copy)?, [1]);
    Ok(())
}

#[test]
fn a_releaser_that_would_follow_its_waiter_through_a_launch_event_is_refused() -> Test {
    let fixture = Fixture::new()?;
    let gpu = fixture.rig.gpu;
    let stream = gpu.stream()?;
    let other = gpu.stream()?;
    let halve = graphs::load(gpu)?.halve.plan(&stream, one_thread())?;
    let mut word = stream.zeroed(1)?;
    let mut event = gpu.launch_event()?;
    let parked = fixture.park_on(&stream, 1)?;
    halve.call(&mut word).launch_completion_event(&mut event).launch()?;
    other.after_launch_event(&event)?;
    let refusal = fixture.release_on(&other);
    fixture.notifier.notify(0, 1)?;
    assert!(matches!(hazard_of(refusal), Hazard::HiddenWait { .. }));
    Ok(parked.wait().and(other.synchronize())?)
}

#[test]
fn a_wait_hidden_behind_a_relay_is_refused_and_holds_nothing_up() -> Test {
    let fixture = Fixture::new()?;
    let [sink, middle, head] = [(); 3].map(|()| fixture.rig.gpu.stream().unwrap());
    let (start, started) = head.signals(1)?;
    let mut shared = sink.zeroed(1)?;
    let wait = fixture.kernels.wait_for.plan(&sink, one_thread().deadline(LONG))?;
    let parked = wait.launch(&fixture.listener, 0, 1, 0, &mut shared)?;
    let relay = fixture.kernels.relay.plan(&middle, one_thread().deadline(LONG))?;
    let relaying = relay.launch(&started, &fixture.notifier)?;
    until(|| {
        Ok(matches!(
            relaying.wait_for(SHORT),
            Err(Error::TimedOut { progress: Progress::Running, .. })
        ))
    })?;
    let publish = fixture.kernels.publish.plan(&head, one_thread())?;
    assert_says(publish.launch(&mut shared, 0, &start), "it may run only after `wait_for`");
    publish.launch(&mut head.zeroed(1)?, 0, &start)?;
    Ok(parked.wait()?)
}

#[test]
fn kernels_that_take_turns_can_be_queued_far_ahead() -> Test {
    let fixture = Fixture::new()?;
    let streams = [fixture.rig.gpu.stream()?, fixture.rig.gpu.stream()?];
    let endpoints = [streams[0].signals(1)?, streams[0].signals(1)?];
    let [wait, raise] = [0, 1].map(|side| {
        (
            fixture.kernels.wait_for.plan(&streams[side], one_thread()).unwrap(),
            fixture.kernels.raise_each.plan(&streams[side], one_thread()).unwrap(),
        )
    });
    let plans = [wait, raise];
    let mut done = [streams[0].zeroed(1)?, streams[1].zeroed(1)?];
    streams[0].synchronize()?;
    let held = fixture.park_on(&streams[0], 1)?;
    for (round, side) in (0..20).flat_map(|round| [(round, 0), (round, 1)]) {
        plans[side].0.launch(&endpoints[side].1, 0, round + side as u64, 0, &mut done[side])?;
        plans[side].1.launch(&endpoints[1 - side].0, 0, 1)?;
    }
    fixture.release(&[held, streams[0].completion(), streams[1].completion()])
}

#[test]
fn a_releaser_behind_a_grid_that_does_not_fit_is_refused() -> Test {
    let fixture = Fixture::new()?;
    let kernels = groups::load(fixture.rig.gpu)?;
    let stream = fixture.rig.gpu.stream()?;
    let other = fixture.rig.gpu.stream()?;
    // Each block takes all of an SM's shared memory, so not even the smallest can be beside it.
    let all = fixture.rig.gpu.limits().shared_memory_per_block()
        - kernels.count_threads.static_shared_memory();
    let config = Cooperative::largest().threads(1024).shared_memory(all);
    let count_threads = kernels.count_threads.plan(&other, config)?;
    let parked = fixture.park_on(&stream, 1)?;
    let counted = count_threads.launch(1, &mut other.zeroed(1)?)?;
    assert!(matches!(
        hazard_of(fixture.release_on(&other)),
        Hazard::Room { kernel: "count_threads", .. }
    ));
    fixture.notifier.notify(0, 1)?;
    Ok(parked.wait().and(counted.wait())?)
}

#[test]
fn copies_behind_waiters_leave_a_copy_queue_free_in_each_direction() -> Test {
    const BYTES: usize = 1 << 20;
    let fixture = Fixture::new()?;
    let gpu = fixture.rig.gpu;
    let stream = &fixture.rig.stream;
    let mut parked = Vec::new();
    for index in 0..5 {
        let held = gpu.stream()?;
        let mut pinned = gpu.pinned::<u8>(BYTES)?;
        let mut on_device = held.zeroed(BYTES)?;
        parked.push(match index % 2 {
            0 => fixture.park_on(&held, 1)?,
            _ => held.after_signal(&fixture.listener, 0, 1, LONG)?,
        });
        for copy in [held.copy(&pinned, &mut on_device), held.copy(&on_device, &mut pinned)] {
            assert_eq!(is_held(copy.as_ref().map_err(Error::clone)?), index >= 2);
            parked.push(copy?);
        }
    }
    assert!(stream.download(&stream.upload(&vec![2u8; BYTES])?)? == vec![2; BYTES]);
    fixture.release(&parked)
}

#[test]
fn any_number_of_threads_can_wait_to_download_a_waiters_output() -> Test {
    let fixture = Fixture::new()?;
    let gpu = fixture.rig.gpu;
    let kernel = &fixture.kernels.wait_for;
    let listener = &fixture.listener;
    let download = || {
        let stream = gpu.stream()?;
        let mut done = stream.zeroed(1)?;
        kernel.plan(&stream, one_thread().deadline(LONG))?.launch(listener, 0, 1, 0, &mut done)?;
        stream.download(&done)
    };
    thread::scope(|scope| {
        let threads = [(); 12].map(|()| scope.spawn(download));
        thread::sleep(20 * SHORT);
        fixture.release(&[])?;
        threads.into_iter().for_each(|thread| assert_eq!(thread.join().unwrap(), Ok(vec![1])));
        Ok(())
    })
}

#[test]
fn a_releaser_can_use_a_buffer_that_was_used_ahead_of_the_waiter() -> Test {
    // The buffer's stream either runs the waiter, or waits for another stream that does.
    for runs_waiter in [true, false] {
        let fixture = Fixture::new()?;
        let Fixture { rig: Rig { gpu, stream: releasing, .. }, listener, .. } = &fixture;
        let stream = gpu.stream()?;
        let waiting = if runs_waiter { stream.clone() } else { gpu.stream()? };
        // All is planned and allocated first. Either call asks the driver which work has ended,
        // after which the buffer's next user would have nothing to wait for.
        let add = guards::load(*gpu)?.large_parameter;
        let add_first = add.plan(&stream, one_thread())?;
        let add_second = add.plan(releasing, one_thread())?;
        let wait = fixture.kernels.wait_for.plan(&waiting, one_thread().deadline(LONG))?;
        let mut done = waiting.zeroed(1)?;
        let mut sum = stream.zeroed(1)?;

        add_first.launch([2; 990], &mut sum)?;
        let parked = wait.launch(listener, 0, 1, 0, &mut done)?;
        stream.after(&parked)?;
        add_second.launch([3; 990], &mut sum)?;
        fixture.release(&[parked])?;
        assert_eq!(stream.download(&sum)?, [5]);
    }
    Ok(())
}

#[test]
fn partitions_are_not_made_beside_a_waiter_that_stays() -> Test {
    let fixture = Fixture::new()?;
    let held = fixture.rig.gpu.stream()?.after_signal(&fixture.listener, 0, 1, MEDIUM)?;
    assert_says(
        fixture.rig.gpu.partition([2]),
        "making partitions is refused while `Stream::after_signal`",
    );
    fixture.release(&[held])?;
    Ok(fixture.rig.gpu.partition([2]).map(drop)?)
}

#[test]
fn a_host_step_with_no_hardware_queue_releases_a_later_waiter_beside_a_free() -> Test {
    let fixture = Fixture::new()?;
    let streams = [(); 12].map(|()| fixture.rig.gpu.stream().unwrap());
    for round in 1..=20 {
        let notifier = fixture.notifier.clone();
        streams[0].host_step((), LONG, move |()| notifier.notify(0, 1).unwrap())?;
        let parked = fixture.park_on(&streams[1], round)?;
        free_memory(fixture.rig.gpu)?;
        parked.wait()?;
    }
    Ok(())
}

#[test]
fn a_group_is_not_split_by_a_thread_that_frees_or_loads() -> Test {
    assert_group_runs_beside(free_memory, 2000).and(assert_group_runs_beside(load_a_module, 200))
}

fn assert_group_runs_beside(call: fn(Gpu) -> Test, launches: u64) -> Test {
    let rig = Rig::new()?;
    let gpu = rig.gpu;
    let gather = groups::load(rig.gpu)?.gather;
    let is_done = AtomicBool::new(false);
    let [small, large] =
        [2, rig.scaled(100, 3)].map(|sms| gather.plan(&rig.stream, whole_sms(sms)).unwrap());
    let group = Group::new(&rig.stream, &[&small, &large])?;
    let (arrive, arrived) = rig.stream.signals(1)?;
    let mut sms = rig.stream.zeroed(large.blocks())?;
    let sms = sms.share();
    thread::scope(|scope| {
        let foreign = scope.spawn(|| {
            let rounds = std::iter::repeat_with(|| call(gpu).inspect(|()| thread::yield_now()));
            rounds.take_while(|_| !is_done.load(Ordering::Relaxed)).collect::<Test<Vec<()>>>()
        });
        let launched = (1..=rig.scaled(launches, launches / 20)).try_for_each(|round| {
            let everyone = round * (small.blocks() + large.blocks()) as u64;
            group
                .launch(
                    [&small, &large].map(|member| member.call(&arrive, &arrived, everyone, sms)),
                )?
                .wait()
        });
        let with_new_memory =
            (0..20).try_for_each(|_| gather_in(&group, &[&small, &large]).map(drop));
        is_done.store(true, Ordering::Relaxed);
        assert!(!foreign.join().unwrap()?.is_empty());
        launched?;
        with_new_memory
    })
}

#[test]
fn a_cancel_ends_a_waiter_while_another_thread_blocks_the_driver() -> Test {
    [free_memory, load_a_module].into_iter().try_for_each(assert_cancel_works_beside)
}

fn assert_cancel_works_beside(call: fn(Gpu) -> Test) -> Test {
    let fixture = Fixture::new()?;
    let gpu = fixture.rig.gpu;
    let stream = fixture.rig.gpu.stream()?;
    let held = stream.after_signal(&fixture.listener, 0, 1, Deadline::CancelOnly)?;
    let parked = fixture.park(1)?;
    thread::scope(|scope| {
        let foreign = scope.spawn(move || call(gpu));
        thread::sleep(5 * SHORT);
        assert!(!foreign.is_finished());
        for waiter in [parked, held] {
            waiter.cancel();
            assert_fails!(waiter.wait_for(LONG / 4), Error::Cancelled);
        }
        foreign.join().unwrap()
    })
}

fn assert_grids_and_groups_run(rig: &Rig) -> Test {
    let kernels = groups::load(rig.gpu)?;
    let stream = &rig.stream;
    let mut total = stream.zeroed(1)?;
    kernels.count_threads.plan(stream, whole_sms(2))?.launch(3, &mut total)?;
    assert_eq!(stream.download(&total)?, [3 * 512]);
    let gather = kernels.gather.plan(stream, whole_sms(2))?;
    gather_in(&Group::new(stream, &[&gather, &gather])?, &[&gather, &gather]).map(drop)
}

#[test]
fn blocking_launches_refuse_a_lone_waiter_by_name() -> Test {
    in_own_process(
        "hazards::blocking_launches_refuse_a_lone_waiter_by_name",
        &[("CUDA_LAUNCH_BLOCKING", "1")],
        || {
            let fixture = Fixture::new()?;
            assert_says(fixture.park(1), "CUDA_LAUNCH_BLOCKING=\"1\" cannot be used");
            assert_says(
                fixture.rig.stream.after_signal(&fixture.listener, 0, 1, LONG),
                "CUDA_LAUNCH_BLOCKING",
            );
            assert_grids_and_groups_run(&fixture.rig)
        },
    )
}

#[test]
fn a_single_hardware_queue_takes_waiters_and_holds_what_is_behind_them() -> Test {
    let variables = [("CUDA_DEVICE_MAX_CONNECTIONS", "1")];
    in_own_process(
        "hazards::a_single_hardware_queue_takes_waiters_and_holds_what_is_behind_them",
        &variables,
        || {
            let fixture = Fixture::new()?;
            let stream = fixture.rig.gpu.stream()?;
            let parked = [fixture.park_on(&stream, 1)?, fixture.park(1)?];
            let uploaded = stream.upload(&[1])?;
            assert!(is_held(&stream.completion()));
            fixture.rig.gpu.stream()?.host_step((), LONG, drop)?.wait()?;
            fixture.release(&parked)?;
            assert_eq!(stream.download(&uploaded)?, [1]);
            assert_grids_and_groups_run(&fixture.rig)
        },
    )
}

#[test]
fn more_hardware_queues_serve_more_streams_up_to_32() -> Test {
    let test = "hazards::more_hardware_queues_serve_more_streams_up_to_32";
    ["32", "64"].into_iter().try_for_each(|queues| {
        in_own_process(test, &[("CUDA_DEVICE_MAX_CONNECTIONS", queues)], || {
            assert_eq!(first_held_of(30)?, Some(2));
            assert_eq!(first_held_of(32)?, Some(0));
            Ok(())
        })
    })
}

#[test]
fn either_mode_of_module_loading_works() -> Test {
    ["EAGER", "LAZY"].into_iter().try_for_each(|mode| {
        in_own_process(
            "hazards::either_mode_of_module_loading_works",
            &[("CUDA_MODULE_LOADING", mode)],
            || {
                let fixture = Fixture::new()?;
                fixture.release(&[fixture.park(1)?, fixture.park(1)?])?;
                assert_grids_and_groups_run(&fixture.rig)
            },
        )
    })
}

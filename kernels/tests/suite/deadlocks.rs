//! A wait that can never end is reported at once, a long one is shown, and no healthy one fails.

use std::thread;
use std::time::Duration;

use gpu_sync::error::{Deadlock, Stall};
use gpu_sync::{Absence, Blocks, Completion, Cooperative, Deadline, Error, Group, Unmet, WaitKind};

use crate::all_or_nothing::BlockedStream;
use crate::channels::channels;
use crate::groups::{groups, occupy_sms, whole_sms};
use crate::rig::{LONG, Rig, SHORT, Test, assert_says, line_of, until};
use crate::signals::{one_thread, signals};

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments.
    pub(crate) unsafe mod deadlocks {
        fn miss_barrier(grid: Grid, mistake: u32, microseconds: u32);
        fn straggle(grid: Grid, sums: u32, microseconds: u32);
        fn meet_unless(group: Group, exits: u32);
        fn relay_alone(from: Listener, onward: Notifier);
        fn notify_late(from: Listener, onward: Notifier, microseconds: u32);
        fn take_turns(from: Listener, onward: Notifier, first: u32, microseconds: u32);
        fn close_late(channel: Sender<u64>, microseconds: u32);
        fn forward(from: Receiver<u32>, onward: Sender<u32>);
        fn sum_each_delivery(delivered: Listener, taken: Notifier, rounds: u32, input: &[u32], sums: &mut [u32]);
        fn await_word(watch: Watch, word: &[u32], seen: &mut [u32]);
    }
}

const SLOW: u32 = 0;
const EXIT: u32 = 1;
const SUM: u32 = 2;
const ARRIVE_AND_EXIT: u32 = 3;
/// Longer than it takes to find a deadlock.
const A_WHILE: Duration = Duration::from_millis(1200);

/// The stall of work whose deadline is the default, and so far beyond this wait's timeout.
#[track_caller]
fn stall_of(work: &Completion) -> Box<Stall> {
    assert_fails!(work.wait_for(LONG), Error::Stalled(stall) => stall)
}

#[track_caller]
fn assert_goes_on(work: &Completion) {
    assert_fails!(work.wait_for(A_WHILE), Error::TimedOut { long_wait: None, .. });
}

#[test]
fn the_default_deadline_is_a_minute() {
    assert_eq!(Deadline::default(), Duration::from_secs(60).into());
}

#[test]
fn a_block_that_has_exited_or_waits_elsewhere_is_reported_at_once() -> Test {
    let rig = Rig::new()?;
    let config = Cooperative::blocks(rig.scaled(100, 3)).threads(rig.scaled(64, 2));
    let plan = deadlocks::load(rig.gpu)?.miss_barrier.plan(&rig.stream, config)?;
    for mistake in [EXIT, SUM] {
        let stall = stall_of(&plan.launch(mistake, 0)?);
        assert_eq!(stall.deadlock(), Some(Deadlock::BlockAbsent));
        assert_eq!(
            stall.site().line(),
            line_of(include_str!("deadlocks.cu"), "The missed barrier")
        );
        let absent = stall.attendance().ok_or("it has no attendance")?.absent();
        assert_eq!(absent.len(), 1);
        assert_eq!(absent[0].why() == Absence::Exited, mistake == EXIT);
        assert!(stall.to_string().contains("stalled for good at the grid barrier"), "{stall}");
        rig.stream.acknowledge()?;
    }
    Ok(())
}

#[test]
fn a_slow_block_is_no_deadlock_even_if_another_has_arrived_and_exited() -> Test {
    let rig = Rig::new()?;
    let config = Cooperative::blocks(3).threads(2);
    let plan = deadlocks::load(rig.gpu)?.miss_barrier.plan(&rig.stream, config)?;
    for mistake in [SLOW, ARRIVE_AND_EXIT] {
        plan.launch(mistake, A_WHILE.as_micros() as u32)?.wait()?;
    }
    Ok(())
}

#[test]
fn blocks_that_arrive_while_others_look_for_them_are_not_absent() -> Test {
    let rig = Rig::new()?;
    let config = Cooperative::blocks(rig.scaled(100, 24)).threads(1);
    let plan = deadlocks::load(rig.gpu)?.straggle.plan(&rig.stream, config)?;
    for sums in [0, 1] {
        plan.launch(sums, A_WHILE.as_micros() as u32)?.wait()?;
    }
    Ok(())
}

#[test]
fn a_member_that_exits_ahead_of_the_group_barrier_is_reported_at_once() -> Test {
    let rig = Rig::new()?;
    let plan = deadlocks::load(rig.gpu)?.meet_unless.plan(&rig.stream, one_thread())?;
    let group = Group::new(&rig.stream, &[&plan, &plan])?;
    let stall = stall_of(&group.launch([plan.call(0), plan.call(1)])?);
    assert_eq!(
        (stall.kind(), stall.deadlock()),
        (WaitKind::GroupBarrier, Some(Deadlock::BlockAbsent))
    );
    rig.stream.acknowledge()?;
    Ok(group.launch([plan.call(0), plan.call(0)])?.wait()?)
}

#[test]
fn a_signal_is_awaited_for_as_long_as_a_handle_or_queued_work_could_raise_it() -> Test {
    let rig = Rig::new()?;
    let kernels = signals::load(rig.gpu)?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let (notifier, listener) = stream.signals(1)?;
    let (gate, gate_opened) = other.host_signals(1)?;
    let waiter = kernels.wait_for.plan(stream, one_thread())?.launch(
        &listener,
        0,
        2,
        0,
        &mut stream.zeroed(1)?,
    )?;
    assert_goes_on(&waiter);
    kernels.relay.plan(&other, one_thread())?.launch(&gate_opened, &notifier)?;
    drop(notifier);
    assert_goes_on(&waiter);

    gate.notify(0, 1)?;
    let stall = stall_of(&waiter);
    assert_eq!(stall.deadlock(), Some(Deadlock::PeerGone));
    assert!(stall.to_string().ends_with("but saw 1; nothing that has the other endpoint is left"));
    Ok(())
}

#[test]
fn the_host_and_a_stream_learn_at_once_that_no_notifier_is_left() -> Test {
    let rig = Rig::new()?;
    let (notifier, listener) = rig.stream.host_signals(1)?;
    rig.stream.notify(&notifier, 0, 1)?;
    drop(notifier);
    listener.wait(0, 1, LONG)?;
    assert_says(listener.wait(0, 2, Deadline::default()), "the host waited in vain");
    assert_fails!(
        rig.stream.after_signal(&listener, 0, 2, Deadline::default())?.wait_for(LONG),
        Error::Expired { deadlock: Some(Deadlock::PeerGone), .. }
    );
    Ok(())
}

#[test]
fn a_wait_with_no_deadline_is_never_failed() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let (_, listener) = stream.host_signals(1)?;
    let never = one_thread().deadline(Deadline::CancelOnly);
    let wait_for = signals::load(rig.gpu)?.wait_for.plan(stream, never)?;
    let grid = Cooperative::blocks(2).threads(1).deadline(Deadline::CancelOnly);
    let miss_barrier = deadlocks::load(rig.gpu)?.miss_barrier.plan(&other, grid)?;
    let all = [
        wait_for.launch(&listener, 0, 1, 0, &mut stream.zeroed(1)?)?,
        miss_barrier.launch(EXIT, 0)?,
        rig.gpu.stream()?.after_signal(&listener, 0, 1, Deadline::CancelOnly)?,
    ];
    assert_goes_on(&all[0]);
    for work in all {
        assert!(!work.is_done()?);
        work.cancel();
        assert_fails!(work.wait(), Error::Cancelled);
    }
    Ok(())
}

#[test]
fn a_cycle_is_reported_once_no_handle_could_break_it() -> Test {
    let rig = Rig::new()?;
    let streams = [rig.gpu.stream()?, rig.gpu.stream()?];
    let relay = signals::load(rig.gpu)?.relay.plan(&streams[0], Blocks::new(2).threads(33))?;
    let alone =
        deadlocks::load(rig.gpu)?.relay_alone.plan(&streams[1], Blocks::new(3).threads(33))?;
    let (first, first_raised) = rig.stream.signals(1)?;
    let (second, second_raised) = rig.stream.signals(1)?;
    let both = [relay.launch(&first_raised, &second)?, alone.launch(&second_raised, &first)?];
    drop(first);
    assert_goes_on(&both[0]);
    drop(second);
    // One may stall first, and leave the other with no peer.
    let deadlocks = both.each_ref().map(|work| stall_of(work).deadlock());
    assert!(
        deadlocks.contains(&Some(Deadlock::Cycle)) && !deadlocks.contains(&None),
        "{deadlocks:?}"
    );
    Ok(())
}

/// Starts two kernels that take turns, and drops their notifiers. With a `first` of 1, neither can
/// begin.
fn start_turns(
    rig: &Rig,
    kernels: &deadlocks::Kernels,
    turns: u32,
    first: u32,
) -> Test<[Completion; 2]> {
    let plan = || kernels.take_turns.plan(&rig.gpu.stream()?, Blocks::new(turns).threads(1));
    let plans = [plan()?, plan()?];
    let (left, left_raised) = rig.stream.signals(1)?;
    let (right, right_raised) = rig.stream.signals(1)?;
    Ok([
        plans[0].launch(&left_raised, &right, first, 35_000)?,
        plans[1].launch(&right_raised, &left, 1, 35_000)?,
    ])
}

#[test]
fn kernels_that_are_blocked_only_in_turn_are_in_no_cycle_and_hide_none() -> Test {
    let rig = Rig::new()?;
    let kernels = deadlocks::load(rig.gpu)?;
    let stuck = start_turns(&rig, &kernels, 1, 1)?;
    let moving = start_turns(&rig, &kernels, 28, 0)?;
    assert!(stuck.iter().all(|work| stall_of(work).deadlock().is_some()));
    assert_fails!(moving[1].wait_for(Duration::ZERO), Error::TimedOut { .. });
    Ok(moving.iter().try_for_each(Completion::wait)?)
}

#[test]
fn a_sender_is_in_no_cycle_while_another_could_close_the_channel() -> Test {
    let Rig { gpu, stream, .. } = &Rig::new()?;
    let kernels = channels::load(*gpu)?;
    let close =
        deadlocks::load(*gpu)?.close_late.plan(&gpu.stream()?, Blocks::new(1).threads(1))?;
    let send = kernels.send_numbers.plan(stream, Blocks::new(1).threads(1))?;
    let receive = kernels.log_numbers.plan(stream, Blocks::new(1).threads(1))?;
    let (sender, receiver) = stream.channel(1)?;
    let mut sent = stream.zeroed(1)?;
    let mut log = stream.zeroed(8)?;
    stream.synchronize()?;
    close.launch(&sender, A_WHILE.as_micros() as u32)?;
    send.launch(&sender, 0, 2, 0, &mut sent)?;
    receive.launch(&receiver, 0, 2, 0, &mut log)?;
    drop((sender, receiver));
    assert_eq!(stream.download(&sent)?, [1]);
    Ok(())
}

#[test]
fn a_cycle_of_channels_in_a_group_is_reported() -> Test {
    let rig = Rig::new()?;
    let forward = deadlocks::load(rig.gpu)?.forward.plan(&rig.stream, Blocks::new(2).threads(2))?;
    let group = Group::new(&rig.stream, &[&forward, &forward])?;
    let launch = || {
        let (to_first, first) = rig.stream.channel(1)?;
        let (to_second, second) = rig.stream.channel(1)?;
        group.launch([forward.call(&first, &to_second), forward.call(&second, &to_first)])
    };
    assert_eq!(stall_of(&launch()?).deadlock(), Some(Deadlock::Cycle));
    Ok(())
}

#[test]
fn a_block_with_one_thread_still_at_work_is_in_no_cycle() -> Test {
    let rig = Rig::new()?;
    let other = rig.gpu.stream()?;
    let late =
        deadlocks::load(rig.gpu)?.notify_late.plan(&rig.stream, Blocks::new(1).threads(33))?;
    let relay = signals::load(rig.gpu)?.relay.plan(&other, one_thread())?;
    let (first, first_raised) = rig.stream.signals(1)?;
    let (second, second_raised) = rig.stream.signals(1)?;
    relay.launch(&first_raised, &second)?;
    late.launch(&second_raised, &first, A_WHILE.as_micros() as u32)?;
    drop((first, second));
    Ok(rig.stream.synchronize().and(other.synchronize())?)
}

#[test]
fn a_failed_receiver_fails_the_hosts_sends_and_a_kernels() -> Test {
    let rig = Rig::new()?;
    let kernels = channels::load(rig.gpu)?;
    let stream = &rig.stream;
    let other = rig.gpu.stream()?;
    let receive = kernels.log_numbers.plan(stream, one_thread().deadline(SHORT))?;
    let mut log = stream.zeroed(8)?;
    let (sender, receiver) = stream.channel_from_host(4)?;
    stall_of(&receive.launch(&receiver, 0, 1, 0, &mut log)?);
    assert_says(sender.send(&1, LONG), "`log_numbers` stalled");
    stream.acknowledge()?;
    sender.send(&1, LONG)?;

    let (sender, receiver) = stream.channel(1)?;
    stall_of(&receive.launch(&receiver, 0, 1, 0, &mut log)?);
    drop(receiver);
    let send = kernels.send_numbers.plan(&other, one_thread())?;
    let stall = stall_of(&send.launch(&sender, 0, 2, 0, &mut other.zeroed(1)?)?);
    assert_eq!((stall.kind(), stall.deadlock()), (WaitKind::Send, Some(Deadlock::PeerGone)));
    Ok(())
}

#[test]
fn after_five_seconds_a_wait_is_shown_with_its_line_and_then_still_succeeds() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let [follower, held] = [rig.gpu.stream()?, rig.gpu.stream()?];
    let (notifier, listener) = stream.host_signals(1)?;
    let wait_for = signals::load(rig.gpu)?.wait_for.plan(stream, one_thread())?;
    let waiter = wait_for.launch(&listener, 0, 3, 0, &mut stream.zeroed(1)?)?;
    follower.after(&waiter)?;
    let (stream_wait, line) = (held.after_signal(&listener, 0, 2, LONG)?, line!());
    let shown = || {
        rig.gpu
            .live_waiters()
            .iter()
            .filter_map(|live| live.long_wait().cloned())
            .collect::<Vec<_>>()
    };
    until(|| {
        thread::sleep(SHORT);
        Ok(shown().len() == 2)
    })?;
    let in_kernel = line_of(include_str!("signals.cu"), "The block's wait");
    assert_eq!(Vec::from_iter(shown().iter().map(|wait| wait.site().line())), [in_kernel, line]);
    let expected = format!(
        "`wait_for` has waited for over 5 s at the signal in signals.cu:{in_kernel} (block 0, thread \
         0): expected signal 0 to reach 3, but saw 0"
    );
    assert_says(follower.completion().wait_for(SHORT), &expected);
    assert_says(stream_wait.wait_for(SHORT), "a stream has waited for over 5 s");

    notifier.notify(0, 3)?;
    waiter.wait().and(stream_wait.wait())?;
    until(|| Ok(rig.gpu.live_waiters().is_empty()))
}

#[test]
fn a_wait_for_a_grid_that_cannot_start_ends_at_its_deadline_and_the_grid_runs_later() -> Test {
    let rig = Rig::new()?;
    let kernels = groups::load(rig.gpu)?;
    let [stream, follower] = [rig.gpu.stream()?, rig.gpu.stream()?];
    let grid = kernels.count_threads.plan(&stream, whole_sms(rig.sms()).deadline(10 * SHORT))?;
    let mut total = stream.zeroed(1)?;
    stream.synchronize()?;
    let occupied = occupy_sms(&rig, &kernels, 1)?;
    follower.after(&grid.launch(0, &mut total)?)?;
    for stream in [&stream, &follower] {
        assert_fails!(
            stream.synchronize(),
            Error::Expired { unmet: Unmet::Start { kernel: "count_threads", .. }, .. }
        );
    }
    occupied.fill(1);
    until(|| Ok(follower.synchronize().is_ok()))
}

#[test]
fn a_wait_for_a_replay_whose_sms_a_waiter_holds_ends_at_its_deadline() -> Test {
    let rig = Rig::new()?;
    let kernels = groups::load(rig.gpu)?;
    let stream = rig.gpu.stream()?;
    let grid = kernels.count_threads.plan(&stream, whole_sms(rig.sms()).deadline(10 * SHORT))?;
    let mut graph = stream.graph()?;
    graph.launch(grid.call(0, &mut stream.zeroed(1)?))?;
    let graph = graph.finish()?;
    let (notifier, listener) = rig.stream.host_signals(1)?;
    let all = rig.gpu.limits().shared_memory_per_block();
    let whole_sm = Blocks::new(1).threads(1).shared_memory(all * 3 / 4).deadline(LONG);
    let wait_for = signals::load(rig.gpu)?.wait_for.plan(&rig.stream, whole_sm)?;
    stream.synchronize()?;
    wait_for.launch(&listener, 0, 1, 0, &mut rig.stream.zeroed(1)?)?;
    until(|| Ok(rig.gpu.live_waiters()[0].has_started()))?;
    let replay = graph.replay()?;
    assert_fails!(
        replay.wait(),
        Error::Expired { unmet: Unmet::Start { kernel: "count_threads", .. }, .. }
    );
    notifier.notify(0, 1)?;
    until(|| Ok(replay.wait().is_ok()))
}

#[test]
fn a_queued_replay_counts_as_a_notifier_after_its_graph_is_dropped() -> Test {
    let rig = Rig::new()?;
    let kernels = signals::load(rig.gpu)?;
    let other = rig.gpu.stream()?;
    let (notifier, listener) = rig.stream.signals(1)?;
    let mut graph = other.graph()?;
    graph.launch(kernels.raise_each.plan(&other, one_thread())?.call(&notifier, 0, 1))?;
    let graph = graph.finish()?;
    let wait_for = kernels.wait_for.plan(&rig.stream, one_thread().deadline(LONG))?;
    let waiter = wait_for.launch(&listener, 0, 1, 0, &mut rig.stream.zeroed(1)?)?;
    let blocked = BlockedStream::new(&other)?;
    graph.replay()?;
    drop((graph, notifier));
    assert_fails!(waiter.wait_for(Duration::from_millis(1500)), Error::TimedOut { .. });
    drop(blocked);
    Ok(waiter.wait()?)
}

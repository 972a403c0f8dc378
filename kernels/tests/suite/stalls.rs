//! Waits that end at a deadline or a cancel, bad indices, and a dead context.

use std::thread;
use std::time::Duration;

use gpu_sync::{
    Blocks, Buffer, Completion, Cooperative, Deadline, Error, Mapped, Progress, Stream, WaitKind,
};

use crate::rig::{LONG, Rig, SHORT, Test, assert_says, in_own_process, line_of, until, until_set};

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments.
    pub(crate) unsafe mod stalls {
        fn hold(watch: Watch, form: u32, flags: Mapped<u32>, output: &mut [u32]);
        fn mix_collectives(grid: Grid, watch: Watch, flags: Mapped<u32>, rounds: u32);
        fn poll_for_cancel(watch: Watch, flags: Mapped<u32>, steps: &mut [u32]);
        fn slow_barriers(grid: Grid, rounds: u32);
        fn return_early(grid: Grid, watch: Watch, first: u32, count: u32, stall: u32);
        fn slow_poll(watch: Watch, microseconds: u32);
        fn wait_without_first_lane(watch: Watch, passed: &mut [u32]);
        fn sum_without_tail(grid: Grid, words: &mut [u32]);
        fn sum_doubles_without_tail(grid: Grid, words: &mut [f64]);
        fn poke(words: &mut [u32], index: u64);
        fn overrun(words: &mut [u32]);
        fn poke_part(words: &mut [u32], offset: u64, count: u64);
        fn trap(grid: Grid);
    }
}

const SOURCE: &str = include_str!("stalls.cu");
const STARTED: usize = 0;
const OPEN: usize = 1;
const BY_BLOCK: u32 = 0;
const WITH_OWN_DEADLINE: u32 = 3;
pub(crate) const THREADS: usize = 40;

/// A kernel that waits for the host. Its output is all 1 while it waits, and all 2 afterwards.
pub(crate) struct HostWaiter {
    plan: stalls::hold,
    flags: Mapped<u32>,
    pub(crate) output: Buffer<u32>,
}

impl HostWaiter {
    pub(crate) fn new(stream: &Stream, deadline: impl Into<Deadline>) -> Test<Self> {
        let config = Blocks::new(1).threads(THREADS as u32).deadline(deadline);
        let plan = stalls::load(stream.gpu())?.hold.plan(stream, config)?;
        Ok(Self { plan, flags: stream.gpu().mapped(2)?, output: stream.zeroed(THREADS)? })
    }

    pub(crate) fn launch(&mut self) -> gpu_sync::Result<Completion> {
        self.launch_as(BY_BLOCK)
    }

    fn launch_as(&mut self, form: u32) -> gpu_sync::Result<Completion> {
        self.plan.launch(form, &self.flags, &mut self.output)
    }

    pub(crate) fn until_started(&self) -> Test {
        until_set(&self.flags, STARTED)
    }

    pub(crate) fn open(&self) -> gpu_sync::Result<()> {
        self.flags.store(OPEN, 1)
    }
}

#[test]
fn each_form_of_wait_returns_when_its_condition_holds() -> Test {
    let rig = Rig::new()?;
    for form in 0..3 {
        let mut waiter = HostWaiter::new(&rig.stream, LONG)?;
        let held = waiter.launch_as(form)?;
        waiter.until_started()?;
        assert!(!held.is_done()?);
        waiter.open()?;
        assert_eq!(rig.stream.download(&waiter.output)?, [2; THREADS]);
        assert!(held.is_done()?);
    }
    Ok(())
}

#[test]
fn each_form_of_wait_reports_its_line_and_its_waiter() -> Test {
    let rig = Rig::new()?;
    let mut waiter = HostWaiter::new(&rig.stream, SHORT)?;
    for (form, comment, threads_that_poll) in
        [(0, "block's", 64), (1, "warp's", 32), (2, "thread's", 1)]
    {
        let stall = assert_fails!(waiter.launch_as(form)?.wait(), Error::Stalled(stall) => stall);
        assert_eq!(
            (stall.kernel(), stall.kind(), stall.deadline()),
            ("hold", WaitKind::Predicate, SHORT)
        );
        assert_eq!(stall.site().to_string(), format!("stalls.cu:{}", line_of(SOURCE, comment)));
        assert!(
            stall.thread().is_some_and(
                |waiter| waiter.block() == 0 && waiter.thread() % threads_that_poll == 0
            )
        );
        rig.stream.acknowledge()?;
        assert_eq!(rig.stream.download(&waiter.output)?, [1; THREADS]);
    }
    Ok(())
}

#[test]
fn a_waits_own_deadline_overrides_the_plans() -> Test {
    let rig = Rig::new()?;
    let held = HostWaiter::new(&rig.stream, Deadline::CancelOnly)?.launch_as(WITH_OWN_DEADLINE)?;
    assert_says(held.wait_for(LONG), "`hold` stalled for 8 ms at the wait in stalls.cu:");
    Ok(())
}

#[test]
fn a_deadline_is_for_one_wait_and_time_in_the_queue_is_free() -> Test {
    let rig = Rig::new()?;
    let config = Cooperative::blocks(3).threads(32).deadline(SHORT);
    let slow_barriers = stalls::load(rig.gpu)?.slow_barriers.plan(&rig.stream, config)?;
    let mut ahead = HostWaiter::new(&rig.stream, LONG)?;
    ahead.launch()?;
    let queued = slow_barriers.launch(30)?;
    thread::sleep(3 * SHORT);
    ahead.open()?;
    Ok(queued.wait()?)
}

#[test]
fn the_environment_scales_every_deadline() -> Test {
    in_own_process(
        "stalls::the_environment_scales_every_deadline",
        &[("GPU_SYNC_DEADLINE", "0.25")],
        || {
            let rig = Rig::new()?;
            let mut waiter = HostWaiter::new(&rig.stream, SHORT)?;
            assert_says(waiter.launch()?.wait(), "stalled for 5 ms");
            rig.stream.acknowledge()?;
            assert_says(waiter.launch_as(WITH_OWN_DEADLINE)?.wait(), "stalled for 2 ms");
            Ok(())
        },
    )
}

#[test]
fn the_environment_turns_deadlines_off() -> Test {
    in_own_process(
        "stalls::the_environment_turns_deadlines_off",
        &[("GPU_SYNC_DEADLINE", "off")],
        || {
            let rig = Rig::new()?;
            for form in [BY_BLOCK, WITH_OWN_DEADLINE] {
                let mut waiter = HostWaiter::new(&rig.stream, Duration::ZERO)?;
                let held = waiter.launch_as(form)?;
                waiter.until_started()?;
                thread::sleep(5 * SHORT);
                waiter.open()?;
                held.wait()?;
            }
            Ok(())
        },
    )
}

#[test]
fn a_cancel_at_any_point_ends_a_kernel_that_uses_block_barriers() -> Test {
    let rig = Rig::new()?;
    let config =
        Cooperative::one_block_per_sm().threads(rig.scaled(200, 33)).deadline(Deadline::CancelOnly);
    let mix_collectives = stalls::load(rig.gpu)?.mix_collectives.plan(&rig.stream, config)?;
    let flags = rig.gpu.mapped(1)?;
    let mut random = fastrand::Rng::with_seed(4);
    for attempt in 0..rig.scaled(1000, 12) {
        flags.fill(0);
        let running = mix_collectives.launch(&flags, u32::MAX)?;
        if attempt % 4 != 0 {
            until_set(&flags, STARTED)?;
            thread::sleep(Duration::from_micros(random.u64(..300)));
        }
        running.cancel();
        assert_fails!(running.wait_for(LONG), Error::Cancelled);
        assert_eq!(rig.stream.acknowledge()?, Some(Error::Cancelled));
        mix_collectives.launch(&flags, 3)?.wait()?;
    }
    Ok(())
}

#[test]
fn cancelling_a_stream_does_not_hide_its_report() -> Test {
    let rig = Rig::new()?;
    let config = Blocks::new(2).threads(4);
    let poke = stalls::load(rig.gpu)?.poke.plan(&rig.stream, config)?;
    let mut words = rig.stream.zeroed(1)?;
    for index in [0, 0, 1] {
        poke.launch(&mut words, index)?;
    }
    until(|| Ok(rig.stream.status().is_err()))?;
    rig.stream.cancel();
    assert_fails!(rig.stream.synchronize(), Error::BadIndex(_));
    Ok(())
}

#[test]
fn a_kernel_with_no_wait_can_notice_a_cancel() -> Test {
    let rig = Rig::new()?;
    let poll_for_cancel =
        stalls::load(rig.gpu)?.poll_for_cancel.plan(&rig.stream, Blocks::new(1).threads(1))?;
    let flags = rig.gpu.mapped(1)?;
    let mut steps = rig.stream.zeroed(1)?;
    let running = poll_for_cancel.launch(&flags, &mut steps)?;
    until_set(&flags, STARTED)?;
    running.cancel();
    assert_eq!(rig.stream.acknowledge()?, Some(Error::Cancelled));
    assert!(rig.stream.download(&steps)?[0] < 100_000);
    Ok(())
}

#[test]
fn a_cancel_spares_earlier_work_and_work_that_has_ended() -> Test {
    let rig = Rig::new()?;
    let mut first = HostWaiter::new(&rig.stream, LONG)?;
    let mut second = HostWaiter::new(&rig.stream, LONG)?;
    let earlier = first.launch()?;
    let later = second.launch()?;
    later.cancel();
    first.until_started()?;
    thread::sleep(SHORT);
    first.open()?;
    earlier.wait()?;
    assert_fails!(later.wait(), Error::Cancelled);
    rig.stream.acknowledge()?;

    let ended = first.launch()?;
    ended.wait()?;
    [earlier, later, ended].iter().for_each(Completion::cancel);
    assert_eq!(rig.stream.download(&first.output)?, [2; THREADS]);
    Ok(())
}

#[test]
fn a_host_wait_says_how_far_the_work_has_got() -> Test {
    // Beside the streams that other tests have left open, the queued launch would be held.
    in_own_process("stalls::a_host_wait_says_how_far_the_work_has_got", &[], report_progress)
}

fn report_progress() -> Test {
    let rig = Rig::new()?;
    let kernels = stalls::load(rig.gpu)?;
    let other = rig.gpu.stream()?;
    let whole_sm = rig.gpu.limits().shared_memory_per_block() - 1024;
    let everywhere = Cooperative::largest().threads(THREADS as u32).shared_memory(whole_sm);
    let occupier = kernels.hold.plan(&rig.stream, everywhere.deadline(LONG))?;
    let crowded_out = kernels.slow_barriers.plan(&other, everywhere)?;
    let flags = rig.gpu.mapped(2)?;
    let mut output = rig.stream.zeroed(THREADS)?;
    other.synchronize()?;

    let running = occupier.launch(BY_BLOCK, &flags, &mut output)?;
    let queued = occupier.launch(BY_BLOCK, &flags, &mut output)?;
    until_set(&flags, STARTED)?;
    let unplaced = crowded_out.launch(0)?;
    assert_says(running.wait_for(SHORT), "`hold` was still running after 20 ms");
    assert_fails!(queued.wait_for(SHORT), Error::TimedOut { progress: Progress::Queued, .. });
    assert_fails!(
        unplaced.wait_for(SHORT),
        Error::TimedOut { progress: Progress::NeverStarted, .. }
    );
    flags.store(OPEN, 1)?;
    Ok(queued.wait().and(unplaced.wait())?)
}

#[test]
fn a_block_whose_threads_returned_early_fails_its_next_collective_call() -> Test {
    let rig = Rig::new()?;
    let kernels = stalls::load(rig.gpu)?;
    let config = Cooperative::blocks(2).threads(64);
    let return_early = kernels.return_early.plan(&rig.stream, config)?;
    let line = line_of(SOURCE, "The barrier that they miss");
    for (first, count) in [(0, 1), (0, 32), (40, 24)] {
        let message = format!("stalls.cu:{line} with {} of a block's 64 threads", 64 - count);
        assert_says(return_early.launch(first, count, 0)?.wait_for(LONG), &message);
        rig.stream.acknowledge()?;
        assert_fails!(return_early.launch(first, count, 1)?.wait_for(LONG), Error::Stalled(_));
        rig.stream.acknowledge()?;
    }
    let mut words = rig.stream.upload(&[1; 96])?;
    kernels.sum_without_tail.plan(&rig.stream, config)?.launch(&mut words)?;
    assert_fails!(rig.stream.download(&words), Error::PartialBlock { present: 32, .. });
    rig.stream.acknowledge()?;
    let mut doubles = rig.stream.upload(&[1.0; 127])?;
    kernels.sum_doubles_without_tail.plan(&rig.stream, config)?.launch(&mut doubles)?;
    assert_fails!(rig.stream.download(&doubles), Error::PartialBlock { present: 63, .. });
    Ok(())
}

#[test]
fn a_cancel_reaches_a_kernel_whose_waits_never_block() -> Test {
    let rig = Rig::new()?;
    let slow_barriers = stalls::load(rig.gpu)?
        .slow_barriers
        .plan(&rig.stream, Cooperative::blocks(1).threads(1))?;
    slow_barriers.launch(u32::MAX)?.cancel();
    assert_fails!(rig.stream.completion().wait_for(LONG), Error::Cancelled);
    Ok(())
}

#[test]
fn a_bad_index_is_reported_and_touches_nothing() -> Test {
    let rig = Rig::new()?;
    let poke = stalls::load(rig.gpu)?.poke.plan(&rig.stream, Blocks::new(2).threads(8))?;
    let mut words = rig.stream.zeroed(8)?;
    let line = line_of(SOURCE, "The poke");
    for index in [4, 1 << 40, u64::MAX] {
        assert_says(
            poke.launch(words.slice_mut(2..6)?, index)?.wait(),
            &format!(
                "`poke` used index {index} of a span of 4 in stalls.cu:{line} (block 1, thread 3)"
            ),
        );
        assert!(matches!(rig.stream.acknowledge()?, Some(Error::BadIndex(_))));
    }
    poke.launch(words.slice_mut(2..6)?, 3)?;
    assert_eq!(rig.stream.download(&words)?, [0, 0, 0, 0, 0, 7, 0, 0]);
    Ok(())
}

#[test]
fn many_threads_with_bad_indices_are_no_data_race() -> Test {
    let rig = Rig::new()?;
    let overrun = stalls::load(rig.gpu)?.overrun.plan(&rig.stream, Blocks::new(3).threads(64))?;
    let mut words = rig.stream.zeroed(100)?;
    overrun.launch(&mut words)?;
    assert!(matches!(rig.stream.acknowledge()?, Some(Error::BadIndex(_))));
    assert_eq!(rig.stream.download(&words)?, [1; 100]);
    Ok(())
}

#[test]
fn a_bad_subspan_is_reported_and_is_empty() -> Test {
    let rig = Rig::new()?;
    let poke = stalls::load(rig.gpu)?.poke_part.plan(&rig.stream, Blocks::new(2).threads(8))?;
    let mut words = rig.stream.zeroed(4)?;
    for (offset, count, last) in [(2, 3, 4), (5, 0, 5), (2, u64::MAX, u64::MAX)] {
        assert_fails!(poke.launch(&mut words, offset, count)?.wait(), Error::BadIndex(bad) if bad.index() == last);
        rig.stream.acknowledge()?;
    }
    poke.launch(&mut words, 4, 0)?;
    poke.launch(&mut words, 1, 2)?;
    assert_eq!(rig.stream.download(&words)?, [0, 7, 7, 0]);
    Ok(())
}

#[test]
fn a_trap_is_noticed_by_every_wait_and_every_later_call() -> Test {
    in_own_process("stalls::a_trap_is_noticed_by_every_wait_and_every_later_call", &[], || {
        let rig = Rig::new()?;
        let config = Cooperative::blocks(2).threads(32).deadline(Deadline::CancelOnly);
        let trap = stalls::load(rig.gpu)?.trap.plan(&rig.stream, config)?;
        let mut bystander = HostWaiter::new(&rig.gpu.stream()?, Deadline::CancelOnly)?;
        let standing_by = bystander.launch()?;
        assert_fails!(trap.launch()?.wait_for(LONG), Error::ContextLost(_));
        assert_fails!(standing_by.wait_for(LONG), Error::ContextLost(_));
        assert_fails!(rig.stream.acknowledge(), Error::ContextLost(_));
        assert_fails!(rig.stream.upload(&[1]), Error::ContextLost(_));
        assert_fails!(stalls::load(rig.gpu), Error::ContextLost(_));
        Ok(())
    })
}

#[test]
fn a_warp_whose_first_lane_has_returned_does_not_pass_its_wait() -> Test {
    let rig = Rig::new()?;
    let wait = stalls::load(rig.gpu)?.wait_without_first_lane;
    let mut passed = rig.stream.zeroed(40)?;
    let waited = wait.plan(&rig.stream, Blocks::new(1).threads(40))?.launch(&mut passed)?.wait();
    assert_fails!(waited, Error::PartialBlock { present: 39, threads: 40, .. });
    rig.stream.acknowledge()?;
    assert_eq!(rig.stream.download(&passed)?[32..], [0; 8]);
    Ok(())
}

#[test]
fn a_long_gap_between_two_polls_is_no_stall() -> Test {
    let rig = Rig::new()?;
    let plan = stalls::load(rig.gpu)?
        .slow_poll
        .plan(&rig.stream, Blocks::new(1).threads(1).deadline(SHORT / 10))?;
    Ok(plan.launch(SHORT.as_micros() as u32)?.wait()?)
}

#[test]
fn behind_a_failure_even_a_wait_that_need_not_wait_fails() -> Test {
    let rig = Rig::new()?;
    let mut waiter = HostWaiter::new(&rig.stream, SHORT)?;
    let poke = stalls::load(rig.gpu)?.poke.plan(&rig.stream, Blocks::new(2).threads(4))?;
    waiter.open()?;
    poke.launch(&mut rig.stream.zeroed(1)?, 1).and(waiter.launch())?;
    assert_fails!(rig.stream.acknowledge()?.map_or(Ok(()), Err), Error::BadIndex(_));
    assert_eq!(rig.stream.download(&waiter.output)?, [1; THREADS]);
    Ok(())
}

#[test]
fn behind_a_streams_expired_wait_even_a_wait_that_need_not_wait_fails() -> Test {
    let rig = Rig::new()?;
    let mut waiter = HostWaiter::new(&rig.stream, SHORT)?;
    let (_notifier, listener) = rig.stream.host_signals(1)?;
    waiter.open()?;
    rig.stream.after_signal(&listener, 0, 1, SHORT)?;
    waiter.launch()?;
    // Waiting for the stream would cancel the kernel, so give it time to run first.
    thread::sleep(5 * SHORT);
    assert!(matches!(rig.stream.acknowledge()?, Some(Error::Expired { .. })));
    assert_eq!(rig.stream.download(&waiter.output)?, [1; THREADS]);
    Ok(())
}

//! Steering a job while it runs.

use std::thread;
use std::time::Duration;

use gpu_sync::{
    Buffer, Config, Cooperative, Error, Footprint, HostWord, Items, Job, Priority, Progress,
    Stream, Unmet,
};
use gpu_sync_sim::Profile;
use proptest::prelude::*;
use proptest::test_runner::{self, TestRunner};

use crate::controls::{free_memory, load_a_module};
use crate::rig::{LONG, Rig, SHORT, Test, assert_says, beside, block_on, until};

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments.
    pub(crate) unsafe mod preempt {
        fn walk(item: Item, steps: u32, microseconds: u32, words: &mut [u32]);
        fn hold(item: Item, flag: HostWord<u32>, unyielding: u32, quick: u32, visits: &mut [u32]);
        fn count_items(item: Item, part_bits: u32, counts: &mut [u32]);
        fn sample(item: Item, sum: &mut [u64]);
        fn make_mistake(item: Item, watch: Watch, mistake: u32, words: &mut [u32]);
        fn report_each(item: Item, ranks: Sender<u64>);
        fn await_word(item: Item, watch: Watch, word: Counter<u32>);
        fn rendezvous(grid: Grid, met: &mut [u32]);
    }
}

const PER_SM: u32 = 3;

/// Small blocks, of which an SM holds [`PER_SM`].
pub(crate) fn few_to_an_sm(rig: &Rig, items: u32) -> Config<Items> {
    let bytes = rig.gpu.limits().shared_memory_per_sm() / PER_SM as usize - 2048;
    Items::new(items.into()).threads(rig.scaled(40, 3)).shared_memory(bytes)
}

/// A job whose items last until it is finished.
pub(crate) struct RunningJob {
    pub(crate) job: Job,
    pub(crate) visits: Buffer<u32>,
    flag: HostWord<u32>,
    stream: Stream,
}

impl RunningJob {
    pub(crate) fn start(rig: &Rig, kernels: &preempt::Kernels) -> Test<Self> {
        Self::with(&rig.stream, kernels, few_to_an_sm(rig, 2 * PER_SM * rig.sms()), [0, 0])
    }

    fn with(
        stream: &Stream,
        kernels: &preempt::Kernels,
        config: Config<Items>,
        [unyielding, quick]: [u32; 2],
    ) -> Test<Self> {
        let plan = kernels.hold.plan(stream, config)?;
        let flag = stream.gpu().host_word(0)?;
        let mut visits = stream.zeroed(2 * plan.blocks())?;
        let job = plan.launch(&flag, unyielding, quick, &mut visits)?;
        Ok(Self { job, visits, flag, stream: stream.clone() })
    }

    pub(crate) fn until_live(&self, blocks: u32) -> Test {
        until(|| Ok(self.job.live_blocks() == blocks))
            .map_err(|_| format!("expected {blocks} live blocks in {:?}", self.job).into())
    }

    pub(crate) fn open(&self) {
        self.flag.store(1, std::sync::atomic::Ordering::SeqCst);
    }

    pub(crate) fn finish(self) -> Test {
        let items = self.job.items() as usize;
        self.open();
        self.job.wait()?;
        assert_eq!(self.stream.download(self.visits.slice(..items)?)?, vec![1; items]);
        Ok(())
    }
}

#[test]
fn the_live_count_follows_each_command_while_the_job_runs() -> Test {
    let rig = Rig::new()?;
    let running = RunningJob::start(&rig, &preempt::load(rig.gpu)?)?;
    let all = PER_SM * rig.sms();
    let job = &running.job;
    running.until_live(all)?;
    assert_eq!(job.live_sms(), rig.sms());

    for blocks in [all - 1, 7, 1] {
        job.resize(Footprint::Blocks(blocks))?;
        job.wait_for_room(LONG)?;
        assert_eq!(job.live_blocks(), blocks);
    }
    // More steps than there are streams to grow on.
    for blocks in 2..12 {
        job.resize(Footprint::Blocks(blocks))?;
        block_on(job.wait_for_room_async(LONG))?;
        running.until_live(blocks)?;
    }
    job.pause();
    job.wait_for_room(LONG)?;
    assert_eq!((job.live_blocks(), job.live_sms(), job.items_done()), (0, 0, 0));
    assert_fails!(job.wait_for(SHORT), Error::TimedOut { progress: Progress::Paused, .. });
    job.resume()?;
    running.until_live(11)?;
    job.resize(Footprint::All)?;
    running.until_live(all)?;
    assert_says(job.wait_for(SHORT), "`hold` was still running after 20 ms");
    running.finish()
}

#[test]
fn a_job_keeps_to_whole_sms() -> Test {
    let rig = Rig::new()?;
    let running = RunningJob::start(&rig, &preempt::load(rig.gpu)?)?;
    let job = &running.job;
    running.until_live(PER_SM * rig.sms())?;
    for (sms, after_a_pause) in [(rig.sms() - 1, false), (2, false), (5, true), (1, true)] {
        if after_a_pause {
            job.pause();
            job.wait_for_room(LONG)?;
        }
        job.resize(Footprint::Sms(sms))?;
        job.resume()?;
        job.wait_for_room(LONG)?;
        assert_eq!((job.live_sms(), job.live_blocks()), (sms, PER_SM * sms));
    }
    job.resize(Footprint::Sms(6))?;
    job.wait_for_room(LONG)?;
    assert_eq!(job.live_sms(), 6);
    running.finish()
}

#[test]
fn an_urgent_grid_runs_on_the_sms_that_a_job_gives_up() -> Test {
    let rig = Rig::new()?;
    let kernels = preempt::load(rig.gpu)?;
    let urgent = rig.gpu.stream_with_priority(Priority::HIGHEST)?;
    let needed = rig.sms() - 2;
    let mut met = urgent.zeroed(1)?;
    let rendezvous =
        kernels.rendezvous.plan(&urgent, Cooperative::one_block_on_each_of(needed).threads(32))?;
    let running = RunningJob::start(&rig, &kernels)?;
    for footprint in [Footprint::Sms(2), Footprint::Blocks(2), Footprint::Sms(2), Footprint::Sms(0)]
    {
        running.until_live(PER_SM * rig.sms())?;
        running.job.interrupt(footprint, || rendezvous.launch(&mut met))?;
    }
    assert_eq!((urgent.download(&met)?, running.job.items_done()), (vec![4 * needed], 0));

    let refused =
        running.job.interrupt(Footprint::Sms(1), || rendezvous.launch(&mut urgent.zeroed(0)?));
    assert_fails!(refused, Error::BadIndex(_));
    running.until_live(PER_SM * rig.sms())?;
    running.finish()
}

#[test]
fn shrinking_waits_for_blocks_with_no_yield_point_and_growing_does_not() -> Test {
    let rig = Rig::new()?;
    let config = few_to_an_sm(&rig, 40).footprint(Footprint::Blocks(4));
    let running = RunningJob::with(&rig.stream, &preempt::load(rig.gpu)?, config, [u32::MAX, 0])?;
    running.until_live(4)?;
    running.job.resize(Footprint::Blocks(9))?;
    running.until_live(9)?;
    thread::sleep(SHORT);
    running.job.resize(Footprint::Blocks(1))?;
    let unmet =
        assert_fails!(running.job.wait_for_room(SHORT), Error::Expired { unmet, .. } => unmet);
    assert!(matches!(unmet, Unmet::Room { kernel: "hold", live_blocks: 2.., .. }), "{unmet}");
    running.finish()
}

#[test]
fn a_dropped_job_keeps_its_own_memory_until_its_blocks_have_left() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let simulator = rig.simulator()?;
    let other = rig.gpu.stream()?;
    let config = Items::new(2).threads(256);
    let running = RunningJob::with(&rig.stream, &preempt::load(rig.gpu)?, config, [u32::MAX, 0])?;
    running.until_live(2)?;
    let bytes = || other.synchronize().map(|()| simulator.live_objects().device_bytes);
    let before = bytes()?;
    let capacity = running.visits.len() / 2;
    drop(running.job);
    let freed = before - bytes()?;
    running.flag.store(1, std::sync::atomic::Ordering::SeqCst);
    // Each thread that fits has a word in which to save its state. The little that may be freed
    // belongs to streams that the job never launched on.
    assert!(freed < 4 * 256 * capacity, "{freed} bytes were freed");
    assert_eq!(rig.stream.acknowledge()?, Some(Error::Cancelled));
    Ok(())
}

#[test]
fn a_command_reaches_the_job_whichever_block_is_unyielding_idle_or_gone() -> Test {
    let rig = Rig::new()?;
    let kernels = preempt::load(rig.gpu)?;
    // With so few blocks, only the first polls the host often: see `kEagerReaderStride`.
    for (unyielding, quick) in [(1, 0), (0, 1), (0, 7)] {
        let running =
            RunningJob::with(&rig.stream, &kernels, few_to_an_sm(&rig, 8), [unyielding, quick])?;
        running.until_live(8)?;
        until(|| Ok(running.job.items_done() == quick.into()))?;
        running.job.pause();
        until(|| Ok(running.job.live_blocks() <= unyielding))?;
        running.job.resume()?;
        until(|| Ok(running.job.live_blocks() >= 8))?;
        // The one block that stays must take over the items of all that leave.
        running.job.resize(Footprint::Blocks(1))?;
        running.finish()?;

        let running =
            RunningJob::with(&rig.stream, &kernels, few_to_an_sm(&rig, 8), [unyielding, quick])?;
        running.until_live(8)?;
        running.job.cancel();
        until(|| Ok(running.job.live_blocks() <= unyielding))?;
        running.open();
        assert_fails!(running.job.wait(), Error::Cancelled);
        rig.stream.acknowledge()?;
    }
    Ok(())
}

#[derive(Clone, Copy, Debug)]
enum Command {
    Resize(Footprint),
    Pause,
    Resume,
    WaitForRoom,
    Sleep(u64),
}

impl Command {
    fn any(sms: u32) -> impl Strategy<Value = Self> {
        prop_oneof![
            Just(Self::Resize(Footprint::All)),
            (0..=PER_SM * sms).prop_map(|blocks| Self::Resize(Footprint::Blocks(blocks))),
            (0..=sms).prop_map(|count| Self::Resize(Footprint::Sms(count))),
            Just(Self::Pause),
            Just(Self::Resume),
            Just(Self::Resume),
            Just(Self::WaitForRoom),
            (0..300u64).prop_map(Self::Sleep),
        ]
    }

    fn give(self, job: &Job) -> Test {
        let before = job.items_done();
        match self {
            Self::Resize(footprint) => job.resize(footprint)?,
            Self::Pause => job.pause(),
            Self::Resume => job.resume()?,
            Self::WaitForRoom => job.wait_for_room(LONG)?,
            Self::Sleep(microseconds) => thread::sleep(Duration::from_micros(microseconds)),
        }
        assert!((before..=job.items()).contains(&job.items_done()));
        Ok(())
    }
}

/// Runs `walk` under `steer`, and checks that each thread took each step once.
fn walk_under(
    rig: &Rig,
    kernels: &preempt::Kernels,
    [items, steps, microseconds]: [u32; 3],
    steer: impl FnOnce(&Job) -> Test,
) -> Test {
    let plan = kernels.walk.plan(&rig.stream, few_to_an_sm(rig, items))?;
    let mut words = rig.stream.zeroed(2 * items as usize * plan.threads().count() as usize)?;
    let job = plan.launch(steps, microseconds, &mut words)?;
    steer(&job)?;
    job.resize(Footprint::All)?;
    job.wait()?;
    for (own, pair) in (0u32..).zip(rig.stream.download(&words)?.chunks(2)) {
        let hash = (0..steps).fold(own, |hash, step| hash.wrapping_mul(31).wrapping_add(step));
        assert_eq!(pair, [steps, hash], "thread {own}");
    }
    Ok(())
}

#[test]
fn each_item_is_done_once_under_any_commands_from_two_threads() -> Test {
    let rig = Rig::new()?;
    let kernels = preempt::load(rig.gpu)?;
    // Long items with many yield points, and short ones that are drawn many at a time.
    let shapes = rig.scaled(
        [[1000, 100, 10], [200_000, 1, 0], [300, 300, 5]],
        [[60, 12, 20], [3000, 1, 0], [20, 30, 20]],
    );
    let commands = || prop::collection::vec(Command::any(rig.sms()), 0..40);
    let config = test_runner::Config {
        cases: rig.scaled(150, 16),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Default::default()
    };
    let outcome = TestRunner::new(config).run(
        &(0..3usize, commands(), commands()),
        |(shape, ours, theirs)| {
            let steer = |job: &Job| {
                let give = |commands: &[Command]| {
                    commands.iter().try_for_each(|command| command.give(job))
                };
                thread::scope(|scope| {
                    let other = scope.spawn(|| give(&theirs));
                    give(&ours).and(other.join().unwrap())
                })
            };
            walk_under(&rig, &kernels, shapes[shape], steer)
                .map_err(|error| TestCaseError::fail(error.to_string()))
        },
    );
    Ok(outcome.map_err(|error| error.to_string())?)
}

#[test]
fn progress_is_exact_at_every_pause() -> Test {
    let rig = Rig::new()?;
    let items = rig.scaled(1 << 26, 20_000);
    let plan = preempt::load(rig.gpu)?.count_items.plan(&rig.stream, few_to_an_sm(&rig, items))?;
    let mut counts = rig.stream.zeroed(1 << 16)?;
    let job = plan.launch(10, &mut counts)?;
    until(|| Ok(job.items_done() > 0))?;
    job.pause();
    job.wait_for_room(LONG)?;
    let done = job.items_done();
    drop(job);
    rig.stream.acknowledge()?;
    assert_eq!(rig.stream.download(&counts)?.into_iter().map(u64::from).sum::<u64>(), done);
    Ok(())
}

#[test]
fn another_library_frees_and_loads_while_a_job_pauses_and_grows() -> Test {
    let rig = Rig::new()?;
    let kernels = preempt::load(rig.gpu)?;
    let gpu = rig.gpu;
    let steer = |job: &Job| {
        for blocks in 1..10 {
            job.resize(Footprint::Blocks(blocks * rig.sms() / 4))?;
            job.pause();
            job.resume()?;
        }
        Ok(())
    };
    for call in [free_memory, load_a_module] {
        let shape = rig.scaled([1000, 50, 10], [60, 5, 20]);
        beside(|| call(gpu), || (0..5).try_for_each(|_| walk_under(&rig, &kernels, shape, steer)))?;
    }
    Ok(())
}

#[test]
fn a_pause_frees_a_grow_that_another_librarys_call_holds_up() -> Test {
    let rig = Rig::new()?;
    let running = RunningJob::start(&rig, &preempt::load(rig.gpu)?)?;
    let gpu = rig.gpu;
    running.job.resize(Footprint::Blocks(2))?;
    running.job.wait_for_room(LONG)?;
    thread::scope(|scope| -> Test {
        let freeing = scope.spawn(move || free_memory(gpu));
        thread::sleep(5 * SHORT);
        let growing = scope.spawn(|| running.job.resize(Footprint::All));
        thread::sleep(5 * SHORT);
        assert!(!freeing.is_finished());
        running.job.pause();
        freeing.join().unwrap()?;
        Ok(growing.join().unwrap()?)
    })?;
    assert_eq!(running.job.items_done(), 0);
    running.finish()
}

#[test]
fn growing_makes_no_stream_and_a_failed_launch_loses_nothing() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    let running = RunningJob::start(&rig, &preempt::load(rig.gpu)?)?;
    let simulator = rig.simulator()?;
    let made = || {
        ["cuStreamCreateWithPriority", "cuMemAllocFromPoolAsync"]
            .map(|function| simulator.calls(function))
    };
    let before = made();
    let calls = simulator.total_calls();
    running.job.resize(Footprint::Sms(3))?;
    running.job.pause();
    assert_eq!(simulator.total_calls(), calls);

    for call in ["cuMemsetD8Async", "cuLaunchKernelEx"] {
        simulator.fail_call(call, 0, 999)?;
        assert_says(running.job.resume(), call);
    }
    until(|| Ok(!running.job.is_done()? && running.job.live_sms() == 3))?;
    for blocks in 1..9 {
        running.job.resize(Footprint::Blocks(blocks))?;
    }
    running.until_live(8)?;
    assert_eq!(made(), before);
    running.finish()
}

#[test]
fn a_job_in_a_partition_keeps_to_it() -> Test {
    let rig = Rig::new()?;
    let kernels = preempt::load(rig.gpu)?;
    let ([part], _) = rig.gpu.partition([4])?;
    let config = few_to_an_sm(&rig, 2 * PER_SM * part.sms());
    let running = RunningJob::with(&part.stream()?, &kernels, config, [0, 0])?;
    for (footprint, sms) in [(Footprint::Sms(1), 1), (Footprint::All, part.sms())] {
        running.job.resize(footprint)?;
        running.job.wait_for_room(LONG)?;
        running.until_live(PER_SM * sms)?;
        assert_eq!(running.job.live_sms(), sms);
    }
    running.finish()
}

//! One thread's work. Each trial checks its result, and leaves the thread's streams usable.

use std::fmt::Debug;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use gpu_sync::{
    Blocks, Buffer, Cooperative, Deadline, DeviceWord, Error, Footprint, Gpu, Graph, Group, Items,
    Pinned, Priority, Resident, Stream,
};
use gpu_sync_examples::Failure;
use gpu_sync_kernels::assorted;

pub(crate) const STALL_DEADLINE: Duration = Duration::from_millis(10);
const WORDS: usize = 24;
const THREADS: u32 = 32;

type Trial = fn(&mut Worker) -> Result<(), Failure>;

pub(crate) const TRIALS: [(&str, Trial); 8] = [
    ("grid", Worker::grid),
    ("group", Worker::group),
    ("job", Worker::job),
    ("service", Worker::service),
    ("graph", Worker::graph),
    ("step", Worker::step),
    ("cancel", Worker::cancel),
    ("stall", Worker::stall),
];

pub(crate) struct Worker {
    /// The longest time from seeing a kernel start until its stall was reported.
    pub(crate) slowest_report: Duration,
    random: Rng,
    kernels: assorted::Kernels,
    stream: Stream,
    urgent: Stream,
    member: assorted::add_after_group_sync,
    group: Group,
    /// It adds 1 to `replayed` in a grid, and then doubles that in a host step.
    graph: Graph,
    replayed: Buffer<u32, Pinned>,
    launches: DeviceWord<u32>,
}

fn expect<T: PartialEq + Debug>(got: T, expected: T) -> Result<(), Failure> {
    if got == expected { Ok(()) } else { Err(format!("got {got:?}, not {expected:?}").into()) }
}

fn few_blocks() -> Cooperative {
    Cooperative::blocks(3)
}

impl Worker {
    pub(crate) fn new(gpu: Gpu, kernels: &assorted::Kernels, seed: u64) -> gpu_sync::Result<Self> {
        let stream = gpu.stream()?;
        let mut replayed = gpu.pinned(WORDS)?;
        let member = kernels.add_after_group_sync.plan(&stream, Blocks::new(2).threads(THREADS))?;
        let mut graph = stream.graph()?;
        let sum = kernels.add_after_sum.plan(&stream, few_blocks().threads(THREADS))?;
        graph.launch(sum.call(1, &mut replayed))?;
        graph.host_step(&mut replayed, Deadline::default(), |words| {
            words.iter_mut().for_each(|word| *word *= 2)
        })?;
        Ok(Self {
            slowest_report: Duration::ZERO,
            random: Rng::with_seed(seed),
            kernels: kernels.clone(),
            urgent: gpu.stream_with_priority(Priority::HIGHEST)?,
            group: Group::new(&stream, &[&member, &member])?,
            graph: graph.finish()?,
            launches: gpu.device_word(0)?,
            stream,
            member,
            replayed,
        })
    }

    /// Picks one of `TRIALS`. The last one, the stall, blocks the other library's frees until its
    /// deadline, so it is picked less often.
    pub(crate) fn pick_trial(&mut self) -> usize {
        let is_rare = self.random.u8(..8) == 0;
        self.random.usize(..TRIALS.len() - usize::from(!is_rare))
    }

    fn new_words(&mut self) -> gpu_sync::Result<(u32, Buffer<u32>)> {
        let value = self.random.u32(..1 << 20);
        Ok((value, self.stream.upload(&[value; WORDS])?))
    }

    fn expect_words(&self, words: &Buffer<u32>, value: u32) -> Result<(), Failure> {
        expect(self.stream.download(words)?, vec![value; WORDS])
    }

    fn sleep_briefly(&mut self) {
        thread::sleep(Duration::from_micros(self.random.u64(..300)));
    }

    fn grid(&mut self) -> Result<(), Failure> {
        let (value, mut words) = self.new_words()?;
        let config = Cooperative::blocks(self.random.u32(1..=self.stream.sms())).threads(THREADS);
        for stream in [&self.urgent, &self.stream] {
            self.kernels.add_after_sum.plan(stream, config)?.launch(3, &mut words)?;
        }
        self.expect_words(&words, value + 6)
    }

    fn group(&mut self) -> Result<(), Failure> {
        let (first_value, mut first) = self.new_words()?;
        let (second_value, mut second) = self.new_words()?;
        self.group.launch([self.member.call(1, &mut first), self.member.call(2, &mut second)])?;
        self.expect_words(&first, first_value + 1).and(self.expect_words(&second, second_value + 2))
    }

    fn job(&mut self) -> Result<(), Failure> {
        let (value, mut words) = self.new_words()?;
        let (other, mut urgent) = self.new_words()?;
        let add = self.kernels.add.plan(&self.urgent, Blocks::new(1).threads(THREADS))?;
        let plan = self
            .kernels
            .add_in_steps
            .plan(&self.stream, Items::new(WORDS as u64).threads(THREADS))?;
        let steps = self.random.u32(..400);
        let job = plan.launch(steps, &mut words)?;
        self.sleep_briefly();
        job.pause();
        self.sleep_briefly();
        let interrupted = job.resume().and_then(|()| {
            job.interrupt(Footprint::Blocks(self.random.u32(..4)), || add.launch(1, &mut urgent))
        });
        // A launch that is refused here fails the job, and so the stream.
        interrupted.and(job.wait()).or_else(|error| self.stream.acknowledge().and(Err(error)))?;
        self.expect_words(&words, value + steps).and(self.expect_words(&urgent, other + 1))
    }

    fn service(&mut self) -> Result<(), Failure> {
        let (value, words) = self.new_words()?;
        let config =
            Resident::grid(few_blocks()).threads(THREADS).idle_time(Duration::from_micros(150));
        let service = self.kernels.answer.plan(&self.stream, config)?.launch(&words)?;
        for message in 0..self.random.u32(1..20) {
            expect(service.request(&message, Deadline::CancelOnly)?, 3 * (message + value))?;
            self.sleep_briefly();
        }
        Ok(())
    }

    fn graph(&mut self) -> Result<(), Failure> {
        let value = self.random.u32(..1 << 20);
        self.replayed.write_at(0, &[value; WORDS])?;
        self.graph.replay().and_then(|_| self.graph.replay())?;
        expect(self.replayed.to_vec()?, vec![4 * value + 6; WORDS])
    }

    /// The host releases a kernel from a step on another stream.
    fn step(&mut self) -> Result<(), Failure> {
        let (value, mut words) = self.new_words()?;
        let (notifier, listener) = self.stream.host_signals(1)?;
        let config = Blocks::new(1).threads(THREADS);
        self.urgent.host_step((), Deadline::default(), move |()| drop(notifier.notify(0, 1)))?;
        self.kernels
            .add_after_signal
            .plan(&self.stream, config)?
            .launch(&listener, 1, 9, &mut words)?;
        self.expect_words(&words, value + 9)
    }

    fn cancel(&mut self) -> Result<(), Failure> {
        let (value, mut words) = self.new_words()?;
        let (_, never) = self.stream.signals(1)?;
        let config = Blocks::new(2).threads(THREADS).deadline(Deadline::CancelOnly);
        let waiting = self
            .kernels
            .add_after_signal
            .plan(&self.stream, config)?
            .launch(&never, 1, 9, &mut words)?;
        self.sleep_briefly();
        waiting.cancel();
        expect(self.stream.download(&words), Err(Error::Cancelled))?;
        expect(self.stream.acknowledge()?, Some(Error::Cancelled))?;
        self.expect_words(&words, value)
    }

    fn stall(&mut self) -> Result<(), Failure> {
        let (value, mut words) = self.new_words()?;
        let before = self.launches.load(Ordering::Relaxed);
        let config = few_blocks().threads(THREADS).deadline(STALL_DEADLINE);
        let launched = self
            .kernels
            .skip_barrier
            .plan(&self.stream, config)?
            .launch(&self.launches, &mut words)?;
        self.launches.wait_until(|now| now != before, Deadline::CancelOnly)?;
        let start = Instant::now();
        let outcome = launched.wait();
        self.slowest_report = self.slowest_report.max(start.elapsed());
        let Err(Error::Stalled(stall)) = &outcome else {
            return Err(format!("got {outcome:?}, not a stall").into());
        };
        expect(
            stall
                .attendance()
                .and_then(|attendance| attendance.absent().last())
                .map(|absent| absent.block()),
            Some(2),
        )?;
        expect(self.stream.acknowledge()?, outcome.err())?;
        self.expect_words(&words, value)
    }
}

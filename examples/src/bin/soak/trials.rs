//! One thread's work. Each trial checks its result, and leaves the thread's streams usable.

use std::fmt::Debug;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use gpu_sync::{
    Blocks, Buffer, Cluster, Cooperative, Deadline, DeviceWord, Error, Footprint, Gpu, Graph,
    Group, Items, Pinned, Priority, Resident, Stream,
};
use gpu_sync_examples::Failure;
use gpu_sync_kernels::assorted;

use crate::other_library;

pub(crate) const STALL_DEADLINE: Duration = Duration::from_millis(10);
const WORDS: usize = 24;
const THREADS: u32 = 32;
/// A set-up call holds back every thread's waiters. Each thread makes one this often, which leaves
/// most of the time to the other trials.
const SET_UP_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Trial {
    pub(crate) name: &'static str,
    pub(crate) run: fn(&mut Worker) -> Result<(), Failure>,
    frequency: Frequency,
}

enum Frequency {
    Usual,
    /// It makes other threads wait, so it is picked an eighth as often.
    Rare,
    /// One of these is picked in each [`SET_UP_INTERVAL`].
    SetUp,
    /// As `SetUp`, but only where the caller allows it.
    Reclaim,
}

pub(crate) const TRIALS: [Trial; 17] = [
    Trial { name: "grid", run: Worker::grid, frequency: Frequency::Usual },
    Trial { name: "group", run: Worker::group, frequency: Frequency::Usual },
    Trial { name: "job", run: Worker::job, frequency: Frequency::Usual },
    Trial { name: "service", run: Worker::service, frequency: Frequency::Usual },
    Trial { name: "graph", run: Worker::graph, frequency: Frequency::Usual },
    Trial { name: "step", run: Worker::step, frequency: Frequency::Usual },
    Trial { name: "exchange", run: Worker::exchange, frequency: Frequency::Usual },
    Trial { name: "channel", run: Worker::channel, frequency: Frequency::Rare },
    Trial { name: "spin", run: Worker::spin, frequency: Frequency::Usual },
    Trial { name: "cancel", run: Worker::cancel, frequency: Frequency::Usual },
    Trial { name: "stall", run: Worker::stall, frequency: Frequency::Rare },
    Trial { name: "adopt", run: Worker::adopt, frequency: Frequency::Rare },
    Trial { name: "load", run: Worker::load, frequency: Frequency::SetUp },
    Trial { name: "plan", run: Worker::plan, frequency: Frequency::SetUp },
    Trial { name: "finish", run: Worker::finish, frequency: Frequency::SetUp },
    Trial { name: "streams", run: Worker::streams, frequency: Frequency::SetUp },
    Trial { name: "reclaim", run: Worker::reclaim, frequency: Frequency::Reclaim },
];

pub(crate) struct Worker {
    /// The longest time from seeing a kernel start until its stall was reported.
    pub(crate) slowest_report: Duration,
    random: Rng,
    next_set_up: Instant,
    kernels: assorted::Kernels,
    stream: Stream,
    urgent: Stream,
    member: assorted::add_after_group_sync,
    group: Group,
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

fn plan_group(
    kernels: &assorted::Kernels,
    stream: &Stream,
) -> gpu_sync::Result<(assorted::add_after_group_sync, Group)> {
    let member = kernels.add_after_group_sync.plan(stream, Blocks::new(2).threads(THREADS))?;
    let group = Group::new(stream, &[&member, &member])?;
    Ok((member, group))
}

/// The graph adds 1 to `words` in a grid, and then doubles them in a host step.
fn build_graph(
    kernels: &assorted::Kernels,
    stream: &Stream,
    words: &mut Buffer<u32, Pinned>,
) -> gpu_sync::Result<Graph> {
    let mut graph = stream.graph()?;
    let sum = kernels.add_after_sum.plan(stream, few_blocks().threads(THREADS))?;
    graph.launch(sum.call(1, &mut *words))?;
    graph.host_step(words, Deadline::default(), |words| {
        words.iter_mut().for_each(|word| *word *= 2)
    })?;
    graph.finish()
}

impl Worker {
    pub(crate) fn new(gpu: Gpu, kernels: &assorted::Kernels, seed: u64) -> gpu_sync::Result<Self> {
        let stream = gpu.stream()?;
        let mut replayed = gpu.pinned(WORDS)?;
        let (member, group) = plan_group(kernels, &stream)?;
        let mut random = Rng::with_seed(seed);
        Ok(Self {
            slowest_report: Duration::ZERO,
            next_set_up: Instant::now() + SET_UP_INTERVAL.mul_f64(random.f64()),
            random,
            kernels: kernels.clone(),
            urgent: gpu.stream_with_priority(Priority::HIGHEST)?,
            graph: build_graph(kernels, &stream, &mut replayed)?,
            launches: gpu.device_word(0)?,
            stream,
            member,
            group,
            replayed,
        })
    }

    /// Picks an index into [`TRIALS`].
    pub(crate) fn pick_trial(&mut self, may_reclaim: bool) -> usize {
        let is_set_up_due = Instant::now() >= self.next_set_up;
        if is_set_up_due {
            self.next_set_up = Instant::now() + SET_UP_INTERVAL;
        }
        loop {
            let index = self.random.usize(..TRIALS.len());
            let is_picked = match TRIALS[index].frequency {
                Frequency::Usual => !is_set_up_due,
                Frequency::Rare => !is_set_up_due && self.random.u8(..8) == 0,
                Frequency::SetUp => is_set_up_due,
                Frequency::Reclaim => is_set_up_due && may_reclaim,
            };
            if is_picked {
                return index;
            }
        }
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
        // The race checker makes each yield point slow, and set-up calls wait for jobs to leave.
        let steps = self.random.u32(..if self.stream.gpu().is_simulated() { 20 } else { 400 });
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

    /// The second launch finds all that the first has used empty again.
    fn exchange(&mut self) -> Result<(), Failure> {
        let (value, mut words) = self.new_words()?;
        let blocks = self.random.u32(1..=4);
        let mut config = Cooperative::blocks(blocks).threads(THREADS);
        if self.stream.gpu().limits().has_clusters() && self.random.bool() {
            config = config.cluster(Cluster::new(blocks));
        }
        let cells = self.stream.exchange(blocks as usize)?;
        let turns = self.stream.launch_signals(blocks as usize)?;
        let queue = self.stream.work_queue(WORDS)?;
        let plan = self.kernels.add_after_exchange.plan(&self.stream, config)?;
        for amount in [1, 2] {
            plan.launch(&cells, &turns, &queue, amount, &mut words)?;
        }
        self.expect_words(&words, value + 3)
    }

    /// Messages go from one kernel to another, and then to the host.
    fn channel(&mut self) -> Result<(), Failure> {
        let message = self.random.u32(..);
        let capacity = self.random.u32(1..=2 * THREADS);
        let config = Blocks::new(1).threads(THREADS);
        let send = self.kernels.send.plan(&self.stream, config)?;
        let receive = self.kernels.receive.plan(&self.stream, config)?;
        let (sender, receiver) = self.stream.channel(capacity)?;
        let (to_host, from_kernel) = self.stream.channel_to_host(capacity)?;
        let calls = [send.call(&sender, message), receive.call(&receiver)];
        Group::new(&self.stream, &[&send, &receive])?.launch(calls)?;
        send.launch(&to_host, message)?;
        for _ in 0..THREADS {
            expect(from_kernel.receive(Deadline::default())?, message)?;
        }
        Ok(self.stream.synchronize()?)
    }

    /// A kernel's own spin loop is released, or else cancelled.
    fn spin(&mut self) -> Result<(), Failure> {
        let (value, mut words) = self.new_words()?;
        let flag = self.stream.gpu().host_word(0)?;
        let plan =
            self.kernels.add_after_spin.plan(&self.stream, Blocks::new(1).threads(THREADS))?;
        let spinning = plan.launch(&flag, 4, &mut words)?;
        self.sleep_briefly();
        if self.random.bool() {
            flag.store(1, Ordering::Release);
            return self.expect_words(&words, value + 4);
        }
        spinning.cancel();
        expect(self.stream.acknowledge()?, Some(Error::Cancelled))?;
        self.expect_words(&words, value)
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

    #[allow(unsafe_code)]
    fn adopt(&mut self) -> Result<(), Failure> {
        let value = self.random.u32(..1 << 20);
        // SAFETY: the next line writes every word.
        let mut words = unsafe { other_library::adopt(self.stream.gpu(), WORDS) }?;
        self.stream.write(&[value; WORDS], &mut words)?;
        let config = few_blocks().threads(THREADS);
        self.kernels.add_after_sum.plan(&self.stream, config)?.launch(5, &mut words)?;
        self.expect_words(&words, value + 5)
    }

    fn load(&mut self) -> Result<(), Failure> {
        self.kernels = assorted::load(self.stream.gpu())?;
        self.grid()
    }

    fn plan(&mut self) -> Result<(), Failure> {
        (self.member, self.group) = plan_group(&self.kernels, &self.stream)?;
        self.group()
    }

    fn finish(&mut self) -> Result<(), Failure> {
        self.graph = build_graph(&self.kernels, &self.stream, &mut self.replayed)?;
        self.graph()
    }

    /// The workers' own streams use up the urgent ones that the library creates in advance.
    fn streams(&mut self) -> Result<(), Failure> {
        let (value, mut words) = self.new_words()?;
        let count = self.random.u32(1..=12);
        let streams = (0..count).map(|_| self.stream.gpu().stream_with_priority(Priority::HIGHEST));
        for stream in streams.collect::<Result<Vec<_>, _>>()? {
            let config = few_blocks().threads(THREADS);
            self.kernels.add_after_sum.plan(&stream, config)?.launch(1, &mut words)?;
        }
        self.expect_words(&words, value + count)
    }

    fn reclaim(&mut self) -> Result<(), Failure> {
        let (value, words) = self.new_words()?;
        self.stream.gpu().reclaim()?;
        self.expect_words(&words, value)
    }
}

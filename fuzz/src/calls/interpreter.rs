//! Makes the calls of one sequence.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use gpu_sync::{
    Completion, Cooperative, Deadline, DeviceWord, Exchange, Footprint, Gpu, Graph, Items, Job,
    LaunchSignals, Listener, Notifier, Pinned, Priority, Receiver, Resident, Sender, Service,
    Stream, WorkQueue,
};
use gpu_sync_kernels::assorted;

use super::call::{Call, Command, Kind, Work};
use super::model::{Effect, Model};
use super::pool::{CallResult, Memory, Pool, Words};
use super::traffic::Traffic;
use super::work::Target;

/// Short, since many random sequences wait for something that never comes.
pub(super) const DEADLINE: Duration = Duration::from_micros(500);
/// Beside traffic every wait ends, so this only turns a hang into an error.
const BUSY_DEADLINE: Duration = Duration::from_secs(20);
const WORDS: usize = 5;
/// Of a grid that takes the exchange.
pub(super) const MOST_BLOCKS: usize = 3;

struct RunningService {
    service: Service<u32, u32>,
    blocks: u32,
    first_word: Option<u32>,
}

pub(super) struct Interpreter {
    gpu: Gpu,
    /// Each closure that the library is given holds a clone, so the count shows a leaked closure.
    pub(super) token: Arc<()>,
    pub(super) kernels: assorted::Kernels,
    pub(super) notifier: Notifier<Pinned>,
    /// Beside traffic, it listens to that and not to `notifier`.
    pub(super) listener: Listener<Pinned>,
    pub(super) sender: Option<Sender<u32>>,
    pub(super) receiver: Option<Receiver<u32>>,
    pub(super) cells: Exchange<u32>,
    pub(super) turns: LaunchSignals,
    pub(super) queue: WorkQueue<u32>,
    pub(super) launches: DeviceWord<u32>,
    pub(super) buffers: Pool<Words>,
    model: Model,
    next_graph: Vec<Work>,
    streams: Pool<Stream>,
    completions: Pool<Completion>,
    graphs: Pool<(Graph, Vec<Effect>)>,
    jobs: Pool<Job>,
    services: Pool<RunningService>,
    /// Last, so that it goes on while the rest are dropped.
    traffic: Option<Traffic>,
}

impl Interpreter {
    /// With two streams, a buffer on the device and a pinned one.
    pub(super) fn new(
        gpu: Gpu,
        kernels: assorted::Kernels,
        token: Arc<()>,
        traffic: Option<Traffic>,
    ) -> CallResult<Self> {
        let stream = gpu.stream()?;
        let (notifier, listener) = stream.host_signals(1)?;
        let (sender, receiver) = stream.channel(2)?;
        let mut interpreter = Self {
            gpu,
            token,
            kernels,
            notifier,
            listener: traffic.as_ref().map_or(listener, |traffic| traffic.listener.clone()),
            sender: Some(sender),
            receiver: Some(receiver),
            cells: stream.exchange(MOST_BLOCKS)?,
            turns: stream.launch_signals(MOST_BLOCKS)?,
            queue: stream.work_queue(WORDS)?,
            launches: gpu.device_word(0)?,
            buffers: Pool::default(),
            model: Model::default(),
            next_graph: Vec::new(),
            streams: Pool(vec![stream, gpu.stream()?]),
            completions: Pool::default(),
            graphs: Pool::default(),
            jobs: Pool::default(),
            services: Pool::default(),
            traffic,
        };
        interpreter
            .execute(Call::Upload { stream: 0, value: 1 })
            .and(interpreter.execute(Call::Pinned))?;
        Ok(interpreter)
    }

    pub(super) fn is_busy(&self) -> bool {
        self.traffic.is_some()
    }

    pub(super) fn deadline(&self) -> Duration {
        if self.is_busy() { BUSY_DEADLINE } else { DEADLINE }
    }

    /// The count of `listener` to wait for.
    pub(super) fn signal_count(&self, choice: u8) -> u64 {
        let count = u64::from(choice) % 4;
        self.traffic.as_ref().map_or(count, |traffic| traffic.count_after(3 * count))
    }

    pub(super) fn execute(&mut self, call: Call) -> CallResult {
        let Self { gpu, streams, buffers, completions, model, .. } = self;
        match call {
            Call::Queue { stream, work } => {
                let stream = streams.pick(stream)?.clone();
                let mut queued = Vec::new();
                let effects = self.submit(work, Target::Stream(&stream, &mut queued))?;
                self.model.apply(&effects);
                self.completions.0.append(&mut queued);
            }
            Call::AddToNextGraph(work) => self.next_graph.push(work),
            Call::Graph { stream } => self.build_graph(stream)?,
            Call::Replay { graph } => {
                let (graph, effects) = self.graphs.pick(graph)?;
                completions.0.push(graph.replay()?);
                model.apply(effects);
            }
            Call::Stream { is_urgent } => {
                streams.0.push(gpu.stream_with_priority(Priority::raised_by(is_urgent.into()))?)
            }
            Call::Partition => {
                let ([few], rest) = gpu.partition([2])?;
                streams.0.extend([few.stream()?, rest.stream()?]);
            }
            Call::Upload { stream, value } => {
                let memory =
                    Memory::OnDevice(streams.pick(stream)?.upload(&[value.into(); WORDS])?);
                buffers.0.push(Words { index: model.add_buffer(value.into()), memory });
            }
            Call::Pinned => {
                let memory = Memory::Pinned(gpu.pinned(WORDS)?);
                buffers.0.push(Words { index: model.add_buffer(0), memory });
            }
            Call::Download { stream, buffer } => {
                let words = buffers.pick(buffer)?;
                model.check(words.index, &streams.pick(stream)?.download(words.all())?);
            }
            Call::ReadPinned { buffer } => {
                let words = buffers.pick(buffer)?;
                model.check(words.index, &words.pinned()?.to_vec()?);
            }
            Call::WritePinned { buffer, value } => {
                let words = buffers.pick(buffer)?;
                words.pinned()?.write_at(0, &[value.into(); WORDS])?;
                model.apply(&[Effect::Set(words.index, value.into())]);
            }
            Call::RaiseOnHost => self.notifier.notify(0, 1)?,
            Call::NotifyInOrder { stream } => streams.pick(stream)?.notify(&self.notifier, 0, 1)?,
            Call::AfterSignal { stream, count } => {
                let count = self.signal_count(count);
                let deadline = self.deadline();
                let stream = self.streams.pick(stream)?;
                self.completions.0.push(stream.after_signal(&self.listener, 0, count, deadline)?);
            }
            Call::After { stream, completion } => {
                streams.pick(stream)?.after(completions.pick(completion)?)?
            }
            Call::Wait { completion } => completions.pick(completion)?.wait()?,
            Call::Poll { completion } => drop(completions.pick(completion)?.is_done()?),
            Call::Cancel { completion } => completions.pick(completion)?.cancel(),
            Call::Then { completion } => {
                let token = Arc::clone(&self.token);
                completions.pick(completion)?.then(|_| drop(token))?;
            }
            Call::Synchronize { stream } => streams.pick(stream)?.synchronize()?,
            Call::Acknowledge { stream } => {
                if streams.pick(stream)?.acknowledge()?.is_some() {
                    model.forget();
                    self.services.0.iter_mut().for_each(|service| service.first_word = None);
                }
            }
            Call::Job { stream, buffer, amount } => {
                let config = Items::new(WORDS as u64).threads(2);
                let plan = self.kernels.add_in_steps.plan(streams.pick(stream)?, config)?;
                let words = buffers.pick(buffer)?;
                self.jobs.0.push(plan.launch(amount.into(), words.all_mut())?);
                model.apply(&[Effect::Add(words.index, amount.into())]);
            }
            Call::ControlJob { job, command } => self.control_job(job, command)?,
            Call::Service { stream, buffer, has_two_blocks } => {
                let blocks = 1 + u32::from(has_two_blocks);
                let config =
                    Resident::grid(Cooperative::blocks(blocks)).threads(2).idle_time(DEADLINE / 4);
                let plan = self.kernels.answer.plan(streams.pick(stream)?, config)?;
                let words = buffers.pick(buffer)?;
                let service = plan.launch(words.all())?;
                let first_word = model.value(words.index);
                self.services.0.push(RunningService { service, blocks, first_word });
            }
            Call::Request { service, message, waits } => {
                self.request(service, message.into(), waits)?
            }
            Call::Quiesce { service } => {
                drop(self.services.pick(service)?.service.quiesce(Deadline::CancelOnly)?)
            }
            Call::NewChannel { stream, capacity } => {
                let (sender, receiver) = streams.pick(stream)?.channel(u32::from(capacity) % 8)?;
                self.sender = Some(sender);
                self.receiver = Some(receiver);
            }
            Call::Reload => self.kernels = assorted::load(*gpu)?,
            Call::Reclaim => gpu.reclaim()?,
            Call::Drop { kind, index } => self.drop_one(kind, index)?,
        }
        Ok(())
    }

    fn build_graph(&mut self, stream: u8) -> CallResult {
        let stream = self.streams.pick(stream)?.clone();
        let mut graph = stream.graph()?;
        let mut effects = Vec::new();
        for work in mem::take(&mut self.next_graph) {
            effects
                .extend(self.submit(work, Target::Graph(&stream, &mut graph)).unwrap_or_default());
        }
        self.graphs.0.push((graph.finish()?, effects));
        Ok(())
    }

    fn control_job(&mut self, index: u8, command: Command) -> CallResult {
        let job = self.jobs.pick(index)?;
        match command {
            Command::Pause => job.pause(),
            Command::Resume => job.resume()?,
            Command::KeepBlocks(blocks) => job.resize(Footprint::Blocks(u32::from(blocks) % 8))?,
            Command::KeepSms(sms) => job.resize(Footprint::Sms(u32::from(sms) % 16))?,
            Command::WaitForRoom => job.wait_for_room(Deadline::CancelOnly)?,
            Command::Cancel => job.cancel(),
            Command::Wait => self.jobs.take(index)?.wait()?,
        }
        Ok(())
    }

    fn request(&mut self, index: u8, message: u32, waits: bool) -> CallResult {
        let RunningService { service, blocks, first_word } = self.services.pick(index)?;
        if !waits {
            drop(service.request_async(&message, DEADLINE));
            return Ok(());
        }
        let answer = service.request(&message, Deadline::CancelOnly)?;
        assert!(first_word.is_none_or(|word| answer == (message + word) * *blocks), "{answer}");
        Ok(())
    }

    fn drop_one(&mut self, kind: Kind, index: u8) -> CallResult {
        match kind {
            Kind::Stream => drop(self.streams.take(index)?),
            Kind::Buffer => drop(self.buffers.take(index)?),
            Kind::Completion => drop(self.completions.take(index)?),
            Kind::Graph => drop(self.graphs.take(index)?),
            Kind::Job => drop(self.jobs.take(index)?),
            Kind::Service => drop(self.services.take(index)?),
            Kind::Sender => self.sender = None,
            Kind::Receiver => self.receiver = None,
        }
        Ok(())
    }

    /// The calls that read every buffer.
    pub(super) fn last_calls(&self) -> impl Iterator<Item = Call> + use<> {
        (0..self.buffers.0.len() as u8).map(|buffer| Call::Download { stream: buffer, buffer })
    }
}

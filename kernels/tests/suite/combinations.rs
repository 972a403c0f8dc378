//! Every kind of work, waiting on every primitive that it can take, with every fault that can befall
//! that wait. Each must end as the manual says, and leave the primitive usable.

use std::any::Any;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;

use gpu_sync::error::Deadlock;
use gpu_sync::{
    Buffer, Cluster, Completion, Cooperative, Error, Exchange, Group, HostReceiver, HostSender,
    HostWord, Items, Job, LaunchSignals, Listener, Mapped, Notifier, Pending, Pinned, Receiver,
    Resident, Sender, Service, Stream, WorkQueue,
};

use crate::held::holding;
use crate::recording::{ForeignGraph, ForeignStream};
use crate::rig::{LONG, Rig, SHORT, Test, beside, block_on, is_held, line_of, until_set};
use crate::signals::one_thread;

macro_rules! declare {
    ($($name:ident($($own:tt)*);)*) => {
        gpu_sync::kernels! {
            // SAFETY: each touches only its arguments.
            unsafe mod combinations {
                $(fn $name(
                    $($own)*, watch: Watch, control: Mapped<u32>, ready: Listener,
                    inbox: Receiver<u32>, outbox: Sender<u32>, word: &HostWord<u32>, done: Notifier,
                    input: &[u32], output: &mut [u32]
                );)*
                fn spoil(watch: Watch, output: &mut [u32]);
            }
        }
    };
}
declare! {
    as_written(grid: Grid, cells: &Exchange<u32>, turns: &LaunchSignals, queue: &WorkQueue<u32>);
    rewritten(grid: Grid, cells: &Exchange<u32>, turns: &LaunchSignals, queue: &WorkQueue<u32>);
    as_job(item: Item);
    as_service(request: Request<u32, u32>, grid: Grid);
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Launch,
    Rewritten,
    InCluster,
    Held,
    Graph,
    Recorded,
    Group,
    Job,
    Service,
}

/// As in `combinations.cu`. The host ends the waits up to `Spin`, and another block ends the rest.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Primitive {
    Signal,
    Receive,
    Send,
    Atomic,
    Spin,
    Barrier,
    AllReduce,
    Scan,
    Team,
    Exchange,
    LaunchSignal,
    WorkQueue,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Stall,
    Cancel,
    FailedInput,
    EarlyReturn,
    DroppedEndpoint,
}

/// As in `combinations.cu`.
enum Mistake {
    None,
    IsLate,
    BlockReturns,
    ThreadsReturn,
}

// The words of `control`.
const PRIMITIVE: usize = 0;
const MISTAKE: usize = 1;
const STARTED: usize = 2;
const FLAG: usize = 3;

fn can_occur(kind: Kind, primitive: Primitive, fault: Fault) -> bool {
    let can_take = match kind {
        Kind::Job => primitive <= Primitive::Spin,
        Kind::Service => primitive <= Primitive::Team,
        _ => true,
    };
    can_take
        && match fault {
            // The library does not see a recorded launch replayed, so it cannot order that.
            Fault::FailedInput => kind != Kind::Recorded,
            Fault::DroppedEndpoint => primitive <= Primitive::Send,
            _ => true,
        }
}

/// The host's side of the primitives.
struct Host {
    go: Notifier<Pinned>,
    to_kernel: HostSender<u32>,
    from_kernel: HostReceiver<u32>,
}

/// What the kernels are given.
struct Arguments {
    cells: Exchange<u32>,
    turns: LaunchSignals,
    queue: WorkQueue<u32>,
    control: Mapped<u32>,
    ready: Listener<Pinned>,
    inbox: Receiver<u32>,
    outbox: Sender<u32>,
    word: HostWord<u32>,
    done: Notifier<Pinned>,
    input: Buffer<u32>,
}

enum Running {
    Queued(Completion, #[expect(dead_code)] Option<Box<dyn Any>>),
    Recorded(ForeignGraph),
    Job(Job),
    Service(Option<Service<u32, u32>>, Pending<u32>),
}

impl Running {
    fn cancel(&mut self, stream: &Stream) {
        match self {
            Self::Queued(completion, _) => completion.cancel(),
            Self::Recorded(_) => stream.cancel(),
            Self::Job(job) => job.cancel(),
            Self::Service(service, _) => *service = None,
        }
    }

    fn wait(self, stream: &Stream) -> Test<gpu_sync::Result<()>> {
        Ok(match self {
            Self::Queued(completion, _) => completion.wait(),
            Self::Recorded(graph) => graph.wait().map(|()| stream.status())?,
            Self::Job(job) => job.wait(),
            Self::Service(_service, answer) => block_on(answer).map(drop),
        })
    }
}

struct Case<'a> {
    kind: Kind,
    primitive: Primitive,
    kernels: &'a combinations::Kernels,
    owner: &'a ForeignStream,
    stream: Stream,
    arguments: Arguments,
    finished: Listener<Pinned>,
}

impl<'a> Case<'a> {
    fn new(
        kind: Kind,
        primitive: Primitive,
        kernels: &'a combinations::Kernels,
        owner: &'a ForeignStream,
    ) -> Test<(Self, Host)> {
        let gpu = owner.stream.gpu();
        let stream = if kind == Kind::Recorded { owner.stream.clone() } else { gpu.stream()? };
        let (go, ready) = stream.host_signals(1)?;
        let (done, finished) = stream.host_signals(1)?;
        let (to_kernel, inbox) = stream.channel_from_host(1)?;
        let (outbox, from_kernel) = stream.channel_to_host(1)?;
        let arguments = Arguments {
            cells: stream.exchange(2)?,
            turns: stream.launch_signals(2)?,
            queue: stream.work_queue(2)?,
            control: gpu.mapped(4)?,
            word: gpu.host_word(0)?,
            input: stream.upload(&[7])?,
            ready,
            inbox,
            outbox,
            done,
        };
        arguments.control.store(PRIMITIVE, primitive as u32)?;
        stream.synchronize()?;
        let case = Self { kind, primitive, kernels, owner, stream, arguments, finished };
        Ok((case, Host { go, to_kernel, from_kernel }))
    }

    fn start(
        &self,
        mistake: Mistake,
        deadline: Duration,
        output: &mut Buffer<u32>,
    ) -> Test<Running> {
        let Self { kind, kernels, stream, .. } = self;
        let Arguments { cells, turns, queue, control, ready, inbox, outbox, word, done, input } =
            &self.arguments;
        control.store(MISTAKE, mistake as u32)?;
        let mut grid = Cooperative::blocks(2).threads(64).deadline(deadline);
        if *kind == Kind::InCluster {
            grid = grid.cluster(Cluster::new(2));
        }
        macro_rules! call {
            ($plan:ident.$method:ident($($own:ident),*)) => {
                $plan.$method($($own,)* control, ready, inbox, outbox, word, done, input, output)
            };
        }
        let (as_written, rewritten);
        let (plan, call) = match kind {
            Kind::Job => {
                let config = Items::new(2).threads(64).deadline(deadline);
                let plan = kernels.as_job.plan(stream, config)?;
                return Ok(Running::Job(call!(plan.launch())?));
            }
            Kind::Service => {
                let config = Resident::grid(Cooperative::blocks(2)).threads(64).deadline(deadline);
                let plan = kernels.as_service.plan(stream, config)?;
                let service = call!(plan.launch())?;
                let answer = service.request_async(&0, LONG);
                return Ok(Running::Service(Some(service), answer));
            }
            _ if *kind == Kind::Rewritten || self.primitive == Primitive::Spin => {
                rewritten = kernels.rewritten.plan(stream, grid)?;
                (&*rewritten, call!(rewritten.call(cells, turns, queue)))
            }
            _ => {
                as_written = kernels.as_written.plan(stream, grid)?;
                (&*as_written, call!(as_written.call(cells, turns, queue)))
            }
        };
        Ok(match kind {
            Kind::Held => {
                let _blocked = holding(stream)?;
                let completion = call.launch()?;
                assert!(is_held(&completion));
                Running::Queued(completion, None)
            }
            Kind::Graph => {
                let mut graph = stream.graph()?;
                graph.launch(call)?;
                let graph = graph.finish()?;
                Running::Queued(graph.replay()?, Some(Box::new(graph)))
            }
            Kind::Recorded => {
                // SAFETY: the graph is replayed on the plan's stream, and awaited at once.
                let graph = self.owner.capture(|raw| Ok(unsafe { call.record(raw) }?))?;
                graph.replay()?;
                Running::Recorded(graph)
            }
            Kind::Group => Running::Queued(Group::new(stream, &[plan])?.launch([call])?, None),
            _ => Running::Queued(call.launch()?, None),
        })
    }

    /// Waits while the host does its part for every primitive.
    fn serve(&self, host: &Host, running: Running) -> Test<gpu_sync::Result<()>> {
        host.go.notify(0, 1)?;
        self.arguments.word.store(1, Release);
        self.arguments.control.store(FLAG, 1)?;
        // These two give the kernel's failure, if it has one.
        let pass_messages = || {
            drop((host.to_kernel.try_send(&0), host.from_kernel.try_receive()));
            std::thread::yield_now();
            Ok(())
        };
        let mut outcome = Ok(());
        beside(pass_messages, || running.wait(&self.stream).map(|ended| outcome = ended))?;
        Ok(outcome)
    }

    #[track_caller]
    fn assert_stalled(&self, outcome: gpu_sync::Result<()>) -> Option<Deadlock> {
        let stall = assert_fails!(outcome, Error::Stalled(stall) => stall);
        let line = line_of(include_str!("combinations.cu"), &format!("// {:?}.", self.primitive));
        assert_eq!(stall.site().line(), line, "{stall}");
        stall.deadlock()
    }

    /// Brings the fault about, and returns the host's side unless that was dropped.
    fn suffer(&mut self, fault: Fault, host: Host, output: &mut Buffer<u32>) -> Test<Option<Host>> {
        let is_in_grid = self.primitive > Primitive::Spin;
        let absence = if is_in_grid { Mistake::IsLate } else { Mistake::None };
        let stream = self.stream.clone();
        match fault {
            Fault::Stall => {
                _ = self.assert_stalled(self.start(absence, SHORT, output)?.wait(&stream)?)
            }
            Fault::Cancel => {
                let mut running = self.start(absence, LONG, output)?;
                until_set(&self.arguments.control, STARTED)?;
                running.cancel(&stream);
                assert_fails!(running.wait(&stream)?, Error::Cancelled);
            }
            Fault::FailedInput => {
                let other = stream.gpu().stream()?;
                let spoil = self.kernels.spoil.plan(&other, one_thread().deadline(SHORT))?;
                spoil.launch(&mut self.arguments.input)?;
                let outcome = match self.start(Mistake::None, LONG, output) {
                    Ok(running) => self.serve(&host, running)?,
                    Err(error) => Err(*error.downcast()?),
                };
                assert_fails!(outcome, Error::Stalled(stall) if stall.kernel() == "spoil");
                assert_eq!(self.finished.load(0)?, 0);
                other.acknowledge()?;
            }
            Fault::EarlyReturn if is_in_grid => {
                self.assert_stalled(
                    self.start(Mistake::BlockReturns, SHORT, output)?.wait(&stream)?,
                );
            }
            Fault::EarlyReturn => {
                let running = self.start(Mistake::ThreadsReturn, LONG, output)?;
                assert_fails!(self.serve(&host, running)?, Error::PartialBlock { present: 32, .. });
            }
            Fault::DroppedEndpoint => {
                // The host proves that the peer is gone, but only of work that it has launched.
                let is_unproved =
                    (self.kind, self.primitive) == (Kind::Recorded, Primitive::Signal);
                let running =
                    self.start(Mistake::None, if is_unproved { SHORT } else { LONG }, output)?;
                drop(host);
                let outcome = running.wait(&stream)?;
                match self.primitive {
                    Primitive::Signal => {
                        let proof = (!is_unproved).then_some(Deadlock::PeerGone);
                        assert_eq!(self.assert_stalled(outcome), proof);
                    }
                    // A channel closes, which is no failure.
                    _ => return outcome.map(|()| None).map_err(Into::into),
                }
                assert!(stream.acknowledge()?.is_some());
                return Ok(None);
            }
        }
        Ok(Some(host))
    }

    fn check(mut self, fault: Fault, host: Host) -> Test {
        let mut output = self.stream.zeroed(2)?;
        let host = self.suffer(fault, host, &mut output)?;
        let raised = self.finished.load(0)?;
        assert!(raised < 2, "both blocks have said that they were done");
        let Some(host) = host else { return Ok(()) };

        // A failure that never reached the stream leaves nothing to acknowledge, and no output.
        let failure = self.stream.acknowledge()?;
        assert!(failure.is_some() || fault == Fault::FailedInput);
        self.stream.fill(&mut output, 0)?.wait()?;
        self.serve(&host, self.start(Mistake::None, LONG, &mut output)?)??;
        assert_eq!(self.stream.download(&output)?, [7, 8]);
        assert_eq!(self.finished.load(0)?, raised + 2);
        Ok(())
    }
}

fn check_every_combination(kind: Kind) -> Test {
    use Fault::*;
    use Primitive::*;
    let rig = if kind == Kind::InCluster { Rig::new()?.with_hopper()? } else { Rig::new()? };
    let kernels = combinations::load(rig.gpu)?;
    let owner = ForeignStream::new(rig.gpu)?;
    let from_host = [Signal, Receive, Send, Atomic, Spin];
    let in_grid = [Barrier, AllReduce, Scan, Team, Exchange, LaunchSignal, WorkQueue];
    for primitive in from_host.into_iter().chain(in_grid) {
        let faults = [Stall, Cancel, FailedInput, EarlyReturn, DroppedEndpoint];
        for fault in faults.into_iter().filter(|&fault| can_occur(kind, primitive, fault)) {
            println!("{primitive:?} with {fault:?}");
            let (case, host) = Case::new(kind, primitive, &kernels, &owner)?;
            case.check(fault, host)?;
        }
    }
    Ok(())
}

macro_rules! tests {
    ($($name:ident: $kind:ident,)*) => {$(
        #[test]
        fn $name() -> Test {
            check_every_combination(Kind::$kind)
        }
    )*};
}
tests! {
    a_launch_survives_every_fault: Launch,
    a_rewritten_kernel_survives_every_fault: Rewritten,
    a_grid_of_one_cluster_survives_every_fault: InCluster,
    held_work_survives_every_fault: Held,
    a_graph_survives_every_fault: Graph,
    a_recorded_launch_survives_every_fault: Recorded,
    a_group_survives_every_fault: Group,
    a_job_survives_every_fault: Job,
    a_service_survives_every_fault: Service,
}

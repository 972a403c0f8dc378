//! A kernel whose input has failed passes nothing on, however the failure reached its stream.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use gpu_sync::{
    Buffer, Error, Group, HostReceiver, HostWord, Items, Listener, Mapped, Notifier, Pinned,
    Resident, Sender, Stream,
};

use crate::rig::{LONG, Rig, SHORT, Test, block_on};
use crate::signals::one_thread;

gpu_sync::kernels! {
    // SAFETY: each touches only its arguments.
    pub(crate) unsafe mod inheritance {
        fn write_halves(order: HostWord<u32>, x: &mut [u32]);
        fn write_halves_as_job(item: Item, order: HostWord<u32>, x: &mut [u32]);
        fn forward(x: &[u32], messages: Sender<u32>, words: Mapped<u32>, written: Notifier);
        fn forward_as_job(item: Item, x: &[u32], messages: Sender<u32>, words: Mapped<u32>, written: Notifier);
        fn forward_as_service(request: Request<u32, u32>, x: &[u32], messages: Sender<u32>, words: Mapped<u32>, written: Notifier);
        fn count_words(x: &[u32], total: Counter<u32>);
        fn count_beyond_end(item: Item, x: &[u32], total: Counter<u32>);
        fn add_messages(messages: Receiver<u32>, sum: &mut [u32]);
    }
}

const LEN: usize = 8;
/// The commands that `write_halves` takes in `order`.
const FAIL: u32 = 1;
const FINISH: u32 = 2;

#[derive(Clone, Copy, Debug)]
enum Forwarder {
    Launch,
    Graph,
    Group,
    Job,
    Service,
}

/// What a forwarding kernel passes its input into.
struct Outputs {
    sender: Sender<u32>,
    receiver: HostReceiver<u32>,
    words: Mapped<u32>,
    notifier: Notifier<Pinned>,
    listener: Listener<Pinned>,
}

impl Outputs {
    fn new(stream: &Stream) -> Test<Self> {
        let (sender, receiver) = stream.channel_to_host(LEN as u32)?;
        let (notifier, listener) = stream.host_signals(1)?;
        Ok(Self { sender, receiver, words: stream.gpu().mapped(LEN)?, notifier, listener })
    }

    /// Forwards `x` on `stream`, calls `meanwhile` once that is queued, and waits for its end.
    fn forward(
        &self,
        kernels: &inheritance::Kernels,
        how: Forwarder,
        stream: &Stream,
        x: &Buffer<u32>,
        meanwhile: impl FnOnce() -> Test,
    ) -> Test<gpu_sync::Result<()>> {
        let Self { sender, words, notifier, .. } = self;
        let plan = kernels.forward.plan(stream, one_thread())?;
        let call = plan.call(x, sender, words, notifier);
        let work = match how {
            Forwarder::Launch => call.launch()?,
            Forwarder::Group => Group::new(stream, &[&plan])?.launch([call])?,
            Forwarder::Graph => {
                let mut graph = stream.graph()?;
                graph.launch(call)?;
                graph.finish()?.replay()?
            }
            Forwarder::Job => {
                let plan = kernels.forward_as_job.plan(stream, Items::new(1).threads(1))?;
                let job = plan.launch(x, sender, words, notifier)?;
                return meanwhile().map(|()| job.wait());
            }
            Forwarder::Service => {
                let plan =
                    kernels.forward_as_service.plan(stream, Resident::one_block().threads(1))?;
                let service = plan.launch(x, sender, words, notifier)?;
                let answer = service.request_async(&0, LONG);
                meanwhile()?;
                let outcome = answer.wait().map(drop);
                return Ok(service.quiesce(LONG).map(|_| outcome)?);
            }
        };
        meanwhile().map(|()| work.wait())
    }

    #[track_caller]
    fn assert_nothing_sent(&self, how: Forwarder) -> Test {
        assert_eq!(self.listener.load(0)?, 0, "{how:?}");
        assert!(
            self.receiver.receive(Duration::ZERO).is_err_and(|error| error != Error::Closed),
            "{how:?}"
        );
        Ok(())
    }
}

fn start_writing(
    kernels: &inheritance::Kernels,
    stream: &Stream,
    order: &HostWord<u32>,
) -> Test<Buffer<u32>> {
    let mut x = stream.zeroed(LEN)?;
    kernels.write_halves.plan(stream, one_thread())?.launch(order, &mut x)?;
    Ok(x)
}

const KINDS: [Forwarder; 5] =
    [Forwarder::Launch, Forwarder::Graph, Forwarder::Group, Forwarder::Job, Forwarder::Service];

#[test]
fn no_kind_of_work_passes_on_input_that_has_already_failed() -> Test {
    let rig = Rig::new()?;
    let kernels = inheritance::load(rig.gpu)?;
    let x = start_writing(&kernels, &rig.stream, &rig.gpu.host_word(FAIL)?)?;
    assert_fails!(rig.stream.synchronize(), Error::BadIndex(_));
    for how in KINDS {
        let stream = rig.gpu.stream()?;
        let outputs = Outputs::new(&stream)?;
        assert_fails!(outputs.forward(&kernels, how, &stream, &x, || Ok(()))?, Error::BadIndex(_));
        assert_fails!(
            stream.acknowledge().map(|failure| failure.map_or(Ok(()), Err))?,
            Error::BadIndex(_)
        );
        outputs.assert_nothing_sent(how)?;
    }
    Ok(())
}

#[test]
fn input_that_fails_after_its_user_was_queued_goes_no_further_over_any_number_of_streams() -> Test {
    let rig = Rig::new()?;
    let kernels = inheritance::load(rig.gpu)?;
    // Making a graph or a group waits for running kernels, so those two have a test of their own.
    for how in [Forwarder::Launch, Forwarder::Job, Forwarder::Service] {
        for (hops, outcome) in [(0, FAIL), (3, FAIL), (3, FINISH)] {
            let order = rig.gpu.host_word(0)?;
            let stream = rig.gpu.stream()?;
            let outputs = Outputs::new(&stream)?;
            let mut x = start_writing(&kernels, &rig.gpu.stream()?, &order)?;
            for _ in 0..hops {
                let hop = rig.gpu.stream()?;
                let mut copy = hop.zeroed(LEN)?;
                hop.copy(&x, &mut copy)?;
                x = copy;
            }
            let decide = || {
                order.store(outcome, SeqCst);
                Ok(())
            };
            let forwarded = outputs.forward(&kernels, how, &stream, &x, decide)?;
            stream.acknowledge()?;
            if outcome == FAIL {
                assert_fails!(forwarded, Error::BadIndex(_));
                outputs.assert_nothing_sent(how)?;
            } else {
                forwarded?;
                outputs.listener.wait(0, 1, LONG)?;
                assert_eq!(outputs.words.to_vec()?, [7; LEN]);
                (0..LEN).for_each(|_| assert_eq!(outputs.receiver.receive(LONG), Ok(7)));
            }
        }
    }
    Ok(())
}

#[test]
fn a_graph_and_a_group_that_are_queued_before_their_input_fails_pass_nothing_on() -> Test {
    let rig = Rig::new()?;
    let kernels = inheritance::load(rig.gpu)?;
    let order = rig.gpu.host_word(0)?;
    let streams = [rig.gpu.stream()?, rig.gpu.stream()?];
    let outputs = Outputs::new(&streams[0])?;
    let Outputs { sender, words, notifier, .. } = &outputs;
    let mut x = rig.stream.zeroed(LEN)?;
    let plan = kernels.forward.plan(&streams[0], one_thread())?;
    let mut graph = streams[0].graph()?;
    graph.launch(plan.call(&x, sender, words, notifier))?;
    let graph = graph.finish()?;
    let group = Group::new(&streams[1], &[&plan])?;

    kernels.write_halves.plan(&rig.stream, one_thread())?.launch(&order, &mut x)?;
    let forwarded = [graph.replay()?, group.launch([plan.call(&x, sender, words, notifier)])?];
    order.store(FAIL, SeqCst);
    // Acknowledging clears the writer's failure on the device, but not for work that was queued.
    rig.stream.acknowledge()?;
    for work in forwarded {
        assert_fails!(work.wait(), Error::BadIndex(_));
    }
    outputs.assert_nothing_sent(Forwarder::Graph)
}

#[test]
fn the_output_of_a_failed_job_is_not_passed_on_by_its_own_stream() -> Test {
    let rig = Rig::new()?;
    let kernels = inheritance::load(rig.gpu)?;
    let outputs = Outputs::new(&rig.stream)?;
    let mut x = rig.stream.zeroed(LEN)?;
    let plan = kernels.write_halves_as_job.plan(&rig.stream, Items::new(1).threads(1))?;
    assert_fails!(plan.launch(&rig.gpu.host_word(FAIL)?, &mut x)?.wait(), Error::BadIndex(_));
    let forwarded = outputs.forward(&kernels, Forwarder::Launch, &rig.stream, &x, || Ok(()))?;
    assert_fails!(forwarded, Error::BadIndex(_));
    outputs.assert_nothing_sent(Forwarder::Launch)
}

#[test]
fn the_output_of_a_failed_host_step_is_not_passed_on_by_another_stream() -> Test {
    let rig = Rig::new()?;
    let kernels = inheritance::load(rig.gpu)?;
    let other = rig.gpu.stream()?;
    let outputs = Outputs::new(&other)?;
    let mut x = rig.gpu.pinned::<u32>(LEN)?;
    let plan = kernels.forward.plan(&other, one_thread())?;
    rig.stream.host_step(&mut x, LONG, |_| panic!("on purpose"))?;
    let forwarded = plan.launch(&x, &outputs.sender, &outputs.words, &outputs.notifier)?;
    assert_fails!(forwarded.wait(), Error::Panicked { .. });
    outputs.assert_nothing_sent(Forwarder::Launch)
}

#[test]
fn a_receiving_kernel_fails_and_both_streams_work_again_once_acknowledged() -> Test {
    let rig = Rig::new()?;
    let kernels = inheritance::load(rig.gpu)?;
    let forwarding = rig.gpu.stream()?;
    let adding = rig.gpu.stream()?;
    let Outputs { words, notifier, .. } = Outputs::new(&forwarding)?;
    let (sender, receiver) = adding.channel(LEN as u32)?;
    let mut sum = adding.zeroed(1)?;
    let x = start_writing(&kernels, &rig.stream, &rig.gpu.host_word(FAIL)?)?;
    let forward = kernels.forward.plan(&forwarding, one_thread())?;

    forward.launch(&x, &sender, &words, &notifier)?;
    kernels
        .add_messages
        .plan(&adding, one_thread().deadline(SHORT))?
        .launch(&receiver, &mut sum)?;
    assert_fails!(adding.download(&sum), Error::Stalled(_));

    assert!(forwarding.acknowledge()?.and(adding.acknowledge()?).is_some());
    forward.launch(&x, &sender, &words, &notifier)?;
    kernels.add_messages.plan(&adding, one_thread())?.launch(&receiver, &mut sum)?;
    assert_eq!(adding.download(&sum)?, [7 * LEN as u32 / 2]);
    Ok(())
}

#[test]
fn a_wait_for_an_atomic_gives_the_failure_of_its_writers_input_until_that_is_acknowledged() -> Test
{
    let rig = Rig::new()?;
    let kernels = inheritance::load(rig.gpu)?;
    let total = rig.gpu.counter(0)?;
    let count_on = |stream: &Stream, x: &Buffer<u32>| -> Test {
        kernels.count_words.plan(stream, one_thread())?.launch(x, &total)?;
        Ok(())
    };
    // The first two streams to use a resource are tracked apart from later ones.
    let count_nothing = || {
        rig.gpu
            .stream()
            .map_err(Into::into)
            .and_then(|stream| count_on(&stream, &stream.zeroed(1)?))
    };
    (0..2).try_for_each(|_| count_nothing())?;

    let order = rig.gpu.host_word(0)?;
    let counting = rig.gpu.stream()?;
    count_on(&counting, &start_writing(&kernels, &rig.stream, &order)?)?;
    order.store(FAIL, SeqCst);
    assert_fails!(total.wait_until(|sum| sum == 28, LONG), Error::BadIndex(_));
    assert_fails!(counting.synchronize(), Error::BadIndex(_));
    count_nothing()?;
    assert_fails!(block_on(total.wait_until_async(|sum| sum == 28, LONG)), Error::BadIndex(_));
    counting.acknowledge()?;
    assert_eq!(total.wait_until(|sum| sum == 28, LONG)?, 28);
    Ok(())
}

#[test]
fn a_wait_for_an_atomic_gives_the_failure_of_a_job_until_that_is_acknowledged() -> Test {
    let rig = Rig::new()?;
    let config = Items::new(1).threads(1);
    let plan = inheritance::load(rig.gpu)?.count_beyond_end.plan(&rig.stream, config)?;
    let total = rig.gpu.counter(0)?;
    let job = plan.launch(&rig.stream.zeroed(1)?, &total)?;
    assert_fails!(total.wait_until(|sum| sum != 0, LONG), Error::BadIndex(_));
    assert_fails!(job.wait(), Error::BadIndex(_));
    assert_fails!(total.wait_until(|sum| sum != 0, LONG), Error::BadIndex(_));
    rig.stream.acknowledge()?;
    Ok(total.wait_until(|sum| sum != 0, LONG).map(drop)?)
}

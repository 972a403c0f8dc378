//! Programmatic dependent launches.

use gpu_sync::{Blocks, Buffer, Call, Cluster, Error, GraphBuilder, Mapped, Stream};

use crate::raw::Raw;
use crate::recording::ForeignStream;
use crate::rig::{Rig, Test, assert_says};
use crate::signals::one_thread;

macro_rules! declare {
    ($($image:ident),*) => {$(
        gpu_sync::kernels! {
            // SAFETY: each touches only its arguments, and no buffer before it has waited.
            unsafe mod $image {
                fn produce(flags: Mapped<u32>, timeout_us: u32, value: u32, product: &mut [u32]);
                fn consume(ahead: Predecessor, flags: Mapped<u32>, product: &[u32], copy: &mut [u32]);
                fn outlast(watch: Watch, flags: Mapped<u32>, timeout_us: u32);
                fn fail_early(ahead: Predecessor, flags: Mapped<u32>);
                fn never_wait(ahead: Predecessor, flags: Mapped<u32>);
                fn fail_late(flags: Mapped<u32>, timeout_us: u32);
                fn layer(ahead: Predecessor, index: &[u32], from: &[u32], into: &mut [u32]);
                fn announce(ahead: Predecessor, flags: Mapped<u32>, done: Notifier);
            }
        }
    )*};
}
declare!(dependent, old_dependent);

const OVERLAPPED: usize = 1;
const WORDS: usize = 4 * 64;

/// How long the producer waits for a consumer to start, in microseconds.
fn timeout_us(can_overlap: bool) -> u32 {
    if can_overlap { 3_000_000 } else { 2000 }
}

macro_rules! assert_consumer_is_never_stale {
    ($rig:expr, $consumers:ident, $can_overlap:expr) => {{
        let produce = dependent::load($rig.gpu)?.produce;
        let stream = &$rig.stream;
        let config = Blocks::covering(WORDS).threads(64);
        let produce = produce.plan(stream, config)?;
        let consume = $consumers::load($rig.gpu)?.consume.plan(stream, config)?;
        let mut product = stream.zeroed(WORDS)?;
        let mut copy = stream.zeroed(WORDS)?;
        // A stream records an event every 512 operations, and kernels cannot overlap across one.
        // This loop queues fewer.
        for value in 1..=$rig.scaled(60, 10) {
            let flags = $rig.gpu.mapped(2)?;
            produce.launch(&flags, timeout_us($can_overlap), value, &mut product)?;
            consume.launch(&flags, &product, &mut copy)?;
            assert_eq!(stream.download(&copy)?, [value; WORDS]);
            assert_eq!(flags.load(OVERLAPPED)?, $can_overlap.into());
        }
        Ok(())
    }};
}

#[test]
fn a_dependent_starts_early_and_still_reads_its_predecessors_output() -> Test {
    let rig = Rig::new()?;
    assert_consumer_is_never_stale!(rig, dependent, rig.gpu.limits().has_dependent_launch())
}

#[test]
fn a_dependent_built_for_an_older_architecture_is_ordered_as_usual() -> Test {
    let rig = Rig::new()?;
    assert_consumer_is_never_stale!(rig, old_dependent, false)
}

#[test]
fn a_waiter_built_for_an_older_architecture_is_refused_a_cluster() -> Test {
    let rig = Rig::new()?.with_hopper()?;
    let kernels = old_dependent::load(rig.gpu)?;
    let config = Blocks::new(2).threads(32).cluster(Cluster::new(2));
    assert_says(kernels.outlast.plan(&rig.stream, config), "Add `sm_90` to its architectures");
    kernels.produce.plan(&rig.stream, config)?;
    Ok(())
}

#[test]
fn a_dependent_that_never_waits_does_not_finish_first() -> Test {
    let rig = Rig::new()?;
    let kernels = dependent::load(rig.gpu)?;
    let stream = &rig.stream;
    let can_overlap = rig.gpu.limits().has_dependent_launch();
    let config = Blocks::new(1).threads(64);
    let produce = kernels.produce.plan(stream, config)?;
    let never_wait = kernels.never_wait.plan(stream, config)?;
    let mut product = stream.zeroed(WORDS)?;
    let consume = kernels.consume.plan(stream, Blocks::covering(WORDS).threads(64))?;
    let mut copy = stream.zeroed(WORDS)?;
    for value in 1..=rig.scaled(40, 10) {
        let flags = rig.gpu.mapped(2)?;
        produce.launch(&flags, timeout_us(can_overlap), value, &mut product)?;
        never_wait.launch(&flags)?;
        // This one waits only for the kernel just ahead of it.
        consume.launch(&flags, &product, &mut copy)?;
        assert_eq!(stream.download(&copy)?, [value; WORDS]);
        assert_eq!(flags.load(OVERLAPPED)?, can_overlap.into());
    }
    Ok(())
}

#[test]
fn a_dependent_that_fails_early_does_not_stop_its_predecessor() -> Test {
    let rig = Rig::new()?;
    let kernels = dependent::load(rig.gpu)?;
    let config = Blocks::new(1).threads(1);
    let flags = rig.gpu.mapped(2)?;
    let outlast = kernels.outlast.plan(&rig.stream, config)?;
    let fail_early = kernels.fail_early.plan(&rig.stream, config)?;
    let first = outlast.launch(&flags, timeout_us(rig.gpu.limits().has_dependent_launch()))?;
    assert_fails!(fail_early.launch(&flags)?.wait(), Error::BadIndex(_));
    assert_eq!((first.wait(), flags.load(OVERLAPPED)?), (Ok(()), 1));
    Ok(())
}

/// A producer and its consumer, with their arguments.
struct Pair {
    produce: dependent::produce,
    consume: dependent::consume,
    flags: Mapped<u32>,
    product: Buffer<u32>,
    copy: Buffer<u32>,
    can_overlap: bool,
}

impl Pair {
    /// The two are to overlap if the device can and `is_programmatic`.
    fn new([first, second]: [&Stream; 2], is_programmatic: bool) -> Test<Self> {
        let gpu = first.gpu();
        let kernels = dependent::load(gpu)?;
        let config = Blocks::covering(WORDS).threads(64);
        Ok(Self {
            produce: kernels.produce.plan(first, config)?,
            consume: kernels.consume.plan(second, config)?,
            flags: gpu.mapped(2)?,
            product: first.zeroed(WORDS)?,
            copy: first.zeroed(WORDS)?,
            can_overlap: is_programmatic && gpu.limits().has_dependent_launch(),
        })
    }

    fn producer(&mut self, value: u32) -> Call<'_> {
        self.produce.call(&self.flags, timeout_us(self.can_overlap), value, &mut self.product)
    }

    fn consumer(&mut self) -> Call<'_> {
        self.consume.call(&self.flags, &self.product, &mut self.copy)
    }

    /// Checks one run, and clears the flags for the next.
    #[track_caller]
    fn assert_consumed(&self, value: u32) -> Test {
        assert_eq!(self.produce.stream().download(&self.copy)?, [value; WORDS]);
        assert_eq!(self.flags.load(OVERLAPPED)?, self.can_overlap.into());
        Ok((0..2).try_for_each(|index| self.flags.store(index, 0))?)
    }

    /// Replays a graph in which `between` comes between the two.
    fn assert_in_graph(mut self, between: impl FnOnce(&mut GraphBuilder) -> Test) -> Test {
        let mut graph = self.produce.stream().graph()?;
        graph.launch(self.producer(7))?;
        between(&mut graph)?;
        graph.launch(self.consumer())?;
        graph.finish()?.replay()?;
        self.assert_consumed(7)
    }
}

#[test]
fn a_dependent_in_a_graph_starts_early_before_and_after_updates() -> Test {
    let rig = Rig::new()?;
    let mut pair = Pair::new([&rig.stream; 2], true)?;
    let mut graph = rig.stream.graph()?;
    let producer = graph.launch(pair.producer(1))?;
    // Only their buffer joins the two.
    let consumer = graph.after(&[])?.launch(pair.consumer())?;
    let mut graph = graph.finish()?;
    for value in 1..=rig.scaled(60, 10) {
        graph.replay()?;
        pair.assert_consumed(value)?;
        pair.copy = rig.stream.zeroed(WORDS)?;
        graph.update(producer, [pair.producer(value + 1)])?;
        graph.update(consumer, [pair.consumer()])?;
    }
    Ok(())
}

#[test]
fn a_dependent_in_a_graph_starts_early_only_within_one_partition() -> Test {
    let rig = Rig::new()?;
    let ([part], rest) = rig.gpu.partition([4])?;
    let streams = [part.stream()?, rest.stream()?];
    Pair::new([&streams[1]; 2], true)?.assert_in_graph(|_| Ok(()))?;
    Pair::new(streams.each_ref(), false)?.assert_in_graph(|_| Ok(()))
}

#[test]
fn a_dependent_in_a_graph_waits_for_a_fill_or_for_several_kernels() -> Test {
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let fill = |graph: &mut GraphBuilder| Ok(graph.fill(&mut stream.zeroed(1)?, 1u32).map(drop)?);
    Pair::new([stream; 2], false)?.assert_in_graph(fill)?;

    let mut other = Pair::new([stream; 2], false)?;
    let branch =
        |graph: &mut GraphBuilder| Ok(graph.after(&[])?.launch(other.producer(1)).map(drop)?);
    Pair::new([stream; 2], false)?.assert_in_graph(branch)
}

#[test]
fn a_dependent_in_or_behind_a_conditional_waits_for_its_predecessor() -> Test {
    let rig = Rig::new()?;
    for is_inside in [true, false] {
        let mut pair = Pair::new([&rig.stream; 2], false)?;
        let mut graph = rig.stream.graph()?;
        let condition = graph.condition(true)?;
        graph.if_then(&condition, |body| {
            body.launch(pair.producer(7))?;
            is_inside.then(|| body.launch(pair.consumer())).transpose().map(drop)
        })?;
        (!is_inside).then(|| graph.launch(pair.consumer())).transpose()?;
        graph.finish()?.replay()?;
        pair.assert_consumed(7)?;
    }
    Ok(())
}

#[test]
fn overlapping_nodes_fail_in_order() -> Test {
    let rig = Rig::new()?;
    let kernels = dependent::load(rig.gpu)?;
    let can_overlap = rig.gpu.limits().has_dependent_launch();
    let flags = rig.gpu.mapped(2)?;
    let mut graph = rig.stream.graph()?;
    graph.launch(
        kernels.fail_late.plan(&rig.stream, one_thread())?.call(&flags, timeout_us(can_overlap)),
    )?;
    graph.launch(kernels.fail_early.plan(&rig.stream, one_thread())?.call(&flags))?;
    assert_says(graph.finish()?.replay()?.wait(), "fail_late");
    assert_eq!(flags.load(OVERLAPPED)?, can_overlap.into());
    Ok(())
}

#[test]
fn a_dependent_node_raises_no_signal_after_its_predecessor_has_failed() -> Test {
    let rig = Rig::new()?;
    let kernels = dependent::load(rig.gpu)?;
    let flags = rig.gpu.mapped(2)?;
    let (done, is_done) = rig.stream.host_signals(1)?;
    let mut graph = rig.stream.graph()?;
    graph.launch(
        kernels.fail_late.plan(&rig.stream, one_thread())?.call(&flags, timeout_us(false)),
    )?;
    graph.launch(kernels.announce.plan(&rig.stream, one_thread())?.call(&flags, &done))?;
    assert_says(graph.finish()?.replay()?.wait(), "fail_late");
    assert_eq!((flags.load(OVERLAPPED)?, is_done.load(0)?), (0, 0));
    Ok(())
}

#[test]
fn a_chain_of_dependent_nodes_is_right_and_fails_only_the_replay_at_fault() -> Test {
    const LAYERS: usize = 16;
    let rig = Rig::new()?;
    let stream = &rig.stream;
    let layer = dependent::load(rig.gpu)?.layer.plan(stream, one_thread())?;
    let index = stream.zeroed(1)?;
    let mut last_index = stream.zeroed(1)?;
    let mut x = stream.zeroed(1)?;
    let mut y = stream.zeroed(1)?;
    let mut graph = stream.graph()?;
    for number in 1..=LAYERS {
        graph.launch(layer.call(
            if number == LAYERS { &last_index } else { &index },
            &x,
            &mut y,
        ))?;
        std::mem::swap(&mut x, &mut y);
    }
    let graph = graph.finish()?;
    (0..3).try_for_each(|_| graph.replay().map(drop))?;
    assert_eq!(stream.download(&x)?, [3 * LAYERS as u32]);

    let healthy = graph.replay()?;
    stream.fill(&mut last_index, 1)?;
    assert_fails!(graph.replay()?.wait(), Error::BadIndex(_));
    Ok(healthy.wait()?)
}

#[test]
fn a_recorded_dependent_starts_early_unless_it_follows_a_fill() -> Test {
    let rig = Rig::new()?;
    let raw = Raw::enter(rig.gpu)?;
    let owned = ForeignStream::new(rig.gpu)?;
    let word = owned.stream.zeroed::<u32>(1)?;
    for (stream, has_fill) in [(&owned.stream, false), (&rig.stream, false), (&owned.stream, true)]
    {
        let mut pair = Pair::new([stream; 2], !has_fill)?;
        stream.synchronize()?;
        // SAFETY: `word` outlasts the replays. The plans' stream is idle during each, and the host
        // waits for it.
        let graph = owned.capture(|captured| unsafe {
            pair.producer(7).record(captured)?;
            if has_fill {
                call!(raw, cuMemsetD32Async(word.as_raw(), 1, 1, captured));
            }
            Ok(pair.consumer().record(captured)?)
        })?;
        for _ in 0..3 {
            graph.replay()?;
            graph.wait()?;
            pair.assert_consumed(7)?;
        }
    }
    Ok(())
}

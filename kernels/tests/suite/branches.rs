//! The hardware queues that a graph's branches, and a group's members, block behind a waiter.

use gpu_sync::{
    Buffer, Completion, Error, Graph, GraphBuilder, Group, Hazard, Node, Pinned, Result,
};

use crate::all_or_nothing::BlockedStream;
use crate::graphs::graphs;
use crate::raw::Raw;
use crate::rig::{LONG, Rig, Test, is_held};
use crate::signals::{one_thread, signals};

/// Large enough for a copy across the bus to take a copy queue.
const WORDS: usize = 4096;

#[derive(Clone, Copy, Debug)]
enum Kind {
    Kernel,
    Fill,
    DeviceCopy,
    CopyFromHost,
}

struct Fixture {
    rig: Rig,
    kernels: graphs::Kernels,
    signals: signals::Kernels,
    pinned: Buffer<u32, Pinned>,
}

impl Fixture {
    fn new() -> Test<Self> {
        let rig = Rig::new()?;
        let kernels = graphs::load(rig.gpu)?;
        let signals = signals::load(rig.gpu)?;
        Ok(Self { pinned: rig.gpu.pinned(WORDS)?, rig, kernels, signals })
    }

    fn add(&self, graph: &mut GraphBuilder, kind: Kind) -> Result<Node> {
        let stream = &self.rig.stream;
        let mut x = stream.zeroed(WORDS)?;
        match kind {
            Kind::Kernel => {
                graph.launch(self.kernels.halve.plan(stream, one_thread())?.call(&mut x))
            }
            Kind::Fill => graph.fill(&mut x, 1),
            Kind::DeviceCopy => graph.copy(&stream.zeroed(WORDS)?, &mut x),
            Kind::CopyFromHost => graph.copy(&self.pinned, &mut x),
        }
    }

    /// A graph that forks at its start, or after a first node.
    fn fork(&self, first: Option<Kind>, kind: Kind, branches: usize) -> Result<Graph> {
        let mut graph = self.rig.stream.graph()?;
        let first = first.map(|kind| self.add(&mut graph, kind)).transpose()?;
        for _ in 0..branches {
            self.add(graph.after(first.as_slice())?, kind)?;
        }
        graph.finish()
    }

    /// Queues work behind a waiter, and says whether it is held back. Either way, a kernel on another
    /// stream must be able to release the waiter, and the work must then run.
    fn is_held_behind_waiter(&self, queue: impl FnOnce() -> Result<Completion>) -> Test<bool> {
        let stream = &self.rig.stream;
        let other = self.rig.gpu.stream()?;
        let (go, ready) = stream.signals(1)?;
        let mut done = stream.zeroed(1)?;
        stream.synchronize()?;
        self.signals.wait_for.plan(stream, one_thread())?.launch(&ready, 0, 1, 0, &mut done)?;
        let was_held = is_held(&queue()?);
        other.write(&[1; WORDS], &mut other.zeroed(WORDS)?)?;
        self.signals.raise_each.plan(&other, one_thread())?.launch(&go, 0, 1)?;
        stream.synchronize()?;
        Ok(was_held)
    }
}

#[test]
fn each_root_of_a_graph_takes_a_queue_whether_it_launches_fills_or_copies() -> Test {
    let fixture = Fixture::new()?;
    for kind in [Kind::Kernel, Kind::Fill, Kind::DeviceCopy] {
        let narrow = fixture.fork(None, kind, 7)?;
        assert!(!fixture.is_held_behind_waiter(|| narrow.replay())?, "{kind:?}");
        let wide = fixture.fork(None, kind, 8)?;
        assert!(fixture.is_held_behind_waiter(|| wide.replay())?, "{kind:?}");
        wide.replay()?.wait()?;
    }
    Ok(())
}

#[test]
fn a_fork_after_a_kernel_takes_no_queue_but_one_after_a_host_copy_or_a_small_fill_does() -> Test {
    let fixture = Fixture::new()?;
    let after_kernel = fixture.fork(Some(Kind::Kernel), Kind::Kernel, 32)?;
    assert!(!fixture.is_held_behind_waiter(|| after_kernel.replay())?);
    for first in [Kind::CopyFromHost, Kind::Fill] {
        let graph = fixture.fork(Some(first), Kind::Kernel, 8)?;
        assert!(fixture.is_held_behind_waiter(|| graph.replay())?, "{first:?}");
    }
    Ok(())
}

#[test]
fn a_conditional_takes_one_more_queue_however_wide_its_body_is() -> Test {
    let fixture = Fixture::new()?;
    for (roots, is_too_wide) in [(6, false), (7, true)] {
        let mut graph = fixture.rig.stream.graph()?;
        let fork = |graph: &mut GraphBuilder, branches| {
            (0..branches).try_for_each(|_| fixture.add(graph.after(&[])?, Kind::Kernel).map(drop))
        };
        fork(&mut graph, roots)?;
        let condition = graph.condition(true)?;
        graph.if_then(&condition, |body| fork(body, 16))?;
        let graph = graph.finish()?;
        assert_eq!(fixture.is_held_behind_waiter(|| graph.replay())?, is_too_wide);
    }
    Ok(())
}

#[test]
fn parallel_copies_across_the_bus_each_take_a_copy_queue() -> Test {
    let fixture = Fixture::new()?;
    let narrow = fixture.fork(Some(Kind::Kernel), Kind::CopyFromHost, 3)?;
    assert!(!fixture.is_held_behind_waiter(|| narrow.replay())?);
    let wide = fixture.fork(Some(Kind::Kernel), Kind::CopyFromHost, 4)?;
    assert!(fixture.is_held_behind_waiter(|| wide.replay())?);
    Ok(())
}

#[test]
fn each_member_of_a_group_takes_a_queue() -> Test {
    let fixture = Fixture::new()?;
    let stream = &fixture.rig.stream;
    let plan = fixture.signals.raise_each.plan(stream, one_thread())?;
    let (notifier, _) = stream.signals(1)?;
    for (members, is_too_wide) in [(7, false), (8, true)] {
        let group = Group::new(stream, &vec![&*plan; members])?;
        let launch = || group.launch((0..members).map(|_| plan.call(&notifier, 0, 1)));
        assert_eq!(fixture.is_held_behind_waiter(launch)?, is_too_wide);
    }
    Ok(())
}

#[test]
fn a_wide_graph_is_held_too_if_only_a_buffer_puts_it_behind_a_waiter() -> Test {
    let fixture = Fixture::new()?;
    let other = fixture.rig.gpu.stream()?;
    let mut x = other.zeroed::<u32>(1)?;
    let mut graph = fixture.rig.stream.graph()?;
    graph.fill(&mut x, 1)?;
    for _ in 0..7 {
        fixture.add(graph.after(&[])?, Kind::Kernel)?;
    }
    let graph = graph.finish()?;

    let blocked = BlockedStream::new(&other)?;
    other.fill(&mut x, 2)?;
    assert!(is_held(&graph.replay()?));
    drop(blocked);
    assert_eq!(other.download(&x)?, [1]);
    Ok(())
}

#[test]
fn branches_behind_a_graphs_own_host_step_take_queues() -> Test {
    let fixture = Fixture::new()?;
    for (branches, is_refused) in [(7, false), (8, true)] {
        let mut graph = fixture.rig.stream.graph()?;
        let step = graph.host_step((), LONG, |()| {})?;
        for _ in 0..branches {
            fixture.add(graph.after(&[step])?, Kind::Kernel)?;
        }
        let replayed = graph.finish()?.replay().and_then(|replay| replay.wait());
        assert_eq!(matches!(replayed, Err(Error::WouldStall { .. })), is_refused);
    }
    Ok(fixture.rig.stream.synchronize()?)
}

#[test]
fn host_steps_and_the_branches_behind_another_step_add_up() -> Test {
    let fixture = Fixture::new()?;
    let mut graph = fixture.rig.stream.graph()?;
    let steps = (0..3).map(|_| graph.after(&[])?.host_step((), LONG, |()| {}));
    let steps = steps.collect::<Result<Vec<_>>>()?;
    for _ in 0..6 {
        fixture.add(graph.after(&steps[..1])?, Kind::Kernel)?;
    }
    assert_fails!(
        graph.finish()?.replay(),
        Error::WouldStall { hazard: Hazard::HardwareQueues { .. }, .. }
    );
    Ok(())
}

#[test]
fn captured_copies_of_pinned_buffers_take_copy_queues() -> Test {
    let fixture = Fixture::new()?;
    let raw = Raw::enter(fixture.rig.gpu)?;
    let mut graph = fixture.rig.stream.graph()?;
    for _ in 0..4 {
        let mut x = fixture.rig.stream.zeroed::<u32>(WORDS)?;
        graph.after(&[])?.capture(|loan| -> Test {
            let from = loan.reads(&fixture.pinned)?;
            let into = loan.writes(&mut x)?;
            // SAFETY: both are that large, and the graph keeps them.
            unsafe { call!(raw, cuMemcpyAsync(into, from, 4 * WORDS, loan.raw_stream())) };
            Ok(())
        })?;
    }
    let graph = graph.finish()?;
    assert!(fixture.is_held_behind_waiter(|| graph.replay())?);
    Ok(())
}

//! How the host's work grows with the size of a graph, counted rather than timed.

use gpu_sync::{Buffer, Call, Graph, Listener, Node, Notifier, Pinned};
use gpu_sync_sim::{Profile, Simulator};

use crate::cost::allocated;
use crate::graphs::graphs;
use crate::rig::{LONG, Rig, Test};
use crate::signals::{one_thread, signals};

const SMALL: usize = 200;
const LARGE: usize = 10 * SMALL;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    Chain,
    Wide,
    /// Branches that all read one buffer.
    SharedInput,
    /// A chain of kernels that wait for one signal.
    Waiters,
    /// A chain in which each kernel waits for a signal of its own, which the one before raises.
    Relay,
}

const SHAPES: [Shape; 5] =
    [Shape::Chain, Shape::Wide, Shape::SharedInput, Shape::Waiters, Shape::Relay];

/// The plans and arguments of a graph of one shape.
struct Workload {
    shape: Shape,
    scale_add: graphs::scale_add,
    add_into: graphs::add_into,
    wait_for: signals::wait_for,
    relay: signals::relay,
    input: Buffer<u32>,
    /// One for each node, and a spare.
    outputs: Vec<Buffer<u32>>,
    /// One for each node, one that the last raises, and a spare.
    signals: Vec<(Notifier<Pinned>, Listener<Pinned>)>,
}

impl Workload {
    fn new(rig: &Rig, shape: Shape, nodes: usize) -> Test<Self> {
        let stream = &rig.stream;
        let plain = graphs::load(rig.gpu)?;
        let waiting = signals::load(rig.gpu)?;
        let config = one_thread().deadline(LONG);
        let signals = if shape == Shape::Relay { nodes + 2 } else { 1 };
        let workload = Self {
            shape,
            scale_add: plain.scale_add.plan(stream, config)?,
            add_into: plain.add_into.plan(stream, config)?,
            wait_for: waiting.wait_for.plan(stream, config)?,
            relay: waiting.relay.plan(stream, config)?,
            input: stream.upload(&[1])?,
            outputs: (0..=nodes).map(|_| stream.zeroed(1)).collect::<Result<_, _>>()?,
            signals: (0..signals).map(|_| stream.host_signals(1)).collect::<Result<_, _>>()?,
        };
        workload.signals[0].0.notify(0, 1)?;
        stream.synchronize()?;
        Ok(workload)
    }

    /// The call of one node, which writes the output or raises the signal with the index `target`.
    fn call(&mut self, node: usize, target: usize) -> Call<'_> {
        let output = &mut self.outputs[target];
        match self.shape {
            Shape::Chain | Shape::Wide => self.scale_add.call(0, 1, output),
            Shape::SharedInput => self.add_into.call(&self.input, output),
            Shape::Waiters => self.wait_for.call(&self.signals[0].1, 0, 1, 0, output),
            Shape::Relay => self.relay.call(&self.signals[node].1, &self.signals[target + 1].0),
        }
    }

    /// Gives the graph and its last node.
    fn build(&mut self) -> Test<(Graph, Node)> {
        let mut graph = self.relay.stream().graph()?;
        let mut last = None;
        for node in 0..self.outputs.len() - 1 {
            if matches!(self.shape, Shape::Wide | Shape::SharedInput) {
                graph.after(&[])?;
            }
            last = Some(graph.launch(self.call(node, node))?);
        }
        Ok((graph.finish()?, last.ok_or("it has no node")?))
    }
}

/// The heap allocations and their bytes that `work` takes, and its driver calls if those can be
/// counted.
fn cost_of<T>(rig: &Rig, work: impl FnOnce() -> Test<T>) -> Test<([u64; 3], T)> {
    let count = || {
        let [allocations, bytes] = allocated();
        [allocations, bytes, Simulator::of(rig.gpu).map_or(0, |simulator| simulator.total_calls())]
    };
    let before = count();
    let result = work()?;
    let after = count();
    Ok((std::array::from_fn(|index| after[index] - before[index]), result))
}

#[test]
fn each_node_costs_as_much_to_build_in_a_large_graph_as_in_a_small_one() -> Test {
    for shape in SHAPES {
        let rig = Rig::new()?;
        let cost_at = |nodes| -> Test<_> {
            let mut workload = Workload::new(&rig, shape, nodes)?;
            Ok(cost_of(&rig, || workload.build())?.0)
        };
        let small = cost_at(SMALL)?;
        let large = cost_at(LARGE)?;
        let is_linear = small.iter().zip(large).all(|(small, large)| large <= 11 * small);
        assert!(is_linear, "{shape:?}: {small:?}, and then {large:?}");
    }
    Ok(())
}

#[test]
fn an_update_costs_as_much_in_a_large_graph_as_in_a_small_one_and_takes_effect() -> Test {
    for shape in SHAPES {
        let rig = Rig::new()?;
        let cost_at = |nodes| -> Test<_> {
            let mut workload = Workload::new(&rig, shape, nodes)?;
            let (mut graph, last) = workload.build()?;
            // From the node's own target to the spare one, again and again.
            let mut update = |target| Ok(graph.update(last, [workload.call(nodes - 1, target)])?);
            let (cost, ()) =
                cost_of(&rig, || (0..100).try_for_each(|turn| update(nodes - 1 + turn % 2)))?;
            if nodes == rig.scaled(LARGE, SMALL) {
                graph.replay()?.wait()?;
                if shape == Shape::Relay {
                    let raised = [nodes, nodes + 1].map(|index| workload.signals[index].1.load(0));
                    assert_eq!(raised, [Ok(0), Ok(1)]);
                } else {
                    let outputs = workload.outputs[nodes - 2..].iter();
                    let outputs: Result<Vec<_>, _> =
                        outputs.map(|output| rig.stream.download(output)).collect();
                    assert_eq!(outputs?, [[1], [0], [1]], "{shape:?}");
                }
            }
            Ok(cost)
        };
        let small = cost_at(SMALL)?;
        let large = cost_at(LARGE)?;
        // Each update may split a few nodes of a B-tree, depending on the buffers' addresses. One
        // word for each of the graph's nodes would be several times as many bytes.
        let slack = [12, 5000, 1].map(|for_each| 100 * for_each);
        let is_flat = (0..3).all(|index| large[index] <= small[index] + slack[index]);
        assert!(is_flat, "{shape:?}: {small:?}, and then {large:?}");
    }
    Ok(())
}

#[test]
fn a_replay_of_many_alike_waiters_gives_admission_as_little_as_one_of_few() -> Test {
    let rig = Rig::new()?;
    let bytes_at = |nodes| -> Test<_> {
        let (graph, _) = Workload::new(&rig, Shape::Waiters, nodes)?.build()?;
        graph.replay()?.wait()?;
        let ([_, bytes, _], replay) = cost_of(&rig, || Ok(graph.replay()?))?;
        replay.wait()?;
        Ok(bytes)
    };
    let small = bytes_at(SMALL / 4)?;
    let large = bytes_at(LARGE / 4)?;
    // A replay lists its buffers, and the simulator its nodes. A grid for each would be much more.
    let for_each_node = large.saturating_sub(small) / ((LARGE - SMALL) / 4) as u64;
    assert!(for_each_node < rig.scaled(64, 240), "{small}, and then {large}");
    Ok(())
}

#[test]
fn a_kernel_outside_a_partition_is_added_with_one_call_and_no_capture() -> Test {
    let rig = Rig::simulated(Profile::hopper())?;
    Workload::new(&rig, Shape::Chain, SMALL)?.build()?;
    let simulator = rig.simulator()?;
    let calls = ["cuGraphAddNode", "cuGraphKernelNodeSetAttribute", "cuStreamBeginCaptureToGraph"];
    assert_eq!(calls.map(|function| simulator.calls(function)), [SMALL as u64, 0, 0]);
    Ok(())
}

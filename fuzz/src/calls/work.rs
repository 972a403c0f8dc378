//! Queueing work, or adding it to a graph.

use std::sync::Arc;
use std::thread;

use gpu_sync::{
    Blocks, Call, Cluster, Completion, Cooperative, Deadline, GraphBuilder, Group, Stream,
};

use super::call::Work;
use super::interpreter::{DEADLINE, Interpreter, MOST_BLOCKS};
use super::model::Effect;
use super::pool::{CallResult, Skip};

pub(super) enum Target<'a> {
    Stream(&'a Stream, &'a mut Vec<Completion>),
    Graph(&'a Stream, &'a mut GraphBuilder),
}

/// A stream and a graph have methods of the same names.
macro_rules! submit {
    ($target:expr, $method:ident($($argument:expr),*)) => {
        match $target {
            Target::Stream(stream, queued) => queued.push(stream.$method($($argument),*)?),
            Target::Graph(_, graph) => drop(graph.$method($($argument),*)?),
        }
    };
}

impl Target<'_> {
    fn launch(self, call: Call<'_>) -> CallResult {
        match self {
            Self::Stream(_, queued) => queued.push(call.launch()?),
            Self::Graph(_, graph) => drop(graph.launch(call)?),
        }
        Ok(())
    }
}

impl Interpreter {
    /// Returns what the work does, if it succeeds.
    pub(super) fn submit(&mut self, work: Work, target: Target<'_>) -> CallResult<Vec<Effect>> {
        let (Target::Stream(stream, _) | Target::Graph(stream, _)) = target;
        let deadline = self.deadline();
        let Self { kernels, buffers, .. } = self;
        let block = Blocks::new(1).threads(2).deadline(deadline);
        let grid = |blocks: u32| Cooperative::blocks(blocks).threads(2).deadline(deadline);
        Ok(match work {
            Work::Fill { buffer, value } => {
                let words = buffers.pick(buffer)?;
                submit!(target, fill(words.all_mut(), value.into()));
                vec![Effect::Set(words.index, value.into())]
            }
            Work::Copy { from, into } => {
                let [from, into] = buffers.pick_two(from, into)?;
                submit!(target, copy(from.all(), into.all_mut()));
                vec![Effect::Copy { from: from.index, into: into.index }]
            }
            Work::Add { buffer, amount } => {
                let plan = kernels.add.plan(stream, block)?;
                let words = buffers.pick(buffer)?;
                target.launch(plan.call(amount.into(), words.all_mut()))?;
                vec![Effect::Add(words.index, amount.into())]
            }
            Work::AddAfterSum { buffer, blocks } => {
                let plan = kernels.add_after_sum.plan(stream, grid(u32::from(blocks) % 20))?;
                let words = buffers.pick(buffer)?;
                target.launch(plan.call(2, words.all_mut()))?;
                vec![Effect::Add(words.index, 2)]
            }
            Work::AddAfterSignal { buffer, count } => {
                let plan = kernels.add_after_signal.plan(stream, block)?;
                let count = self.signal_count(count);
                let words = self.buffers.pick(buffer)?;
                target.launch(plan.call(&self.listener, count, 3, words.all_mut()))?;
                vec![Effect::Add(words.index, 3)]
            }
            Work::AddAfterSpin { buffer, stalls } => {
                let plan = kernels.add_after_spin.plan(stream, block)?;
                let flag = stream.gpu().host_word(u32::from(!stalls))?;
                let words = buffers.pick(buffer)?;
                target.launch(plan.call(&flag, 7, words.all_mut()))?;
                vec![Effect::Add(words.index, 7)]
            }
            Work::AddAfterExchange { buffer, blocks, is_cluster } => {
                let blocks = 1 + u32::from(blocks) % MOST_BLOCKS as u32;
                let config = if is_cluster {
                    grid(blocks).cluster(Cluster::new(blocks))
                } else {
                    grid(blocks)
                };
                let plan = kernels.add_after_exchange.plan(stream, config)?;
                let words = buffers.pick(buffer)?;
                target.launch(plan.call(
                    &self.cells,
                    &self.turns,
                    &self.queue,
                    8,
                    words.all_mut(),
                ))?;
                vec![Effect::Add(words.index, 8)]
            }
            Work::AddInGroup { first, second } => {
                let plan = kernels.add_after_group_sync.plan(stream, block)?;
                let [first, second] = buffers.pick_two(first, second)?;
                let calls = [plan.call(4, first.all_mut()), plan.call(5, second.all_mut())];
                match target {
                    Target::Stream(_, queued) => {
                        queued.push(Group::new(stream, &[&plan, &plan])?.launch(calls)?)
                    }
                    Target::Graph(_, graph) => drop(graph.group(calls)?),
                }
                vec![Effect::Add(first.index, 4), Effect::Add(second.index, 5)]
            }
            Work::HostStep { buffer, overruns } => {
                let words = buffers.pick(buffer)?;
                let token = Arc::clone(&self.token);
                let deadline = if overruns { DEADLINE.into() } else { Deadline::default() };
                let step = move |words: &mut [u32]| {
                    let _held = &token;
                    thread::sleep(DEADLINE * 2 * overruns.into());
                    words.iter_mut().for_each(|word| *word += 6);
                };
                submit!(target, host_step(words.pinned()?, deadline, step));
                vec![Effect::Add(words.index, 6)]
            }
            Work::Notify => {
                target.launch(kernels.notify.plan(stream, block)?.call(&self.notifier))?;
                vec![]
            }
            Work::Send => {
                let sender = self.sender.as_ref().ok_or(Skip::NothingToPick)?;
                target.launch(kernels.send.plan(stream, block)?.call(sender, 7))?;
                vec![]
            }
            Work::Receive => {
                let receiver = self.receiver.as_ref().ok_or(Skip::NothingToPick)?;
                target.launch(kernels.receive.plan(stream, block)?.call(receiver))?;
                vec![]
            }
            Work::Stall { buffer } => {
                let plan = kernels.skip_barrier.plan(stream, grid(2))?;
                let words = buffers.pick(buffer)?;
                target.launch(plan.call(&self.launches, words.all_mut()))?;
                // The kernel stalls before it adds, so a read that succeeds fails the check.
                vec![Effect::Add(words.index, 1)]
            }
        })
    }
}

//! The work that waits in streams.

use std::collections::{BTreeMap, VecDeque};
use std::slice;

use super::Handle;
use super::grid::Grid;
use super::memory::Memory;
use super::transfer::{Transfer, WordValue};
use crate::execution::Fault;
use crate::signal::Signal;

#[derive(Debug)]
pub(crate) enum Action {
    Launch(Grid),
    /// A graph's nodes, in the order in which they are placed.
    Graph(Vec<Grid>),
    Transfer(Transfer),
    Free(usize),
    WriteValue(WordValue),
    /// Ends when the word has reached the value.
    AwaitValue(WordValue),
    /// Ends when the signal has fired.
    Await(Signal),
    /// Does nothing, but its end can be awaited.
    Mark,
}

#[derive(Debug)]
struct Work {
    /// Its place in the order of submission to the device.
    ticket: u64,
    /// It may begin when this has fired.
    after: Signal,
    action: Action,
    done: Signal,
}

impl Work {
    fn grids(&self) -> &[Grid] {
        match &self.action {
            Action::Launch(grid) => slice::from_ref(grid),
            Action::Graph(grids) => grids,
            _ => &[],
        }
    }

    fn has_started(&self) -> bool {
        self.grids().iter().any(|grid| grid.started.blocks > 0)
    }

    /// Does whatever needs no SM, and tells whether the work is over.
    fn finish(&self, memory: &mut Memory) -> Result<bool, Fault> {
        match &self.action {
            Action::Launch(_) | Action::Graph(_) => {
                return Ok(self.grids().iter().all(|grid| grid.ended.signal.has_fired()));
            }
            Action::Await(signal) => return Ok(signal.has_fired()),
            Action::AwaitValue(awaited) => return awaited.is_reached(memory),
            Action::WriteValue(write) => write.write(memory)?,
            Action::Transfer(transfer) => transfer.run(memory)?,
            Action::Free(address) => memory.finish_free(*address),
            Action::Mark => {}
        }
        Ok(true)
    }
}

/// Where to find a queued launch.
#[derive(Clone, Copy, Debug)]
pub(super) struct GridKey {
    stream: Handle,
    ticket: u64,
    /// Its place among that work's grids.
    index: usize,
}

/// The unfinished work of every stream that has any. It outlasts a stream's destruction.
#[derive(Debug, Default)]
pub(crate) struct Queues {
    streams: BTreeMap<Handle, VecDeque<Work>>,
    tickets: u64,
}

impl Queues {
    /// Returns the signal of the work's end.
    pub(super) fn push(&mut self, stream: Handle, after: Signal, action: Action) -> Signal {
        let done = match &action {
            Action::Launch(grid) => grid.ended.signal.clone(),
            _ => Signal::default(),
        };
        self.tickets += 1;
        let work = Work { ticket: self.tickets, after, action, done: done.clone() };
        self.streams.entry(stream).or_default().push_back(work);
        done
    }

    pub(super) fn clear(&mut self) {
        self.streams.clear();
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.streams.is_empty()
    }

    pub(crate) fn depth(&self, stream: Handle) -> usize {
        self.streams.get(&stream).map_or(0, VecDeque::len)
    }

    pub(super) fn awaits_a_value(&self) -> bool {
        self.value_waits().next().is_some()
    }

    pub(super) fn can_end_a_value_wait(
        &self,
        memory: &Memory,
        connections: usize,
    ) -> Result<bool, Fault> {
        for (ticket, awaited) in self.value_waits() {
            if awaited.is_reached(memory)? && ticket <= self.horizon(connections) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) fn running_grids(&self) -> usize {
        self.streams
            .values()
            .flat_map(begun)
            .flat_map(Work::grids)
            .filter(|grid| grid.is_running())
            .count()
    }

    pub(super) fn grid(&mut self, key: GridKey) -> Option<&mut Grid> {
        let mut queue = self.streams.get_mut(&key.stream)?.iter_mut();
        match &mut queue.find(|work| work.ticket == key.ticket)?.action {
            Action::Launch(grid) => Some(grid),
            Action::Graph(grids) => grids.get_mut(key.index),
            _ => None,
        }
    }

    /// Finishes and removes all the work that can be, and tells whether there was any.
    pub(super) fn retire(
        &mut self,
        memory: &mut Memory,
        connections: usize,
    ) -> Result<bool, Fault> {
        let horizon = self.horizon(connections);
        let mut any = false;
        for queue in self.streams.values_mut() {
            let mut index = 0;
            while let Some(work) = queue.get(index).filter(|work| work.after.has_fired()) {
                if (work.ticket <= horizon || work.has_started()) && work.finish(memory)? {
                    work.done.fire();
                    queue.remove(index);
                    any = true;
                } else {
                    index += 1;
                }
            }
        }
        self.streams.retain(|_, queue| !queue.is_empty());
        Ok(any)
    }

    /// The launches that have blocks to place now, the most urgent first.
    pub(super) fn launchable(&self, connections: usize) -> Vec<GridKey> {
        let horizon = self.horizon(connections);
        let mut found = Vec::new();
        for (&stream, queue) in &self.streams {
            for work in begun(queue).filter(|work| work.ticket <= horizon || work.has_started()) {
                let grids = work.grids().iter().enumerate();
                let unplaced = grids.filter(|(_, grid)| !grid.started.signal.has_fired());
                found.extend(unplaced.map(|(index, grid)| {
                    (grid.launch.priority, GridKey { stream, ticket: work.ticket, index })
                }));
            }
        }
        found.sort_by_key(|&(priority, key)| (priority, key.ticket, key.index));
        found.into_iter().map(|(_, key)| key).collect()
    }

    /// The value waits that streams have come to, with their tickets.
    fn value_waits(&self) -> impl Iterator<Item = (u64, &WordValue)> {
        self.streams.values().flat_map(begun).filter_map(|work| match &work.action {
            Action::AwaitValue(awaited) => Some((work.ticket, awaited)),
            _ => None,
        })
    }

    /// The last ticket that can reach the device. Work that waits behind other work holds one of
    /// the hardware's few queues, and when all are held, nothing submitted later gets through.
    fn horizon(&self, connections: usize) -> u64 {
        let holder = |queue: &VecDeque<Work>| {
            Some(queue.iter().find(|work| !work.after.has_fired())?.ticket)
        };
        let mut holders: Vec<_> = self.streams.values().filter_map(holder).collect();
        holders.sort_unstable();
        holders.get(connections - 1).copied().unwrap_or(u64::MAX)
    }
}

/// The work that its stream no longer holds back.
fn begun(queue: &VecDeque<Work>) -> impl Iterator<Item = &Work> {
    queue.iter().take_while(|work| work.after.has_fired())
}

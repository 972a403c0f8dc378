//! The queues of all streams, and the few hardware queues that they share.

use std::collections::BTreeMap;

use super::command::Command;
use super::engines::{Engines, Poll};
use super::grid_table::GridTable;
use super::stream_queue::{StreamQueue, WorkItem};
use crate::base::{Fault, Handle, Latch};
use crate::causality::Clock;
use crate::device::memory::Allocator;
use crate::race::Checker;

/// The unfinished work of every stream. A stream's queue outlasts the stream until its work has
/// ended.
#[derive(Debug, Default)]
pub(crate) struct Queues {
    streams: BTreeMap<Handle, StreamQueue>,
    last_sequence: u64,
    pub(crate) grids: GridTable,
    /// The waits that the last [`Self::retire`] left unfinished.
    polls: Vec<Poll>,
}

impl Queues {
    /// Returns a latch that fires when the command ends. `order` is what the host knows.
    pub(crate) fn push(
        &mut self,
        stream: Handle,
        after: Latch,
        command: Command,
        order: Clock,
    ) -> Latch {
        let done = Latch::default();
        self.last_sequence += 1;
        let work = WorkItem {
            sequence: self.last_sequence,
            after,
            command,
            order,
            has_begun: false,
            done: done.clone(),
        };
        self.streams.entry(stream).or_default().push(work);
        done
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.streams.is_empty() && self.grids.is_empty()
    }

    pub(crate) fn depth(&self, stream: Handle) -> usize {
        self.streams.get(&stream).map_or(0, StreamQueue::depth)
    }

    /// Whether `command` would add to the stream's [depth](Self::depth).
    pub(crate) fn takes_slot(&self, stream: Handle, command: &Command) -> bool {
        self.streams.get(&stream).is_none_or(|queue| queue.takes_slot(command))
    }

    pub(crate) fn is_polling(&self) -> bool {
        !self.polls.is_empty()
    }

    pub(crate) fn has_finished_poll(&self) -> Result<bool, Fault> {
        for poll in &self.polls {
            match poll {
                Poll::Word(awaited) if !awaited.is_reached()? => {}
                _ => return Ok(true),
            }
        }
        Ok(false)
    }

    /// Advances every command that may begin, and removes those that have ended. Returns whether
    /// any had.
    pub(crate) fn retire(
        &mut self,
        memory: &mut Allocator,
        checker: &mut Checker,
        connections: usize,
    ) -> Result<bool, Fault> {
        let last_dispatchable = self.last_dispatchable(connections);
        let may_begin =
            |work: &&mut WorkItem| work.after.has_fired() && work.sequence <= last_dispatchable;
        let Self { streams, grids, polls, .. } = self;
        polls.clear();
        let mut has_retired = false;
        for queue in streams.values_mut() {
            let mut index = 0;
            while let Some(work) = queue.get_mut(index).filter(may_begin) {
                if !std::mem::replace(&mut work.has_begun, true) {
                    work.after.acquire(&mut work.order);
                }
                let mut engines =
                    Engines { memory, grids, polls, checker, sequence: work.sequence };
                if work.command.advance(&mut engines, &mut work.order)? {
                    work.done.fire(std::mem::take(&mut work.order));
                    queue.remove(index);
                    has_retired = true;
                } else {
                    index += 1;
                }
            }
        }
        streams.retain(|_, queue| !queue.is_empty());
        Ok(has_retired)
    }

    /// The highest sequence number that can reach the device. A command that waits behind another
    /// holds one of the `connections` hardware queues. Once all are held, nothing that was
    /// submitted later gets through, whatever its stream.
    fn last_dispatchable(&self, connections: usize) -> u64 {
        let mut users = Vec::new();
        self.streams.values().for_each(|queue| queue.list_hardware_queues(&mut users));
        users.sort_unstable();
        users.get(connections - 1).copied().unwrap_or(u64::MAX)
    }
}

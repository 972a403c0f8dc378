//! The work that waits in streams.

use std::collections::BTreeMap;

use super::command::Action;
use super::engines::{Engines, Poll};
use super::grid_table::Roster;
use super::stream_queue::{Backlog, Work};
use crate::base::{Handle, Signal};
use crate::device::memory::Memory;
use crate::execution::Fault;

/// The unfinished work of every stream that has any. It outlasts a stream's destruction.
#[derive(Debug, Default)]
pub(crate) struct Queues {
    streams: BTreeMap<Handle, Backlog>,
    tickets: u64,
    pub(crate) roster: Roster,
    /// As the last [`Self::retire`] found them.
    polls: Vec<Poll>,
}

impl Queues {
    /// Returns the signal of the work's end.
    pub(crate) fn push(&mut self, stream: Handle, after: Signal, action: Action) -> Signal {
        let done = Signal::default();
        self.tickets += 1;
        let work = Work { ticket: self.tickets, after, action, done: done.clone() };
        self.streams.entry(stream).or_default().push(work);
        done
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.streams.is_empty() && self.roster.is_empty()
    }

    pub(crate) fn depth(&self, stream: Handle) -> usize {
        self.streams.get(&stream).map_or(0, Backlog::depth)
    }

    /// Whether `action` would add to the stream's [depth](Self::depth).
    pub(crate) fn takes_room(&self, stream: Handle, action: &Action) -> bool {
        self.streams.get(&stream).is_none_or(|backlog| backlog.takes_room(action))
    }

    pub(crate) fn is_polling(&self) -> bool {
        !self.polls.is_empty()
    }

    pub(crate) fn can_end_a_poll(&self) -> Result<bool, Fault> {
        for poll in &self.polls {
            match poll {
                Poll::Word(awaited) if !awaited.is_reached()? => {}
                _ => return Ok(true),
            }
        }
        Ok(false)
    }

    /// Advances all the work that has begun, removes what is over, and tells whether any was.
    pub(crate) fn retire(
        &mut self,
        memory: &mut Memory,
        connections: usize,
    ) -> Result<bool, Fault> {
        let horizon = self.horizon(connections);
        let has_begun = |work: &&mut Work| work.after.has_fired() && work.ticket <= horizon;
        let Self { streams, roster, polls, .. } = self;
        polls.clear();
        let mut any = false;
        for queue in streams.values_mut() {
            let mut index = 0;
            while let Some(work) = queue.get_mut(index).filter(has_begun) {
                let mut engines = Engines { memory, roster, polls, ticket: work.ticket };
                if work.action.advance(&mut engines)? {
                    work.done.fire();
                    queue.remove(index);
                    any = true;
                } else {
                    index += 1;
                }
            }
        }
        streams.retain(|_, queue| !queue.is_empty());
        Ok(any)
    }

    /// The last ticket that can reach the device. Work that waits behind other work holds one of
    /// the hardware's few queues, and when all are held, nothing submitted later gets through.
    fn horizon(&self, connections: usize) -> u64 {
        let mut holders = Vec::new();
        self.streams.values().for_each(|backlog| backlog.list_held_queues(&mut holders));
        holders.sort_unstable();
        holders.get(connections - 1).copied().unwrap_or(u64::MAX)
    }
}

//! The work that waits in streams.

use std::collections::BTreeMap;

use super::backlog::{Backlog, Work};
use super::memory::Memory;
use super::roster::Roster;
use super::{Batch, Grid, Handle, Replay, Transfer, WordValue};
use crate::execution::Fault;
use crate::signal::Signal;

#[derive(Debug)]
pub(crate) enum Action {
    /// The grid is here until it goes to the device.
    Launch(Option<Grid>),
    Graph(Replay),
    Transfer(Transfer),
    Free(usize),
    Values(Batch),
    /// Ends when the signal has fired.
    Await(Signal),
    /// Does nothing, but its end can be awaited.
    Mark,
}

impl Action {
    /// Does whatever needs no SM, and tells whether the work is over.
    fn advance(&mut self, engines: &mut Engines) -> Result<bool, Fault> {
        match self {
            Self::Launch(grid) => {
                if let Some(grid) = grid.take() {
                    *self = Self::Await(engines.launch(grid)?);
                }
                return Ok(false);
            }
            Self::Graph(replay) => return replay.advance(engines),
            Self::Await(signal) => return Ok(signal.has_fired()),
            Self::Values(batch) => return engines.run_batch(batch),
            Self::Transfer(transfer) => engines.transfer(transfer)?,
            Self::Free(address) => engines.memory.finish_free(*address),
            Self::Mark => {}
        }
        Ok(true)
    }
}

/// Something that work waits for, and that nothing will announce.
#[derive(Debug)]
enum Poll {
    Word(WordValue),
    NextRound,
}

/// The parts of the device that one piece of work uses.
pub(super) struct Engines<'a> {
    memory: &'a mut Memory,
    roster: &'a mut Roster,
    polls: &'a mut Vec<Poll>,
    ticket: u64,
}

impl Engines<'_> {
    /// Returns the signal that the grid and all its descendants are complete.
    pub(super) fn launch(&mut self, grid: Grid) -> Result<Signal, Fault> {
        grid.launch.check_pointers(self.memory.ordinal)?;
        Ok(self.roster.add_root(grid, self.ticket))
    }

    pub(super) fn transfer(&self, transfer: &Transfer) -> Result<(), Fault> {
        transfer.run(self.memory.ordinal)
    }

    /// Tells whether the batch is over.
    pub(super) fn run_batch(&mut self, batch: &mut Batch) -> Result<bool, Fault> {
        let awaited = batch.run(self.memory.ordinal)?;
        self.polls.extend(awaited.map(Poll::Word));
        Ok(awaited.is_none())
    }

    /// Asks for the work to be advanced again after the next round.
    pub(super) fn come_back(&mut self) {
        self.polls.push(Poll::NextRound);
    }
}

/// The unfinished work of every stream that has any. It outlasts a stream's destruction.
#[derive(Debug, Default)]
pub(crate) struct Queues {
    streams: BTreeMap<Handle, Backlog>,
    tickets: u64,
    pub(super) roster: Roster,
    /// As the last [`Self::retire`] found them.
    polls: Vec<Poll>,
}

impl Queues {
    /// Returns the signal of the work's end.
    pub(super) fn push(&mut self, stream: Handle, after: Signal, action: Action) -> Signal {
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

    pub(super) fn is_polling(&self) -> bool {
        !self.polls.is_empty()
    }

    pub(super) fn can_end_a_poll(&self) -> Result<bool, Fault> {
        for poll in &self.polls {
            match poll {
                Poll::Word(awaited) if !awaited.is_reached()? => {}
                _ => return Ok(true),
            }
        }
        Ok(false)
    }

    /// Advances all the work that has begun, removes what is over, and tells whether any was.
    pub(super) fn retire(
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

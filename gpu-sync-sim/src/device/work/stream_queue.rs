//! One stream's unfinished work, and how much of the driver's queues that takes.

use std::collections::VecDeque;
use std::iter;

use super::command::Action;
use crate::base::Signal;

#[derive(Debug)]
pub(super) struct Work {
    /// Its place in the order of submission to the device.
    pub(super) ticket: u64,
    /// It may begin when this has fired.
    pub(super) after: Signal,
    pub(super) action: Action,
    pub(super) done: Signal,
}

#[derive(Debug)]
struct Entry {
    work: Work,
    takes_room: bool,
}

#[derive(Debug, Default)]
pub(super) struct Backlog {
    entries: VecDeque<Entry>,
    /// The entries that take room.
    depth: usize,
    /// The branches of each graph that has several, by ticket. They are listed apart so that
    /// counting hardware queues does not walk all the entries.
    wide_graphs: VecDeque<(u64, usize)>,
}

impl Backlog {
    /// Whether `action` would count towards the depth at which callers block. Stream-ordered frees
    /// do not, and nor do the events that are recorded straight after them.
    pub(super) fn takes_room(&self, action: &Action) -> bool {
        match action {
            Action::Free(_) => false,
            Action::Mark => self.entries.back().is_none_or(|last| last.takes_room),
            _ => true,
        }
    }

    pub(super) fn push(&mut self, work: Work) {
        if let Action::Graph(replay) = &work.action
            && replay.branches() > 1
        {
            self.wide_graphs.push_back((work.ticket, replay.branches()));
        }
        let takes_room = self.takes_room(&work.action);
        self.depth += usize::from(takes_room);
        self.entries.push_back(Entry { work, takes_room });
    }

    pub(super) fn get_mut(&mut self, index: usize) -> Option<&mut Work> {
        self.entries.get_mut(index).map(|entry| &mut entry.work)
    }

    pub(super) fn remove(&mut self, index: usize) {
        let Some(Entry { work, takes_room }) = self.entries.remove(index) else { return };
        self.depth -= usize::from(takes_room);
        // A graph ends after all earlier work of its stream has begun, and so after earlier graphs.
        if self.wide_graphs.front().is_some_and(|&(ticket, _)| ticket == work.ticket) {
            self.wide_graphs.pop_front();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn depth(&self) -> usize {
        self.depth
    }

    /// Adds, for each hardware queue that the stream holds, the ticket of the work that took it.
    /// Work that waits behind other work takes one queue, and a graph takes one for each branch.
    pub(super) fn list_held_queues(&self, holders: &mut Vec<u64>) {
        let mut works = self.entries.iter().map(|entry| &entry.work);
        let Some(first) = works.find(|work| !work.after.has_fired()) else { return };
        holders.push(first.ticket);
        let mut held = 1;
        for &(ticket, branches) in &self.wide_graphs {
            if ticket >= first.ticket && branches > held {
                holders.extend(iter::repeat_n(ticket, branches - held));
                held = branches;
            }
        }
    }
}

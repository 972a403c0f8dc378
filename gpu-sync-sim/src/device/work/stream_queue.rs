//! One stream's unfinished commands, and the queue slots and hardware queues that they take.

use std::collections::VecDeque;
use std::iter;

use super::command::Command;
use crate::base::Latch;
use crate::causality::Clock;

/// A queued command.
#[derive(Debug)]
pub(super) struct WorkItem {
    /// The position in the order of submission, across all of the device's streams.
    pub(super) sequence: u64,
    /// The command may begin once this has fired.
    pub(super) after: Latch,
    pub(super) command: Command,
    /// What the host knew as it submitted the command, and then all that the command comes after.
    pub(super) order: Clock,
    pub(super) has_begun: bool,
    pub(super) done: Latch,
}

#[derive(Debug)]
struct QueueEntry {
    work: WorkItem,
    takes_slot: bool,
}

#[derive(Debug, Default)]
pub(super) struct StreamQueue {
    entries: VecDeque<QueueEntry>,
    /// The number of entries that take a slot.
    depth: usize,
    /// The sequence number and branch count of each graph launch with several branches. They are
    /// listed apart so that counting hardware queues does not walk all the entries.
    wide_graphs: VecDeque<(u64, usize)>,
}

impl StreamQueue {
    /// Whether `command` would count towards the depth at which callers block. Stream-ordered frees
    /// do not, and nor do the events that are recorded straight after them.
    pub(super) fn takes_slot(&self, command: &Command) -> bool {
        match command {
            Command::Free(_) => false,
            Command::Marker => self.entries.back().is_none_or(|last| last.takes_slot),
            _ => true,
        }
    }

    pub(super) fn push(&mut self, work: WorkItem) {
        if let Command::Graph(replay) = &work.command
            && replay.branches() > 1
        {
            self.wide_graphs.push_back((work.sequence, replay.branches()));
        }
        let takes_slot = self.takes_slot(&work.command);
        self.depth += usize::from(takes_slot);
        self.entries.push_back(QueueEntry { work, takes_slot });
    }

    pub(super) fn get_mut(&mut self, index: usize) -> Option<&mut WorkItem> {
        self.entries.get_mut(index).map(|entry| &mut entry.work)
    }

    pub(super) fn remove(&mut self, index: usize) {
        let Some(QueueEntry { work, takes_slot }) = self.entries.remove(index) else { return };
        self.depth -= usize::from(takes_slot);
        // A graph ends after all earlier work of its stream has begun, and so after earlier graphs.
        if self.wide_graphs.front().is_some_and(|&(sequence, _)| sequence == work.sequence) {
            self.wide_graphs.pop_front();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn depth(&self) -> usize {
        self.depth
    }

    /// For each hardware queue that the stream holds, appends the sequence number of the command
    /// that took it. Commands that wait behind another take one queue in all, and a waiting graph
    /// takes one for each branch.
    pub(super) fn list_hardware_queues(&self, users: &mut Vec<u64>) {
        let mut items = self.entries.iter().map(|entry| &entry.work);
        let Some(first) = items.find(|work| !work.after.has_fired()) else { return };
        users.push(first.sequence);
        let mut held = 1;
        for &(sequence, branches) in &self.wide_graphs {
            if sequence >= first.sequence && branches > held {
                users.extend(iter::repeat_n(sequence, branches - held));
                held = branches;
            }
        }
    }
}

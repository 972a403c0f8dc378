//! The grids that wait for SMs or run on them, and the parent-child links of dynamic parallelism.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::grid::Grid;
use crate::base::{Fault, Latch};
use crate::causality::Clock;
use crate::execution::{ChildGrid, ChildStream};
use crate::hardware::profile::Profile;
use crate::race::Checker;

/// The hardware's limit on concurrent grids.
const MAX_RUNNING_GRIDS: usize = 128;

/// Identifies a grid. Keys sort in scheduling order: by priority, and then oldest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GridKey {
    priority: i32,
    /// The sequence number of the command that launched the grid or its root ancestor.
    sequence: u64,
    serial: u64,
}

/// Who is told when a grid and its tail launches are complete.
#[derive(Debug)]
enum Launcher {
    Host(Latch),
    Parent(GridKey, ChildStream),
}

#[derive(Debug)]
struct GridEntry {
    grid: Grid,
    /// A kernel launched the grid, so it counts against the limit on pending launches.
    is_child: bool,
    /// The number of child grids that are not complete, counting each one's tail launches as part
    /// of it.
    children: usize,
    /// For each ordered stream in which a child is running, those that wait behind it.
    streams: BTreeMap<ChildStream, VecDeque<Grid>>,
    /// For each such stream that is idle, what happens before the end of its last child.
    stream_ends: BTreeMap<ChildStream, Clock>,
    /// What happens before the ends of the children that are complete.
    descendants: Clock,
    /// The grid's own tail launches, which start once it and its children are complete.
    tails: Vec<Grid>,
    /// Tail launches of earlier grids that run after this one, in reverse order. A tail launch
    /// replaces its launcher's entry, so an endless chain of them takes constant memory.
    queued_tails: Vec<Grid>,
    launcher: Launcher,
}

#[derive(Debug, Default)]
pub(crate) struct GridTable {
    entries: BTreeMap<GridKey, GridEntry>,
    /// Grids with no block placed yet.
    unstarted: BTreeSet<GridKey>,
    /// Grids with some of their blocks placed, but not all.
    starting: BTreeSet<GridKey>,
    running: usize,
    pending_children: usize,
    last_serial: u64,
}

impl GridTable {
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn pending_children(&self) -> usize {
        self.pending_children
    }

    /// Adds a grid that the host launched. The returned latch fires when the grid and all its
    /// descendants are complete.
    pub(crate) fn add_root(&mut self, grid: Grid, sequence: u64) -> Latch {
        let end = Latch::default();
        self.insert(grid, sequence, false, Vec::new(), Launcher::Host(end.clone()));
        end
    }

    pub(crate) fn add_child(&mut self, key: GridKey, child: ChildGrid, profile: &Profile) {
        let Some(parent) = self.entries.get_mut(&key) else { return };
        self.pending_children += 1;
        let stream = child.stream;
        let mut grid = parent.grid.child(child, profile);
        if stream == ChildStream::Tail {
            return parent.tails.push(grid);
        }
        parent.children += 1;
        if stream != ChildStream::FireAndForget {
            if let Some(waiting) = parent.streams.get_mut(&stream) {
                return waiting.push_back(grid);
            }
            parent.streams.insert(stream, VecDeque::new());
            parent.stream_ends.remove(&stream).inspect(|earlier| grid.order.merge(earlier));
        }
        self.insert(grid, key.sequence, true, Vec::new(), Launcher::Parent(key, stream));
    }

    /// Calls `place` on the grids that have unplaced blocks, in scheduling order. Returns whether
    /// any grid placed its first or its last block.
    pub(crate) fn place(
        &mut self,
        mut place: impl FnMut(GridKey, &mut Grid) -> Result<(), Fault>,
    ) -> Result<bool, Fault> {
        // Hundreds of thousands of child grids can be pending, which is too many to try in each
        // round.
        let unstarted = self.unstarted.iter().take(MAX_RUNNING_GRIDS);
        let mut keys: Vec<_> = self.starting.iter().chain(unstarted).copied().collect();
        keys.sort_unstable();
        let mut has_moved = false;
        let mut blocked_contexts = Vec::new();
        for key in keys {
            let Some(GridEntry { grid, .. }) = self.entries.get_mut(&key) else { continue };
            if (grid.started.blocks == 0 && self.running == MAX_RUNNING_GRIDS)
                || blocked_contexts.contains(&grid.launch.context)
            {
                continue;
            }
            place(key, grid)?;
            // No grid overtakes an ordinary one that has blocks left to place.
            if !grid.started.latch.has_fired() && !grid.launch.is_cooperative {
                blocked_contexts.push(grid.launch.context);
            }
            if grid.started.blocks > 0 && self.unstarted.remove(&key) {
                self.starting.insert(key);
                self.running += 1;
                has_moved = true;
            }
            has_moved |= grid.started.latch.has_fired() && self.starting.remove(&key);
        }
        Ok(has_moved)
    }

    pub(crate) fn trigger_block(&mut self, key: GridKey) {
        if let Some(GridEntry { grid, .. }) = self.entries.get_mut(&key) {
            grid.triggered.count(grid.launch.shape.blocks(), || grid.inputs.clock_at_trigger());
        }
    }

    pub(crate) fn end_block(&mut self, key: GridKey, checker: &mut Checker) {
        let Some(GridEntry { grid, .. }) = self.entries.get_mut(&key) else { return };
        grid.ended.count(grid.launch.shape.blocks(), || grid.inputs.end(checker));
        if grid.ended.latch.has_fired() {
            self.running -= 1;
            self.remove_complete(key);
        }
    }

    /// Removes the grid if it is complete, and then each ancestor that this completes.
    fn remove_complete(&mut self, mut key: GridKey) {
        while let Entry::Occupied(entry) = self.entries.entry(key)
            && entry.get().children == 0
            && entry.get().grid.ended.latch.has_fired()
        {
            let GridEntry {
                grid,
                is_child,
                descendants: mut end,
                tails,
                mut queued_tails,
                launcher,
                ..
            } = entry.remove();
            grid.ended.latch.acquire(&mut end);
            self.pending_children -= usize::from(is_child);
            queued_tails.extend(tails.into_iter().rev());
            if let Some(mut next) = queued_tails.pop() {
                next.order.merge(&end);
                return self.insert(next, key.sequence, true, queued_tails, launcher);
            }
            match launcher {
                Launcher::Host(latch) => return latch.fire(end),
                Launcher::Parent(parent, stream) => {
                    self.end_child(parent, stream, end);
                    key = parent;
                }
            }
        }
    }

    /// Tells a parent that a child is complete, and starts the next in that child's stream.
    fn end_child(&mut self, key: GridKey, stream: ChildStream, end: Clock) {
        let Some(parent) = self.entries.get_mut(&key) else { return };
        parent.children -= 1;
        parent.descendants.merge(&end);
        match parent.streams.get_mut(&stream).map(VecDeque::pop_front) {
            Some(Some(mut next)) => {
                next.order.merge(&end);
                self.insert(next, key.sequence, true, Vec::new(), Launcher::Parent(key, stream));
            }
            Some(None) => {
                parent.streams.remove(&stream);
                parent.stream_ends.insert(stream, end);
            }
            None => {}
        }
    }

    fn insert(
        &mut self,
        grid: Grid,
        sequence: u64,
        is_child: bool,
        queued_tails: Vec<Grid>,
        launcher: Launcher,
    ) {
        self.last_serial += 1;
        let key = GridKey { priority: grid.launch.priority, sequence, serial: self.last_serial };
        let entry = GridEntry {
            grid,
            is_child,
            children: 0,
            streams: BTreeMap::new(),
            stream_ends: BTreeMap::new(),
            descendants: Clock::default(),
            tails: Vec::new(),
            queued_tails,
            launcher,
        };
        self.entries.insert(key, entry);
        self.unstarted.insert(key);
    }
}
